/* The `reprise` on a user's PATH. A prefix can hold builds for several Open MPIs, each with its own
 * command and components in a directory of lib/reprise. This picks one and becomes its command. It
 * links nothing of Open MPI, so it starts whichever modules are loaded.
 *
 * If no build fits, hook/reprise says so. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/reprise/errors.h"
#include "tools/reprise/same_file.h"

/* The two lines of a build's file `open-mpi`. */
typedef enum { PART_LIBRARY, PART_LAUNCHER } part_t;

typedef struct {
    char root[PATH_MAX];
    struct dirent **builds; /* The one that was installed last is first. */
    int count;
} prefix_t;

static int is_build(const struct dirent *entry)
{
    return entry->d_name == strstr(entry->d_name, "openmpi-");
}

static bool join(char path[PATH_MAX], const char *directory, const char *name)
{
    return snprintf(path, PATH_MAX, "%s/%s", directory, name) < PATH_MAX;
}

/* The link `latest` counts for more than file times, which a copy of the prefix may have lost. */
static time_t installed_at(const char *root, const char *build)
{
    char directory[PATH_MAX];
    char path[PATH_MAX];
    struct stat file;

    if (!join(directory, root, build) || !join(path, root, "latest")) {
        return 0;
    }
    if (is_same_file(directory, path)) {
        return LONG_MAX;
    }
    return join(path, directory, "open-mpi") && 0 == stat(path, &file) ? file.st_mtime : 0;
}

static int compare_ages(const void *one, const void *other, void *root)
{
    const time_t first = installed_at(root, (*(struct dirent *const *) one)->d_name);
    const time_t second = installed_at(root, (*(struct dirent *const *) other)->d_name);
    return (first < second) - (first > second);
}

static void open_prefix(prefix_t *prefix)
{
    char self[PATH_MAX];

    if (NULL == realpath("/proc/self/exe", self)) {
        die("cannot read /proc/self/exe: %s. Is /proc mounted?", strerror(errno));
    }
    if (!join(prefix->root, dirname(self), REPRISE_BUILDS_FROM_BIN) ||
        (prefix->count = scandir(prefix->root, &prefix->builds, is_build, alphasort)) <= 0) {
        die("cannot find a build in %s. Run the reprise that `make install` installed, and move it "
            "only together with its lib directory.",
            prefix->root);
    }
    qsort_r(prefix->builds, (size_t) prefix->count, sizeof(void *), compare_ages, prefix->root);
}

static bool has_part(const prefix_t *prefix, const char *build, part_t part, const char *wanted)
{
    char directory[PATH_MAX];
    char path[PATH_MAX];
    FILE *file = join(directory, prefix->root, build) && join(path, directory, "open-mpi")
                     ? fopen(path, "re")
                     : NULL;
    bool is_read = NULL != file;

    for (int line = 0; is_read && line <= (int) part; line++) {
        is_read = NULL != fgets(path, sizeof path, file);
    }
    if (NULL != file) {
        (void) fclose(file);
    }
    if (is_read) {
        path[strcspn(path, "\n")] = '\0';
    }
    return is_read && is_same_file(path, wanted);
}

/* The build whose Open MPI has that file as that part, or NULL. After an upgrade in place, an older
 * build names the same files. */
static const char *build_with(const prefix_t *prefix, part_t part, const char *path)
{
    for (int i = 0; i < prefix->count; i++) {
        if (has_part(prefix, prefix->builds[i]->d_name, part, path)) {
            return prefix->builds[i]->d_name;
        }
    }
    return NULL;
}

static bool is_program(const char *path)
{
    struct stat file;
    return 0 == stat(path, &file) && S_ISREG(file.st_mode) && 0 == access(path, X_OK);
}

/* Looks where mpirun would: along PATH, and then in the working directory. */
static bool find_program(const char *name, char path[PATH_MAX])
{
    const char *rest = NULL == strchr(name, '/') ? getenv("PATH") : NULL;

    while (NULL != rest && '\0' != *rest) {
        const int length = (int) strcspn(rest, ":");
        if (snprintf(path, PATH_MAX, "%.*s/%s", length, rest, name) < PATH_MAX &&
            is_program(path)) {
            return true;
        }
        rest += length + (':' == rest[length]);
    }
    return NULL != realpath(name, path) && is_program(path);
}

static FILE *start_ldd(char *program, pid_t *child)
{
    char *command[] = {"ldd", program, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];

    if (0 != pipe2(ends, O_CLOEXEC)) {
        return NULL;
    }
    (void) posix_spawn_file_actions_init(&actions);
    (void) posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    (void) posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    const int error = posix_spawnp(child, command[0], &actions, NULL, command, environ);
    (void) posix_spawn_file_actions_destroy(&actions);
    (void) close(ends[1]);
    FILE *output = 0 == error ? fdopen(ends[0], "r") : NULL;
    if (NULL == output) {
        (void) close(ends[0]);
    }
    return output;
}

/* Only the loader knows which libmpi a program will get. */
static const char *build_for_program(const prefix_t *prefix, char *program)
{
    char line[2 * PATH_MAX];
    const char *build = NULL;
    pid_t child = 0;
    FILE *libraries = start_ldd(program, &child);

    if (NULL == libraries) {
        return NULL;
    }
    while (NULL != fgets(line, sizeof line, libraries)) {
        const char *arrow = strstr(line, " => ");
        char *address = strstr(line, " (0x");
        if (NULL == build && NULL != strstr(line, "libmpi.so") && NULL != arrow &&
            NULL != address) {
            *address = '\0';
            build = build_with(prefix, PART_LIBRARY, arrow + strlen(" => "));
        }
    }
    (void) fclose(libraries);
    (void) waitpid(child, NULL, 0);
    return build;
}

/* The program may come after a debugger or another wrapper, so every word is tried. */
static const char *pick(const prefix_t *prefix, char **words)
{
    const char *build = getenv("REPRISE_USE_BUILD");
    char path[PATH_MAX];

    if (NULL != build && '\0' != *build) {
        return build;
    }
    if (1 == prefix->count) {
        return prefix->builds[0]->d_name;
    }
    for (build = NULL; NULL == build && NULL != *words; words++) {
        build = find_program(*words, path) ? build_for_program(prefix, path) : NULL;
    }
    if (NULL == build && find_program("mpirun", path)) {
        build = build_with(prefix, PART_LAUNCHER, path);
    }
    return NULL == build ? prefix->builds[0]->d_name : build;
}

int main(int argc, char **argv)
{
    static prefix_t prefix;
    char directory[PATH_MAX];
    char command[PATH_MAX];

    open_prefix(&prefix);
    const char *build = pick(&prefix, argv + (argc > 1 ? 2 : argc));
    errno = ENAMETOOLONG;
    if (join(directory, prefix.root, build) && join(command, directory, "reprise")) {
        (void) execv(command, argv);
    }
    die("cannot run %s/reprise: %s. Set REPRISE_USE_BUILD to the name of a build there, such as "
        "%s.",
        directory, strerror(errno), prefix.builds[0]->d_name);
}
