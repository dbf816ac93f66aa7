/* libreprise_files stands in front of the C library's calls on files; see core/file_hooks.h. */
#pragma once

#include "lib/base/export.h"
#include "lib/preload/next.h"
#include "lib/undo/file_hooks.h"

#define SAME_AS(function) __attribute__((alias(#function)))

REPRISE_EXPORT extern const file_hooks_t *reprise_file_hooks;
