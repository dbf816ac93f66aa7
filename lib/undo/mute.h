/* Discards what a replay writes to a shared file, where the writes cannot be left out one by one,
 * because they are the C library's own. */
#pragma once

/* Sinks are made in `directory`. */
void mute_open(const char *directory);

/* A new, empty file without a name. */
int mute_open_sink(void);

/* Puts a sink in place of the file, until mute_end. */
void mute_descriptor(int fd);
void mute_end(void);
