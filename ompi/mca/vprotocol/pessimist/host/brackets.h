/* MPI calls that no component is told of, but whose beginning and end the logger must know. */
#pragma once

/* Wraps them for the rest of the process's life. */
void brackets_install(void);
