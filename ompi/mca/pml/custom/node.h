/* What hwloc knows about this node that steers the PML. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Bracket all other calls. */
void custom_node_open(void);
void custom_node_close(void);

/* This job's ranks on the node. */
size_t custom_node_ranks(void);
bool custom_node_is_oversubscribed(void);
/* The level 2 cache of one core, or a common size if it is not known. */
size_t custom_node_core_cache(void);
/* Asks for the area's pages to come from the NUMA node that this process is bound to, if any. */
void custom_node_keep_near(void *area, size_t size);
