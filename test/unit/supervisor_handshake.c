/* The handshake in simulation, with snapshots, deaths and first messages at every step of it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/report.h"
#include "lib/supervisor/handshake.h"
#include "test/unit/simulation.h"

enum { MOST_RANKS = 8 };

/* What a snapshot copies: the handshake's state, and a model of the PML's. */
typedef struct {
    handshake_t handshake;
    bool is_connected[MOST_RANKS], is_dormant[MOST_RANKS];
    uint32_t generation[MOST_RANKS];
} memory_t;

typedef struct {
    memory_t live, snapshot;
    uint64_t sent[MOST_RANKS]; /* The log says so... */
    bool owes[MOST_RANKS];     /* ...and this. */
    uint64_t had[MOST_RANKS];  /* What each peer had sent when this worker began. */
    bool is_asking[MOST_RANKS];
    int sends_to_live; /* It dies in the middle of a step once this runs out. */
} worker_t;

static worker_t *worker_of(const sim_rank_t *rank)
{
    return rank->worker;
}

static memory_t *memory_of(const sim_rank_t *rank)
{
    return &worker_of(rank)->live;
}

static void send_message(void *context, control_message_t *message)
{
    sim_rank_t *rank = context;
    worker_t *worker = rank->worker;

    if (0 == --worker->sends_to_live) {
        sim_kill(rank);
    }
    sim_send(rank, message);
}

static uint64_t count_sent(void *rank, int peer)
{
    return worker_of(rank)->sent[peer];
}

static void disconnect(void *rank, int peer)
{
    memory_of(rank)->is_connected[peer] = memory_of(rank)->is_dormant[peer] = false;
}

static bool lie_dormant(void *rank, int peer)
{
    assert_false(memory_of(rank)->is_connected[peer]);
    memory_of(rank)->is_dormant[peer] = !worker_of(rank)->owes[peer];
    return memory_of(rank)->is_dormant[peer];
}

/* A receive state that differs for each pair and generation, and may need several messages. */
static receive_state_t state_of(int holder, int sender, uint32_t generation)
{
    static const size_t counts[] = {0, 3, CONTROL_MOST_NUMBERS, 2 * CONTROL_MOST_NUMBERS + 1};
    receive_state_t state = {.arrived = (generation * MOST_RANKS + holder) * MOST_RANKS + sender,
                             .unfinished_count = counts[(generation + holder) % 4]};

    state.unfinished = reprise_must_have(calloc(state.unfinished_count + 1, sizeof(uint64_t)));
    for (size_t i = 0; i < state.unfinished_count; i++) {
        state.unfinished[i] = state.arrived + i;
    }
    return state;
}

static receive_state_t receive_state(void *context, int peer)
{
    const sim_rank_t *rank = context;
    const memory_t *memory = memory_of(rank);
    const sim_rank_t *other = &rank->sim->ranks[peer];
    const uint32_t incarnation = memory->handshake.peers[peer].incarnation;

    /* Neither side may be sending, or the state would be out of date when it is used. */
    assert_false(memory->is_connected[peer]);
    assert_true(incarnation != other->self.incarnation ||
                !memory_of(other)->is_connected[rank->self.rank]);
    return state_of(rank->self.rank, peer, rank->self.incarnation + incarnation);
}

static uint64_t reconnect(void *context, int peer, uint32_t generation,
                          const receive_state_t *theirs)
{
    const sim_rank_t *rank = context;
    memory_t *memory = memory_of(rank);
    const receive_state_t expected = state_of(peer, rank->self.rank, generation);

    assert_false(memory->is_connected[peer]);
    assert_true(generation > memory->generation[peer]);
    assert_int_equal(expected.arrived, theirs->arrived);
    assert_int_equal(expected.unfinished_count, theirs->unfinished_count);
    assert_memory_equal(expected.unfinished, theirs->unfinished,
                        expected.unfinished_count * sizeof(uint64_t));
    free(expected.unfinished);
    memory->is_connected[peer] = true;
    memory->generation[peer] = generation;
    return 0;
}

static void open_memory(memory_t *memory, sim_rank_t *rank)
{
    static const handshake_ops_t ops = {send_message, count_sent,    disconnect,
                                        lie_dormant,  receive_state, reconnect};
    handshake_open(&memory->handshake, &rank->self, &ops, rank);
}

static void copy_memory(memory_t *to, const memory_t *from)
{
    handshake_peer_t *peers = to->handshake.peers;

    *to = *from;
    to->handshake.peers = peers;
    for (int i = 0; i < from->handshake.self->size; i++) {
        const receive_state_t *original = &from->handshake.peers[i].theirs;
        uint64_t *numbers = reprise_must_have(reallocarray(
            peers[i].theirs.unfinished, original->unfinished_count + 1, sizeof(uint64_t)));
        for (size_t j = 0; j < original->unfinished_count; j++) {
            numbers[j] = original->unfinished[j];
        }
        peers[i] = from->handshake.peers[i];
        peers[i].theirs.unfinished = numbers;
    }
}

static void take_snapshot(sim_rank_t *rank)
{
    worker_t *worker = rank->worker;

    if (rank->is_alive) {
        copy_memory(&worker->snapshot, &worker->live);
    }
}

