#include "test/unit/simulation.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/report.h"
#include "lib/base/sizes.h"
#include "test/unit/simulation_events.h"
#include "test/unit/simulation_network.h"

void reprise_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
}

void reprise_fatal(const char *format, ...)
{
    print_error("%s\n", format);
    abort();
}

static void read_message(sim_rank_t *rank)
{
    event_t *oldest = rank->unread;
    control_message_t message;

    if (NULL != oldest && !rank->is_standing) {
        memcpy(&message, oldest->message, oldest->length);
        rank->unread = oldest->next;
        free(oldest);
        rank->sim->worker->receive(rank, &message);
    }
}

static void read_all_later(sim_rank_t *rank)
{
    for (const event_t *item = rank->unread; NULL != item; item = item->next) {
        sim_worker_later(rank, SIM_STEP, read_message);
    }
}

static void attend(sim_rank_t *rank)
{
    /* A real one would die in the first system call after its wait. */
    if (rank->is_standing && protocol_is_halting(&rank->protocol)) {
        return;
    }
    if (rank->is_standing && rank->page.decided_round >= rank->round) {
        rank->is_standing = false;
        read_all_later(rank);
    }
    if (!rank->is_standing && NULL != rank->sim->worker->attend) {
        rank->sim->worker->attend(rank);
    }
}

/* A waiting worker polls its page, which the simulation spares it. */
static void notice_attention(sim_rank_t *rank)
{
    if (atomic_exchange(&rank->page.attention, false)) {
        sim_worker_later(rank, SIM_STEP, attend);
    }
}

static void expect_all_resumed(const sim_t *sim, uint64_t rollback)
{
    for (int i = 0; i < sim->size; i++) {
        assert_true(sim->ranks[i].running_after >= rollback);
    }
}

static void deliver(void *context, const control_message_t *message)
{
    sim_rank_t *rank = context;

    if (NULL != rank->gave_up) {
        return;
    }
    rank->heard[message->kind] += message->from != rank->self.rank;
    if (CONTROL_ALL_RESUMED == message->kind) {
        expect_all_resumed(rank->sim, message->value);
    }
    if (control_is_for_keeper(message)) {
        protocol_receive(&rank->protocol, message);
        notice_attention(rank);
        return;
    }
    event_t *item = copy_event((event_t){.length = control_size(message)}, message);
    *(NULL == rank->unread ? &rank->unread : &rank->last_unread->next) = item;
    rank->last_unread = item;
    sim_worker_later(rank, SIM_STEP, read_message);
}

static void send_for_keeper(void *context, const control_message_t *message)
{
    sim_rank_t *rank = context;

    assert_true(control_is_for_keeper(message) == (rank->self.rank != message->to));
    channel_send(&rank->channel, message);
}

static uint64_t now(void *context)
{
    const sim_rank_t *rank = context;
    return rank->sim->now;
}

static void on_patience_lost(const event_t *event)
{
    if (event->time == event->rank->patient_until) {
        protocol_lose_patience(&event->rank->protocol);
        notice_attention(event->rank);
    }
}

static void wait_for_others(void *context, uint64_t patience)
{
    sim_rank_t *rank = context;

    rank->patient_until = rank->sim->now + patience;
    schedule((event_t){rank->patient_until, .handle = on_patience_lost, rank}, NULL);
}

static uint64_t estimate_copy(void *context, pid_t snapshot)
{
    const sim_rank_t *rank = context;

    (void) snapshot;
    return rank->self.rank;
}

/* A save can succeed only once every keeper has committed its snapshot. */
static void end_save(sim_rank_t *root)
{
    bool is_saved = 0 == --root->sim->halts_left;

    for (int i = 0; i < root->sim->size; i++) {
        is_saved &= root->sim->ranks[i].page.checkpoint == root->page.checkpoint;
    }
    protocol_note_saved(&root->protocol, is_saved);
}

static void leave(void *context)
{
    sim_rank_t *rank = context;

    assert_false(rank->is_alive);
    rank->sim->stopped++;
}

static void commit_snapshot(void *context, pid_t snapshot)
{
    sim_rank_t *rank = context;

    if (0 == rank->self.rank && protocol_is_halting(&rank->protocol)) {
        sim_later(rank, 8 * SIM_STEP, end_save);
    }
    assert_true(0 == snapshot || rank->offered == snapshot);
    assert_true(rank->is_standing || !rank->is_alive);
    rank->committed = snapshot;
    if (NULL != rank->worker && NULL != rank->sim->worker->commit) {
        rank->sim->worker->commit(rank);
    }
}

static void discard_snapshot(void *context, pid_t snapshot)
{
    sim_rank_t *rank = context;

    assert_int_not_equal(rank->committed, snapshot);
    rank->snapshots--;
}

static void wake_worker(void *rank)
{
    sim_worker_later(rank, SIM_STEP, attend);
}

static void notice_end(sim_rank_t *rank, bool was_injected)
{
    protocol_worker_died(&rank->protocol, rank->has_crashed ? SIGSEGV : SIGKILL, was_injected);
    notice_attention(rank);
}

