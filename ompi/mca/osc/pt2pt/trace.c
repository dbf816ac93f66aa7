/* A traced window calls the wrappers here in place of the synchronization calls, so an untraced one
 * does not even test a flag. */
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include <stdarg.h>

#include "ompi/mca/osc/base/base.h"

#include "ompi/mca/common/reprise/compat_logging.h"

static bool is_wanted(void)
{
    return ompi_osc_base_framework.framework_verbose >= MCA_BASE_VERBOSE_INFO;
}

void pt2pt_trace(const pt2pt_window_t *window, const char *format, ...)
{
    char text[128];
    va_list arguments;

    if (is_wanted()) {
        va_start(arguments, format);
        (void) vsnprintf(text, sizeof text, format, arguments);
        va_end(arguments);
        opal_output(ompi_osc_base_framework.framework_output, "osc/pt2pt: window %u, rank %d: %s",
                    (unsigned) reprise_comm_index(window->comm), window->rank, text);
    }
}

/* Each call is reported as it begins, so the last line of a stuck rank names where it waits. */
static int fence(int assertions, ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "fence, assertions %#x", assertions);
    return pt2pt_fence(assertions, win);
}

static int start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "start, %d targets", ompi_group_size(group));
    return pt2pt_start(group, assertions, win);
}

static int complete(ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "complete");
    return pt2pt_complete(win);
}

static int post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "post, %d origins", ompi_group_size(group));
    return pt2pt_post(group, assertions, win);
}

static int wait_for_origins(ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "wait");
    return pt2pt_wait(win);
}

static int lock(int type, int rank, int assertions, ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "lock rank %d, %s", rank,
                MPI_LOCK_EXCLUSIVE == type ? "exclusive" : "shared");
    return pt2pt_lock(type, rank, assertions, win);
}

static int unlock(int rank, ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "unlock rank %d", rank);
    return pt2pt_unlock(rank, win);
}

static int lock_all(int assertions, ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "lock all");
    return pt2pt_lock_all(assertions, win);
}

static int unlock_all(ompi_win_t *win)
{
    pt2pt_trace(pt2pt_window_of(win), "unlock all");
    return pt2pt_unlock_all(win);
}

void pt2pt_trace_window(pt2pt_window_t *window)
{
    if (!is_wanted()) {
        return;
    }
    pt2pt_trace(window, "created for %d ranks", window->size);
    window->super.osc_fence = fence;
    window->super.osc_start = start;
    window->super.osc_complete = complete;
    window->super.osc_post = post;
    window->super.osc_wait = wait_for_origins;
    window->super.osc_lock = lock;
    window->super.osc_unlock = unlock;
    window->super.osc_lock_all = lock_all;
    window->super.osc_unlock_all = unlock_all;
}
