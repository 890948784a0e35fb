/* Counts remarks by their text. */
#include "offline/simulate/notes.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

static void blank_controls(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = ' ';
        else if (iscntrl(*at))
            *at = ' ';
    }
}

void notes_add(struct notes *notes, const char *format, ...)
{
    char text[NOTE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    text_repair_utf8(text);
    blank_controls(text);

    size_t at = 0;
    while (at < notes->count && at < NOTES_MAX - 1 && strcmp(notes->items[at].text, text) != 0)
        at++;
    if (at == notes->count) {
        notes->count++;
        text_format(notes->items[at].text, NOTE_SIZE, "%s",
                    at < NOTES_MAX - 1 ? text : "other notes, not shown");
    }
    notes->items[at].count++;
}
