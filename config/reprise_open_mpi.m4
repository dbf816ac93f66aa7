dnl Sets MPI_CFLAGS and MPI_LIBS for MPI programs, and OMPI_CFLAGS and OMPI_LIBS for plugins.
AC_DEFUN([REPRISE_FIND_OPEN_MPI], [
    AC_PATH_PROGS([MPICC], [mpicc.openmpi mpicc])
    AC_PATH_PROGS([MPIRUN], [mpirun.openmpi mpirun])
    OMPI_SERIES=`$MPICC --showme:version | sed 's/.*Open MPI \(@<:@0-9@:>@*\.@<:@0-9@:>@*\).*/\1/'`
    AC_SUBST([OMPI_SERIES])
    MPI_CFLAGS=`$MPICC --showme:compile | sed 's/-I/-isystem /g'`
    MPI_LIBS=`$MPICC --showme:link`
    OMPI_CFLAGS="$MPI_CFLAGS `echo $PMIX_CFLAGS | sed 's/-I/-isystem /g'`"
    AS_CASE([`$MPICC --showme:version`],
        [*" 4.1."*], [OMPI_LIBS="$MPI_LIBS -lopen-rte -lopen-pal"],
        [OMPI_LIBS="$MPI_LIBS -lopen-pal $PMIX_LIBS"])
    AC_SUBST([MPI_CFLAGS])
    AC_SUBST([MPI_LIBS])
    AC_SUBST([OMPI_CFLAGS])
    AC_SUBST([OMPI_LIBS])
])
