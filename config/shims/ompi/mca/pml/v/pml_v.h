/* Not installed by Open MPI; vprotocol.h includes it but needs nothing from it. */
