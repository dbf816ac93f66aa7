/* Whole jobs in simulation: checkpoints, recoveries, rollbacks and the final barrier, with deaths
 * at every step of them. SIM_DEATHS and SIM_RANKS make the last test longer, and SIM_SEED varies
 * it.
 *
 * The program passes values round a ring, and writes each to a file. Every value depends on all
 * that its sender has received, and for a fickle rank on chance too. So a job that mixed two
 * histories would end with a rank whose messages, or whose file, are not those that it remembers.
 * Each checkpoint empties the logs, so one that left a message in flight would lose it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/report.h"
#include "lib/supervisor/handshake.h"
#include "test/random.h"
#include "test/unit/simulation.h"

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
    int declines; /* One in so many snapshots, or none. */
    int gaps;     /* It stops logging at one in so many messages, or never. */

    /* These outlive a worker. */
    uint64_t log[STEPS], file[STEPS];
    int trimmed, logged, written;
    bool has_gap;
} worker_t;

typedef struct {
    int size;
    uint64_t seed;
    int kills, snapshot_kills, crashes;
    int fickle_share; /* Of the ranks, in percent. */
    int declines, gaps;
    int checkpoint_ticks;
    int halts;
    bool always_rolls_back;
} job_t;

typedef struct {
    uint64_t jobs, deaths, rollbacks, lost_jobs, stopped_jobs, saves_for_replay;
    uint64_t outcomes[OUTCOME_DECLINED + 1];
    int most_heard, most_called; /* By one keeper; the first counts only messages of recovery. */
} totals_t;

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

