#include "ompi/mca/osc/pt2pt/reduce.h"

#include <string.h>

enum { STAGE_SIZE = 2048, VECTOR_SIZE = 16 };

typedef void adder_t(const char *operands, char *values, size_t length);

/* Unsigned lanes serve signed integers too, since both wrap alike. */
#define DEFINE_ADDER(lane)                                                                         \
    static void add_##lane(const char *operands, char *values, size_t length)                      \
    {                                                                                              \
        for (size_t i = 0; i < length; i += VECTOR_SIZE) {                                         \
            __typeof__(lane) __attribute__((vector_size(VECTOR_SIZE))) pair[2];                    \
            memcpy(&pair[0], operands + i, VECTOR_SIZE);                                           \
            memcpy(&pair[1], values + i, VECTOR_SIZE);                                             \
            pair[1] += pair[0];                                                                    \
            memcpy(values + i, &pair[1], VECTOR_SIZE);                                             \
        }                                                                                          \
    }

DEFINE_ADDER(uint8_t)
DEFINE_ADDER(uint16_t)
DEFINE_ADDER(uint32_t)
DEFINE_ADDER(uint64_t)
DEFINE_ADDER(float)
DEFINE_ADDER(double)

static adder_t *const adders[OMPI_OP_BASE_TYPE_MAX] = {
    [OMPI_OP_BASE_TYPE_INT8_T] = add_uint8_t,   [OMPI_OP_BASE_TYPE_UINT8_T] = add_uint8_t,
    [OMPI_OP_BASE_TYPE_INT16_T] = add_uint16_t, [OMPI_OP_BASE_TYPE_UINT16_T] = add_uint16_t,
    [OMPI_OP_BASE_TYPE_INT32_T] = add_uint32_t, [OMPI_OP_BASE_TYPE_UINT32_T] = add_uint32_t,
    [OMPI_OP_BASE_TYPE_INT64_T] = add_uint64_t, [OMPI_OP_BASE_TYPE_UINT64_T] = add_uint64_t,
    [OMPI_OP_BASE_TYPE_FLOAT] = add_float,      [OMPI_OP_BASE_TYPE_DOUBLE] = add_double,
};

/* Sums are what programs accumulate in bulk, and Open MPI's loops take one element at a time. */
void pt2pt_reduce_long(const pt2pt_reducer_t *reducer, const char *operands, char *values)
{
    ompi_datatype_t *element = reducer->element;
    adder_t *adder =
        OMPI_OP_BASE_FORTRAN_SUM == reducer->op ? adders[ompi_op_ddt_map[element->id]] : NULL;
    size_t done = 0;

    if (NULL != adder) {
        done = reducer->length - reducer->length % VECTOR_SIZE;
        adder(operands, values, done);
    }
    int count = (int) ((reducer->length - done) / element->super.size);
    reducer->function(operands + done, values + done, &count, &element, NULL);
}

typedef struct {
    _Alignas(64) char bytes[STAGE_SIZE];
} stage_t;

/* The reductions want aligned arrays, with the padding of pairs such as MPI_DOUBLE_INT in place. */
void pt2pt_reduce_staged(pt2pt_reducer_t *reducer, const char *operands, pt2pt_view_t view,
                         size_t position)
{
    stage_t left;
    stage_t right;
    stage_t packed;
    ompi_datatype_t *element = reducer->element;
    pt2pt_layout_t *padding =
        pt2pt_datatype_is_plain(element) ? NULL : pt2pt_datatype_layout(element);
    const pt2pt_view_t staged_operands = {(uintptr_t) left.bytes, padding};
    const pt2pt_view_t staged_values = {(uintptr_t) right.bytes, padding};
    const size_t most = STAGE_SIZE / (element->super.ub - element->super.lb) * element->super.size;

    for (size_t done = 0; done < reducer->length; done += most) {
        const size_t length = pt2pt_smaller(reducer->length - done, most);
        int count = (int) (length / element->super.size);
        pt2pt_view_unpack(staged_operands, 0, length, operands + done);
        pt2pt_view_pack(view, position + done, length, packed.bytes);
        pt2pt_view_unpack(staged_values, 0, length, packed.bytes);
        reducer->function(left.bytes, right.bytes, &count, &element, NULL);
        pt2pt_view_pack(staged_values, 0, length, packed.bytes);
        pt2pt_view_unpack(view, position + done, length, packed.bytes);
    }
}
