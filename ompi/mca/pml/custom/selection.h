/* Makes sure that a user who asks for logging gets ours, or an error. */
#pragma once

/* Before the vprotocol framework opens: Open MPI 5 has its own pessimist built in, which would win
 * over ours. */
void custom_selection_hide_stock_logger(void);

/* Once the PMLs are open. */
void custom_selection_read(void);

/* Once the PML is enabled: ends the job if logging was asked for and is not running. */
void custom_selection_check_logger(void);
