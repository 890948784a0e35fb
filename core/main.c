#include <stdio.h>

int main(void)
{
    puts("damper " DAMPER_VERSION);
    return 0;
}
