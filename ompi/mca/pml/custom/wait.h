/* Faster MPI_Wait and MPI_Waitall, for requests of every kind, that rest on a crowded node. */
#pragma once

void custom_waits_install(void);
void custom_waits_remove(void);
