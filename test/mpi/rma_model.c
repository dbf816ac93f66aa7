/* Seeded random one-sided programs against a sequential model.   rma_model SEED EPOCHS
 *
 * Every rank draws the whole program, runs it on its own model of all the windows, and issues its
 * share. A window has a zone for each origin, dealt anew in each epoch, and one that all add to.
 * Within a zone only what MPI orders may overlap: atomics, or accesses with a flush between. */
#include "test/mpi/random_type.h"
#include "test/mpi/rma.h"

enum { ZONE = 200000, MOST_RANKS = 8, MOST_ACCESSES = 6, REGIONS = 7, GAP = -7 };

typedef enum { FENCE, START, LOCK, LOCK_ALL, MODES } sync_t;
typedef enum { PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, SWAP, KINDS } kind_t;

/* `count` of `type`, and the index of each of their ints. */
typedef struct {
    MPI_Datatype type;
    int count, ints, span;
    int *indices;
} shape_t;

typedef struct {
    kind_t kind;
    MPI_Op op;
    int target, offset;
    shape_t remote, local;
    int *source, *result, *expected;
    int comparand;
} access_t;

static uint64_t seed;
static int me, ranks, window_ints;
static MPI_Win win;
static MPI_Aint bases[MOST_RANKS];
static int *memory, *model[MOST_RANKS], *identity;
static access_t issued[MOST_RANKS * (MOST_ACCESSES + 1)];
static int issued_count;

static shape_t shape_of(MPI_Datatype type, int count)
{
    shape_t shape = {.type = type, .count = count};
    int position = 0;
    MPI_Type_size(type, &shape.ints);
    shape.ints = shape.ints / (int) sizeof(int) * count;
    shape.indices = calloc(shape.ints, sizeof(int));
    MPI_Pack(identity, count, type, shape.indices, shape.ints * (int) sizeof(int), &position,
             MPI_COMM_SELF);
    for (int i = 0; i < shape.ints; i++) {
        shape.span = shape.indices[i] < shape.span ? shape.span : shape.indices[i] + 1;
    }
    return shape;
}

static shape_t random_remote_shape(void)
{
    static const int sizes[] = {2, 12, 12, 100, 100, 1000, 1000, 9000, 30000, ZONE};
    const int most = sizes[random_below(&seed, sizeof sizes / sizeof *sizes)];
    if (0 == random_below(&seed, 2)) {
        return shape_of(MPI_INT, 1 + random_below(&seed, most));
    }
    const int count = 1 + random_below(&seed, 2);
    return shape_of(random_type(&seed, most / count), count);
}

static shape_t random_local_shape(const shape_t *remote)
{
    MPI_Datatype type = MPI_INT;
    switch (random_below(&seed, 4)) {
    case 0:
        MPI_Type_dup(remote->type, &type);
        return shape_of(type, remote->count);
    case 1:
        MPI_Type_vector(remote->ints, 1, 2, MPI_INT, &type);
        MPI_Type_commit(&type);
        return shape_of(type, 1);
    default:
        return shape_of(MPI_INT, remote->ints);
    }
}

static int *ints_of_gaps(int count)
{
    int *ints = calloc(count, sizeof(int));
    for (int i = 0; i < count; i++) {
        ints[i] = GAP;
    }
    return ints;
}

static int combined(const access_t *access, int old, int operand)
{
    if (SWAP == access->kind) {
        return old == access->comparand ? operand : old;
    }
    if (MPI_SUM == access->op) {
        return (int) ((unsigned) old + (unsigned) operand);
    }
    if (MPI_MAX == access->op) {
        return old > operand ? old : operand;
    }
    if (MPI_BXOR == access->op) {
        return old ^ operand;
    }
    return MPI_REPLACE == access->op ? operand : old;
}

static MPI_Op random_op(kind_t kind)
{
    MPI_Op ops[] = {MPI_SUM, MPI_MAX, MPI_BXOR, MPI_REPLACE, MPI_NO_OP};
    if (PUT == kind || GET == kind) {
        return PUT == kind ? MPI_REPLACE : MPI_NO_OP;
    }
    return ops[random_below(&seed, ACCUMULATE == kind ? 4 : 5)];
}

