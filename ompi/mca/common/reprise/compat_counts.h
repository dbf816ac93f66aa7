/* Open MPI 6.0 has MPI's large counts, and a twin named NAME_c of each call that takes a count. */
#pragma once

#include "ompi_config.h"

#include <stddef.h>

/* Whether the library has those twins, and the other calls of MPI 4.1. */
#define REPRISE_HAS_MPI_4_1 (OMPI_MAJOR_VERSION >= 6)

/* A count and a displacement unit, as the tables of windows and files pass them; and, for use
 * inside a macro, code that is kept only if there are twins. */
#if REPRISE_HAS_MPI_4_1
typedef size_t reprise_count_t;
typedef ptrdiff_t reprise_disp_unit_t;
#define REPRISE_IF_MPI_4_1(...) __VA_ARGS__
#else
typedef int reprise_count_t;
typedef int reprise_disp_unit_t;
#define REPRISE_IF_MPI_4_1(...)
#endif
