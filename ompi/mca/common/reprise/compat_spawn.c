#include "ompi/mca/common/reprise/compat.h"

#include "ompi_config.h"

#if OMPI_MAJOR_VERSION >= 5

#include <pmix.h>
#include <semaphore.h>
#include <unistd.h>

#include "opal/util/argv.h"

#include "lib/base/text.h"
#include "ompi/mca/common/reprise/patch.h"

typedef struct {
    sem_t done;
    pmix_status_t status;
    char *name;
} spawn_t;

static bool selects_us(const char *variable)
{
    static const char *const prefixes[] = {"OMPI_MCA_pml", "OMPI_MCA_osc",
                                           "OMPI_MCA_mca_base_component_path=", NULL};
    return reprise_starts_with_any(variable, prefixes);
}

static void on_spawned(pmix_status_t status, pmix_nspace_t name, void *argument)
{
    spawn_t *spawn = argument;
    spawn->status = status;
    if (NULL != spawn->name) {
        PMIX_LOAD_NSPACE(spawn->name, name);
    }
    sem_post(&spawn->done);
}

/* Stands in for PMIx_Spawn. Open MPI frees the applications' variables afterwards. */
static pmix_status_t spawn_with_selection(const pmix_info_t *info, size_t info_count,
                                          pmix_app_t *apps, size_t app_count, pmix_nspace_t name)
{
    spawn_t spawn = {.name = name};

    for (char **variable = environ; NULL != *variable; variable++) {
        for (size_t i = 0; selects_us(*variable) && i < app_count; i++) {
            /* At the front, so that the program's own settings win. */
            opal_argv_prepend_nosize(&apps[i].env, *variable);
        }
    }
    sem_init(&spawn.done, 0, 0);
    const pmix_status_t status =
        PMIx_Spawn_nb(info, info_count, apps, app_count, on_spawned, &spawn);
    while (PMIX_SUCCESS == status && 0 != sem_wait(&spawn.done)) {
    }
    sem_destroy(&spawn.done);
    return PMIX_SUCCESS == status ? spawn.status : status;
}

void reprise_pass_selection_to_spawned(void)
{
    /* Where the patcher is barred, settings given to mpirun still reach spawned processes. */
    (void) reprise_patch(reprise_find_function("PMIx_Spawn"),
                         (reprise_function_t *) spawn_with_selection);
}

#else

void reprise_pass_selection_to_spawned(void)
{
}

#endif
