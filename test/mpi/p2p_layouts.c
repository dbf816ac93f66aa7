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

/* The stride is no multiple of the element's size. Each end meets packed bytes at the other, so
 * that a fault in one cannot undo the same in the other. */
static void odd_stride(MPI_Datatype element, int size, int stride)
{
    enum { COUNT = 9000 };
    const int next = (world_rank() + 1) % world_size();
    const int previous = (world_rank() + world_size() - 1) % world_size();
    const int length = COUNT * size;
    unsigned char *packed = new_pattern(stride, length);
    unsigned char *scattered = new_guarded((size_t) COUNT * stride);
    MPI_Datatype type = MPI_DATATYPE_NULL;

    MPI_Type_create_hvector(COUNT, 1, stride, element, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(packed, COUNT, element, next, 1, scattered, 1, type, previous, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK(0 == memcmp(scattered + i * stride, packed + i * size, size));
        CHECK(is_untouched(scattered + i * stride + size, stride - size));
    }
    memset(packed, GUARD, length);
    MPI_Sendrecv(scattered, 1, type, next, 1, packed, COUNT, element, previous, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(has_pattern(packed, stride, length));
    MPI_Type_free(&type);
    free(packed);
    free(scattered);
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
    }
    odd_stride(MPI_DOUBLE_COMPLEX, 16, 24);
    odd_stride(MPI_INT, 4, 5);
    return finalize_having_used_our_pml();
}
