/* The command that `reprise supervise` runs, and the hosts that it names. Hosts are found only in a
 * command that has mpirun in it: in its options --host and --hostfile, and their other spellings.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Each is an allocation of its own, and NULL follows the last. */
typedef struct {
    char **items;
    size_t count;
} words_t;

typedef struct {
    words_t head;           /* up to and with mpirun; the whole command if there is none */
    struct phrase *phrases; /* the rest, as mpirun's options and programs */
    size_t phrase_count;
    words_t hosts, lost;
    char *scratch; /* for copies of the hostfiles; or NULL */
} launcher_t;

/* `hostfile` is NULL, or is given to mpirun. Dies if a hostfile cannot be read, or if it is unclear
 * where an option of mpirun's ends. */
launcher_t launcher_open(char **command, const char *hostfile);
void launcher_close(launcher_t *launcher);

/* Has mpirun start a process on each host, and takes those for lost where none appears. If that is
 * all of them, the fault is more likely elsewhere, so none is taken for lost. */
void launcher_find_lost_hosts(launcher_t *launcher);

/* The command without the lost hosts. If it leaves the number of ranks to the hosts' slots, and
 * `ranks` is not 0, it asks for that many. */
words_t launcher_command(launcher_t *launcher, unsigned ranks);

void words_free(words_t *words);
