#include "test/unit/simulation_program.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/report.h"
#include "lib/supervisor/handshake.h"
#include "test/random.h"

enum { STEPS = 24, DISCONNECTED = -1 };

/* What a snapshot copies. */
typedef struct {
    handshake_t handshake;
    int64_t inward, outward; /* The generations of its two connections. */
    int sent, arrived, received;
    int settled; /* The number that it had sent at the last checkpoint. */
    bool is_dormant, has_read_log;
    uint64_t inbox[STEPS];
    int unlogged_from;     /* Its log lacks these messages, or none if this is STEPS. */
    int64_t unlogged_over; /* The generation of the connection that has taken any of them. */
    uint64_t state, sent_sum, received_sum;
} memory_t;

typedef struct {
    memory_t live, offered, snapshot;
    bool is_fickle, is_recovering, is_computing, has_reported;
    int declines, gaps;

    /* These outlive a worker. */
    uint64_t log[STEPS], file[STEPS];
    int trimmed, logged, written;
    bool has_gap;
} worker_t;

static worker_t *worker_of(const sim_rank_t *rank)
{
    return rank->worker;
}

static sim_rank_t *neighbour(const sim_rank_t *rank, int offset)
{
    return &rank->sim->ranks[(rank->self.rank + rank->sim->size + offset) % rank->sim->size];
}

static void attend(sim_rank_t *rank);

static void set_generation(sim_rank_t *rank, int peer, int64_t generation)
{
    memory_t *memory = &worker_of(rank)->live;

    if (peer == neighbour(rank, -1)->self.rank) {
        memory->inward = generation;
        sim_worker_later(neighbour(rank, -1), SIM_STEP, attend);
        sim_worker_later(rank, SIM_STEP, attend);
    }
    if (peer == neighbour(rank, 1)->self.rank) {
        memory->outward = generation;
        sim_worker_later(rank, SIM_STEP, attend);
        sim_worker_later(neighbour(rank, 1), SIM_STEP, attend);
    }
}

static void send_message(void *rank, control_message_t *message)
{
    sim_send(rank, message);
}

static bool is_receiver(const sim_rank_t *rank, int peer)
{
    return peer == neighbour(rank, 1)->self.rank;
}

static int count_sent(const sim_rank_t *rank)
{
    const worker_t *worker = worker_of(rank);
    return worker->live.has_read_log ? worker->logged : worker->live.sent;
}

static uint64_t count_sent_to(void *rank, int peer)
{
    return is_receiver(rank, peer) ? count_sent(rank) : 0;
}

static bool lie_dormant(void *rank, int peer)
{
    memory_t *memory = &worker_of(rank)->live;

    if (!is_receiver(rank, peer)) {
        return true;
    }
    memory->is_dormant = count_sent(rank) == memory->settled;
    return memory->is_dormant;
}

static void disconnect(void *context, int peer)
{
    sim_rank_t *rank = context;

    worker_of(rank)->live.is_dormant &= !is_receiver(rank, peer);
    set_generation(rank, peer, DISCONNECTED);
    if (is_receiver(rank, peer) && rank->is_alive && !rank->page.released &&
        DISCONNECTED != worker_of(rank)->live.unlogged_over) {
        sim_demand_rollback(rank, CAUSE_UNLOGGED);
    }
}

static receive_state_t receive_state(void *rank, int peer)
{
    const bool is_sender = peer == neighbour(rank, -1)->self.rank;
    return (receive_state_t){.arrived = is_sender ? worker_of(rank)->live.arrived : 0};
}

static uint64_t reconnect(void *rank, int peer, uint32_t generation, const receive_state_t *theirs)
{
    /* Or else the peer would be an orphan. */
    assert_true(theirs->arrived <= (uint64_t) worker_of(rank)->logged);
    set_generation(rank, peer, generation);
    return 0;
}

static void resume_logging(memory_t *memory)
{
    memory->unlogged_from = STEPS;
    memory->unlogged_over = DISCONNECTED;
}

static void open_memory(memory_t *memory, sim_rank_t *rank)
{
    static const handshake_ops_t ops = {send_message, count_sent_to, disconnect,
                                        lie_dormant,  receive_state, reconnect};
    handshake_open(&memory->handshake, &rank->self, &ops, rank);
    memory->has_read_log = true;
    resume_logging(memory);
}

/* No receive state here has unfinished messages, so the peers hold no pointers. */
static void copy_memory(memory_t *to, const memory_t *from)
{
    handshake_peer_t *peers = to->handshake.peers;

    *to = *from;
    to->handshake.peers =
        memcpy(peers, from->handshake.peers, from->handshake.self->size * sizeof *peers);
}

