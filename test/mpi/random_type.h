/* Seeded, nested datatypes of MPI_INT that never overlap themselves. */
#pragma once

#include "test/mpi/check.h"

static inline MPI_Aint extent_of(MPI_Datatype type)
{
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(type, &low, &extent);
    return extent;
}

/* Blocks of `inner` with gaps, in a shuffled order. */
static inline MPI_Datatype shuffled_blocks(uint64_t *seed, int count, MPI_Datatype inner)
{
    int *lengths = calloc(count, sizeof(int));
    int *places = calloc(count, sizeof(int));
    for (int i = 0, next = 0; i < count; i++) {
        const int other = random_below(seed, i + 1);
        const int length = (0 == i) + random_below(seed, 3);
        next += random_below(seed, 2);
        lengths[i] = lengths[other];
        places[i] = places[other];
        lengths[other] = length;
        places[other] = next;
        next += length;
    }
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_indexed(count, lengths, places, inner, &type);
    free(lengths);
    free(places);
    return type;
}

static inline MPI_Datatype wrap_randomly(uint64_t *seed, int count, MPI_Datatype inner)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    const int length = 1 + random_below(seed, 3);
    const int stride = length + random_below(seed, 3);
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(inner, &low, &extent);

    switch (random_below(seed, 6)) {
    case 0:
        MPI_Type_contiguous(count, inner, &type);
        break;
    case 1:
        MPI_Type_vector(count, length, stride, inner, &type);
        break;
    case 2:
        MPI_Type_create_hvector(count, length, -stride * extent, inner, &type);
        break;
    case 3:
        MPI_Type_create_resized(inner, low, extent + stride * (MPI_Aint) sizeof(int), &type);
        break;
    case 4:
        MPI_Type_create_struct(2, (int[]){count, length}, (MPI_Aint[]){stride * extent, 0},
                               (MPI_Datatype[]){inner, inner}, &type);
        break;
    default:
        type = shuffled_blocks(seed, count, inner);
    }
    return type;
}

/* A committed type whose data begin at offset 0 and span at most `most` ints, extent included. */
static inline MPI_Datatype random_type(uint64_t *seed, int most)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_dup(MPI_INT, &type);
    for (int depth = 1 + random_below(seed, 4); depth > 0; depth--) {
        const int fits = most / (int) (extent_of(type) / (MPI_Aint) sizeof(int)) / 6;
        if (fits > 1) {
            const int count = 1 + random_below(seed, 1 == depth || fits < 6 ? fits - 1 : 5);
            MPI_Datatype outer = wrap_randomly(seed, count, type);
            MPI_Type_free(&type);
            type = outer;
        }
    }

    MPI_Aint low = 0;
    MPI_Aint span = 0;
    MPI_Datatype shifted = MPI_DATATYPE_NULL;
    MPI_Type_get_true_extent(type, &low, &span);
    MPI_Type_create_hindexed(1, (int[]){1}, (MPI_Aint[]){-low}, type, &shifted);
    MPI_Type_free(&type);
    MPI_Type_commit(&shifted);
    return shifted;
}
