/* Write locks, and recursive, error-checking, robust and priority-inheriting mutexes hold the id of
 * their owner, and only that thread can release them. A revived thread has a new id.
 *
 * Robust mutexes are on a list, and are corrected at the revival. Nobody knows where the others
 * are, so whoever wraps the lock calls must correct each one just before it is used. */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t former, current;
} owner_t;

/* Every id that a thread of this process has had, sorted. It changes only while all threads are
 * stopped. */
typedef struct {
    owner_t *items;
    size_t count;
} owners_t;

/* Notes the new ids of all threads at once, since one may have got what was another's. False if
 * there is no memory. */
bool owners_rename(owners_t *owners, const owner_t *changes, size_t count);

/* Whether libc compares the mutex's owner with the calling thread. */
static inline bool owners_matter_to(const pthread_mutex_t *mutex)
{
    enum { TYPE_AND_PROTOCOL = 0x7f };
    return 0 != (mutex->__data.__kind & TYPE_AND_PROTOCOL);
}

void owners_correct_mutex(const owners_t *owners, pthread_mutex_t *mutex);
void owners_correct_rwlock(const owners_t *owners, pthread_rwlock_t *lock);
/* Corrects the mutexes on the robust list of a thread that is not running. */
void owners_correct_robust(owner_t change, const struct robust_list_head *head);
