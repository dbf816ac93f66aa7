#pragma once

/* Inlined, since the library's own functions keep their state in memory from malloc. */
#define XXH_INLINE_ALL
#include <xxhash.h>
