/* Whether a finished recording still has the ends of its streams.
 *
 * The log of a rank that was killed may stop anywhere, but that of one which finished may not. A
 * segment's header shows that the segment was cut. Nothing in a stream shows that its last segment
 * is gone, or all of it, so a rank that finishes lists each stream's last segment in a file. */
#pragma once

#include "lib/log/info.h"

/* Writes that list. It stays true if the streams grow or are trimmed afterwards. */
void log_ends_write(const log_place_t *place);

/* False if the rank finished, and a stream of it has since been cut or has lost its last segment.
 * Format 1 has no list, so only cuts show there. This reads headers, and tests few checksums. */
bool log_check_finished(const log_info_t *info, log_error_t *error);
