#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/reprise/launch.h"
#include "tools/reprise/verb.h"

static void print_export(const char *variable, const char *value)
{
    printf("export %s='", variable);
    for (; '\0' != *value; value++) {
        if ('\'' == *value) {
            printf("'\\''");
        } else {
            putchar(*value);
        }
    }
    printf("'\n");
}

static int env(char **operands)
{
    (void) operands;
    print_export("OMPI_MCA_mca_base_component_path", offer_components());

    /* Open MPI 5's mpirun gives PMIx the same path unless it has its own, and PMIx then complains
     * of every file there. */
    static const char pmix_path[] = "PMIX_MCA_mca_base_component_path";
    if (NULL == getenv(pmix_path) && 0 == access(REPRISE_PMIX_COMPONENTS, R_OK)) {
        print_export(pmix_path, REPRISE_PMIX_COMPONENTS);
    }
    return EXIT_SUCCESS;
}

const verb_t env_verb = {
    .name = "env",
    .summary = "print the shell settings that let --mca select our components",
    .description =
        "Prints commands for a POSIX shell that put our components on Open MPI's search\n"
        "path. They select nothing: name the components with --mca.\n",
    .examples = "  eval \"$(reprise env)\"\n"
                "  mpirun --mca pml custom --mca osc pt2pt -n 4 ./app\n",
    .run = env,
};
