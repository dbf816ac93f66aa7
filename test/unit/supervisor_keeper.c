/* The control channel and the keeper's decisions, the final barrier among them, in simulation. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "test/unit/simulation.h"

enum { TALKERS = 4, MESSAGES = 40 };

/* These counts outlive a worker, as the socket to its keeper does. */
typedef struct {
    uint64_t sent[TALKERS], received[TALKERS];
} talker_t;

static void talk(sim_rank_t *rank)
{
    talker_t *talker = rank->worker;
    const int peer = sim_random(rank->sim, TALKERS);

    if (talker->sent[peer] < MESSAGES) {
        control_message_t message = {.kind = CONTROL_UNFINISHED, .to = peer};
        message.count = 1 + sim_random(rank->sim, CONTROL_MOST_NUMBERS);
        message.numbers[message.count - 1] = talker->sent[peer]++;
        sim_send(rank, &message);
        sim_worker_later(rank, SIM_STEP / 4, talk);
    }
}

static void listen_to(sim_rank_t *rank, const control_message_t *message)
{
    talker_t *talker = rank->worker;
    assert_int_equal(talker->received[message->from]++, message->numbers[message->count - 1]);
}

static void messages_arrive_once_and_in_order(void **unused)
{
    uint64_t repeats = 0;

    (void) unused;
    for (uint64_t seed = 0; seed < 100; seed++) {
        sim_t *sim = sim_open(TALKERS, seed, &(const sim_worker_t){talk, listen_to});
        talker_t talkers[TALKERS] = {0};

        for (int i = 0; i < TALKERS; i++) {
            sim->ranks[i].worker = &talkers[i];
            talk(&sim->ranks[i]);
            sim_later(&sim->ranks[i], 20 * SIM_STEP, sim_kill);
        }
        sim_run(sim);
        for (int pair = 0; pair < TALKERS * TALKERS; pair++) {
            assert_int_equal(talkers[pair / TALKERS].sent[pair % TALKERS],
                             talkers[pair % TALKERS].received[pair / TALKERS]);
        }
        assert_true(sim->lost_connections > 0);
        repeats += sim->repeated_messages;
        sim_close(sim);
    }
    assert_true(repeats > 100);
}

static void impossible_messages_are_refused(void **unused)
{
    static const control_message_t bad[] = {
        {.kind = CONTROL_KIND_COUNT, .from = 1, .sequence = 1},
        {.from = -1, .sequence = 1},
        {.from = 2, .sequence = 1},
        {.from = 1, .to = 1, .sequence = 1},
        {.from = 1, .sequence = 3},
    };
    sim_t *sim = sim_open(2, 0, &(const sim_worker_t){0});
    uint64_t acknowledgement = 0;

    (void) unused;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        assert_false(channel_receive(&sim->ranks[0].channel, &bad[i], &acknowledgement));
    }
    sim_close(sim);
}

typedef struct {
    bool takes_final_snapshot;
    bool has_finished; /* In any incarnation. */
} finisher_t;

static void finish(sim_rank_t *rank)
{
    finisher_t *finisher = rank->worker;

    /* No rank may be released while this one has never been in MPI_Finalize. */
    assert_true(finisher->has_finished || !rank->sim->ranks[0].page.released);
    finisher->has_finished = true;
    if (finisher->takes_final_snapshot) {
        sim_snapshot(rank);
    }
    sim_tell(rank, rank->self.rank, CONTROL_FINISHED, finisher->takes_final_snapshot);
}

static void compute(sim_rank_t *rank)
{
    sim_worker_later(rank, 10 * SIM_STEP, finish);
}

