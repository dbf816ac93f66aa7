/* Seeded scattered datatypes on both sides, whole and truncated, expected and unexpected. Elements
 * of mixed sizes make the pieces of a message end inside them. */
#include "test/mpi/p2p.h"

enum { TRIALS = 200, MOST_FIELDS = 6, KINDS = 6 };

/* A datatype, with the place of each of its bytes worked out by hand. */
typedef struct {
    MPI_Datatype type;
    int size, extent;
    int places[MOST_FIELDS * 5 * 32];
} layout_t;

/* Both sides draw the same fields from `signature`, and their own gaps. */
static layout_t new_layout(uint64_t signature, uint64_t *gaps)
{
    const MPI_Datatype elements[KINDS] = {
        MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX};
    const int fields = 1 + random_below(&signature, MOST_FIELDS);
    const int widest_gap = random_below(gaps, 3) * 8;
    MPI_Datatype types[MOST_FIELDS];
    MPI_Aint starts[MOST_FIELDS];
    int counts[MOST_FIELDS];
    layout_t layout = {0};

    for (int field = 0; field < fields; field++) {
        const int element = random_below(&signature, KINDS);
        types[field] = elements[element];
        counts[field] = 1 + random_below(&signature, 5);
        starts[field] = layout.extent += random_below(gaps, widest_gap + 1);
        for (int i = 0; i < counts[field] << element; i++) {
            layout.places[layout.size++] = layout.extent++;
        }
    }
    MPI_Datatype unpadded = MPI_DATATYPE_NULL;
    MPI_Type_create_struct(fields, counts, starts, types, &unpadded);
    MPI_Type_create_resized(unpadded, 0, layout.extent, &layout.type);
    MPI_Type_free(&unpadded);
    MPI_Type_commit(&layout.type);
    return layout;
}

/* `count` items of the layout, of which the first `filled` hold the pattern. */
static unsigned char *new_image(const layout_t *layout, int count, int filled, int stamp)
{
    unsigned char *image = new_guarded((size_t) count * layout->extent);
    for (int i = 0; i < filled * layout->size; i++) {
        image[i / layout->size * layout->extent + layout->places[i % layout->size]] =
            pattern_at(stamp, i);
    }
    return image;
}

