#include <stdio.h>
#include <stdlib.h>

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
    const char *pmix_path = getenv(PMIX_COMPONENT_PATH);
    if (NULL != pmix_path) {
        print_export(PMIX_COMPONENT_PATH, pmix_path);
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
