/* The ends are NULL, with no sentinel link, so that a zeroed list needs no setting up. */
#include "base/list.h"

void list_append(struct list *list, struct link *link)
{
    if (link->list == list)
        return;
    list_remove(link);
    *link = (struct link){.previous = list->last, .list = list};
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
    list->count++;
}

void list_remove(struct link *link)
{
    struct list *list = link->list;
    if (!list)
        return;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->count--;
    *link = (struct link){0};
}

struct link *list_shift(struct list *list)
{
    struct link *link = list->first;
    if (link)
        list_remove(link);
    return link;
}
