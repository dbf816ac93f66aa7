/* The few ways in which the log touches files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "lib/log/error.h"

typedef struct {
    uint8_t *bytes; /* NULL for an empty file */
    size_t size;
    bool is_resident; /* storing into it takes no page faults */
} log_mapping_t;

/* Creates or replaces a file that starts with `head`, and maps it for writing. Its disk space is
 * reserved first, so that a full disk shows here and not as SIGBUS at some later store. */
log_mapping_t log_file_create(const char *path, const void *head, size_t head_size, size_t size);

/* Makes a created file that is still mapped, and that nobody reads, into a new one at `path`. */
void log_file_reuse(log_mapping_t *mapping, const char *old_path, const char *path,
                    const void *head, size_t head_size);

/* Unmaps a created file and gives back the space beyond `used`. */
void log_file_finish(const char *path, log_mapping_t *mapping, size_t used);

/* Writes into a file that exists. */
void log_file_write(const char *path, const void *bytes, size_t size, size_t offset);

/* Maps a file for reading. */
bool log_file_map(const char *path, log_mapping_t *mapping, log_error_t *error);

/* Whether any process may still have the file mapped by log_file_map. Ask only after renaming the
 * file away from the name that readers know, so that no new reader can come after the answer. */
bool log_file_has_readers(const char *path);
/* Whether that can be trusted. On overlayfs, a mapping does not keep the reader's lock. */
bool log_file_shows_readers(const char *path);

void log_file_unmap(log_mapping_t *mapping);

/* Makes a directory, and those above it, for this user alone. */
void log_directory_create(const char *path);

/* These make a file's or a directory's contents outlast the host, and the name by which it is
 * found. False, with errno set, if they cannot. */
bool log_sync(const char *path);
bool log_sync_name(const char *path);
/* What has not been synced is sure to be there only for as long as this stays the same. */
uint64_t log_boot_id(void);

/* For a path that must outlast a change of working directory. The caller frees it. */
char *log_absolute_path(const char *path);
