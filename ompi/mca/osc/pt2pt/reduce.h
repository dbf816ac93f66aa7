/* The predefined reductions, by the numbers that records give them and their datatypes. */
#pragma once

#include "ompi_config.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/datatype/ompi_datatype_internal.h"
#include "ompi/mca/op/base/functions.h"
#include "ompi/op/op.h"

#include "ompi/mca/osc/pt2pt/core/wire.h"
#include "ompi/mca/osc/pt2pt/datatype.h"

/* These are Open MPI's plain C loops. Its AVX ones saturate sums of 8 and 16 bits, and only in
 * long runs, so that a result would depend on how an operation was cut into parts. */
static inline ompi_op_base_handler_fn_t pt2pt_reduction(unsigned op, unsigned type)
{
    const int kind = ompi_op_ddt_map[type];
    return kind < 0 ? NULL : ompi_op_base_functions[op][kind];
}

/* Sets the record's op and type. False if `op` is not defined on that predefined datatype. */
__attribute__((always_inline)) static inline bool
pt2pt_reduction_name(pt2pt_record_t *record, const ompi_op_t *op, const ompi_datatype_t *element)
{
    if (MPI_REPLACE == op || MPI_NO_OP == op) {
        return true;
    }
    if (op->o_f_to_c_index >= OMPI_OP_BASE_FORTRAN_OP_MAX || NULL == element) {
        return false;
    }
    /* Open MPI 4.1.4 compares MPI_UNSIGNED_LONG as if it were signed. */
    const bool unsigned_long = MPI_UNSIGNED_LONG == element && 8 == sizeof(long);
    record->op = (uint8_t) op->o_f_to_c_index;
    record->type = (uint8_t) (unsigned_long ? OMPI_DATATYPE_MPI_UINT64_T : element->id);
    return NULL != pt2pt_reduction(record->op, record->type);
}

/* A record's reduction, ready to be run. */
typedef struct {
    ompi_op_base_handler_fn_t function;
    ompi_datatype_t *element;
    uint32_t length;
    int count;
    uint8_t op;
    uintptr_t misaligned; /* address bits that rule out working in place */
} pt2pt_reducer_t;

static inline pt2pt_reducer_t pt2pt_reducer_for(const pt2pt_record_t *record)
{
    ompi_datatype_t *element = (ompi_datatype_t *) ompi_datatype_basicDatatypes[record->type];
    const uint32_t size = (uint32_t) element->super.size;
    return (pt2pt_reducer_t){
        .function = pt2pt_reduction(record->op, record->type),
        .element = element,
        .length = record->length,
        .op = record->op,
        .count = record->length == size ? 1 : (int) (record->length / size),
        .misaligned = pt2pt_datatype_is_plain(element) ? element->super.align - 1 : UINTPTR_MAX,
    };
}

enum { PT2PT_LONG_REDUCTION = 256 };

void pt2pt_reduce_long(const pt2pt_reducer_t *reducer, const char *operands, char *values);
void pt2pt_reduce_staged(pt2pt_reducer_t *reducer, const char *operands, pt2pt_view_t view,
                         size_t position);

/* Combines the packed `operands` into the view's data at `position`. */
static inline void pt2pt_reduce(pt2pt_reducer_t *reducer, const char *operands, pt2pt_view_t view,
                                size_t position)
{
    const uintptr_t values = view.base + position;
    if (NULL != view.layout || 0 != ((values | (uintptr_t) operands) & reducer->misaligned)) {
        pt2pt_reduce_staged(reducer, operands, view, position);
    } else if (reducer->length < PT2PT_LONG_REDUCTION) {
        reducer->function(operands, (void *) values, &reducer->count, &reducer->element, NULL);
    } else {
        pt2pt_reduce_long(reducer, operands, (char *) values);
    }
}
