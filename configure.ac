AC_INIT([Reprise], [0.1.0], [], [reprise])
AC_CONFIG_AUX_DIR([config/aux])
AC_CONFIG_MACRO_DIRS([config/aux config])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([PMIX], [pmix])
PKG_CHECK_MODULES([HWLOC], [hwloc])
PKG_CHECK_MODULES([XXHASH], [libxxhash])
PKG_CHECK_MODULES([CMOCKA], [cmocka])
REPRISE_FIND_OPEN_MPI

AC_CONFIG_FILES([Makefile test/config.sh])
AC_OUTPUT
