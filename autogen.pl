#!/usr/bin/env perl
# Generates ./configure from a checkout. A release tarball already has it.
use strict;
use warnings;
use File::Basename qw(dirname);

chdir dirname($0) or die "autogen.pl: cannot enter the source directory: $!\n";
mkdir 'config/aux';    # or aclocal warns
system(qw(autoreconf --install)) == 0
    or die "autogen.pl: autoreconf failed. It needs the packages autoconf, automake, libtool and "
    . "pkg-config; ./quickstart deps installs them.\n";
