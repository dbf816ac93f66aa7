/* The records of an image, as docs/image-format.md specifies them. Later releases must read these,
 * so a change needs a new IMAGE_VERSION. */
#pragma once

#include <stdint.h>

#include "lib/image/image.h"

#define IMAGE_MAGIC "RPRSIMAG"

enum { IMAGE_VERSION = 1, IMAGE_PAGE = 4096, IMAGE_MOST_PACKS = 32 };

/* They follow the header in this order, each padded to 8 bytes. The checksum comes last. */
typedef enum {
    SECTION_LABEL,
    SECTION_PATHS,
    SECTION_FILES,
    SECTION_PACKS,
    SECTION_REGIONS,
    SECTION_PAGES,
    SECTION_COUNT
} image_section_t;

/* machine.h fills this in and compares it. */
typedef struct {
    uint32_t features[8];
    uint64_t register_sets, register_layout;
} image_processor_t;

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t machine; /* as in ELF */
    uint64_t number;
    uint64_t entry, stack;
    image_processor_t processor;
    uint64_t sizes[SECTION_COUNT];
} image_header_t;

typedef struct {
    uint64_t path; /* an offset in SECTION_PATHS */
    /* The rest is zero for a file that is only mapped shared. While the last three are as they
     * were, the hash need not be computed again. */
    uint64_t size, hash;
    uint64_t inode, modified, changed;
} image_file_t;

typedef struct {
    uint64_t id, size;
} image_pack_t;

typedef enum {
    REGION_PRIVATE,
    REGION_SHARED,
    REGION_FILE,
    REGION_SHARED_FILE,
    REGION_VDSO,
    REGION_VVAR,
    REGION_KIND_COUNT
} image_region_kind_t;

enum {
    REGION_GROWS_DOWN = 1 << 0,
    REGION_NO_RESERVE = 1 << 1,
    REGION_HUGE_PAGES = 1 << 2,
    REGION_NO_HUGE_PAGES = 1 << 3,
    REGION_NO_DUMP = 1 << 4,
    REGION_WIPE_ON_FORK = 1 << 5,
    REGION_MAY_WRITE = 1 << 6,
    REGION_WAS_FILE = 1 << 7
};

/* aarch64's PROT_BTI: an indirect jump may go only to a landing pad. */
enum { IMAGE_PROT_GUARDED = 0x10 };

typedef struct {
    uint64_t start, end;
    uint64_t offset; /* in the file */
    uint32_t file;
    uint32_t kind, protection, flags;
} image_region_t;

static inline bool image_region_has_file(const image_region_t *region)
{
    return REGION_FILE == region->kind || REGION_SHARED_FILE == region->kind;
}

typedef struct {
    uint64_t address, hash;
    uint64_t offset; /* in the pack */
    uint32_t pack;
    uint32_t size; /* A page that takes less than IMAGE_PAGE is an LZ4 block. */
} image_page_t;

/* What the restorer passes to the image's entry. */
typedef struct {
    image_range_t scaffold; /* all that is left of the restorer, including this record */
    image_range_t message;
    image_range_t reserved[8];
} image_handover_t;

_Static_assert(136 == sizeof(image_header_t) && 48 == sizeof(image_file_t) &&
                   40 == sizeof(image_region_t) && 32 == sizeof(image_page_t) &&
                   160 == sizeof(image_handover_t),
               "the format has no padding");
