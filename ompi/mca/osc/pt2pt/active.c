/* Opening an active epoch sends nothing. A batch that comes before its target's fence or post
 * waits at the target. */
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include <stdlib.h>

#include "lib/base/report.h"
#include "ompi/mca/osc/pt2pt/channel.h"
#include "ompi/mca/osc/pt2pt/completion.h"
#include "ompi/mca/osc/pt2pt/errors.h"
#include "ompi/mca/osc/pt2pt/origin.h"

/* Keeps the counts of fences close enough to be compared in 16 bits. */
enum { MOST_FENCES_WITHOUT_BARRIER = 1024 };

typedef struct {
    const pt2pt_window_t *window;
    uint32_t distance;
} round_t;

static bool is_over(const void *subject)
{
    const round_t *round = subject;
    return 0 != (round->window->barrier & round->distance);
}

/* A dissemination barrier. Each of its messages takes along the batch that is open for its peer. */
static void barrier(pt2pt_window_t *window)
{
    const uint32_t size = (uint32_t) window->size;
    for (uint32_t distance = 1; distance < size; distance *= 2) {
        const uint32_t rank = (uint32_t) window->rank + distance;
        pt2pt_origin_send(pt2pt_peer(window, (int) (rank < size ? rank : rank - size)),
                          PT2PT_BARRIER);
        pt2pt_wait_until(is_over, &(round_t){window, distance});
    }
}

/* Whether the barrier sends this peer a message. Such a peer runs all our batches before it leaves
 * the barrier, so it need not answer them. */
static bool meets_in_barrier(const pt2pt_peer_t *peer)
{
    const int ahead = peer->rank - peer->window->rank;
    const unsigned distance = (unsigned) (ahead < 0 ? ahead + peer->window->size : ahead);
    return 0 != distance && 0 == (distance & (distance - 1));
}

static bool must_answer(const pt2pt_peer_t *peer)
{
    return peer->window->dynamic || !meets_in_barrier(peer);
}

static int end_fence_epoch(pt2pt_window_t *window)
{
    pt2pt_wait_set_t touched;

    pt2pt_wait_set_gather(&touched, &window->touched, offsetof(pt2pt_peer_t, origin.in_touched));
    pt2pt_target_seq_t *const end = touched.entries + touched.count;
    for (pt2pt_target_seq_t *awaited = touched.entries; awaited < end; awaited++) {
        pt2pt_wait_until(pt2pt_origin_has_none_pending, awaited->peer);
        pt2pt_delist(&awaited->peer->origin.in_touched);
        if (must_answer(awaited->peer)) {
            awaited->seq = pt2pt_origin_ask(awaited->peer, 0);
        }
    }
    for (const pt2pt_target_seq_t *awaited = touched.entries; awaited < end; awaited++) {
        if (must_answer(awaited->peer)) {
            pt2pt_await(*awaited);
        }
    }

    barrier(window);
    for (pt2pt_target_seq_t *awaited = touched.entries; awaited < end; awaited++) {
        awaited->seq = awaited->peer->origin.asked;
    }
    const int status = pt2pt_wait_set_finish(&touched);
    pt2pt_wait_until(pt2pt_channel_is_idle, window);
    return status;
}

int pt2pt_fence(int assertions, ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    const bool none_precede = 0 != (assertions & MPI_MODE_NOPRECEDE);
    int status = OMPI_SUCCESS;

    pt2pt_enter();
    if (!pt2pt_epoch_fence(&window->epoch, none_precede, 0 != (assertions & MPI_MODE_NOSUCCEED))) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    if (!none_precede || 0 == (window->fences + 1) % MOST_FENCES_WITHOUT_BARRIER) {
        status = end_fence_epoch(window);
    }
    pt2pt_target_pass_fence(window);
    return pt2pt_leave(status);
}

/* A fence that leaves out no peer, since a reply may still be owed from any earlier epoch. */
void pt2pt_quiesce(pt2pt_window_t *window)
{
    for (int rank = 0; rank < window->size; rank++) {
        pt2pt_peer_t *peer = window->peers[rank];
        if (NULL != peer) {
            pt2pt_enlist(&window->touched, &peer->origin.in_touched);
        }
    }
    (void) end_fence_epoch(window);
}

void pt2pt_rank_map_clear(pt2pt_rank_map_t *rank_map)
{
    if (NULL != rank_map->group) {
        OBJ_RELEASE(rank_map->group);
    }
    free(rank_map->ranks);
    *rank_map = (pt2pt_rank_map_t){0};
}