static void restart(sim_rank_t *rank)
{
    worker_t *worker = rank->worker;

    for (int peer = 0; peer < rank->sim->size; peer++) {
        worker->had[peer] = worker_of(&rank->sim->ranks[peer])->sent[rank->self.rank];
        worker->is_asking[peer] = false;
    }
    copy_memory(&worker->live, &worker->snapshot);
    memset(worker->live.is_connected, false, sizeof worker->live.is_connected);
    memset(worker->live.is_dormant, true, sizeof worker->live.is_dormant);
    handshake_disconnect_receivers(&worker->live.handshake);
    handshake_begin(&worker->live.handshake, !atomic_exchange(&rank->page.must_cut_log, false));
}

static void forget_debts(sim_rank_t *rank)
{
    memset(worker_of(rank)->owes, false, sizeof worker_of(rank)->owes);
}

static void send_to_someone(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);
    const int peer = sim_random(rank->sim, rank->sim->size);

    if (rank->is_alive && peer != rank->self.rank) {
        worker->sent[peer]++;
        worker->owes[peer] = true;
        if (worker->live.is_dormant[peer]) {
            worker->live.is_dormant[peer] = false;
            send_message(rank, &(control_message_t){.kind = CONTROL_PEER_WANTED,
                                                    .to = rank->self.rank,
                                                    .value = peer});
        }
    }
}

static void roll_back(sim_rank_t *rank)
{
    if (rank->is_alive && 0 == sim_random(rank->sim, 8)) {
        sim_demand_rollback(rank, CAUSE_DIFFERENCE);
    }
}

static void go_on_asking(sim_rank_t *rank)
{
    worker_t *worker = worker_of(rank);
    uint64_t sent = 0;

    for (int peer = 0; peer < rank->sim->size && rank->is_alive; peer++) {
        if (worker->is_asking[peer] && handshake_ask_sent(&worker->live.handshake, peer, &sent)) {
            assert_in_range(sent, worker->had[peer],
                            worker_of(&rank->sim->ranks[peer])->sent[rank->self.rank]);
            worker->is_asking[peer] = false;
        }
    }
}

/* As a cancel does. */
static void ask_someone(sim_rank_t *rank)
{
    const int peer = sim_random(rank->sim, rank->sim->size);

    worker_of(rank)->is_asking[peer] = peer != rank->self.rank;
    go_on_asking(rank);
}

static void receive(sim_rank_t *rank, const control_message_t *message)
{
    handshake_receive(&memory_of(rank)->handshake, message);
    go_on_asking(rank);
}

static void doom(sim_rank_t *rank)
{
    worker_t *worker = rank->worker;
    worker->sends_to_live = 1 + sim_random(rank->sim, 6);
}

/* Returns the number of pairs that lie dormant, counting each twice. */
static int expect_all_in_reach(const sim_t *sim)
{
    int dormant = 0;

    for (const sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->size; rank++) {
        const memory_t *memory = memory_of(rank);
        for (int peer = 0; peer < sim->size; peer++) {
            const sim_rank_t *other = &sim->ranks[peer];
            if (other == rank) {
                continue;
            }
            assert_false(worker_of(rank)->is_asking[peer]);
            assert_int_equal(memory->is_connected[peer],
                             memory_of(other)->is_connected[rank->self.rank]);
            if (memory->is_connected[peer]) {
                assert_int_equal(rank->self.incarnation + other->self.incarnation,
                                 memory->generation[peer]);
            } else {
                assert_true(memory->is_dormant[peer] && !worker_of(rank)->owes[peer]);
                assert_int_equal(PEER_DORMANT, handshake_step(&memory->handshake, peer));
                dormant++;
            }
        }
    }
    return dormant;
}

static void every_pair_that_has_messages_joins_up_again(void **unused)
{
    static const sim_worker_t behaviour = {
        .restart = restart, .receive = receive, .restore_files = forget_debts};
    static sim_action_t *const mishaps[] = {
        sim_kill, doom, take_snapshot, roll_back, send_to_someone, send_to_someone, ask_someone};
    enum { MISHAPS = sizeof mishaps / sizeof *mishaps };
    uint64_t deaths = 0;
    int dormant = 0;

    (void) unused;
    for (int seed = 0; seed < 1000; seed++) {
        const int size = 2 + seed % (MOST_RANKS - 1);
        sim_t *sim = sim_open(size, seed, &behaviour);
        worker_t workers[MOST_RANKS] = {0};

        for (int i = 0; i < size; i++) {
            sim->ranks[i].worker = &workers[i];
            open_memory(&workers[i].live, &sim->ranks[i]);
            open_memory(&workers[i].snapshot, &sim->ranks[i]);
            memset(workers[i].live.is_connected, true, sizeof workers[i].live.is_connected);
            take_snapshot(&sim->ranks[i]);
        }
        for (int round = 0; round < 3; round++) {
            for (int i = 0; i < MISHAPS * (1 + seed % size); i++) {
                sim_later(&sim->ranks[sim_random(sim, size)], 15 * SIM_STEP, mishaps[i % MISHAPS]);
            }
            sim_run(sim);
            dormant += expect_all_in_reach(sim);
            /* As a checkpoint would. */
            for (int i = 0; i < size; i++) {
                forget_debts(&sim->ranks[i]);
            }
        }
        deaths += sim->deaths;
        for (int i = 0; i < size; i++) {
            handshake_close(&workers[i].live.handshake);
            handshake_close(&workers[i].snapshot.handshake);
        }
        sim_close(sim);
    }
    assert_true(deaths > 5000 && dormant > 5000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_that_has_messages_joins_up_again)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
