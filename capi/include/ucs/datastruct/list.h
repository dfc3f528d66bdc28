/* SPDX-License-Identifier: BSD-3-Clause */
/* Lists whose links lie in their items. */
#ifndef UCS_DATASTRUCT_LIST_H
#define UCS_DATASTRUCT_LIST_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/list.rs */

/** A link of a circular list. The list's head is a link in no item. */
struct ucs_list_link {
    struct ucs_list_link *prev;
    struct ucs_list_link *next;
};

typedef struct ucs_list_link ucs_list_link_t;

/* End of the generated part. */

static inline void ucs_list_head_init(ucs_list_link_t *list)
{
    list->next = list->prev = list;
}

static inline int ucs_list_is_empty(const ucs_list_link_t *list)
{
    return list == list->prev;
}

static inline void ucs_list_insert_after(ucs_list_link_t *place, ucs_list_link_t *link)
{
    link->next = place->next;
    link->prev = place;
    place->next = link->next->prev = link;
}

static inline void ucs_list_insert_before(ucs_list_link_t *place, ucs_list_link_t *link)
{
    ucs_list_insert_after(place->prev, link);
}

/** The link keeps pointing to the neighbours that it had. */
static inline void ucs_list_del(ucs_list_link_t *link)
{
    ucs_list_link_t *before = link->prev, *after = link->next;

    after->prev = before;
    before->next = after;
}

static inline unsigned long ucs_list_length(const ucs_list_link_t *list)
{
    const ucs_list_link_t *link = list;
    unsigned long count = 0;

    while ((link = link->next) != list)
        count++;
    return count;
}

/** Takes the first link off a list that has one. */
static inline ucs_list_link_t *ucs_list_shift(ucs_list_link_t *list)
{
    ucs_list_link_t *first = list->next;

    ucs_list_del(first);
    return first;
}

END_C_DECLS

#define UCS_LIST_INITIALIZER(before, after) {before, after}
/** Defines an empty list. */
#define UCS_LIST_HEAD(list) ucs_list_link_t list = {&list, &list}

#define ucs_list_add_head ucs_list_insert_after
#define ucs_list_add_tail ucs_list_insert_before

/** These give an item: a `type` whose link is `member`. */
#define ucs_list_next(link, type, member) ucs_container_of((link)->next, type, member)
#define ucs_list_prev(link, type, member) ucs_container_of((link)->prev, type, member)
#define ucs_list_head(list, type, member) ucs_list_next(list, type, member)
#define ucs_list_tail(list, type, member) ucs_list_prev(list, type, member)
#define ucs_list_extract_head(list, type, member) ucs_container_of(ucs_list_shift(list), type, member)

#define UCS_LIST_STEP_(item, link, member) ((item) = ucs_list_next(link, __typeof__(*(item)), member))

#define ucs_list_for_each(item, list, member) \
    for (UCS_LIST_STEP_(item, list, member); &(item)->member != (list); \
         UCS_LIST_STEP_(item, &(item)->member, member))

/** The body may remove and free `item`, as `following` keeps the place. */
#define ucs_list_for_each_safe(item, following, list, member) \
    for (UCS_LIST_STEP_(item, list, member); \
         &(item)->member != (list) && (UCS_LIST_STEP_(following, &(item)->member, member), 1); \
         (item) = (following))

#endif
