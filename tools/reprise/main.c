/* The `reprise` command. Each verb is a file that describes its options in a table (verb.h).
 *
 * Most verbs stand between the launcher and the program. They turn their options into MCA
 * parameters (parameters.h), put our components on Open MPI's path (launch.h), and then become the
 * program, so that no process of ours remains. `replay --rank` has no launcher, and stands in for
 * one (alone.h). `inspect` only reads a recording. The command uses lib/, and nothing of a plugin.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/reprise/errors.h"
#include "tools/reprise/verb.h"

extern const verb_t run_verb;
extern const verb_t record_verb;
extern const verb_t replay_verb;
extern const verb_t protect_verb;
extern const verb_t resume_verb;
extern const verb_t save_verb;
extern const verb_t supervise_verb;
extern const verb_t kill_verb;
extern const verb_t inspect_verb;
extern const verb_t env_verb;
extern const verb_t doctor_verb;

/* In the order of --help. */
/* clang-format off */
static const verb_t *const verbs[] = {
    &run_verb,
    &record_verb,
    &replay_verb,
    &protect_verb,
    &resume_verb,
    &save_verb,
    &supervise_verb,
    &kill_verb,
    &inspect_verb,
    &env_verb,
    &doctor_verb,
    NULL,
};
/* clang-format on */

static void print_help(FILE *stream)
{
    (void) fprintf(stream, "Usage: reprise COMMAND [OPTION...] [PROGRAM [ARGUMENT...]]\n\n"
                           "Runs, records, replays and protects unmodified Open MPI programs.\n\n"
                           "Commands:\n");
    for (const verb_t *const *verb = verbs; NULL != *verb; verb++) {
        (void) fprintf(stream, "  %-9s %s\n", (*verb)->name, (*verb)->summary);
    }
    (void) fprintf(stream, "\nExamples:\n"
                           "  mpirun -n 4 reprise run ./app\n"
                           "  mpirun -n 4 reprise record -d log ./app\n"
                           "  reprise replay -d log --rank 2 gdb --args ./app\n"
                           "  mpirun -n 4 reprise protect -d log ./app\n\n"
                           "`reprise COMMAND --help` describes a command, and `reprise --version` "
                           "this build.\n");
}

static bool asks_for_help(const char *word)
{
    return 0 == strcmp(word, "--help") || 0 == strcmp(word, "-h") || 0 == strcmp(word, "help");
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return 2;
    }
    if (asks_for_help(argv[1]) && argc > 2) {
        /* `reprise help record` is `reprise record --help`. */
        argv[1] = argv[2];
        argv[2] = "--help";
    }
    if (asks_for_help(argv[1])) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (0 == strcmp(argv[1], "--version")) {
        printf("reprise %s for Open MPI %s\n", REPRISE_VERSION, REPRISE_OMPI_VERSION);
        return EXIT_SUCCESS;
    }
    for (const verb_t *const *verb = verbs; NULL != *verb; verb++) {
        if (0 == strcmp(argv[1], (*verb)->name)) {
            return verb_main(*verb, argc - 1, argv + 1);
        }
    }
    note("there is no command \"%s\". `reprise --help` lists the commands.", argv[1]);
    return 2;
}