static void notice_kill(sim_rank_t *rank)
{
    notice_end(rank, true);
}

static void notice_stop(sim_rank_t *rank)
{
    assert_false(protocol_is_failure(&rank->protocol, SIGKILL, false));
    notice_end(rank, false);
}

static void stop_worker(sim_rank_t *rank)
{
    rank->is_alive = false;
    sim_later(rank, SIM_STEP, notice_stop);
}

static void kill_worker(void *rank)
{
    sim_worker_later(rank, SIM_STEP / 4, stop_worker);
}

void sim_demand_rollback(sim_rank_t *rank, cause_kind_t kind)
{
    rank->page.cause.kind = kind;
    stop_worker(rank);
}

static void say_running(sim_rank_t *rank)
{
    rank->running_after = rank->page.rollbacks;
    sim_tell(rank, rank->self.rank, CONTROL_RUNNING, 0);
}

static void start_worker(sim_rank_t *rank)
{
    if (rank->committed == rank->dead_snapshot) {
        return;
    }
    rank->is_alive = true;
    rank->is_draining = rank->is_standing = false;
    rank->page.worker = 1;
    rank->self.incarnation = rank->page.incarnation;
    read_all_later(rank);
    say_running(rank);
    rank->sim->worker->restart(rank);
}

static void restart(void *context, pid_t snapshot)
{
    sim_rank_t *rank = context;

    assert_int_equal(rank->committed, snapshot);
    assert_false(rank->is_alive);
    sim_later(rank, SIM_STEP, start_worker);
}

static void check_rollback(void *context)
{
    const sim_rank_t *rank = context;

    for (const sim_rank_t *other = rank->sim->ranks; other < rank->sim->ranks + rank->sim->size;
         other++) {
        assert_true(!other->is_alive && WORKER_DEAD == other->protocol.worker);
        assert_int_equal(rank->page.checkpoint, other->page.checkpoint);
    }
}

static void restore_files(void *context)
{
    sim_rank_t *rank = context;

    rank->sim->worker->restore_files(rank);
    check_rollback(rank);
}

static void give_up(void *context, const char *reason)
{
    sim_rank_t *rank = context;

    rank->gave_up = reason;
    rank->sim->has_given_up = true;
}

static void note_saved_for_replay(sim_rank_t *rank)
{
    protocol_note_saved_for_replay(&rank->protocol);
}

static void save_for_replay(void *context)
{
    const sim_rank_t *root = context;
    sim_t *sim = root->sim;

    sim->saves_for_replay++;
    for (sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        assert_false(rank->is_alive);
        assert_int_equal(root->page.checkpoint, rank->page.checkpoint);
        sim_later(rank, SIM_STEP, note_saved_for_replay);
    }
}

void sim_begin_checkpoint(sim_rank_t *root)
{
    root->protocol.wanted_save = root->sim->halts_left > 0 ? SAVE_AND_STOP : SAVE_NONE;
    protocol_begin_checkpoint(&root->protocol, root->sim->patience);
    notice_attention(root);
}

static void want_checkpoint(void *context, wish_t wish)
{
    sim_rank_t *root = context;

    root->sim->wishes |= wish;
    sim_later(root, SIM_STEP, sim_begin_checkpoint);
}

static void note_outcome(void *context, outcome_t outcome, cost_t cost)
{
    sim_rank_t *root = context;
    sim_t *sim = root->sim;

    sim->outcomes[outcome]++;
    if (OUTCOME_COMMITTED == outcome) {
        assert_int_equal(sim->size - 1, cost.copy_us);
        assert_in_range(cost.pause_us, 1, sim->now);
        sim->patience = reprise_max(SIM_STEP, sim->patience * 3 / 4);
    } else if (OUTCOME_LATE == outcome) {
        sim->patience *= 2;
    }
    if (WISH_NONE != root->protocol.wish) {
        want_checkpoint(root, root->protocol.wish);
    } else if (0 != sim->checkpoint_ticks) {
        sim_later(root, sim->checkpoint_ticks, sim_begin_checkpoint);
    }
}

void sim_send(sim_rank_t *rank, control_message_t *message)
{
    message->from = rank->self.rank;
    message->from_incarnation = rank->self.incarnation;
    if (rank->is_alive) {
        channel_send(&rank->channel, message);
    }
}

void sim_tell(sim_rank_t *rank, int to, control_kind_t kind, uint64_t value)
{
    control_message_t message = {
        .kind = kind, .to = to, .to_incarnation = rank->self.incarnation, .value = value};
    sim_send(rank, &message);
}

/* The snapshot speaks for itself, so the keeper may hear this after the worker's death. */
static void on_snapshot_ready(const event_t *event)
{
    const control_message_t message = {.kind = CONTROL_SNAPSHOT_READY,
                                       .from = event->rank->self.rank,
                                       .to = event->rank->self.rank,
                                       .count = 1,
                                       .value = event->value,
                                       .numbers = {event->generation}};
    channel_send(&event->rank->channel, &message);
}