static void trial(int stamp, int destination, int source)
{
    uint64_t shared = (uint64_t) stamp;
    uint64_t own = shared << 8 | (uint64_t) world_rank();
    const uint64_t signature = random_next(&shared);
    const int count = 1 + random_below(&shared, 1 << random_below(&shared, 14));
    const int room = 0 == random_below(&own, 4) ? random_below(&own, count) : count + 1;
    const int fits = room < count ? room : count;
    layout_t out = new_layout(signature, &own);
    layout_t in = new_layout(signature, &own);

    unsigned char *sent = new_image(&out, count, count, stamp);
    unsigned char *received = new_image(&in, count + 1, 0, stamp);
    unsigned char *expected = new_image(&in, count + 1, fits, stamp);
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Request receive = MPI_REQUEST_NULL;
    MPI_Status status;

    MPI_Send_init(sent, count, out.type, destination, 0, MPI_COMM_WORLD, &send);
    MPI_Type_free(&out.type);
    for (int start = 0; start < 2; start++) {
        MPI_Start(&send);
        if (0 == random_below(&own, 2)) {
            MPI_Probe(source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        /* Open MPI frees a request that fails, even a persistent one. */
        if (MPI_REQUEST_NULL == receive) {
            MPI_Recv_init(received, room, in.type, source, 0, MPI_COMM_WORLD, &receive);
        }
        MPI_Start(&receive);
        CHECK(class_of(MPI_Wait(&receive, &status)) ==
              (room < count ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
        CHECK(bytes_in(&status) == fits * in.size);
        CHECK(0 == memcmp(received, expected, (size_t) (count + 1) * in.extent));
        memset(received, GUARD, (size_t) (count + 1) * in.extent);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    if (MPI_REQUEST_NULL != receive) {
        MPI_Request_free(&receive);
    }
    MPI_Request_free(&send);
    MPI_Type_free(&in.type);
    free(sent);
    free(received);
    free(expected);
}

/* `rows` vectors, each of `blocks` blocks of `size` bytes. */
typedef struct {
    MPI_Datatype element;
    int size, blocks, rows;
    MPI_Aint stride, row_stride;
} vector_t;

/* A second field keeps the type from being a plain vector. */
static MPI_Datatype new_vector_type(const vector_t *vector, bool in_two_halves)
{
    const int half = in_two_halves ? vector->blocks / 2 : 0;
    MPI_Datatype parts[2];
    MPI_Datatype row = MPI_DATATYPE_NULL;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    int element_size = 0;

    MPI_Type_size(vector->element, &element_size);
    const int elements = vector->size / element_size;
    MPI_Type_create_hvector(vector->blocks - half, elements, vector->stride, vector->element,
                            &parts[0]);
    MPI_Type_create_hvector(half, vector->size, vector->stride, MPI_BYTE, &parts[1]);
    MPI_Type_create_struct(0 == half ? 1 : 2, (int[]){1, 1},
                           (MPI_Aint[]){0, (vector->blocks - half) * vector->stride}, parts, &row);
    MPI_Type_create_resized(row, 0, vector->row_stride, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&row);
    MPI_Type_free(&parts[0]);
    MPI_Type_free(&parts[1]);
    return type;
}

/* Each end meets packed bytes at the other, so that a fault in one cannot undo the same in the
 * other. */
static void vectors(const vector_t *vector, bool in_two_halves)
{
    const int next = (world_rank() + 1) % world_size();
    const int previous = (world_rank() + world_size() - 1) % world_size();
    const int length = vector->rows * vector->blocks * vector->size;
    const size_t reach =
        vector->rows * labs(vector->row_stride) + vector->blocks * labs(vector->stride);
    unsigned char *packed = new_pattern(length, length);
    unsigned char *scattered = new_guarded(2 * reach);
    unsigned char *expected = new_guarded(2 * reach);
    MPI_Datatype type = new_vector_type(vector, in_two_halves);

    for (MPI_Aint i = 0; i < (MPI_Aint) vector->rows * vector->blocks; i++) {
        memcpy(expected + reach + i / vector->blocks * vector->row_stride +
                   i % vector->blocks * vector->stride,
               packed + i * vector->size, vector->size);
    }
    MPI_Sendrecv(packed, length, MPI_PACKED, next, 1, scattered + reach, vector->rows, type,
                 previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(0 == memcmp(scattered, expected, 2 * reach));
    memset(packed, GUARD, length);
    MPI_Sendrecv(scattered + reach, vector->rows, type, next, 1, packed, length, MPI_PACKED,
                 previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(has_pattern(packed, length, length));
    MPI_Type_free(&type);
    free(packed);
    free(scattered);
    free(expected);
}

/* Strides are of either sign, and need be no multiple of the element's size. */
static void random_vectors(uint64_t seed)
{
    const MPI_Datatype elements[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_DOUBLE_COMPLEX};
    const int kind = random_below(&seed, 5);
    vector_t vector = {.element = elements[kind],
                       .size = (1 + random_below(&seed, 1 << 2 * random_below(&seed, 4))) << kind,
                       .blocks = 1 + random_below(&seed, 1 << random_below(&seed, 9)),
                       .rows = 1 + random_below(&seed, 1 << random_below(&seed, 7))};

    vector.stride = vector.size + random_below(&seed, 10);
    vector.row_stride = vector.blocks * vector.stride + random_below(&seed, 3);
    vector.stride *= 0 == random_below(&seed, 4) ? -1 : 1;
    vector.row_stride *= 0 == random_below(&seed, 4) ? -1 : 1;
    vectors(&vector, 0 == random_below(&seed, 4));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    const int first = argc > 1 ? (int) strtol(argv[1], NULL, 10) * TRIALS : 0;

    for (int stamp = first; stamp < first + TRIALS; stamp++) {
        const int shift = stamp % world_size();
        trial(stamp, (world_rank() + shift) % world_size(),
              (world_rank() + world_size() - shift) % world_size());
        random_vectors((uint64_t) stamp);
    }
    for (int in_two_halves = 0; in_two_halves < 2; in_two_halves++) {
        vectors(&(vector_t){MPI_DOUBLE_COMPLEX, 16, 9000, 1, 24, 0}, in_two_halves);
        vectors(&(vector_t){MPI_INT, 4, 9000, 1, 5, 0}, in_two_halves);
    }
    return finalize_having_used_our_pml();
}
