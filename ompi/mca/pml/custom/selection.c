#include "ompi/mca/pml/custom/pml_custom.h"

#include "ompi/mca/pml/custom/state.h"

#include "ompi/mca/vprotocol/vprotocol.h"
#include "opal/mca/base/mca_base_var.h"

#include "lib/base/report.h"

typedef struct {
    char text[256];
    bool from_site; /* from the installation's own parameter file */
} setting_t;

/* A framework's selection, whether or not that framework has registered it yet. */
static setting_t selection_of(const char *framework)
{
    setting_t setting = {0};
    char *storage = NULL;
    int index = mca_base_var_find("ompi", framework, NULL, NULL);
    const bool borrowed = index < 0;

    if (borrowed) {
        index = mca_base_var_register("ompi", framework, NULL, NULL, NULL, MCA_BASE_VAR_TYPE_STRING,
                                      NULL, 0, MCA_BASE_VAR_FLAG_SETTABLE, OPAL_INFO_LVL_2,
                                      MCA_BASE_VAR_SCOPE_ALL_EQ, &storage);
    }
    const char **value = NULL;
    const char *file = NULL;
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    if (OPAL_SUCCESS == mca_base_var_get_value(index, &value, &source, &file) && NULL != value &&
        NULL != *value) {
        (void) snprintf(setting.text, sizeof setting.text, "%s", *value);
        setting.from_site = MCA_BASE_VAR_SOURCE_FILE == source && NULL != file &&
                            NULL != strstr(file, "/openmpi-mca-params.conf");
    }
    if (borrowed) {
        mca_base_var_deregister(index);
    }
    return setting;
}

void custom_selection_admit_osc(void)
{
    const setting_t pml = selection_of("pml");
    setting_t osc = selection_of("osc");
    char kept[sizeof osc.text] = "";
    size_t length = 0;
    char *rest = NULL;

    if ('^' == pml.text[0] || NULL == strstr(pml.text, "custom") || '^' != osc.text[0] ||
        !osc.from_site) {
        return;
    }
    for (char *name = strtok_r(osc.text + 1, ",", &rest); NULL != name;
         name = strtok_r(NULL, ",", &rest)) {
        if (0 != strcmp(name, "pt2pt")) {
            length += (size_t) snprintf(kept + length, sizeof kept - length, "%c%s",
                                        0 == length ? '^' : ',', name);
        }
    }
    setenv("OMPI_MCA_osc", kept, 1);
}

void custom_selection_check_logger(void)
{
    if (NULL != reprise_parts.logger) {
        return;
    }
    /* Without pml/v nobody registers this parameter, and Open MPI ignores it in silence. */
    const setting_t vprotocol = selection_of("vprotocol");
    if ('\0' == vprotocol.text[0] || '^' == vprotocol.text[0]) {
        return;
    }
    if (NULL == mca_vprotocol_base_include_list) {
        reprise_fatal("--mca vprotocol %s has no effect unless pml/v is loaded too, so this run "
                      "would not be logged. Use --mca pml custom,v in place of --mca pml custom.",
                      vprotocol.text);
    }
    reprise_fatal("--mca vprotocol %s did not load Reprise's logger, so this run would not be "
                  "logged. Use --mca vprotocol pessimist, with Reprise first in "
                  "mca_base_component_path as `reprise env` puts it.",
                  vprotocol.text);
}
