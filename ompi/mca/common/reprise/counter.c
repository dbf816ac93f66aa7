#include "ompi/mca/common/reprise/counter.h"

#include <stdio.h>

#include "opal/mca/base/mca_base_pvar.h"

#include "lib/base/report.h"

void reprise_counter_register(const mca_base_component_t *component, const char *name,
                              const char *help, reprise_counter_t *counter)
{
    /* MPI_T reads the counter class relative to the handle's creation; generic gives the total. */
    (void) mca_base_component_pvar_register(
        component, name, help, OPAL_INFO_LVL_4, MCA_BASE_PVAR_CLASS_GENERIC,
        MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
        MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, NULL, NULL, NULL, counter);
}

void reprise_counters_register(const mca_base_component_t *component,
                               const reprise_counter_entry_t *table)
{
    for (const reprise_counter_entry_t *row = table; NULL != row->name; row++) {
        reprise_counter_register(component, row->name, row->help, row->value);
    }
}

void reprise_counters_print(const mca_base_component_t *component,
                            const reprise_counter_entry_t *table)
{
    char line[2048] = "";
    size_t used = 0;
    for (const reprise_counter_entry_t *row = table; NULL != row->name && used < sizeof line;
         row++) {
        used += (size_t) snprintf(line + used, sizeof line - used, "%s%s_%s_%s=%llu",
                                  row == table ? "" : " ", component->mca_type_name,
                                  component->mca_component_name, row->name, *row->value);
    }
    reprise_warn("%s", line);
}
