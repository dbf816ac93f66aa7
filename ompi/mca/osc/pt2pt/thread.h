/* The optional thread that serves origins while this process computes. */
#pragma once

/* Turns on Open MPI's locks. Must come before the PML is chosen. */
void pt2pt_thread_prepare(void);

/* Ends the job if the thread is wanted and cannot be had. */
void pt2pt_thread_check(void);

/* These do nothing unless the thread is wanted. */
void pt2pt_thread_start(void);
void pt2pt_thread_stop(void);
