/* Most divergence shows in the very call that differs. The rest, such as a nonblocking collective
 * that one rank leaves out, shows as a replay in which no rank gets any further. This ends those.
 */
#pragma once

void watchdog_start(void);
void watchdog_stop(void);