static void send_value(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);
    memory_t *memory = &worker->live;

    memory->state += worker->is_fickle && 0 == sim_random(rank->sim, 4);
    const uint64_t value = random_next(&memory->state);
    if (memory->sent < worker->logged && value != worker->log[memory->sent]) {
        sim_demand_rollback(rank, CAUSE_DIFFERENCE);
        return;
    }
    if (memory->sent == worker->logged) {
        assert_int_equal(worker->logged, worker->written);
        if (0 != worker->gaps && !worker->has_gap && 0 == sim_random(rank->sim, worker->gaps)) {
            worker->has_gap = true;
            memory->unlogged_from = memory->sent;
        }
        worker->log[worker->logged++] = value;
        worker->file[worker->written++] = value;
        sim_worker_later(neighbour(rank, 1), SIM_STEP, attend);
        if (memory->is_dormant) {
            memory->is_dormant = false;
            sim_tell(rank, rank->self.rank, CONTROL_PEER_WANTED, neighbour(rank, 1)->self.rank);
        }
    }
    memory->sent++;
    memory->sent_sum += value;
}

static bool is_connected(const sim_rank_t *sender)
{
    const int64_t generation = worker_of(sender)->live.outward;
    return DISCONNECTED != generation && generation == worker_of(neighbour(sender, 1))->live.inward;
}

static void take_arrivals(sim_rank_t *rank)
{
    sim_rank_t *sender = neighbour(rank, -1);
    worker_t *other = worker_of(sender);
    memory_t *memory = &worker_of(rank)->live;

    for (; is_connected(sender) && memory->arrived < other->logged; memory->arrived++) {
        assert_true(memory->arrived >= other->trimmed);
        if (memory->arrived >= other->live.unlogged_from) {
            assert_true(DISCONNECTED == other->live.unlogged_over ||
                        memory->inward == other->live.unlogged_over);
            other->live.unlogged_over = memory->inward;
        }
        memory->inbox[memory->arrived] = other->log[memory->arrived];
        sim_worker_later(sender, SIM_STEP, attend);
    }
}

static bool receive_value(sim_rank_t *rank)
{
    memory_t *memory = &worker_of(rank)->live;

    take_arrivals(rank);
    if (memory->received == memory->arrived) {
        return false;
    }
    memory->received_sum += memory->inbox[memory->received];
    memory->state += memory->inbox[memory->received++];
    return true;
}

/* The answer to a flush may be that of a worker which has died since. */
static bool drain(sim_rank_t *rank)
{
    const memory_t *memory = &worker_of(rank)->live;

    take_arrivals(rank);
    return memory->sent == memory->settled ||
           (is_connected(rank) && memory->sent == worker_of(neighbour(rank, 1))->live.arrived);
}

static void stop_computing(sim_rank_t *rank)
{
    worker_of(rank)->is_computing = false;
    attend(rank);
}

static void rejoin(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);
    const bool is_alone = !rank->page.must_cut_log;

    worker->live.has_read_log = true;
    if (!is_alone) {
        worker->trimmed = worker->logged = worker->live.sent;
        rank->page.must_cut_log = worker->has_gap = false;
    }
    if (!rank->page.released) {
        handshake_begin(&worker->live.handshake, is_alone);
    }
}

/* A safe point, and then one call if that need not wait. */
static void attend(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);
    const memory_t *memory = &worker->live;

    if (worker->is_computing || rank->is_standing) {
        return;
    }
    rank->page.calls = rank->page.event = memory->sent + memory->received;
    if (worker->is_recovering && !page_is_repeating(&rank->page) &&
        memory->sent == worker->logged) {
        worker->is_recovering = false;
        sim_tell(rank, rank->self.rank, CONTROL_CAUGHT_UP, 0);
    }
    if (!worker->is_recovering && sim_safe_point(rank)) {
        return;
    }
    if (STEPS == memory->received) {
        if (!worker->has_reported && !rank->page.released) {
            worker->has_reported = true;
            sim_tell(rank, rank->self.rank, CONTROL_FINISHED, 0);
        }
        return;
    }
    if (memory->sent == memory->received) {
        send_value(rank);
    } else if (!receive_value(rank)) {
        return;
    }
    if (0 == sim_random(rank->sim, 50 * rank->sim->size)) {
        const wish_t wish = 0 == sim_random(rank->sim, 2) ? WISH_SOON : WISH_NOW;
        control_message_t message = {.kind = CONTROL_CHECKPOINT_WANTED,
                                     .to = rank->self.rank,
                                     .value = rank->page.checkpoint};
        control_put_details(&message, &wish, sizeof wish);
        sim_send(rank, &message);
    }
    worker->is_computing = true;
    sim_worker_later(rank, 2 * SIM_STEP, stop_computing);
}

