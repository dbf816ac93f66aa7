/* What the verbs that run a program under vprotocol/pessimist have in common. */
#pragma once

#include "tools/reprise/verb.h"

/* As given, or the default; absolute after logging_prepare. */
extern const char *logging_directory;

#define LOGGING_DIRECTORY_OPTION                                                                   \
    {                                                                                              \
        .name = "dir", .letter = 'd', .argument = "DIR",                                           \
        .help = "the log directory (default: reprise-log)",                                        \
        .parameter = "vprotocol_pessimist_dir", .value = &logging_directory                        \
    }

/* Selects our components and preloads the library that logs system calls. `mode` is
 * vprotocol_pessimist_mode's. */
void logging_prepare(const char *mode);

/* protect.c has what the verbs that protect a job have in common. */

extern const option_t protect_options[];

/* The program and its arguments, quoted as for a shell. protect_prepare sets it. */
extern const char *protected_command;

/* Does as logging_prepare for a job whose ranks are to come back. */
void protect_prepare(char **command);

/* Turns off the network BTLs, for any rank that takes snapshots or is restored from one. */
void protect_prepare_transports(void);

/* continuing.c. If the job has a saved checkpoint, this becomes its rank, and if it has finished,
 * this exits. Otherwise it returns whether to resume by reprise.h, or else readies the directory
 * for a start from the beginning. So it does under --force if the finished job is another. */
bool continue_saved_job(bool may_start);
