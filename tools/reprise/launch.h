/* Starting a program on our components. */
#pragma once

#include <stdbool.h>

/* The absolute path of this command. The caller frees it. */
char *own_executable(void);

/* The absolute path of a file among our components, found from this executable. The caller frees
 * it. Dies if the file is not there. */
char *installed_file(const char *name);

/* The rank that the launcher has given this process, or 0 if there is no launcher. */
int launched_rank(void);
/* The number of ranks in that launch, or 0 if the launcher does not say. */
int launched_size(void);

/* Makes a private directory under TMPDIR, or dies. The caller frees the name. */
char *make_scratch_directory(void);

#define PMIX_COMPONENT_PATH "PMIX_MCA_mca_base_component_path"

/* Puts our directory first on the component path, and returns that path. Also gives the variable
 * PMIX_COMPONENT_PATH its default. */
const char *offer_components(void);

/* Selects `wanted`, a list such as "sm,pt2pt" whose last item is ours, for the framework. A list
 * that the user gave stays as it is. An exclusion ("^sm") removes items from `wanted`, but never
 * ours, which Debian's configuration excludes under its stock namesake. */
void select_components(const char *framework, const char *wanted);

/* Whether a comma-separated list has the item. */
bool list_has(const char *list, const char *item);

/* Adds a library among our components to LD_PRELOAD. */
void preload_library(const char *name);

enum { STATUS_NOT_EXECUTABLE = 126, STATUS_NOT_FOUND = 127 };

/* Becomes the program. Failing that, says why and exits with one of those, as a shell would. */
_Noreturn void exec_program(char **command);
