#include "tools/reprise/parameters.h"

#include "opal_config.h"

#include <stdlib.h>
#include <string.h>

#include "opal/constants.h"
#include "opal/mca/base/base.h"
#include "opal/mca/base/mca_base_var.h"
#include "opal/runtime/opal.h"

#include "tools/reprise/errors.h"

/* Which files Open MPI reads, and in what order, depends on its version and on other parameters,
 * so we let its own library read them. */
static void open_parameter_files(void)
{
    static bool opened;
    if (!opened &&
        (OPAL_SUCCESS != opal_init_util(NULL, NULL) || OPAL_SUCCESS != mca_base_open())) {
        die("Open MPI cannot read its parameters. Check that `ompi_info` works.");
    }
    opened = true;
}

static const char *registered_value(const char *name)
{
    enum { MAX_REGISTERED = 64 };
    static char *storage[MAX_REGISTERED];
    static int used;

    open_parameter_files();
    int index = -1;
    if (OPAL_SUCCESS != mca_base_var_find_by_name(name, &index) && used < MAX_REGISTERED) {
        index = mca_base_var_register("ompi", NULL, NULL, name, NULL, MCA_BASE_VAR_TYPE_STRING,
                                      NULL, 0, 0, OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY,
                                      &storage[used++]);
    }
    const char **value = NULL;
    if (OPAL_SUCCESS != mca_base_var_get_value(index, &value, NULL, NULL) || NULL == value) {
        die("Open MPI cannot read the parameter %s. Check that `ompi_info` works.", name);
    }
    return *value;
}

static const char *environment_value(const char *name)
{
    char *variable = format_text("OMPI_MCA_%s", name);
    const char *value = getenv(variable);
    free(variable);
    return value;
}

const char *parameter_get(const char *name)
{
    const char *value = environment_value(name);
    if (NULL == value) {
        value = registered_value(name);
    }
    return NULL == value || '\0' == *value ? NULL : value;
}

bool parameter_is_from_file(const char *name)
{
    return NULL == environment_value(name) && NULL != parameter_get(name);
}

bool parameter_is_true(const char *name, bool otherwise)
{
    const char *value = parameter_get(name);
    if (NULL == value) {
        return otherwise;
    }
    /* Open MPI takes a number, or true, t, enabled, yes or y. */
    return 0 != strtol(value, NULL, 10) || NULL != strchr("tTeEyY", *value);
}

void parameter_set(const char *name, const char *value)
{
    char *variable = format_text("OMPI_MCA_%s", name);
    if (0 != setenv(variable, value, 1)) {
        die("out of memory.");
    }
    free(variable);
}

void parameter_default(const char *name, const char *value)
{
    if (NULL == parameter_get(name)) {
        parameter_set(name, value);
    }
}

const char *parameter_component_path(void)
{
    const char *path = parameter_get("mca_base_component_path");
    open_parameter_files();
    return NULL != path ? path : mca_base_system_default_path;
}
