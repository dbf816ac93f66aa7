#include "ompi/mca/osc/pt2pt/reduce.h"

#include <string.h>

#include "ompi/mca/osc/pt2pt/datatype.h"

enum { STAGE_SIZE = 2048 };

typedef struct {
    _Alignas(64) char bytes[STAGE_SIZE];
} stage_t;

static void combine(const pt2pt_record_t *record, ompi_datatype_t *element, const void *operands,
                    void *values, uint32_t length)
{
    int count = length == element->super.size ? 1 : (int) (length / (uint32_t) element->super.size);
    pt2pt_reduction(record->op, record->type)(operands, values, &count, &element, NULL);
}

/* The reductions want aligned arrays, with the padding of pairs such as MPI_DOUBLE_INT in place. */
static void combine_staged(const pt2pt_record_t *record, ompi_datatype_t *element,
                           const char *operands, pt2pt_view_t view, size_t position)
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
        const size_t length = record->length - done < most ? record->length - done : most;
        pt2pt_view_unpack(staged_operands, 0, length, operands + done);
        pt2pt_view_pack(view, position + done, length, packed.bytes);
        pt2pt_view_unpack(staged_values, 0, length, packed.bytes);
        combine(record, element, left.bytes, right.bytes, length);
        pt2pt_view_pack(staged_values, 0, length, packed.bytes);
        pt2pt_view_unpack(view, position + done, length, packed.bytes);
    }
}

void pt2pt_reduce(const pt2pt_record_t *record, const char *operands, pt2pt_view_t view,
                  size_t position)
{
    ompi_datatype_t *element = (ompi_datatype_t *) ompi_datatype_basicDatatypes[record->type];
    const uintptr_t values = view.base + position;
    const bool aligned = 0 == ((values | (uintptr_t) operands) & (element->super.align - 1));

    if (NULL == view.layout && aligned && pt2pt_datatype_is_plain(element)) {
        combine(record, element, operands, (void *) values, record->length);
    } else {
        combine_staged(record, element, operands, view, position);
    }
}
