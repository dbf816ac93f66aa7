#include "lib/process/owners.h"

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "lib/process/machine.h"

static int compare(const void *one, const void *other)
{
    return ((const owner_t *) one)->former - ((const owner_t *) other)->former;
}

static owner_t *find(const owners_t *owners, pid_t former)
{
    return 0 == owners->count ? NULL
                              : bsearch(&(owner_t){.former = former}, owners->items, owners->count,
                                        sizeof *owners->items, compare);
}

static pid_t renamed(pid_t tid, const owner_t *changes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (tid == changes[i].former) {
            return changes[i].current;
        }
    }
    return 0;
}

bool owners_rename(owners_t *owners, const owner_t *changes, size_t count)
{
    owner_t *items = calloc(owners->count + count, sizeof *items);
    size_t kept = 0;

    if (NULL == items) {
        return false;
    }
    for (size_t i = 0; i < owners->count; i++) {
        const owner_t old = owners->items[i];
        const pid_t current = renamed(old.current, changes, count);
        /* Threads that have ended are forgotten, and so is an id that has been used again. */
        if (0 != current && 0 == renamed(old.former, changes, count)) {
            items[kept++] = (owner_t){old.former, current};
        }
    }
    for (size_t i = 0; i < count; i++) {
        items[kept++] = changes[i];
    }
    qsort(items, kept, sizeof *items, compare);
    free(owners->items);
    *owners = (owners_t){items, kept};
    return true;
}

/* The word may have flags beside the id, and other threads may be setting them. */
static void replace(int *word, owner_t change)
{
    int seen = __atomic_load_n(word, __ATOMIC_RELAXED);

    while (change.former == (seen & FUTEX_TID_MASK) &&
           !__atomic_compare_exchange_n(word, &seen, (seen & ~FUTEX_TID_MASK) | change.current,
                                        false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

static void correct(const owners_t *owners, int *word)
{
    const pid_t tid = __atomic_load_n(word, __ATOMIC_RELAXED) & FUTEX_TID_MASK;
    const owner_t *owner = 0 == tid ? NULL : find(owners, tid);

    /* The kernel may have given the former id to a new thread since. */
    if (NULL != owner && 0 != RAW(SYS_tgkill, RAW(SYS_getpid, 0), tid, 0)) {
        replace(word, *owner);
    }
}

void owners_correct_mutex(const owners_t *owners, pthread_mutex_t *mutex)
{
    enum { ROBUST = 16, INHERITS_PRIORITY = 32 };

    if (0 != (mutex->__data.__kind & (ROBUST | INHERITS_PRIORITY))) {
        correct(owners, &mutex->__data.__lock);
    }
    correct(owners, &mutex->__data.__owner);
}

void owners_correct_rwlock(const owners_t *owners, pthread_rwlock_t *lock)
{
    correct(owners, &lock->__data.__cur_writer);
}

/* The lowest bit of a link marks a mutex that inherits priority. */
static struct robust_list *entry_at(const struct robust_list *link)
{
    return (struct robust_list *) ((uintptr_t) link & ~(uintptr_t) 1);
}

static void correct_entry(owner_t change, struct robust_list *entry, long offset)
{
    pthread_mutex_t *mutex =
        (void *) ((char *) entry + offset - offsetof(pthread_mutex_t, __data.__lock));

    replace(&mutex->__data.__lock, change);
    replace(&mutex->__data.__owner, change);
}

void owners_correct_robust(owner_t change, const struct robust_list_head *head)
{
    if (NULL == head) {
        return;
    }
    for (struct robust_list *entry = entry_at(head->list.next);
         NULL != entry && &head->list != entry; entry = entry_at(entry->next)) {
        correct_entry(change, entry, head->futex_offset);
    }
    if (NULL != entry_at(head->list_op_pending)) {
        correct_entry(change, entry_at(head->list_op_pending), head->futex_offset);
    }
}
