/* After a signal handler the kernel restarts most calls, but sleeps, polls and a few others fail
 * with EINTR. The handler cannot make such a call again, as it can tell neither which one it was
 * nor how much of its time is left. So whoever intercepts system calls makes those through here. */
#pragma once

#include <stdbool.h>

/* Whether it is one of those calls, whatever descriptor it is made on. */
bool waits_include(long number);

/* Makes any system call, and returns an error as a negative number. If only the signal that stops
 * threads interrupts it, it is made again for the time or the bytes that are left. */
long waits_make(long number, const long arguments[6]);
/* Whether this thread is in such a call, and has moved some of its bytes. */
bool waits_are_half_done(void);

/* The handler calls this when it alone has made a call of this thread fail with EINTR. */
void waits_note_stop(void);
/* Whether that has happened since this was last called. */
bool waits_take_stop(void);
