#include "ompi_config.h"

#include "ompi/mca/common/reprise/compat_runtime.h"

#include "mpi.h"
#include "opal/util/proc.h"
#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
enum { TYPE_TEXT = PMIX_STRING, TYPE_NUMBER = PMIX_UINT32 };
#else
#include "opal/mca/pmix/pmix.h"
enum { TYPE_TEXT = OPAL_STRING, TYPE_NUMBER = OPAL_UINT32 };
#endif

static bool ask(reprise_subject_t subject, const char *key, int type, void **answer)
{
    opal_process_name_t name = OPAL_PROC_MY_NAME;
    int status = OPAL_SUCCESS;

    if (REPRISE_ABOUT_JOB == subject) {
        name.vpid = OPAL_VPID_WILDCARD;
    }
    OPAL_MODEX_RECV_VALUE_OPTIONAL(status, key, &name, answer, type);
    return OPAL_SUCCESS == status;
}

char *reprise_runtime_text(reprise_subject_t subject, const char *key)
{
    void *text = NULL;
    return ask(subject, key, TYPE_TEXT, &text) ? text : NULL;
}

bool reprise_runtime_number(reprise_subject_t subject, const char *key, uint32_t *number)
{
    void *destination = number;
    return ask(subject, key, TYPE_NUMBER, &destination);
}
