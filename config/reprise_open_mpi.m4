dnl Sets MPICC, MPIRUN and OMPI_SERIES, and MPI_CFLAGS and MPI_LIBS for MPI programs.
AC_DEFUN([REPRISE_FIND_OPEN_MPI], [
    AC_ARG_VAR([MPICC], [the mpicc of the Open MPI to build for])
    AC_ARG_VAR([MPIRUN], [its mpirun; by default the one beside MPICC])

    AC_MSG_CHECKING([for Open MPI])
    dnl On Debian, plain mpicc may be MPICH's.
    for reprise_mpicc in ${MPICC:-mpicc mpicc.openmpi}; do
        OMPI_VERSION=`$reprise_mpicc --showme:version 2>&1 |
            sed -n 's/.*: Open MPI \(@<:@0-9.@:>@*\).*/\1/p'`
        test -z "$OMPI_VERSION" || break
    done
    AC_MSG_RESULT([${OMPI_VERSION:-no}])
    OMPI_SERIES=`echo "$OMPI_VERSION" | cut -d . -f 1,2`

    AS_CASE([$OMPI_SERIES],
        [4.1 | 5.0], [_REPRISE_USE_OPEN_MPI([`command -v "$reprise_mpicc"`])],
        [''], [REPRISE_MISSING([Open MPI: ${MPICC:-mpicc} is absent or belongs to another MPI],
                               [libopenmpi-dev])],
        [AC_MSG_ERROR([$reprise_mpicc belongs to Open MPI $OMPI_VERSION, but Reprise needs 4.1 or 5.0.
Name another with MPICC=/path/to/mpicc.])])
    AC_SUBST([OMPI_VERSION])
    AC_SUBST([OMPI_SERIES])
    AC_SUBST([MPI_CFLAGS])
    AC_SUBST([MPI_LIBS])
])

AC_DEFUN([_REPRISE_USE_OPEN_MPI], [
    MPICC=$1
    dnl Debian's alternatives may later give the plain names to another MPI.
    AS_IF([test "$MPICC" -ef "$MPICC.openmpi"], [MPICC=$MPICC.openmpi])
    : "${MPIRUN:=`echo "$MPICC" | sed 's,mpicc\(@<:@^/@:>@*\)$,mpirun\1,'`}"
    MPI_CFLAGS=`$MPICC --showme:compile | _REPRISE_AS_SYSTEM_HEADERS`
    MPI_LIBS=`$MPICC --showme:link`

    dnl An Open MPI that brought its own PMIx or hwloc must not be mixed with the system's. 4.1
    dnl hides its own, though it leaves a pmix.pc that describes nothing.
    for reprise_dir in `$MPICC --showme:libdirs`; do
        AS_IF([test "$OMPI_SERIES" != 4.1],
              [PKG_CONFIG_PATH=${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}$reprise_dir/pkgconfig])
    done
    export PKG_CONFIG_PATH
])

dnl A filter for compiler flags, which keeps our warnings out of other people's headers.
AC_DEFUN([_REPRISE_AS_SYSTEM_HEADERS], [sed 's/^-I/-isystem /; s/ -I/ -isystem /g'])

