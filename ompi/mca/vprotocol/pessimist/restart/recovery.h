/* Restarting a killed rank in place: what the logger calls, and only when it protects the job. */
#pragma once

#include "ompi_config.h"

#include <stdint.h>

#include "opal/mca/mca.h"

struct ompi_proc_t;

/* Registers the parameters and counters of recovery. Called in every mode. */
void recovery_register(const mca_base_component_t *component);

/* Whether those ask for a recording to be saved at checkpoints. */
bool recovery_saves_recording(void);

/* Publishes this rank's address. Called from the component's open: its init is too late. */
void recovery_publish(void);

/* Splits the process into a keeper, which never returns, and the rank. Called once the log in
 * `directory` is open and the PML has added MPI_COMM_WORLD. It is a safe point. */
void recovery_start(const char *directory);

/* The program has entered another call. Unlike the replay clock at a safe point, their number does
 * not depend on how long any call waited. */
void recovery_note_call(void);

/* A place where the rank may take a snapshot. A restarted rank returns from the same call a second
 * time, replaying, so no caller up the stack may rely on having seen that it was recording. `event`
 * is the replay clock. */
void recovery_safe_point(uint64_t event);

/* engine_observer_t describes these. */
bool recovery_admits_log_growth(uint64_t bytes);
void recovery_log_grew(int peer, uint64_t length);
bool recovery_events_grew(uint64_t size);
void recovery_await_resends(int sender);

/* A later job may go back to here. No rank may change a file until all have come this far. */
void recovery_note_program_checkpoint(unsigned number);

/* These are for lib/kernel; kernel_host_t describes them. */
bool recovery_note_system_call(uint64_t moment);
bool recovery_system_calls_grew(uint64_t size);
bool recovery_is_repeating(void);
void recovery_want_checkpoint(void);
bool recovery_allows_rollback(void);
bool recovery_answer_prompt(void);
void recovery_allow_prompt(void);

/* As reprise_logger_t.want_peer. */
void recovery_want_peer(struct ompi_proc_t *peer);
/* As reprise_logger_t.note_pending_resend. */
void recovery_note_pending_resend(void);

/* The rank does what the phrase names, which the log cannot hold. Any thread may call this. */
void recovery_note_unlogged(const char *phrase);

/* Every divergence of a restarted rank ends here. `reason` is one or more whole sentences. */
_Noreturn void recovery_diverged(const char *reason);

/* Called at the start of MPI_Finalize, in every mode. */
void recovery_note_finalize(void);

/* Serves the log until every rank is here. Called after the program's last call, in MPI_Finalize or
 * as a later session ends, with the replay clock. It is a safe point. */
void recovery_finish(uint64_t event);

/* Called after that, in every mode. A replay that began at a saved checkpoint leaves its launch. */
void rewind_finish(void);
