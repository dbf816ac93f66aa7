/* The predefined reductions, by the numbers that records give them and their datatypes. */
#pragma once

#include "ompi_config.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/datatype/ompi_datatype_internal.h"
#include "ompi/mca/op/base/functions.h"
#include "ompi/op/op.h"

#include "ompi/mca/osc/pt2pt/core/layout.h"
#include "ompi/mca/osc/pt2pt/core/wire.h"

/* These are Open MPI's plain C loops. Its AVX ones saturate sums of 8 and 16 bits, and only in
 * long runs, so that a result would depend on how an operation was cut into parts. */
static inline ompi_op_base_handler_fn_t pt2pt_reduction(unsigned op, unsigned type)
{
    const int kind = ompi_op_ddt_map[type];
    return kind < 0 ? NULL : ompi_op_base_functions[op][kind];
}

/* Sets the record's op and type. False if `op` is not defined on that predefined datatype. */
static inline bool pt2pt_reduction_name(pt2pt_record_t *record, const ompi_op_t *op,
                                        const ompi_datatype_t *element)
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
    record->type = (uint16_t) (unsigned_long ? OMPI_DATATYPE_MPI_UINT64_T : element->id);
    return NULL != pt2pt_reduction(record->op, record->type);
}

/* Combines the record's packed `operands` into the view's data at `position`. */
void pt2pt_reduce(const pt2pt_record_t *record, const char *operands, pt2pt_view_t view,
                  size_t position);