static bool has_sent(void *rank, int peer)
{
    return is_receiver(rank, peer) && 0 != count_sent(rank);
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
    static const handshake_ops_t ops = {send_message, has_sent,      disconnect,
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

static void expect_one_history(const sim_t *sim)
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

static void expect_no_step_beyond_checkpoint(const sim_t *sim)
{
    assert_int_equal(sim->size, sim->stopped);
    for (const sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        const worker_t *worker = worker_of(rank);
        assert_int_equal(sim->ranks[0].page.checkpoint, rank->page.checkpoint);
        assert_int_equal(worker->snapshot.sent, worker->written);
        assert_int_equal(worker->snapshot.received, worker->live.received);
    }
}

/* A job may be lost only with a crash or a snapshot, or for want of the last one. */
static void expect_excuse(const sim_t *sim, const job_t *job)
{
    for (const sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        if (rank->has_crashed) {
            continue;
        }
        if (NULL != rank->gave_up && NULL != strstr(rank->gave_up, "the other ranks had left")) {
            assert_true(0 != job->declines || 0 != job->snapshot_kills);
        } else if (NULL != rank->gave_up) {
            assert_true(0 != job->snapshot_kills && 0 == rank->protocol.snapshot.pid);
        }
    }
}

static void plan_mishaps(sim_t *sim, const job_t *job)
{
    /* A job without failures takes about 80 steps. Some kills come together, and some very late. */
    const int ticks = (80 + 20 * job->kills) * SIM_STEP;

    for (int i = 0; i < job->kills; i++) {
        sim_later(&sim->ranks[sim_random(sim, sim->size)], 0 == i % 3 ? ticks / 8 : ticks,
                  sim_kill);
    }
    for (int i = 0; i < job->snapshot_kills; i++) {
        sim_later(&sim->ranks[sim_random(sim, sim->size)], ticks, sim_kill_snapshot);
    }
    for (int i = 0; i < job->crashes; i++) {
        sim_later(&sim->ranks[sim_random(sim, sim->size)], ticks, sim_crash);
    }
    sim->halts_left = job->halts;
    sim->checkpoint_ticks = job->checkpoint_ticks;
    if (0 != job->checkpoint_ticks) {
        sim_later(sim->ranks, job->checkpoint_ticks, sim_begin_checkpoint);
    }
}

static void count_traffic(const sim_t *sim, totals_t *totals)
{
    for (const sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        int heard = rank->heard[CONTROL_DISCONNECTED] + rank->heard[CONTROL_RECEIVE_STATE];
        for (int kind = CONTROL_RESENT; kind <= CONTROL_ALL_RESUMED; kind++) {
            heard += rank->heard[kind];
        }
        totals->most_heard = heard > totals->most_heard ? heard : totals->most_heard;
        totals->most_called =
            rank->called > totals->most_called ? rank->called : totals->most_called;
    }
}

static void run(job_t job, totals_t *totals)
{
    static const sim_worker_t behaviour = {restart, receive, drain,        fork_snapshot,
                                           commit,  attend,  restore_files};
    sim_t *sim = sim_open(job.size, job.seed, &behaviour);
    worker_t *workers = reprise_must_have(calloc(job.size, sizeof *workers));

    for (int i = 0; i < job.size; i++) {
        sim->ranks[i].worker = &workers[i];
        sim->ranks[i].protocol.always_rolls_back = job.always_rolls_back;
        workers[i].is_fickle = sim_random(sim, 100) < job.fickle_share;
        workers[i].declines = job.declines;
        workers[i].gaps = job.gaps;
        workers[i].live.state = workers[i].snapshot.state = i;
        open_memory(&workers[i].live, &sim->ranks[i]);
        open_memory(&workers[i].offered, &sim->ranks[i]);
        open_memory(&workers[i].snapshot, &sim->ranks[i]);
    }
    plan_mishaps(sim, &job);
    sim_run(sim);

    assert_in_range(sim->saves_for_replay, 0, sim->has_given_up);
    totals->saves_for_replay += sim->saves_for_replay;
    if (sim->has_given_up) {
        expect_excuse(sim, &job);
    } else if (0 != sim->stopped) {
        expect_no_step_beyond_checkpoint(sim);
        totals->stopped_jobs++;
    } else {
        expect_one_history(sim);
    }
    count_traffic(sim, totals);
    totals->jobs++;
    totals->lost_jobs += sim->has_given_up;
    totals->deaths += sim->deaths;
    totals->rollbacks += sim->ranks[0].page.rollbacks;
    for (int i = 0; i <= OUTCOME_DECLINED; i++) {
        totals->outcomes[i] += sim->outcomes[i];
    }
    for (int i = 0; i < job.size; i++) {
        handshake_close(&workers[i].live.handshake);
        handshake_close(&workers[i].offered.handshake);
        handshake_close(&workers[i].snapshot.handshake);
    }
    sim_close(sim);
    free(workers);
}

static totals_t run_small_jobs(job_t job)
{
    totals_t totals = {0};

    for (job.seed = 0; job.seed < 100; job.seed++) {
        job.size = 1 + (int) job.seed % 9;
        job.checkpoint_ticks = (int) (job.seed % 4) * 5 * SIM_STEP;
        run(job, &totals);
    }
    return totals;
}

static void ranks_that_repeat_themselves_recover_alone(void **unused)
{
    const totals_t totals = run_small_jobs((job_t){.kills = 8});

    (void) unused;
    assert_true(totals.deaths > 500 && 0 == totals.rollbacks);
    assert_true(totals.outcomes[OUTCOME_COMMITTED] > 100);
    assert_true(totals.outcomes[OUTCOME_DISTURBED] > 10 && totals.outcomes[OUTCOME_LATE] > 10);
}

static void a_difference_takes_all_ranks_back(void **unused)
{
    const totals_t totals = run_small_jobs((job_t){.kills = 8, .fickle_share = 60});

    (void) unused;
    assert_in_range(totals.rollbacks, 50, totals.deaths - 50);
}

static void a_death_that_needs_unlogged_messages_takes_all_ranks_back(void **unused)
{
    const totals_t totals = run_small_jobs((job_t){.kills = 8, .gaps = 10});

    (void) unused;
    assert_in_range(totals.rollbacks, 50, totals.deaths - 50);
}

static void any_death_may_take_all_ranks_back(void **unused)
{
    const totals_t totals =
        run_small_jobs((job_t){.kills = 8, .fickle_share = 100, .always_rolls_back = true});

    (void) unused;
    assert_in_range(totals.rollbacks, 200, totals.deaths);
}

static void a_lost_snapshot_is_replaced(void **unused)
{
    const totals_t alone = run_small_jobs((job_t){.snapshot_kills = 3});
    const totals_t with_kills =
        run_small_jobs((job_t){.kills = 2, .snapshot_kills = 2, .fickle_share = 50});

    (void) unused;
    assert_int_equal(0, alone.lost_jobs);
    assert_in_range(with_kills.lost_jobs, 1, 50);
}

static void a_rank_without_a_snapshot_puts_the_checkpoint_off(void **unused)
{
    const totals_t totals = run_small_jobs((job_t){.kills = 4, .fickle_share = 50, .declines = 6});

    (void) unused;
    assert_true(totals.outcomes[OUTCOME_DECLINED] > 50 && totals.outcomes[OUTCOME_COMMITTED] > 50);
    assert_true(totals.lost_jobs < 50);
}

static void a_job_stops_at_its_checkpoint_or_goes_on(void **unused)
{
    const totals_t totals = run_small_jobs((job_t){.kills = 6, .fickle_share = 50, .halts = 2});

    (void) unused;
    assert_in_range(totals.stopped_jobs, 10, totals.jobs - 10);
}

static void a_crash_has_one_checkpoint_saved_for_a_replay(void **unused)
{
    (void) unused;
    for (int halts = 0; halts <= 2; halts += 2) {
        const job_t job = {
            .kills = 6, .crashes = 3 + 2 * halts, .fickle_share = 50, .halts = halts};
        assert_in_range(run_small_jobs(job).saves_for_replay, 5, 100);
    }
}

static void a_large_job_takes_checkpoints(void **unused)
{
    totals_t totals = {0};

    (void) unused;
    run((job_t){.size = 256, .kills = 2, .checkpoint_ticks = 10 * SIM_STEP}, &totals);
    assert_true(totals.outcomes[OUTCOME_COMMITTED] > 0);
}

/* A rank has two neighbours in the ring, and three in the tree. It hears each of the first say up
 * to twice that it is disconnected, and then give its state. The news is a message from each of the
 * others. */
static void recovery_costs_a_rank_the_same_in_a_job_of_any_size(void **unused)
{
    (void) unused;
    for (int size = 16; size <= 1024; size *= 8) {
        for (int rolls_back = 0; rolls_back <= 1; rolls_back++) {
            totals_t totals = {0};
            run((job_t){.size = size, .seed = 1, .kills = 1, .always_rolls_back = rolls_back},
                &totals);
            assert_true(1 == totals.deaths && (uint64_t) rolls_back == totals.rollbacks);
            assert_in_range(totals.most_heard, 4, 2 * 3 + 3);
            assert_in_range(totals.most_called, 3, 2 + 3);
        }
    }
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return NULL == text ? otherwise : strtoull(text, NULL, 10);
}

/* A job that is twice as large comes a quarter as often. */
static void jobs_of_every_kind_survive(void **unused)
{
    const uint64_t deaths = setting("SIM_DEATHS", 2000);
    uint64_t random = setting("SIM_SEED", 1);
    const int largest = (int) setting("SIM_RANKS", 64);
    totals_t totals = {0};

    (void) unused;
    for (int size = largest; totals.deaths < deaths; size /= 2) {
        if (size < 8) {
            for (size = 4; size < largest && 0 == random_below(&random, 4);) {
                size *= 2;
            }
            size = 1 + random_below(&random, size < largest ? size : largest);
        }
        const bool is_unlucky = size < 32 && 0 == random_below(&random, 8);
        run((job_t){.size = size,
                    .seed = random_next(&random),
                    .kills = 4 + random_below(&random, size < 32 ? 40 : 8),
                    .snapshot_kills = is_unlucky ? random_below(&random, 3) : 0,
                    .fickle_share = 25 * random_below(&random, 5),
                    .declines = is_unlucky ? 10 * random_below(&random, 2) : 0,
                    .gaps = 10 * random_below(&random, 3),
                    .checkpoint_ticks = random_below(&random, 4) * 10 * SIM_STEP,
                    .always_rolls_back = 0 == random_below(&random, 4)},
            &totals);
    }
    print_message("%" PRIu64 " deaths in %" PRIu64 " jobs of up to %d ranks, with %" PRIu64
                  " checkpoints and %" PRIu64 " rollbacks; %" PRIu64
                  " jobs stopped for want of a snapshot\n",
                  totals.deaths, totals.jobs, largest, totals.outcomes[OUTCOME_COMMITTED],
                  totals.rollbacks, totals.lost_jobs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_that_repeat_themselves_recover_alone),
        cmocka_unit_test(a_difference_takes_all_ranks_back),
        cmocka_unit_test(a_death_that_needs_unlogged_messages_takes_all_ranks_back),
        cmocka_unit_test(any_death_may_take_all_ranks_back),
        cmocka_unit_test(a_lost_snapshot_is_replaced),
        cmocka_unit_test(a_rank_without_a_snapshot_puts_the_checkpoint_off),
        cmocka_unit_test(a_job_stops_at_its_checkpoint_or_goes_on),
        cmocka_unit_test(a_crash_has_one_checkpoint_saved_for_a_replay),
        cmocka_unit_test(a_large_job_takes_checkpoints),
        cmocka_unit_test(recovery_costs_a_rank_the_same_in_a_job_of_any_size),
        cmocka_unit_test(jobs_of_every_kind_survive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
