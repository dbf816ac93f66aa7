#include "tools/reprise/launch.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/log/error.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/parameters.h"

char *own_executable(void)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (NULL == self) {
        die("cannot read /proc/self/exe: %s. Is /proc mounted?", strerror(errno));
    }
    return self;
}

char *installed_file(const char *name)
{
    char *self = own_executable();
    char *expected = log_format("%s/%s", dirname(self), name);
    char *path = realpath(expected, NULL);
    if (NULL == path) {
        die("cannot find %s: %s. Run the reprise that `make install` installed, and move only its "
            "whole prefix.",
            expected, strerror(errno));
    }
    free(expected);
    free(self);
    return path;
}

int launched_rank(void)
{
    const char *rank = getenv("PMIX_RANK");
    return NULL == rank ? 0 : (int) strtol(rank, NULL, 10);
}

int launched_size(void)
{
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");

    if (NULL == getenv("PMIX_RANK")) {
        return 1;
    }
    size = NULL != size ? size : getenv("SLURM_STEP_NUM_TASKS");
    return NULL == size ? 0 : (int) strtol(size, NULL, 10);
}

char *make_scratch_directory(void)
{
    const char *given = getenv("TMPDIR");
    const char *parent = NULL != given && '\0' != *given ? given : P_tmpdir;
    char *directory = log_format("%s/reprise.XXXXXX", parent);
    if (NULL == mkdtemp(directory)) {
        die("cannot make a directory in %s: %s. Set TMPDIR to one that you can write to.", parent,
            strerror(errno));
    }
    return directory;
}

bool list_has(const char *list, const char *item)
{
    const size_t length = strlen(item);
    while ('\0' != *list) {
        const char *end = strchrnul(list, ',');
        if ((size_t) (end - list) == length && 0 == strncmp(list, item, length)) {
            return true;
        }
        list = '\0' == *end ? end : end + 1;
    }
    return false;
}

/* Such a path also has the other Open MPI's stock components, and lacks this one's. */
static void refuse_path_of_sibling(const char *path, const char *ours)
{
    char *builds = log_format("%.*s/openmpi-", (int) (strrchr(ours, '/') - ours), ours);
    if (path == strstr(path, builds)) {
        die("the component path was set by `reprise env` for another Open MPI. Run: unset "
            "OMPI_MCA_mca_base_component_path " PMIX_COMPONENT_PATH);
    }
    free(builds);
}

const char *offer_components(void)
{
    char *ours = installed_file(".");
    if (NULL != strchr(ours, ':')) {
        die("Open MPI cannot load components from %s. Install Reprise under a path without a "
            "colon.",
            ours);
    }
    const char *others = parameter_component_path();
    char *prefix = log_format("%s:", ours);
    if (0 != strncmp(others, prefix, strlen(prefix))) {
        refuse_path_of_sibling(others, ours);
        char *path = log_format("%s%s", prefix, others);
        parameter_set("mca_base_component_path", path);
        free(path);
    }
    free(prefix);
    free(ours);

    /* Open MPI 5 gives PMIx the same path unless it has its own, and PMIx then complains of every
     * file there. For 4.1, which does not, the name is empty. */
    if (0 == access(REPRISE_PMIX_COMPONENTS, R_OK)) {
        (void) setenv(PMIX_COMPONENT_PATH, REPRISE_PMIX_COMPONENTS, 0);
    }
    return parameter_component_path();
}

/* A site's parameter file may name a stock component without the user knowing. */
static void mention_if_passed_over(const char *framework, const char *given, const char *wanted)
{
    const char *last_comma = strrchr(wanted, ',');
    const char *ours = NULL != last_comma ? last_comma + 1 : wanted;
    if (parameter_is_from_file(framework) && !list_has(given, ours) && 0 == launched_rank()) {
        note("keeping %s = %s from an MCA parameter file. To use ours, give --mca %s %s.",
             framework, given, framework, wanted);
    }
}

void select_components(const char *framework, const char *wanted)
{
    const char *given = parameter_get(framework);
    if (NULL != given && '^' != *given) {
        mention_if_passed_over(framework, given, wanted);
        parameter_set(framework, given);
        return;
    }

    char *items = log_format("%s", wanted);
    char *selected = log_format("%s", wanted);
    char *end = selected;
    for (char *rest = items; NULL != rest;) {
        const char *item = strsep(&rest, ",");
        if (NULL == rest || NULL == given || !list_has(given + 1, item)) {
            end = stpcpy(stpcpy(end, end == selected ? "" : ","), item);
        }
    }
    parameter_set(framework, selected);
    free(selected);
    free(items);
}

/* ASan refuses to start if a preloaded library comes before its own, lest that hide its malloc.
 * Ours pass every call on to the next definition, so ASan still sees them all. Of two settings the
 * later counts, so the user's go after ours. */
static void let_asan_come_second(void)
{
    static const char setting[] = "verify_asan_link_order=0";
    const char *given = getenv("ASAN_OPTIONS");

    if (NULL == given || NULL == strstr(given, setting)) {
        char *options = log_format("%s:%s", setting, NULL == given ? "" : given);
        set_variable("ASAN_OPTIONS", options);
        free(options);
    }
}

static void append_to_variable(const char *variable, const char *item)
{
    const char *others = getenv(variable);
    char *list = NULL == others || '\0' == *others ? log_format("%s", item)
                                                   : log_format("%s:%s", others, item);
    set_variable(variable, list);
    free(list);
}

void preload_library(const char *name)
{
    char *library = installed_file(name);

    let_asan_come_second();
    /* Ours goes last, since sanitizers and profilers insist on being first. */
    if (NULL == strchr(library, ' ')) {
        append_to_variable("LD_PRELOAD", library);
    } else {
        /* Spaces divide LD_PRELOAD, but not the search path. */
        append_to_variable("LD_PRELOAD", name);
        append_to_variable("LD_LIBRARY_PATH", dirname(library));
    }
    free(library);
}

void exec_program(char **command)
{
    execvp(command[0], command);
    /* mpirun also looks in the working directory, so users are used to leaving out the "./". */
    if (ENOENT == errno && NULL == strchr(command[0], '/')) {
        char *here = log_format("./%s", command[0]);
        execvp(here, command);
        free(here);
    }
    const int error = errno;
    struct stat file;
    if (0 == stat(command[0], &file) && S_ISDIR(file.st_mode)) {
        note("cannot run %s: it is a directory. A log directory is named with -d.", command[0]);
    } else {
        note("cannot run %s: %s.", command[0], strerror(error));
    }
    exit(ENOENT == error ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE);
}
