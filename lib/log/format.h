/* lib/log reads and writes a recording. docs/log-format.md specifies the format.
 *
 * A recording is a directory for each rank, which only that rank writes. Its info file (info.h)
 * says what was run and how it ended. The rest is mostly streams: numbered sequences of items, kept
 * in checksummed segment files that are valid whenever the writer is killed (segment.h). A stream
 * holds events (event_log.h), system calls (kernel_log.h) or the messages to one receiver
 * (message_log.h). Checkpoints (checkpoint.h) lie beside the streams, each with the position that
 * they had reached (position.h).
 *
 * All names come from paths.h, and ownership.h keeps a user's files safe among them. A reader
 * returns its errors, whereas a writer that cannot write a stream ends the process (error.h).
 *
 * This header has what all the files have in common. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "lib/log/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "logs are little-endian");

enum { LOG_MAGIC = 0x53525052, LOG_VERSION = 2 };
#define LOG_MAGIC_TEXT "RPRS"

typedef enum {
    LOG_INFO,
    LOG_CALLS,
    LOG_MATCHES,
    LOG_CLOCK,
    LOG_SENT,
    LOG_CHECKPOINT,
    LOG_KERNEL,
    LOG_ENDS,
    LOG_SAVED,
    LOG_NAMES,
    LOG_TIMES
} log_content_t;

/* How each file starts, in this version and in all to come. */
typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t content;
} log_preamble_t;

static inline log_preamble_t log_preamble(log_content_t content)
{
    return (log_preamble_t){LOG_MAGIC, LOG_VERSION, (uint16_t) content};
}

static inline bool log_preamble_check(log_preamble_t preamble, log_content_t content,
                                      const char *path, log_error_t *error)
{
    if (LOG_MAGIC == preamble.magic && preamble.version > LOG_VERSION) {
        return log_refuse(error, LOG_TOO_NEW,
                          "%s has log format %u, and this Reprise reads up to format %d. Use a "
                          "newer Reprise.",
                          path, preamble.version, LOG_VERSION);
    }
    if (LOG_MAGIC != preamble.magic || 0 == preamble.version || content != preamble.content) {
        return log_refuse_damaged(error, path, "does not start as a log file does");
    }
    return true;
}

/* One rank's part of a recording. */
typedef struct {
    const char *directory; /* of the whole recording */
    uint64_t job;          /* tells this recording from others, and salts its checksums */
    int rank;
} log_place_t;
