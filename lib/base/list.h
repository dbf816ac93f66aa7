/* An intrusive circular list. Unlike opal_list_t it needs no Open MPI header, so core/ can use it,
 * and an item can be unlinked without knowing its list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct reprise_list {
    struct reprise_list *next, *prev;
} reprise_list_t;

#define REPRISE_CONTAINER_OF(pointer, type, member)                                                \
    ((type *) (void *) (((char *) (pointer)) - offsetof(type, member)))

/* The body may unlink `link`, but no other item. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `link` is a name that the loop declares. */
#define REPRISE_LIST_FOREACH(link, list)                                                           \
    for (reprise_list_t *link = (list)->next, *link##_after = link->next; link != (list);          \
         link = link##_after, link##_after = link->next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void reprise_list_init(reprise_list_t *list)
{
    list->next = list->prev = list;
}

static inline bool reprise_list_is_empty(const reprise_list_t *list)
{
    return list->next == list;
}

/* Given an item in place of the list, inserts before that item. */
static inline void reprise_list_append(reprise_list_t *list, reprise_list_t *link)
{
    link->prev = list->prev;
    link->next = list;
    list->prev->next = link;
    list->prev = link;
}

static inline void reprise_list_remove(reprise_list_t *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
}