/* False if the group is not part of the window's. */
static bool fill_rank_map(pt2pt_rank_map_t *rank_map, ompi_group_t *group,
                          const pt2pt_window_t *window)
{
    if (rank_map->group == group) {
        return true;
    }
    const int count = ompi_group_size(group);
    int *ranks = reprise_must_have(calloc(count + 1, sizeof *ranks));
    for (int i = 0; i < count; i++) {
        ompi_group_translate_ranks(group, 1, &i, window->comm->c_local_group, &ranks[i]);
        if (MPI_UNDEFINED == ranks[i]) {
            free(ranks);
            return false;
        }
    }
    pt2pt_rank_map_clear(rank_map);
    OBJ_RETAIN(group);
    *rank_map = (pt2pt_rank_map_t){group, ranks};
    return true;
}

int pt2pt_start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    (void) assertions;

    pt2pt_enter();
    if (!fill_rank_map(&window->started, group, window)) {
        return pt2pt_leave(MPI_ERR_GROUP);
    }
    if (!pt2pt_epoch_open(&window->epoch, PT2PT_ACCESS_START)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    for (int i = 0; i < ompi_group_size(group); i++) {
        pt2pt_origin_t *origin = &pt2pt_peer(window, window->started.ranks[i])->origin;
        origin->flags = PT2PT_NEEDS_POST;
        window->own_posts_due += window->rank == window->started.ranks[i];
        pt2pt_enlist(&window->members, &origin->in_members);
    }
    return pt2pt_leave(OMPI_SUCCESS);
}

int pt2pt_complete(ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    pt2pt_wait_set_t members;

    pt2pt_enter();
    if (!pt2pt_epoch_close(&window->epoch, PT2PT_ACCESS_START)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_wait_set_gather(&members, &window->members, offsetof(pt2pt_peer_t, origin.in_members));
    for (size_t i = 0; i < members.count; i++) {
        pt2pt_peer_t *peer = members.entries[i].peer;
        pt2pt_origin_t *origin = &peer->origin;
        const bool may_be_rejected = window->dynamic && pt2pt_is_listed(&origin->in_touched);
        pt2pt_wait_until(pt2pt_origin_has_credit, peer);
        pt2pt_origin_send(peer, PT2PT_COMPLETE | (may_be_rejected ? PT2PT_WANTS_REPLY : 0));
        members.entries[i].seq = may_be_rejected ? origin->asked : pt2pt_origin_fetch_seq(origin);
        origin->flags = 0;
        pt2pt_delist(&origin->in_members);
        pt2pt_delist(&origin->in_touched);
    }

    const int status = pt2pt_wait_set_finish(&members);
    pt2pt_wait_until(pt2pt_channel_has_sent_batches, window);
    return pt2pt_leave(status);
}

int pt2pt_post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);
    (void) assertions;

    pt2pt_enter();
    if (!fill_rank_map(&window->posted, group, window)) {
        return pt2pt_leave(MPI_ERR_GROUP);
    }
    if (!pt2pt_epoch_post(&window->epoch)) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    window->exposures = (size_t) ompi_group_size(group);
    for (int i = 0; i < ompi_group_size(group); i++) {
        pt2pt_peer_t *peer = pt2pt_peer(window, window->posted.ranks[i]);
        peer->target.exposed = true;
        window->own_posts_due -= window->rank == peer->rank;
        pt2pt_target_resume(peer);
    }
    return pt2pt_leave(OMPI_SUCCESS);
}

static bool exposure_is_over(const void *window)
{
    return 0 == ((const pt2pt_window_t *) window)->exposures && pt2pt_channel_is_idle(window);
}

int pt2pt_wait(ompi_win_t *win)
{
    pt2pt_window_t *window = pt2pt_window_of(win);

    pt2pt_enter();
    if (!window->epoch.posted) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_wait_until(exposure_is_over, window);
    window->epoch.posted = false;
    return pt2pt_leave(OMPI_SUCCESS);
}

int pt2pt_test(ompi_win_t *win, int *flag)
{
    pt2pt_window_t *window = pt2pt_window_of(win);

    pt2pt_enter();
    if (!window->epoch.posted) {
        return pt2pt_leave(pt2pt_wrong_epoch(window));
    }
    pt2pt_poll();
    *flag = exposure_is_over(window);
    window->epoch.posted = !*flag;
    return pt2pt_leave(OMPI_SUCCESS);
}
