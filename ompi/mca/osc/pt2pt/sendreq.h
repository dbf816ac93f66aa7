/* An operation of any size and layout, on its way into batches. */
#pragma once

#include "ompi/mca/osc/pt2pt/request.h"
#include "ompi/mca/osc/pt2pt/window.h"

/* Longer contiguous puts and gets are direct transfers. */
enum { PT2PT_LONGEST_BATCHED = 16 * 1024 };

struct pt2pt_sendreq {
    pt2pt_record_t record; /* its action, op and type */
    size_t total;          /* packed bytes */
    size_t grain;          /* parts are multiples of this, so that each element is atomic */
    pt2pt_view_t source, result;
    pt2pt_view_t target; /* based at an offset in the window */
    pt2pt_request_t *request;

    size_t position;
    int slot;
    size_t undefined; /* the bytes of the target's layout still to be sent */
};

/* Issues as much as there is credit for, and keeps a copy for the rest. Takes over one hold on the
 * request. Waits first if an earlier operation is still pending. */
void pt2pt_sendreq_start(pt2pt_peer_t *peer, pt2pt_sendreq_t *sendreq);

/* Goes on with the pending operation. */
void pt2pt_sendreq_resume(pt2pt_peer_t *peer);
