/* Not installed by Open MPI; op.h needs only this conversion from it. */
#pragma once

#define OMPI_INT_2_FINT(value) ((MPI_Fint) (value))
