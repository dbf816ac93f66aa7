/* Not installed by Open MPI; communicator.h needs only these two types from it. */
#pragma once

typedef void *peruse_event_h;
typedef int peruse_comm_callback_f(void);