dnl Sets OMPI_CFLAGS and OMPI_LIBS for plugins, and OPAL_LIBRARY to the soname of libopen-pal.
AC_DEFUN([REPRISE_FIND_OPEN_MPI_INTERNALS], [
    AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=DIR],
        [for an Open MPI installed without its internal headers: the tree in which it was configured])])
    reprise_includes="$MPI_CFLAGS"
    for reprise_dir in `$MPICC --showme:incdirs`; do
        AS_IF([test -f "$reprise_dir/openmpi/opal_config.h"],
              [reprise_includes="$reprise_includes -I$reprise_dir/openmpi"])
    done
    AS_IF([test "${with_ompi_source:-no}" != no], [_REPRISE_USE_OPEN_MPI_TREE([$with_ompi_source])])
    OMPI_CFLAGS=`echo "$reprise_includes $PMIX_CFLAGS" | _REPRISE_AS_SYSTEM_HEADERS`
    AS_CASE([$OMPI_SERIES],
        [4.1], [OMPI_LIBS="$MPI_LIBS -lopen-rte -lopen-pal"],
        [OMPI_LIBS="$MPI_LIBS -lopen-pal $PMIX_LIBS"])
    AC_SUBST([OMPI_CFLAGS])
    AC_SUBST([OMPI_LIBS])

    AC_MSG_CHECKING([for the internal headers of Open MPI])
    reprise_cppflags=$CPPFLAGS reprise_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $OMPI_CFLAGS -idirafter $srcdir/config/shims" LIBS="$OMPI_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[
#include "ompi_config.h"
#include "ompi/communicator/communicator.h"
#include "ompi/mca/pml/pml.h"
#include "opal/runtime/opal_progress.h"
]], [[opal_progress(); return 0 == mca_pml.pml_max_tag;]])],
        [AC_MSG_RESULT([yes])
         OPAL_LIBRARY=`$OBJDUMP -p conftest$EXEEXT | sed -n 's/^ *NEEDED *libopen-pal/libopen-pal/p'`],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([cannot build a plugin with the internal headers of Open MPI $OMPI_VERSION; config.log has the compiler's words.
On Debian they are in the package libopenmpi-dev. An Open MPI built from source installs them only
if configured --with-devel-headers; otherwise pass --with-ompi-source=DIR, the tree it was built in.])])
    AC_SUBST([OPAL_LIBRARY])
    _REPRISE_CHECK_LAYOUTS
    CPPFLAGS=$reprise_cppflags LIBS=$reprise_libs
])

dnl Headers that were configured otherwise than the library still compile, and would corrupt its
dnl objects. The library knows each class's true size.
AC_DEFUN([_REPRISE_CHECK_LAYOUTS], [
    AC_MSG_CHECKING([whether they match its libraries])
    reprise_library_path=`$MPICC --showme:libdirs | tr ' ' :`
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[
#include "ompi_config.h"
#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/request/request.h"
#include "ompi/win/win.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/mca/btl/btl.h"
#define DIFFERS(type) (sizeof(type) != OBJ_CLASS(type)->cls_sizeof)
]], [[return DIFFERS(ompi_communicator_t) || DIFFERS(ompi_datatype_t) || DIFFERS(ompi_proc_t) ||
             DIFFERS(ompi_request_t) || DIFFERS(ompi_win_t) || DIFFERS(opal_convertor_t) ||
             DIFFERS(mca_btl_base_descriptor_t);]])],
        [LD_LIBRARY_PATH=$reprise_library_path${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
             ./conftest$EXEEXT 2>&AS_MESSAGE_LOG_FD
         reprise_status=$?],
        [reprise_status=1])
    AS_CASE([$reprise_status],
        [0], [AC_MSG_RESULT([yes])],
        [1], [AC_MSG_RESULT([no])
              AC_MSG_ERROR([these headers were configured otherwise than the Open MPI of $MPICC.
Configure its tree again, with the options that `ompi_info --config` shows. It must find the same
network libraries too, such as libfabric and UCX.])],
        [AC_MSG_RESULT([cannot run the test])])
])

dnl Adds to reprise_includes what Open MPI's own components are compiled with in the tree $1.
AC_DEFUN([_REPRISE_USE_OPEN_MPI_TREE], [
    AS_IF([test ! -f "$1/opal/include/opal_config.h"],
        [AC_MSG_ERROR([$1 is not a configured Open MPI tree: it has no opal/include/opal_config.h.
Run Open MPI's configure there, with the options that `ompi_info --config` shows.])])
    reprise_build=`cd "$1" && pwd`
    reprise_source=`sed -n 's/^abs_top_srcdir = //p' "$1/Makefile"`
    reprise_version=`sed -n 's/^PACKAGE_VERSION = //p' "$1/Makefile"`
    AS_IF([test "$reprise_version" != "$OMPI_VERSION"],
        [AC_MSG_ERROR([$1 holds Open MPI $reprise_version, but $MPICC belongs to $OMPI_VERSION.
Name the tree of the same version, or another MPICC.])])

    for reprise_dir in . opal/include orte/include ompi/include; do
        reprise_includes="$reprise_includes -I$reprise_build/$reprise_dir -I$reprise_source/$reprise_dir"
    done
    dnl These name the bundled libevent, hwloc and PMIx, if it uses them.
    for reprise_flag in `sed -n 's/^CPPFLAGS = //p' "$1/Makefile"`; do
        AS_CASE([$reprise_flag], [-I/*], [reprise_includes="$reprise_includes $reprise_flag"])
    done
])
