/* The control channel and the keeper's judgement of deaths, in simulation. */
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
        sim_t *sim =
            sim_open(TALKERS, seed, &(const sim_worker_t){.restart = talk, .receive = listen_to});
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

static void do_nothing(sim_rank_t *rank)
{
    (void) rank;
}

/* How many deaths it takes to end the job, up to 100, if each is `stride` calls after the last. */
static int deaths_until_the_end(int signal, bool is_injected, int stride, bool rolls_back)
{
    sim_t *sim =
        sim_open(1, 0, &(const sim_worker_t){.restart = do_nothing, .restore_files = do_nothing});
    sim_rank_t *rank = &sim->ranks[0];
    int deaths = 0;

    rank->protocol.always_rolls_back = rolls_back;
    for (; deaths < 100 && NULL == rank->gave_up; deaths++) {
        rank->page.calls = (uint64_t) deaths * stride;
        rank->is_alive = false;
        protocol_worker_died(&rank->protocol, signal, is_injected);
        sim_run(sim);
    }
    sim_close(sim);
    return deaths;
}

static void only_deaths_that_repeat_by_themselves_end_the_job(void **unused)
{
    (void) unused;
    for (int rolls_back = 0; rolls_back <= 1; rolls_back++) {
        assert_int_equal(2, deaths_until_the_end(SIGSEGV, false, 0, rolls_back));
        assert_int_equal(8, deaths_until_the_end(SIGKILL, false, 0, rolls_back));
        assert_int_equal(100, deaths_until_the_end(SIGKILL, true, 0, rolls_back));
        assert_int_equal(100, deaths_until_the_end(SIGKILL, false, 1, rolls_back));
        assert_int_equal(rolls_back ? 4 : 100, deaths_until_the_end(SIGSEGV, false, 1, rolls_back));
    }
}

static void an_effect_is_heard_of_even_after_an_urgent_wish(void **unused)
{
    sim_t *sim = sim_open(4, 0, &(const sim_worker_t){0});

    (void) unused;
    /* The root is then not free, so no checkpoint meets the first wish. */
    sim->ranks[0].protocol.round.order.step = STEP_MUSTER;
    checkpoint_request(&sim->ranks[3].protocol, 0, WISH_NOW);
    checkpoint_request(&sim->ranks[3].protocol, 0, WISH_SOON);
    sim_run(sim);
    assert_int_equal(WISH_NOW | WISH_SOON, sim->wishes);
    assert_int_equal(WISH_NOW, sim->ranks[0].protocol.wish);
    sim_close(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_arrive_once_and_in_order),
        cmocka_unit_test(impossible_messages_are_refused),
        cmocka_unit_test(only_deaths_that_repeat_by_themselves_end_the_job),
        cmocka_unit_test(an_effect_is_heard_of_even_after_an_urgent_wish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
