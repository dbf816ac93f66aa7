dnl Skylake and its successors up to Cascade Lake decode a jump anew each time if it touches a 32-byte
dnl boundary, which costs a short message several percent. The assembler can pad around that.

dnl REPRISE_FIND_JUMP_PADDING: sets JUMP_CFLAGS to GCC's or clang's way of asking, or to nothing.
AC_DEFUN([REPRISE_FIND_JUMP_PADDING], [
    AC_MSG_CHECKING([how to keep jumps off 32-byte boundaries])
    reprise_saved_cflags=$CFLAGS
    for JUMP_CFLAGS in -Wa,-mbranches-within-32B-boundaries -mbranches-within-32B-boundaries ''; do
        CFLAGS="$reprise_saved_cflags -Werror $JUMP_CFLAGS"
        AC_COMPILE_IFELSE([AC_LANG_SOURCE([extern int probe;])], [break])
    done
    CFLAGS=$reprise_saved_cflags
    AC_MSG_RESULT([${JUMP_CFLAGS:-no way}])
    AC_SUBST([JUMP_CFLAGS])
])
