/* This library is shared by pml/custom, osc/pt2pt and vprotocol/pessimist, which include nothing of
 * each other. They meet at run time through the tables of contract.h, which is the file to read
 * first.
 *
 * The compat files hide what differs between versions of Open MPI, and no other file tests the
 * version. request.h has the states of a request, packer.h packs scattered data, counter.h
 * publishes MPI_T counters, lock.h has the lock that the three share, modex.h exchanges records at
 * start-up, and patch.h redirects Open MPI's functions. This header declares transports.c, which
 * reads the user's choice of networks, and placement.c, which describes where a rank runs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "lib/base/export.h"
#include "lib/net/endpoint.h"

/* The next five read MCA parameters. `environment` is NULL for those of this launch. A process that
 * was restored from disk has Open MPI's variables of an earlier launch, so it gives the new
 * launch's environment instead. A bad value ends the job. */

/* The caller frees it. It is NULL if the parameter is not set. */
REPRISE_EXPORT char *reprise_text_setting(char *const *environment, const char *name);
REPRISE_EXPORT int reprise_number_setting(char *const *environment, const char *name, int otherwise,
                                          int most);
REPRISE_EXPORT bool reprise_flag_setting(char *const *environment, const char *name,
                                         bool otherwise);

/* False if the user's `btl` list leaves out shared memory, which is how people ask for TCP only. */
REPRISE_EXPORT bool reprise_shared_memory_allowed(char *const *environment);

/* Calls listener_open (lib/net/listener.h) with what btl/tcp's parameters say. */
REPRISE_EXPORT int reprise_listen(endpoint_t *endpoint, char *const *environment, bool spans_hosts);
/* False if that might fail where btl/tcp works. Ports that the user has chosen may be just enough
 * for btl/tcp, which goes on listening. */
REPRISE_EXPORT bool reprise_can_listen_beside_btl(bool spans_hosts);

/* This process's placement (lib/log/placement.h), which the caller frees. */
REPRISE_EXPORT char *reprise_placement_describe(size_t *length);
