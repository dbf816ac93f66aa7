#include "ompi/mca/common/reprise/counter.h"

#include "opal/mca/base/mca_base_pvar.h"

void reprise_counter_register(const mca_base_component_t *component, const char *name,
                              const char *help, reprise_counter_t *counter)
{
    /* MPI_T reads the counter class relative to the handle's creation; generic gives the total. */
    (void) mca_base_component_pvar_register(
        component, name, help, OPAL_INFO_LVL_4, MCA_BASE_PVAR_CLASS_GENERIC,
        MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
        MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, NULL, NULL, NULL, counter);
}
