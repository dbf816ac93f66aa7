/* Checkpoints on disk: what the component calls. The program calls through service.h. */
#pragma once

/* If the job resumes, tells the other ranks which checkpoints this one has. Called before the modex
 * is committed. */
void checkpoint_offer(const char *directory);

/* Finds the newest checkpoint that is whole on every rank, and makes the directory ready to record
 * into. Ends the job, having changed nothing, if there should be one and is not. */
void checkpoint_prepare_resume(void);

/* Finds the checkpoint that a replay starts from, if any. */
void checkpoint_prepare_replay(void);