/* Draws an access, and runs it on the model. */
static access_t draw(kind_t kind, MPI_Op op, int target, int zone)
{
    const bool single = FETCH_AND_OP == kind || SWAP == kind;
    access_t access = {.kind = kind, .op = op, .target = target};
    access.remote = single ? shape_of(MPI_INT, 1) : random_remote_shape();
    access.local = single ? shape_of(MPI_INT, 1) : random_local_shape(&access.remote);
    CHECK(access.remote.span <= ZONE);

    const int slack = ZONE - access.remote.span;
    access.offset = zone * ZONE + random_below(&seed, 1 + (slack < 9 ? slack : 9));
    access.source = ints_of_gaps(access.local.span);
    access.result = ints_of_gaps(access.local.span);
    access.expected = ints_of_gaps(access.local.span);

    int *cells = model[target] + access.offset;
    access.comparand = cells[0] ^ random_below(&seed, 2);
    for (int i = 0; i < access.remote.ints; i++) {
        const int local = access.local.indices[i];
        int *cell = &cells[access.remote.indices[i]];
        access.source[local] = (int) random_next(&seed);
        access.expected[local] = PUT == kind || ACCUMULATE == kind ? GAP : *cell;
        *cell = combined(&access, *cell, access.source[local]);
    }
    return access;
}