static event_t offer_snapshot(sim_rank_t *rank)
{
    rank->snapshots++;
    return (event_t){some_time(rank->sim, SIM_STEP), .handle = on_snapshot_ready, rank,
                     .generation = rank->round, .value = ++rank->offered};
}

static void take_snapshot(sim_rank_t *rank)
{
    rank->is_standing = true;
    if (rank->sim->worker->fork(rank)) {
        schedule(offer_snapshot(rank), NULL);
    } else {
        sim_tell(rank, rank->self.rank, CONTROL_DECLINED, rank->round);
    }
}

static void go_on_draining(sim_rank_t *rank)
{
    if (!page_is_draining(&rank->page, rank->round)) {
        rank->is_draining = false;
        if (rank->page.decided_round < rank->round) {
            take_snapshot(rank);
        }
    } else if (rank->sim->worker->drain(rank) && !rank->has_drained) {
        rank->has_drained = true;
        sim_tell(rank, rank->self.rank, CONTROL_DRAINED, rank->round);
    }
}

bool sim_safe_point(sim_rank_t *rank)
{
    if (rank->is_draining) {
        go_on_draining(rank);
    }
    if (!rank->is_draining && !rank->is_standing && page_wants_snapshot(&rank->page)) {
        rank->round = rank->page.snapshot_round;
        if (rank->page.is_last_round) {
            take_snapshot(rank);
        } else {
            rank->is_draining = true;
            rank->has_drained = false;
            sim_tell(rank, rank->self.rank, CONTROL_STANDING, rank->round);
            go_on_draining(rank);
        }
    }
    return rank->is_draining || rank->is_standing;
}

void sim_kill(sim_rank_t *rank)
{
    if (rank->is_alive) {
        rank->is_alive = false;
        rank->sim->deaths++;
        sim_later(rank, SIM_STEP, notice_kill);
    }
}

void sim_crash(sim_rank_t *rank)
{
    if (rank->is_alive) {
        rank->has_crashed = rank->protocol.saves_crashes = true;
        rank->protocol.most_restarts = 0;
        sim_kill(rank);
    }
}

static void notice_snapshot_death(sim_rank_t *rank)
{
    rank->snapshots -= protocol_child_died(&rank->protocol, rank->dead_snapshot);
    rank->dead_snapshot = 0;
    notice_attention(rank);
}

void sim_kill_snapshot(sim_rank_t *rank)
{
    const protocol_t *protocol = &rank->protocol;

    if (0 == rank->dead_snapshot) {
        rank->dead_snapshot =
            0 != protocol->candidate.pid ? protocol->candidate.pid : protocol->snapshot.pid;
        if (0 != rank->dead_snapshot) {
            sim_later(rank, SIM_STEP, notice_snapshot_death);
        }
    }
}

static void take_first_snapshot(sim_rank_t *rank)
{
    rank->page.snapshot_round = rank->round = FIRST_ROUND;
    rank->is_standing = true;
    const event_t ready = offer_snapshot(rank);
    on_snapshot_ready(&ready);
    rank->is_standing = false;
    say_running(rank);
}

sim_t *sim_open(int size, uint64_t seed, const sim_worker_t *worker)
{
    static const channel_ops_t channel_ops = {network_connect, network_transmit, deliver};
    static const protocol_ops_t protocol_ops = {
        send_for_keeper,  now,         wait_for_others, estimate_copy,   commit_snapshot,
        discard_snapshot, wake_worker, kill_worker,     restart,         check_rollback,
        restore_files,    give_up,     leave,           want_checkpoint, note_outcome,
        save_for_replay};
    sim_t *sim = reprise_must_have(malloc(sizeof *sim));

    *sim = (sim_t){
        .size = size, .worker = worker, .random = seed, .patience = SIM_STEP * (1 + size / 8)};
    sim->ranks = reprise_must_have(calloc(size, sizeof *sim->ranks));
    for (int i = 0; i < size; i++) {
        sim_rank_t *rank = &sim->ranks[i];
        rank->sim = sim;
        rank->self = (protected_rank_t){.rank = i, .size = size, .page = &rank->page};
        rank->page.worker = 1;
        rank->is_alive = true;
        rank->links = reprise_must_have(calloc(size, sizeof *rank->links));
        rank->protocol = (protocol_t){
            .self = &rank->self, .ops = &protocol_ops, .context = rank, .most_restarts = UINT_MAX};
        channel_open(&rank->channel, i, size, &channel_ops, rank);
        protocol_start(&rank->protocol);
        take_first_snapshot(rank);
    }
    return sim;
}

void sim_close(sim_t *sim)
{
    sim_run(sim);
    for (sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        if (!sim->has_given_up) {
            assert_int_equal(0, rank->channel.unacknowledged);
            assert_true(NULL == rank->unread || 0 != sim->stopped);
            assert_int_equal(0 != rank->protocol.snapshot.pid, rank->snapshots);
        }
        for (event_t *item = rank->unread; NULL != item; item = rank->unread) {
            rank->unread = item->next;
            free(item);
        }
        channel_close(&rank->channel);
        free(rank->links);
    }
    free(sim->ranks);
    free(sim->heap);
    free(sim);
}
