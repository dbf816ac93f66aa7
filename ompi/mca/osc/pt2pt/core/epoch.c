#include "ompi/mca/osc/pt2pt/core/epoch.h"

static bool is_idle(const pt2pt_epoch_t *epoch)
{
    return PT2PT_ACCESS_NONE == epoch->access || PT2PT_ACCESS_AFTER_FENCE == epoch->access;
}

bool pt2pt_epoch_operate(pt2pt_epoch_t *epoch)
{
    if (PT2PT_ACCESS_AFTER_FENCE == epoch->access) {
        epoch->access = PT2PT_ACCESS_FENCE;
    }
    return PT2PT_ACCESS_NONE != epoch->access;
}

bool pt2pt_epoch_fence(pt2pt_epoch_t *epoch, bool none_precede, bool none_succeed)
{
    const bool ends_one = PT2PT_ACCESS_FENCE == epoch->access && !none_precede;
    if (epoch->posted || !(ends_one || is_idle(epoch))) {
        return false;
    }
    epoch->access = none_succeed ? PT2PT_ACCESS_NONE : PT2PT_ACCESS_AFTER_FENCE;
    return true;
}

bool pt2pt_epoch_open(pt2pt_epoch_t *epoch, pt2pt_access_t access)
{
    const bool lock = PT2PT_ACCESS_LOCK == access;
    if (!is_idle(epoch) && !(lock && access == epoch->access)) {
        return false;
    }
    epoch->access = access;
    epoch->locks += lock;
    return true;
}

bool pt2pt_epoch_close(pt2pt_epoch_t *epoch, pt2pt_access_t access)
{
    if (access != epoch->access) {
        return false;
    }
    if (PT2PT_ACCESS_LOCK != access || 0 == --epoch->locks) {
        epoch->access = PT2PT_ACCESS_NONE;
    }
    return true;
}

bool pt2pt_epoch_post(pt2pt_epoch_t *epoch)
{
    if (epoch->posted || PT2PT_ACCESS_FENCE == epoch->access) {
        return false;
    }
    if (PT2PT_ACCESS_AFTER_FENCE == epoch->access) {
        epoch->access = PT2PT_ACCESS_NONE;
    }
    epoch->posted = true;
    return true;
}
