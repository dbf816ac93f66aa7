#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include "ompi/mca/common/reprise/compat_info.h"

static reprise_info_text_t *set_no_locks(opal_infosubscriber_t *subscriber,
                                         reprise_info_text_t *key, reprise_info_text_t *value)
{
    ompi_win_t *win = (ompi_win_t *) subscriber;
    (void) key;
    if (opal_str_to_bool(value)) {
        win->w_flags |= OMPI_WIN_NO_LOCKS;
        return "true";
    }
    win->w_flags &= ~OMPI_WIN_NO_LOCKS;
    return "false";
}

/* For hints that only allow less than is done anyway. */
static reprise_info_text_t *accept_value(opal_infosubscriber_t *subscriber,
                                         reprise_info_text_t *key, reprise_info_text_t *value)
{
    (void) subscriber, (void) key;
    return value;
}

void pt2pt_hints_subscribe(ompi_win_t *win)
{
    opal_infosubscriber_t *subscriber = &win->super;
    opal_infosubscribe_subscribe(subscriber, "no_locks", "false", set_no_locks);
    opal_infosubscribe_subscribe(subscriber, "accumulate_ordering", "rar,raw,war,waw",
                                 accept_value);
    opal_infosubscribe_subscribe(subscriber, "accumulate_ops", "same_op_no_op", accept_value);
    opal_infosubscribe_subscribe(subscriber, "same_size", "false", accept_value);
    opal_infosubscribe_subscribe(subscriber, "same_disp_unit", "false", accept_value);
}
