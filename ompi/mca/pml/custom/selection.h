/* Makes sure that a user who selects this PML gets the rest of Reprise as they meant, or an error.
 */
#pragma once

/* Before the osc framework opens. Debian excludes osc/pt2pt for everyone, meaning the stock one;
 * this lifts such an exclusion, unless it is the user's own. */
void custom_selection_admit_osc(void);

/* Once the PML is enabled: ends the job if logging was asked for and is not running. */
void custom_selection_check_logger(void);