static void issue(const access_t *a, bool by_request)
{
    const MPI_Aint place = bases[a->target] + a->offset * (MPI_Aint) sizeof(int);
    const shape_t here = a->local;
    const shape_t there = a->remote;
    MPI_Request request = MPI_REQUEST_NULL;

    if (PUT == a->kind && by_request) {
        MPI_Rput(a->source, here.count, here.type, a->target, place, there.count, there.type, win,
                 &request);
    } else if (PUT == a->kind) {
        MPI_Put(a->source, here.count, here.type, a->target, place, there.count, there.type, win);
    } else if (GET == a->kind && by_request) {
        MPI_Rget(a->result, here.count, here.type, a->target, place, there.count, there.type, win,
                 &request);
    } else if (GET == a->kind) {
        MPI_Get(a->result, here.count, here.type, a->target, place, there.count, there.type, win);
    } else if (ACCUMULATE == a->kind && by_request) {
        MPI_Raccumulate(a->source, here.count, here.type, a->target, place, there.count, there.type,
                        a->op, win, &request);
    } else if (ACCUMULATE == a->kind) {
        MPI_Accumulate(a->source, here.count, here.type, a->target, place, there.count, there.type,
                       a->op, win);
    } else if (GET_ACCUMULATE == a->kind && by_request) {
        MPI_Rget_accumulate(a->source, here.count, here.type, a->result, here.count, here.type,
                            a->target, place, there.count, there.type, a->op, win, &request);
    } else if (GET_ACCUMULATE == a->kind) {
        MPI_Get_accumulate(a->source, here.count, here.type, a->result, here.count, here.type,
                           a->target, place, there.count, there.type, a->op, win);
    } else if (FETCH_AND_OP == a->kind) {
        MPI_Fetch_and_op(a->source, a->result, MPI_INT, a->target, place, a->op, win);
    } else {
        MPI_Compare_and_swap(a->source, &a->comparand, a->result, MPI_INT, a->target, place, win);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void free_shape(shape_t *shape)
{
    if (MPI_INT != shape->type) {
        MPI_Type_free(&shape->type);
    }
    free(shape->indices);
}

static void free_buffers(const access_t *access)
{
    free(access->source);
    free(access->result);
    free(access->expected);
}

/* For an access that is locally complete. Spoils its source, which must no longer be needed. */
static void check_result(const access_t *access)
{
    CHECK(0 == memcmp(access->result, access->expected, access->local.span * sizeof(int)));
    memset(access->source, 0xee, access->local.span * sizeof(int));
}

static void flush_somehow(int choice, int target, bool at_target)
{
    if (0 == choice % 2) {
        (at_target ? MPI_Win_flush : MPI_Win_flush_local)(target, win);
    } else {
        (at_target ? MPI_Win_flush_all : MPI_Win_flush_local_all)(win);
    }
}

static void perform(access_t access, int origin, bool passive, bool must_flush)
{
    const int choice = random_below(&seed, 8);
    const bool by_request = passive && choice >= 6 && access.kind <= GET_ACCUMULATE;
    access_t *kept = &issued[issued_count];

    if (origin == me) {
        *kept = access;
        issued_count++;
        issue(kept, by_request);
    }
    free_shape(&access.local);
    free_shape(&access.remote);
    if (origin != me) {
        free_buffers(&access);
        return;
    }

    if (by_request) {
        check_result(kept);
    }
    if (passive && (must_flush || choice < 2)) {
        flush_somehow(choice, access.target, must_flush);
        check_result(kept);
    }
}

static void visit(int origin, int target, int zone, bool passive)
{
    const bool atomics_only = 0 == random_below(&seed, 2);
    const int count = atomics_only || passive ? random_below(&seed, MOST_ACCESSES + 1) : 1;
    for (int i = 0; i < count; i++) {
        const int first = atomics_only ? ACCUMULATE : PUT;
        const kind_t kind = (kind_t) (first + random_below(&seed, atomics_only ? 4 : 3));
        perform(draw(kind, random_op(kind), target, zone), origin, passive,
                !atomics_only && i + 1 < count);
    }
    if (0 == random_below(&seed, 2)) {
        perform(draw(ACCUMULATE, MPI_SUM, target, ranks), origin, passive, false);
    }
}

/* Who accesses whom in an epoch. */
static bool pairs[MOST_RANKS][MOST_RANKS];

static MPI_Group partners(bool as_origin)
{
    int members[MOST_RANKS];
    int count = 0;
    for (int rank = 0; rank < ranks; rank++) {
        if (as_origin ? pairs[me][rank] : pairs[rank][me]) {
            members[count++] = rank;
        }
    }
    return group_of(count, members);
}

static void open_epoch(sync_t sync, bool asserts)
{
    if (FENCE == sync) {
        MPI_Win_fence(asserts ? MPI_MODE_NOPRECEDE : 0, win);
    } else if (START == sync) {
        MPI_Group origins = partners(false);
        MPI_Group targets = partners(true);
        MPI_Win_post(origins, 0, win);
        MPI_Win_start(targets, 0, win);
        MPI_Group_free(&origins);
        MPI_Group_free(&targets);
    } else {
        MPI_Barrier(MPI_COMM_WORLD); /* everyone has checked the last epoch */
        if (LOCK_ALL == sync) {
            MPI_Win_lock_all(asserts ? MPI_MODE_NOCHECK : 0, win);
        }
    }
}

static void close_epoch(sync_t sync, bool asserts)
{
    if (FENCE == sync) {
        MPI_Win_fence(asserts ? MPI_MODE_NOSUCCEED : 0, win);
    } else if (START == sync) {
        MPI_Win_complete(win);
        for (int done = 0; asserts && !done;) {
            MPI_Win_test(win, &done);
        }
        if (!asserts) {
            MPI_Win_wait(win);
        }
    } else {
        if (LOCK_ALL == sync) {
            MPI_Win_unlock_all(win);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void run_epoch(void)
{
    const sync_t sync = (sync_t) random_below(&seed, MODES);
    const int deal = random_below(&seed, ranks);
    for (int pair = 0; pair < ranks * ranks; pair++) {
        pairs[pair / ranks][pair % ranks] = random_below(&seed, ranks + 1) < 2;
    }

    open_epoch(sync, 0 == random_below(&seed, 2));
    for (int pair = 0; pair < ranks * ranks; pair++) {
        const int origin = pair / ranks;
        const int target = pair % ranks;
        const int type = 0 == random_below(&seed, 2) ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE;
        if (!pairs[origin][target]) {
            continue;
        }
        if (LOCK == sync && origin == me) {
            MPI_Win_lock(type, target, 0, win);
        }
        visit(origin, target, (origin + deal) % ranks, sync >= LOCK);
        if (LOCK == sync && origin == me) {
            MPI_Win_unlock(target, win);
        }
    }
    close_epoch(sync, 0 == random_below(&seed, 2));

    for (; issued_count > 0; issued_count--) {
        check_result(&issued[issued_count - 1]);
        free_buffers(&issued[issued_count - 1]);
    }
    CHECK(0 == memcmp(memory, model[me], window_ints * sizeof(int)));
}

/* A dynamic one is attached in adjacent pieces, for accesses to span. */
static void make_window(bool dynamic)
{
    const MPI_Aint bytes = window_ints * (MPI_Aint) sizeof(int);
    MPI_Aint base = 0;
    if (dynamic) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        for (int i = 0; i < REGIONS; i++) {
            const MPI_Aint from = bytes * i / REGIONS;
            MPI_Win_attach(win, (char *) memory + from, bytes * (i + 1) / REGIONS - from);
        }
        MPI_Get_address(memory, &base);
    } else {
        MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    }
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    me = world_rank();
    ranks = world_size();
    CHECK(3 == argc && ranks <= MOST_RANKS);
    seed = strtoull(argv[1], NULL, 10);

    window_ints = (ranks + 1) * ZONE;
    memory = calloc(window_ints, sizeof(int));
    identity = calloc(2 * ZONE, sizeof(int));
    for (int i = 0; i < 2 * ZONE; i++) {
        identity[i] = i;
    }
    for (int rank = 0; rank < ranks; rank++) {
        model[rank] = calloc(window_ints, sizeof(int));
    }

    for (int dynamic = 0; dynamic < 2; dynamic++) {
        make_window(dynamic);
        for (long epoch = strtol(argv[2], NULL, 10); epoch > 0; epoch--) {
            run_epoch();
        }
        MPI_Win_free(&win);
    }
    CHECK(counter("osc_pt2pt_operations") > 0);
    return MPI_Finalize();
}
