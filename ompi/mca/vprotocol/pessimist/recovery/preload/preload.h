/* libreprise_files stands in front of the C library's calls on files; see core/file_hooks.h. */
#pragma once

#include "ompi/mca/common/reprise/export.h"
#include "ompi/mca/vprotocol/pessimist/preload/next.h"
#include "ompi/mca/vprotocol/pessimist/recovery/core/file_hooks.h"

#define SAME_AS(function) __attribute__((alias(#function)))

REPRISE_EXPORT extern const file_hooks_t *reprise_file_hooks;
