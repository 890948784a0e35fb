/* An intrusive doubly linked list. A link knows its list, so an item can be moved or removed
 * without a search. A zeroed list is empty and a zeroed link is in no list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The struct that holds a link or a tree node, or NULL for NULL. */
#define owner_of(pointer, type, member) ((type *)owner_at(pointer, offsetof(type, member)))

static inline void *owner_at(const void *member, size_t offset)
{
    return member ? (char *)member - offset : NULL;
}

struct link {
    struct link *next, *previous;
    struct list *list;
};

struct list {
    struct link *first, *last;
    size_t count;
};

/* Does nothing if the link is in this list already; takes it out of any other. */
void list_append(struct list *list, struct link *link);

/* Does nothing if the link is in no list. */
void list_remove(struct link *link);

/* Removes and returns the first link, or NULL. */
struct link *list_shift(struct list *list);

/* The body may remove or free `item`, but not the one after it. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define list_each(item, list, type, member)                                                        \
    for (type *item = owner_of((list)->first, type, member), *item##_next;                         \
         item && (item##_next = owner_of(item->member.next, type, member), true);                  \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
