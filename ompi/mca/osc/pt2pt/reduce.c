#include "ompi/mca/osc/pt2pt/reduce.h"

enum { STAGE_SIZE = 2048 };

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
