/* The layouts that Open MPI's convertor gets wrong. opal_convertor_raw is right for them. */
#pragma once

#include "ompi_config.h"

#include "opal/datatype/opal_convertor.h"
#include "opal/datatype/opal_datatype_internal.h"

static inline bool reprise_convertor_is_faulty(const opal_convertor_t *convertor)
{
#if OMPI_MAJOR_VERSION >= 5
    /* It steps from block to block in whole elements, whatever the stride. */
    for (size_t i = 0; i < convertor->use_desc->used; i++) {
        const ddt_elem_desc_t *run = &convertor->use_desc->desc[i].elem;
        if (0 != (run->common.flags & OPAL_DATATYPE_FLAG_DATA) && run->count > 1 &&
            0 != run->extent % (ptrdiff_t) opal_datatype_basicDatatypes[run->common.type]->size) {
            return true;
        }
    }
#endif
    /* It mends an element that two pieces share in 16 bytes of stack, which these overrun. */
    return 0 != (convertor->pDesc->bdt_used & opal_datatype_long_double_complex.bdt_used);
}
