#include "ompi/mca/osc/pt2pt/reduce.h"

enum { STAGE_SIZE = 2048, VECTOR_SIZE = 16 };

/* `length` is a multiple of VECTOR_SIZE. */
#define DEFINE_ADDER(element)                                                                      \
    static void add_##element(const char *operands, char *values, size_t length)                   \
    {                                                                                              \
        __typeof__(element) __attribute__((vector_size(VECTOR_SIZE))) vector;                      \
        for (size_t i = 0; i < length; i += VECTOR_SIZE) {                                         \
            PT2PT_ADD(vector, operands + i, values + i);                                           \
        }                                                                                          \
    }

DEFINE_ADDER(uint8_t)
DEFINE_ADDER(uint16_t)
DEFINE_ADDER(uint32_t)
DEFINE_ADDER(uint64_t)
DEFINE_ADDER(float)
DEFINE_ADDER(double)

typedef void adder_t(const char *operands, char *values, size_t length);

/* Sums are what programs accumulate in bulk, and Open MPI's loops take one element at a time. */
static adder_t *adder_for(const pt2pt_record_t *record)
{
    switch (pt2pt_sum_in(record)) {
    case PT2PT_SUM_INT8:
        return add_uint8_t;
    case PT2PT_SUM_INT16:
        return add_uint16_t;
    case PT2PT_SUM_INT32:
        return add_uint32_t;
    case PT2PT_SUM_INT64:
        return add_uint64_t;
    case PT2PT_SUM_FLOAT:
        return add_float;
    case PT2PT_SUM_DOUBLE:
        return add_double;
    default:
        return NULL;
    }
}

static void reduce_in_place(const pt2pt_record_t *record, ompi_datatype_t *element,
                            const char *operands, char *values)
{
    adder_t *adder = record->length >= VECTOR_SIZE ? adder_for(record) : NULL;
    uint32_t done = 0;
    if (NULL != adder) {
        done = record->length - record->length % VECTOR_SIZE;
        adder(operands, values, done);
    }
    int count = (int) ((record->length - done) / (uint32_t) element->super.size);
    pt2pt_reduction(record->op, record->type)(operands + done, values + done, &count, &element,
                                              NULL);
}

typedef struct {
    _Alignas(64) char bytes[STAGE_SIZE];
} stage_t;

/* The reductions want aligned arrays, with the padding of pairs such as MPI_DOUBLE_INT in place. */
__attribute__((noinline)) static void reduce_staged(const pt2pt_record_t *record,
                                                    ompi_datatype_t *element, const char *operands,
                                                    pt2pt_view_t view, size_t position)
{
    stage_t left;
    stage_t right;
    stage_t packed;
    pt2pt_layout_t *padding =
        pt2pt_datatype_is_plain(element) ? NULL : pt2pt_datatype_layout(element);
    const pt2pt_view_t staged_operands = {(uintptr_t) left.bytes, padding};
    const pt2pt_view_t staged_values = {(uintptr_t) right.bytes, padding};
    const size_t most = STAGE_SIZE / (element->super.ub - element->super.lb) * element->super.size;

    for (size_t done = 0; done < record->length; done += most) {
        const size_t length = reprise_min(record->length - done, most);
        int count = (int) (length / element->super.size);
        pt2pt_view_unpack(staged_operands, 0, length, operands + done);
        pt2pt_view_pack(view, position + done, length, packed.bytes);
        pt2pt_view_unpack(staged_values, 0, length, packed.bytes);
        pt2pt_reduction(record->op, record->type)(left.bytes, right.bytes, &count, &element, NULL);
        pt2pt_view_pack(staged_values, 0, length, packed.bytes);
        pt2pt_view_unpack(view, position + done, length, packed.bytes);
    }
}

void pt2pt_reduce(const pt2pt_record_t *record, const char *operands, pt2pt_view_t view,
                  size_t position)
{
    ompi_datatype_t *element = (ompi_datatype_t *) ompi_datatype_basicDatatypes[record->type];
    const uintptr_t values = view.base + position;
    if (NULL == view.layout && pt2pt_datatype_is_plain(element) &&
        0 == ((values | (uintptr_t) operands) & (element->super.align - 1))) {
        reduce_in_place(record, element, operands, (char *) values);
    } else {
        reduce_staged(record, element, operands, view, position);
    }
}
