/* Whole jobs in simulation: checkpoints, recoveries, rollbacks and the final barrier, with deaths
 * at every step of them. SIM_DEATHS and SIM_RANKS make the last test longer, and SIM_SEED varies
 * it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/random.h"
#include "test/unit/simulation_program.h"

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
    sim_t *sim = sim_open(job.size, job.seed, &program);

    for (sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        rank->protocol.always_rolls_back = job.always_rolls_back;
        program_open(rank, sim_random(sim, 100) < job.fickle_share, job.declines, job.gaps);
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
        program_close(&sim->ranks[i]);
    }
    sim_close(sim);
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
