dnl All that is missing is reported at once, so that one installation is enough.

dnl REPRISE_MISSING(WHAT, DEBIAN-PACKAGE)
AC_DEFUN([REPRISE_MISSING], [
    reprise_missing="$reprise_missing
  $1 (Debian package $2)"
    reprise_packages="$reprise_packages $2"
])

dnl REPRISE_REQUIRE_LIBRARY(VARIABLE-PREFIX, PKG-CONFIG-MODULE, WHAT, DEBIAN-PACKAGE)
AC_DEFUN([REPRISE_REQUIRE_LIBRARY], [
    PKG_CHECK_MODULES([$1], [$2], [], [REPRISE_MISSING([$3], [$4])])
])

AC_DEFUN([REPRISE_STOP_IF_MISSING], [
    AS_IF([test -n "$reprise_missing"], [AC_MSG_ERROR([Reprise needs these, and cannot find them:$reprise_missing
Install them with ./quickstart deps, or with: apt-get install$reprise_packages
If they are installed elsewhere, set MPICC and PKG_CONFIG_PATH.])])
])