static void restart(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);

    copy_memory(&worker->live, &worker->snapshot);
    rank->page.calls = worker->live.sent + worker->live.received;
    worker->is_recovering = true;
    worker->is_computing = worker->has_reported = false;
    if (worker->has_gap && !rank->page.must_cut_log) {
        sim_demand_rollback(rank, CAUSE_UNLOGGED);
        return;
    }
    if (rank->sim->size > 1) {
        worker->live.inward = worker->live.outward = DISCONNECTED;
        worker->live.is_dormant = true;
    }
    worker->live.has_read_log = false;
    handshake_disconnect_receivers(&worker->live.handshake);
    if (0 == sim_random(rank->sim, 16 * rank->sim->size)) {
        sim_kill(rank);
        return;
    }
    rejoin(rank);
    attend(rank);
}

static void receive(sim_rank_t *rank, const control_message_t *message)
{
    if (!rank->page.released) {
        handshake_receive(&worker_of(rank)->live.handshake, message);
    }
}

static bool fork_snapshot(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);

    copy_memory(&worker->offered, &worker->live);
    return 0 == worker->declines || 0 != sim_random(rank->sim, worker->declines);
}

static void commit(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);
    const sim_rank_t *sender = neighbour(rank, -1);

    copy_memory(&worker->snapshot, &worker->offered);
    worker->trimmed = worker->live.settled = worker->snapshot.settled = worker->snapshot.sent;
    worker->has_gap = false;
    resume_logging(&worker->live);
    resume_logging(&worker->snapshot);
    assert_true(!rank->page.released || STEPS == worker->snapshot.received);
    if (!rank->page.released) {
        /* The sender's keeper may have had the commit already, and may not. */
        const worker_t *other = worker_of(sender);
        const memory_t *theirs =
            sender->page.checkpoint == rank->page.checkpoint ? &other->snapshot : &other->offered;
        assert_in_range(sender->page.checkpoint, rank->page.checkpoint - 1, rank->page.checkpoint);
        assert_int_equal(theirs->sent, worker->snapshot.arrived);
    }
}

static void restore_files(sim_rank_t *rank)
{
    worker_of(rank)->written = worker_of(rank)->snapshot.sent;
}

const sim_worker_t program = {restart, receive, drain,        fork_snapshot,
                              commit,  attend,  restore_files};

void program_open(sim_rank_t *rank, bool is_fickle, int declines, int gaps)
{
    worker_t *worker = reprise_must_have(calloc(1, sizeof *worker));

    rank->worker = worker;
    worker->is_fickle = is_fickle;
    worker->declines = declines;
    worker->gaps = gaps;
    worker->live.state = worker->snapshot.state = rank->self.rank;
    open_memory(&worker->live, rank);
    open_memory(&worker->offered, rank);
    open_memory(&worker->snapshot, rank);
}

void program_close(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);

    handshake_close(&worker->live.handshake);
    handshake_close(&worker->offered.handshake);
    handshake_close(&worker->snapshot.handshake);
    free(worker);
    rank->worker = NULL;
}

void expect_one_history(const sim_t *sim)
{
    for (const sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        const worker_t *worker = worker_of(rank);
        uint64_t file_sum = 0;

        assert_true(rank->page.released && rank->is_alive && !rank->is_standing);
        assert_int_equal(STEPS, worker->live.received);
        assert_int_equal(worker_of(neighbour(rank, -1))->live.sent_sum, worker->live.received_sum);
        assert_int_equal(STEPS, worker->written);
        for (int step = 0; step < STEPS; step++) {
            file_sum += worker->file[step];
        }
        assert_int_equal(worker->live.sent_sum, file_sum);
        assert_int_equal(sim->ranks[0].page.rollbacks, rank->page.rollbacks);
        assert_int_equal(rank->page.rollbacks, rank->page.resumed_rollback);
    }
}

void expect_no_step_beyond_checkpoint(const sim_t *sim)
{
    assert_int_equal(sim->size, sim->stopped);
    for (const sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        const worker_t *worker = worker_of(rank);
        assert_int_equal(sim->ranks[0].page.checkpoint, rank->page.checkpoint);
        assert_int_equal(worker->snapshot.sent, worker->written);
        assert_int_equal(worker->snapshot.received, worker->live.received);
    }
}
