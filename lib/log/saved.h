/* A job's saved checkpoints. Each is an image of every rank (lib/image), and counts once the index
 * names it. All ranks must see the one directory. docs/log-format.md specifies the files.
 *
 * A restored rank runs the build that saved it, and a later `reprise` may restore it. So the label
 * and the greeting that pass between the two are part of the format as well. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/log/format.h"

#define SAVED_DIRECTORY "%s/reprise-saved"

/* `reprise protect` puts the command that it was given here. */
#define SAVED_COMMAND_VARIABLE "REPRISE_COMMAND"

/* `reprise` puts its pid here, which the MPI program has too unless a wrapper has forked. */
#define SAVED_LAUNCH_VARIABLE "REPRISE_LAUNCHED"

/* A protected job keeps the first number of checkpoints, and a recording up to the second. */
enum { SAVED_KEPT_TO_RESUME = 2, SAVED_MOST_KEPT = 100 };

/* The exit status of a job that has been saved, and waits to be resumed. It is EX_TEMPFAIL. */
enum { SAVED_STATUS = 75 };

typedef struct {
    uint32_t number;
    uint32_t program_checkpoint; /* the latest of reprise.h's before it, or 0 */
    int64_t time;                /* of its commit, in seconds since 1970 */
    uint64_t duration_us;
    uint64_t held, written; /* in bytes, of all ranks: their memory, and what went to disk */
} saved_checkpoint_t;

typedef struct {
    log_preamble_t preamble;
    uint64_t job;
    uint32_t size; /* of MPI_COMM_WORLD */
    uint32_t count;
    uint32_t has_stopped; /* The job ended at the newest checkpoint, and has not run since. */
    uint32_t has_finished;
    uint32_t is_recording;    /* The checkpoints are for replays, and no job resumes from them. */
    uint32_t lacks_beginning; /* The recording's log starts at the oldest of them. */
    saved_checkpoint_t checkpoints[SAVED_MOST_KEPT]; /* newest first */
    /* The last one of a protected job that crashed, also only for replays. Its number may be 0. */
    saved_checkpoint_t crash;
    uint64_t checksum;
} saved_index_t;

/* What `reprise` can read of an image without restoring it. Each text is cut to fit. */
typedef struct {
    uint64_t job;
    uint32_t rank, size;
    char directory[1024];
    char command[2048];
    char loss[512]; /* something of the rank's that the image lacks, such as "a socket"; or empty */
    char sharing_host[72]; /* ranks with the same one may share memory; or empty */
    uint64_t stack_limit;  /* It decides where a new process has its libraries. */
    uint64_t stdin_read;   /* In bytes. `reprise` skips those, unless an older image does. */
} saved_label_t;

/* What `reprise` tells the rank that it restores. The launch's environment follows, with a zero
 * byte after each variable. */
typedef struct {
    saved_index_t index;
    int32_t exchange; /* a socket that leads to the other ranks: see supervisor/exchange.h */
    int32_t claim;    /* the descriptor of log_claim */
    int32_t node_ranks;
    int32_t is_forced;
    uint32_t variable_count;
    int32_t is_replay;
    /* For a replay under a debugger, where that has seen the program's entry and the loader. */
    uint64_t debugged_entry, debugged_loader;
} saved_greeting_t;

/* The greeting with this process's environment after it. The caller frees it. */
void *saved_greeting_pack(saved_greeting_t greeting, size_t *size);
/* That environment. The caller frees the list, which points into the greeting. */
char **saved_greeting_environment(saved_greeting_t *greeting);

/* `reprise replay` preloads the restorer (tools/restorer), and puts its path in the first variable.
 * The second has the checkpoint, the rank, and the greeting's `exchange`, `node_ranks` and
 * `is_forced`. */
#define SAVED_RESTORER_VARIABLE "REPRISE_RESTORER"
#define SAVED_ORDER_VARIABLE "REPRISE_RESTORE"

/* The directory of a rank's images. The caller frees it. */
char *saved_images_path(const char *directory, int rank);

/* A job that has saved nothing has an index of zeros. */
bool saved_index_read(const char *directory, saved_index_t *index, log_error_t *error);
/* Makes that checkpoint the newest, and forgets those beyond `most`. */
void saved_index_add(saved_index_t *index, saved_checkpoint_t newest, unsigned most);
/* Replaces the index in one step, and syncs it. Returns 0 or an errno value. */
int saved_index_write(const char *directory, const saved_index_t *index);

/* A wrapper, such as a script, may be waiting for the saved program. No image holds that. */
void saved_note_wrapper(const char *directory);
bool saved_job_has_wrapper(const char *directory);
#define SAVED_WRAPPER_ADVICE "put `reprise protect` inside the script, just before the program."

/* The command of a launch that a later one may start over, or NULL. The caller frees it. */
char *saved_command_read(const char *directory);
int saved_command_write(const char *directory, const char *command);

/* The same for one rank, since mpirun can give each another. A job that has finished has these even
 * if it could not have been started over. */
char *saved_rank_command_read(const char *directory, int rank);
int saved_rank_command_write(const char *directory, int rank, const char *command);

/* For a rank of a job that has saved checkpoints, once it has exited with status 0 and its files
 * are synced. Returns true to one rank once all have. That one calls the second, which says so in
 * the index and deletes the images. */
bool saved_note_rank_finished(const char *directory, int rank, int size);
bool saved_note_job_finished(const char *directory);
/* The job goes back to before that. */
void saved_note_rank_running(const char *directory, int rank);

/* Whether every rank has got through MPI_Finalize and exited with status 0. */
bool saved_job_has_finished(const char *directory);

/* Deletes the commands, the index and the images. */
void saved_delete(const char *directory);
