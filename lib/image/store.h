/* The directory that holds one process's images. It and its files are private to the user, since
 * an image holds secrets, and whoever can write one can run code as that user. */
#pragma once

#include "lib/image/format.h"

typedef struct {
    const char *path;
    int directory;
    image_error_t *error; /* Every function that is given the store reports here. */
} image_store_t;

typedef struct {
    char text[32];
} image_name_t;

#define IMAGE_MANIFEST_PREFIX "image."
#define IMAGE_DRAFT_PREFIX "draft."
#define IMAGE_PACK_PREFIX "pages."

image_name_t image_name(const char *prefix, uint64_t number);

bool image_store_open(image_store_t *store, const char *path, image_error_t *error);
/* The same, but makes the directory if it is missing. */
bool image_store_make(image_store_t *store, const char *path, image_error_t *error);
bool image_store_sync(const image_store_t *store);
bool image_store_sync_parent(const image_store_t *store);

/* These return a descriptor, or -1. */
int image_store_read(const image_store_t *store, image_name_t name, uint64_t *size);
int image_store_create(const image_store_t *store, image_name_t name);

/* Syncs a new file, and closes it in any case. NFS reports a full disk only here. */
bool image_store_finish(const image_store_t *store, image_name_t name, int file);
void image_store_remove(const image_store_t *store, image_name_t name);

/* These transfer all the bytes, and return 0 or a negated errno: ENODATA at the end of the file. */
long image_read_at(int file, void *bytes, size_t size, uint64_t offset);
long image_write(int file, const void *bytes, size_t size);

/* Closes a descriptor unless it is negative, and makes it so. */
void image_close(int *file);
