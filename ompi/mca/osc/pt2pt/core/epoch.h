/* Which synchronization calls may follow which on one window. What concerns a single target, such
 * as whether it is the one that was locked, is left to the caller. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    PT2PT_ACCESS_NONE,
    PT2PT_ACCESS_AFTER_FENCE, /* a fence epoch only if an operation follows */
    PT2PT_ACCESS_FENCE,
    PT2PT_ACCESS_START,
    PT2PT_ACCESS_LOCK,
    PT2PT_ACCESS_LOCK_ALL,
} pt2pt_access_t;

/* Begins zeroed. */
typedef struct {
    pt2pt_access_t access;
    size_t locks;
    bool posted;
} pt2pt_epoch_t;

/* Each of these returns false, and changes nothing, if the call is not allowed now. */
bool pt2pt_epoch_operate(pt2pt_epoch_t *epoch);
bool pt2pt_epoch_fence(pt2pt_epoch_t *epoch, bool none_precede, bool none_succeed);
/* `access` is START, LOCK or LOCK_ALL. */
bool pt2pt_epoch_open(pt2pt_epoch_t *epoch, pt2pt_access_t access);
bool pt2pt_epoch_close(pt2pt_epoch_t *epoch, pt2pt_access_t access);
bool pt2pt_epoch_post(pt2pt_epoch_t *epoch);

static inline bool pt2pt_epoch_is_passive(const pt2pt_epoch_t *epoch)
{
    return PT2PT_ACCESS_LOCK == epoch->access || PT2PT_ACCESS_LOCK_ALL == epoch->access;
}
