#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/syscall.h"
#include "lib/base/text.h"
#include "lib/image/error.h"
#include "lib/image/manifest.h"

/* The names of the files that stay are image_name_t records in a buffer. */
static bool keep(image_buffer_t *names, image_name_t name, image_error_t *error)
{
    return image_buffer_add(names, &name, sizeof name) || image_out_of_memory(error);
}

/* Nothing is deleted if a manifest is there but unreadable, since that might pass. */
static bool keep_image(image_buffer_t *names, const image_store_t *store, uint64_t number)
{
    const image_name_t name = image_name(IMAGE_MANIFEST_PREFIX, number);
    image_manifest_t manifest;

    if (-ENOENT == RAW(SYS_faccessat, store->directory, (long) name.text, F_OK)) {
        return true;
    }
    bool is_kept = image_manifest_read(&manifest, store, number) && keep(names, name, store->error);
    for (size_t i = 0; is_kept && i < image_count(&manifest, SECTION_PACKS); i++) {
        is_kept =
            keep(names, image_name(IMAGE_PACK_PREFIX, image_packs(&manifest)[i].id), store->error);
    }
    image_manifest_free(&manifest);
    return is_kept;
}

static bool is_unneeded(const char *name, const char *prefix, const image_buffer_t *names)
{
    const image_name_t *kept = names->bytes;

    if (!reprise_starts_with(name, prefix) ||
        0 != strcmp(name, image_name(prefix, strtoul(name + strlen(prefix), NULL, 10)).text)) {
        return false;
    }
    for (size_t i = 0; i < names->size / sizeof *kept; i++) {
        if (0 == strcmp(name, kept[i].text)) {
            return false;
        }
    }
    return true;
}

static bool list(const image_store_t *store, image_buffer_t *entries)
{
    enum { ROOM = 4096 };

    for (long length = 1; length > 0; entries->size += (size_t) length) {
        length = image_buffer_reserve(entries, ROOM)
                     ? RAW(SYS_getdents64, store->directory,
                           (long) entries->bytes + (long) entries->size, ROOM)
                     : -ENOMEM;
        if (length < 0) {
            return image_cannot_read(store->error, store->path, "", length);
        }
    }
    return true;
}

static bool sweep(const image_store_t *store, const image_buffer_t *entries, const char *prefix,
                  const image_buffer_t *names)
{
    for (size_t at = 0; at < entries->size;) {
        const struct dirent64 *entry = (const void *) ((const char *) entries->bytes + at);
        const long result = is_unneeded(entry->d_name, prefix, names)
                                ? RAW(SYS_unlinkat, store->directory, (long) entry->d_name)
                                : 0;
        if (result < 0 && -ENOENT != result) {
            return image_refuse(store->error, "cannot delete %s/%s: %s. Delete it yourself.",
                                store->path, entry->d_name, strerror((int) -result));
        }
        at += entry->d_reclen;
    }
    return true;
}

bool image_prune(const char *directory, const uint64_t *kept, size_t count, image_error_t *error)
{
    image_store_t store;
    image_buffer_t names = {0};
    image_buffer_t entries = {0};

    if (-ENOENT == RAW(SYS_faccessat, AT_FDCWD, (long) directory, F_OK)) {
        return true;
    }
    bool is_done = image_store_open(&store, directory, error);
    for (size_t i = 0; is_done && i < count; i++) {
        is_done = keep_image(&names, &store, kept[i]);
    }
    /* Manifests go first, so that a kill leaves none without its packs. */
    is_done = is_done && list(&store, &entries) &&
              sweep(&store, &entries, IMAGE_MANIFEST_PREFIX, &names) &&
              sweep(&store, &entries, IMAGE_DRAFT_PREFIX, &names) &&
              sweep(&store, &entries, IMAGE_PACK_PREFIX, &names);
    image_close(&store.directory);
    image_buffer_free(&names);
    image_buffer_free(&entries);
    if (is_done && 0 == count) {
        (void) RAW(SYS_unlinkat, AT_FDCWD, (long) directory, AT_REMOVEDIR);
    }
    return is_done;
}
