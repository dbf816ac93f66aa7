#include "ompi/mca/pml/custom/selection.h"

#include "ompi/mca/pml/custom/custom.h"

#include "ompi/mca/vprotocol/vprotocol.h"
#include "opal/mca/base/mca_base_var.h"

#include "ompi/mca/common/reprise/report.h"

static char asked_for[MCA_BASE_MAX_COMPONENT_NAME_LEN + 1];

void custom_selection_hide_stock_logger(void)
{
    ompi_vprotocol_base_framework.framework_static_components = NULL;
}

static void copy_parameter(int index)
{
    const char **value = NULL;
    if (OPAL_SUCCESS == mca_base_var_get_value(index, &value, NULL, NULL) && NULL != value &&
        NULL != *value) {
        (void) snprintf(asked_for, sizeof asked_for, "%s", *value);
    }
}

void custom_selection_read(void)
{
    const int index = mca_base_var_find("ompi", "vprotocol", NULL, NULL);
    if (index >= 0) {
        copy_parameter(index);
        return;
    }
    /* Without pml/v nobody registers the parameter, and Open MPI ignores it in silence. */
    char *storage = NULL;
    const int own =
        mca_base_var_register("ompi", "vprotocol", NULL, NULL, NULL, MCA_BASE_VAR_TYPE_STRING, NULL,
                              0, 0, OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY, &storage);
    copy_parameter(own);
    mca_base_var_deregister(own);
}

static bool logging_was_asked_for(void)
{
    return '\0' != asked_for[0] && '^' != asked_for[0];
}

void custom_selection_check_logger(void)
{
    if (NULL != reprise_parts.logger || !logging_was_asked_for()) {
        return;
    }
    if (NULL == mca_vprotocol_base_include_list) {
        reprise_fatal("--mca vprotocol %s has no effect unless pml/v is loaded too, so this run "
                      "would not be logged. Use --mca pml custom,v in place of --mca pml custom.",
                      asked_for);
    }
    reprise_fatal("--mca vprotocol %s did not load Reprise's logger, so this run would not be "
                  "logged. Use --mca vprotocol pessimist, with Reprise first in "
                  "mca_base_component_path as `reprise env` puts it.",
                  asked_for);
}