/* Returns whether the job ended well. */
static bool run_to_the_end(int size, uint64_t seed, bool has_final_snapshots)
{
    sim_t *sim = sim_open(size, seed, &(const sim_worker_t){.restart = compute});
    finisher_t *finishers = test_calloc(size, sizeof *finishers);
    bool has_failed = false;

    for (int i = 0; i < size; i++) {
        finishers[i].takes_final_snapshot = has_final_snapshots || 0 == sim_random(sim, 2);
        sim->ranks[i].worker = &finishers[i];
        compute(&sim->ranks[i]);
        sim_later(&sim->ranks[sim_random(sim, size)], 30 * SIM_STEP, sim_kill);
    }
    sim_run(sim);
    assert_true(sim->deaths > 0);
    for (int i = 0; i < size; i++) {
        const sim_rank_t *rank = &sim->ranks[i];
        assert_true(rank->page.released);
        if (NULL != rank->gave_up) {
            assert_false(finishers[i].takes_final_snapshot);
            assert_non_null(strstr(rank->gave_up, "after the other ranks had left"));
            has_failed = true;
        } else if (!finishers[i].takes_final_snapshot) {
            assert_true(rank->is_alive && rank->protocol.barrier.finished);
        }
    }
    sim_close(sim);
    test_free(finishers);
    return !has_failed;
}

static void the_barrier_ends_whoever_dies(void **unused)
{
    (void) unused;
    for (int seed = 0; seed < 500; seed++) {
        assert_true(run_to_the_end(1 + seed % 12, seed, true));
    }
    assert_true(run_to_the_end(1024, 0, true));
}

static void a_rank_that_rolls_back_too_late_ends_the_job(void **unused)
{
    int successes = 0;

    (void) unused;
    for (int seed = 0; seed < 500; seed++) {
        successes += run_to_the_end(1 + seed % 12, seed, false);
    }
    assert_in_range(successes, 50, 450);
}

static void a_rollback_takes_a_rank_out_of_the_barrier(void **unused)
{
    (void) unused;
    for (int seed = 0; seed < 50; seed++) {
        sim_t *sim = sim_open(7, seed, &(const sim_worker_t){.restart = sim_snapshot});
        sim_rank_t *victim = &sim->ranks[seed % 6];

        for (int i = 0; i < 6; i++) {
            sim_tell(&sim->ranks[i], i, CONTROL_FINISHED, false);
        }
        sim_kill(victim);
        sim_run(sim);
        sim_tell(&sim->ranks[6], 6, CONTROL_FINISHED, false);
        sim_run(sim);
        assert_false(sim->ranks[0].page.released);
        sim_tell(victim, victim->self.rank, CONTROL_FINISHED, false);
        sim_run(sim);
        assert_true(sim->ranks[6].page.released);
        sim_close(sim);
    }
}

/* How many deaths it takes to end the job, up to 100, if each is `stride` calls after the last. */
static int deaths_until_the_end(int signal, bool is_injected, int stride)
{
    sim_t *sim = sim_open(1, 0, &(const sim_worker_t){.restart = sim_snapshot});
    sim_rank_t *rank = &sim->ranks[0];
    int deaths = 0;

    for (; deaths < 100 && NULL == rank->gave_up; deaths++) {
        rank->page.calls += stride;
        protocol_worker_died(&rank->protocol, signal, is_injected);
        sim_run(sim);
    }
    sim_close(sim);
    return deaths;
}

static void only_deaths_that_repeat_by_themselves_end_the_job(void **unused)
{
    (void) unused;
    assert_int_equal(2, deaths_until_the_end(SIGSEGV, false, 0));
    assert_int_equal(8, deaths_until_the_end(SIGKILL, false, 0));
    assert_int_equal(100, deaths_until_the_end(SIGKILL, true, 0));
    assert_int_equal(100, deaths_until_the_end(SIGKILL, false, 1));
    assert_int_equal(100, deaths_until_the_end(SIGSEGV, false, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_arrive_once_and_in_order),
        cmocka_unit_test(impossible_messages_are_refused),
        cmocka_unit_test(the_barrier_ends_whoever_dies),
        cmocka_unit_test(a_rank_that_rolls_back_too_late_ends_the_job),
        cmocka_unit_test(a_rollback_takes_a_rank_out_of_the_barrier),
        cmocka_unit_test(only_deaths_that_repeat_by_themselves_end_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
