/* Parts of Open MPI that go round the PML, and so round the log. Each is steered or refused. */
#pragma once

/* Before the other frameworks choose their components. */
void escapes_steer(void);

/* Once they have opened them, and until MPI is finalized. */
void escapes_close_off(void);
void escapes_reopen(void);
