#include "ompi/mca/common/reprise/common.h"

#include "opal_config.h"

#include <string.h>

#include "opal/mca/btl/base/base.h"
#include "opal/util/argv.h"

bool reprise_shared_memory_allowed(void)
{
    const char *list = opal_btl_base_framework.framework_selection;
    if (NULL == list || '\0' == *list) {
        return true;
    }

    const bool excludes = '^' == *list;
    char **names = opal_argv_split(list + excludes, ',');
    bool named = false;
    for (char **name = names; NULL != name && NULL != *name; name++) {
        named |= 0 == strcmp(*name, "vader") || 0 == strcmp(*name, "sm");
    }
    opal_argv_free(names);
    return named != excludes;
}
