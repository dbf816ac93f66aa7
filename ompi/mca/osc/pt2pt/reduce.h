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

/* Open MPI compares MPI_OFFSET as if it were unsigned, and in 4.1.4 MPI_UNSIGNED_LONG as signed. */
static inline uint8_t pt2pt_type_number(const ompi_datatype_t *element)
{
    if (MPI_OFFSET == element && 8 == sizeof(MPI_Offset)) {
        return OMPI_DATATYPE_MPI_INT64_T;
    }
    if (MPI_UNSIGNED_LONG == element && 8 == sizeof(long)) {
        return OMPI_DATATYPE_MPI_UINT64_T;
    }
    return (uint8_t) element->id;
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
    record->op = (uint8_t) op->o_f_to_c_index;
    record->type = pt2pt_type_number(element);
    return NULL != pt2pt_reduction(record->op, record->type);
}

/* The sums that are done here and not by Open MPI: a kind of number, and its size. */
enum {
    PT2PT_SUM_INT8 = OMPI_DATATYPE_FLAG_DATA_INT | 1,
    PT2PT_SUM_INT16 = OMPI_DATATYPE_FLAG_DATA_INT | 2,
    PT2PT_SUM_INT32 = OMPI_DATATYPE_FLAG_DATA_INT | 4,
    PT2PT_SUM_INT64 = OMPI_DATATYPE_FLAG_DATA_INT | 8,
    PT2PT_SUM_FLOAT = OMPI_DATATYPE_FLAG_DATA_FLOAT | sizeof(float),
    PT2PT_SUM_DOUBLE = OMPI_DATATYPE_FLAG_DATA_FLOAT | sizeof(double),
};

/* Any other reduction gives some other value. */
static inline unsigned pt2pt_sum_in(const pt2pt_record_t *record)
{
    const opal_datatype_t *element = &ompi_datatype_basicDatatypes[record->type]->super;
    return OMPI_OP_BASE_FORTRAN_SUM == record->op
               ? (element->flags & OMPI_DATATYPE_FLAG_DATA_TYPE) | (unsigned) element->size
               : 0;
}

/* Adds one number or vector, at any alignment. Unsigned types serve signed integers too, since both
 * wrap alike. */
#define PT2PT_ADD(type, operand, value)                                                            \
    do {                                                                                           \
        __typeof__(type) pair[2];                                                                  \
        memcpy(&pair[0], operand, sizeof *pair);                                                   \
        memcpy(&pair[1], value, sizeof *pair);                                                     \
        pair[1] += pair[0];                                                                        \
        memcpy(value, &pair[1], sizeof *pair);                                                     \
    } while (false)

/* Counters and histograms add one word at a time. False, with nothing done, for anything else. */
static inline bool pt2pt_add_word(unsigned sum, size_t length, const char *operand, char *value)
{
    if (PT2PT_SUM_INT64 == sum && sizeof(uint64_t) == length) {
        PT2PT_ADD(uint64_t, operand, value);
    } else if (PT2PT_SUM_DOUBLE == sum && sizeof(double) == length) {
        PT2PT_ADD(double, operand, value);
    } else if (PT2PT_SUM_INT32 == sum && sizeof(uint32_t) == length) {
        PT2PT_ADD(uint32_t, operand, value);
    } else {
        return false;
    }
    return true;
}

/* Combines the record's packed `operands` into the view's data at `position`. */
void pt2pt_reduce(const pt2pt_record_t *record, const char *operands, pt2pt_view_t view,
                  size_t position);
