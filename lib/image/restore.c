/* The image's addresses may be in use by the restorer. So it reserves a site, where neither has
 * anything, and builds the image's mappings there:
 *
 *   message | vDSO and its data | runner | script | a slot for each region
 *                               '------------- the scaffold -------------'
 *
 * Up to that point, any failure leaves the restorer as it was. The script then moves the vDSO
 * onto the site, unmaps all that is outside, and moves each region from its slot to its place.
 * Moving a mapping copies no page. The restored process unmaps the scaffold. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/syscall.h"
#include "lib/image/error.h"
#include "lib/image/patches.h"
#include "lib/image/proc.h"
#include "lib/image/regions.h"
#include "lib/image/state.h"
#include "lib/image/vdso.h"

enum { HUGE_PAGE = 2 << 20 };

static const char failure_text[] =
    "reprise: the kernel would not move the saved job's memory into place. Resume it on a host "
    "like the one that saved it.\n";

typedef struct {
    image_script_t script;
    image_handover_t handover;
    image_step_t on_failure[2];
    char failure_text[sizeof failure_text];
    image_step_t steps[];
} scaffold_t;

typedef struct {
    const image_restore_t *request;
    image_reader_t reader;
    image_maps_t own;

    /* The restorer's vDSO and its data lie together, and must keep their distances. */
    const image_map_t *kernel_maps, *vdso;
    size_t kernel_map_count;
    /* Where they go in the end: to the image's addresses, if the kernel is the same. */
    uintptr_t kernel_place;

    uintptr_t site, site_end;
    image_handover_t handover;
    uintptr_t kernel_slot, runner, first_slot;
    scaffold_t *scaffold;
} restorer_t;

static size_t size_of(const image_region_t *region)
{
    return region->end - region->start;
}

static bool is_kernels(const image_region_t *region)
{
    return REGION_VDSO == region->kind || REGION_VVAR == region->kind;
}

static void find_kernel_maps(restorer_t *self)
{
    for (size_t i = 0; i < image_maps_count(&self->own); i++) {
        const image_map_t *map = image_map_at(&self->own, i);
        if (is_kernels(&map->region)) {
            self->kernel_maps = NULL == self->kernel_maps ? map : self->kernel_maps;
            self->kernel_map_count = (size_t) (map - self->kernel_maps) + 1;
            self->vdso = REGION_VDSO == map->region.kind ? map : self->vdso;
        }
    }
}

/* Where one of the kernel's mappings is, if the first is at `base`. */
static uintptr_t kernel_address(const restorer_t *self, const image_map_t *map, uintptr_t base)
{
    return base + (map->region.start - self->kernel_maps->region.start);
}

static uintptr_t take(uintptr_t *next, size_t size)
{
    const uintptr_t start = *next;
    *next += reprise_round_up(size, (size_t) getpagesize());
    return start;
}

/* A large region keeps its offset in a huge page, so that whole page tables move. */
static uintptr_t take_slot(uintptr_t *next, const image_region_t *region)
{
    if (size_of(region) >= HUGE_PAGE) {
        *next += (region->start - *next) % HUGE_PAGE;
    }
    return take(next, size_of(region));
}

static image_range_t take_range(uintptr_t *next, size_t size)
{
    return (image_range_t){0 == size ? NULL : (void *) take(next, size), size};
}

static void lay_out(restorer_t *self, uintptr_t site)
{
    const image_manifest_t *manifest = &self->reader.manifest;
    const size_t region_count = image_count(manifest, SECTION_REGIONS);
    const size_t step_count = STATE_FORGET_STEPS + 2 * self->kernel_map_count + region_count + 3;
    uintptr_t next = self->site = site;

    self->handover.message = take_range(&next, self->request->message_size);
    self->kernel_place = self->kernel_slot = next;
    if (self->kernel_map_count > 0) {
        const image_map_t *last = &self->kernel_maps[self->kernel_map_count - 1];
        next = kernel_address(self, last, next) + size_of(&last->region);
    }
    self->runner = take(&next, IMAGE_PAGE);
    self->scaffold = (void *) take(&next, sizeof(scaffold_t) + step_count * sizeof(image_step_t));
    self->first_slot = next;
    for (size_t i = 0; i < region_count; i++) {
        (void) take_slot(&next, &image_regions(manifest)[i]);
    }
    self->site_end = next;
    self->handover.scaffold = (image_range_t){(void *) self->runner, next - self->runner};
}

/* The widest range of addresses that neither the restorer nor the image uses. */
static image_region_t widest_gap(const restorer_t *self)
{
    const image_region_t *region = image_regions(&self->reader.manifest);
    const image_region_t *end = region + image_count(&self->reader.manifest, SECTION_REGIONS);
    image_region_t widest = {0};
    uintptr_t passed = 0;

    for (size_t own = 0; own < image_maps_count(&self->own) || region < end;) {
        const bool is_own =
            region == end || (own < image_maps_count(&self->own) &&
                              image_map_at(&self->own, own)->region.start < region->start);
        const image_region_t *next = is_own ? &image_map_at(&self->own, own++)->region : region++;
        if (next->start > passed + size_of(&widest) && next->start <= image_address_limit()) {
            widest = (image_region_t){.start = passed, .end = next->start};
        }
        passed = reprise_max(passed, next->end);
    }
    return widest;
}

/* What stays on the site is in the middle of the gap, far from anything that grows. */
static bool reserve_site(restorer_t *self)
{
    const image_region_t gap = widest_gap(self);

    lay_out(self, 0);
    const size_t size = self->site_end;
    const uintptr_t site = (gap.start + (size_of(&gap) - size) / 2) & -(uintptr_t) HUGE_PAGE;
    const long address = size + 2 * (size_t) HUGE_PAGE > size_of(&gap)
                             ? -ENOMEM
                             : RAW(SYS_mmap, (long) site, (long) size, PROT_NONE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (address != (long) site) {
        if (address >= 0) {
            (void) RAW(SYS_munmap, address, (long) size);
        }
        self->site_end = 0;
        return image_out_of_memory(self->reader.store.error);
    }
    lay_out(self, site);
    return true;
}

static bool protect(const restorer_t *self, uintptr_t start, size_t size, long protection)
{
    const long result = RAW(SYS_mprotect, (long) start, (long) size, protection);

    return 0 == result ||
           image_refuse(self->reader.store.error,
                        "cannot set up memory for the saved job: %s. Resume it on a host like the "
                        "one that saved it.",
                        strerror((int) -result));
}

/* Where the image has the same mappings of the kernel's as the restorer, or 0. */
static uintptr_t find_same_layout(const restorer_t *self)
{
    const image_manifest_t *manifest = &self->reader.manifest;
    uintptr_t base = 0;
    size_t found = 0;

    for (size_t i = 0; i < image_count(manifest, SECTION_REGIONS); i++) {
        const image_region_t *region = &image_regions(manifest)[i];
        if (!is_kernels(region)) {
            continue;
        }
        base = 0 == found ? region->start : base;
        if (found == self->kernel_map_count) {
            return 0;
        }
        const image_map_t *own = &self->kernel_maps[found++];
        if (own->region.kind != region->kind || size_of(&own->region) != size_of(region) ||
            kernel_address(self, own, base) != region->start) {
            return 0;
        }
    }
    return found == self->kernel_map_count ? base : 0;
}

static bool adapt_vdso(restorer_t *self, const image_region_t *region, uintptr_t slot)
{
    const image_map_t *vdso = self->vdso;
    const unsigned char *live = NULL == vdso ? NULL : (const void *) vdso->region.start;
    const uintptr_t base = find_same_layout(self);

    if (NULL != live && 0 != base && 0 == memcmp((void *) slot, live, size_of(region))) {
        self->kernel_place = base;
        return true;
    }
    if (!image_vdso_forward((void *) slot, size_of(region), live,
                            NULL == live ? 0 : size_of(&vdso->region),
                            NULL == live ? 0 : kernel_address(self, vdso, self->kernel_slot))) {
        return image_refuse(self->reader.store.error,
                            "the job was saved on a kernel whose vDSO cannot be adapted to this "
                            "one. Resume it on the same kernel.");
    }
    /* The jumps have replaced any landing pads. */
    return protect(self, slot, size_of(region), region->protection & ~IMAGE_PROT_GUARDED);
}

static bool build_regions(restorer_t *self)
{
    const image_manifest_t *manifest = &self->reader.manifest;
    const image_page_t *pages = image_pages(manifest);
    const image_page_t *end = pages + image_count(manifest, SECTION_PAGES);
    uintptr_t next = self->first_slot;

    for (size_t i = 0; i < image_count(manifest, SECTION_REGIONS); i++) {
        const image_region_t *region = &image_regions(manifest)[i];
        const uintptr_t slot = take_slot(&next, region);
        size_t count = 0;
        while (pages + count < end && pages[count].address < region->end) {
            count++;
        }
        image_region_t built = *region;
        if (self->request->spares_files && REGION_SHARED_FILE == region->kind) {
            built.kind = REGION_FILE;
        }
        if (!image_region_build(&self->reader, &built, slot, pages, count) ||
            (REGION_VDSO == region->kind && !adapt_vdso(self, region, slot))) {
            return false;
        }
        image_carry_patches(&self->own, manifest, region, slot);
        pages += count;
    }
    return true;
}

static image_step_t move(uintptr_t from, size_t size, uintptr_t to)
{
    return (image_step_t){
        SYS_mremap,
        {(long) from, (long) size, (long) size, MREMAP_MAYMOVE | MREMAP_FIXED, (long) to}};
}

static image_step_t unmap(uintptr_t start, uintptr_t end)
{
    return (image_step_t){SYS_munmap, {(long) start, (long) (end - start)}};
}

static image_step_t *move_kernel_maps(const restorer_t *self, image_step_t *step, uintptr_t from,
                                      uintptr_t to)
{
    for (size_t i = 0; i < self->kernel_map_count; i++) {
        const image_map_t *map = &self->kernel_maps[i];
        *step++ = move(kernel_address(self, map, from), size_of(&map->region),
                       kernel_address(self, map, to));
    }
    return step;
}

static void write_steps(const restorer_t *self, image_step_t *step)
{
    const image_manifest_t *manifest = &self->reader.manifest;
    const image_map_t *highest = image_map_at(&self->own, image_maps_count(&self->own) - 1);
    uintptr_t next = self->first_slot;

    step = image_state_forget(step);
    if (self->kernel_map_count > 0) {
        step = move_kernel_maps(self, step, self->kernel_maps->region.start, self->kernel_slot);
    }
    *step++ = unmap(0, self->site);
    *step++ = unmap(self->site_end, reprise_max(image_address_limit(), highest->region.end));

    const bool is_same_kernel = self->kernel_place != self->kernel_slot;
    for (size_t i = 0; i < image_count(manifest, SECTION_REGIONS); i++) {
        const image_region_t *region = &image_regions(manifest)[i];
        const uintptr_t slot = take_slot(&next, region);
        if (!is_same_kernel || !is_kernels(region)) {
            *step++ = move(slot, size_of(region), region->start);
        }
    }
    if (is_same_kernel) {
        step = move_kernel_maps(self, step, self->kernel_slot, self->kernel_place);
    }
    step->number = -1;
}

static bool build_scaffold(const restorer_t *self)
{
    const image_header_t *header = &self->reader.manifest.header;
    const image_range_t *message = &self->handover.message;
    scaffold_t *scaffold = self->scaffold;

    if (!protect(self, self->site, message->size, PROT_READ | PROT_WRITE) ||
        !protect(self, self->runner, self->first_slot - self->runner, PROT_READ | PROT_WRITE)) {
        return false;
    }
    if (0 != message->size) {
        memcpy(message->address, self->request->message, message->size);
    }
    scaffold->script = (image_script_t){scaffold->steps, scaffold->on_failure, header->entry,
                                        header->stack, &scaffold->handover};
    scaffold->handover = self->handover;
    memcpy(scaffold->failure_text, failure_text, sizeof failure_text);
    scaffold->on_failure[0] = (image_step_t){
        SYS_write, {STDERR_FILENO, (long) scaffold->failure_text, sizeof failure_text - 1}};
    scaffold->on_failure[1] = (image_step_t){SYS_exit_group, {1}};
    write_steps(self, scaffold->steps);
    memcpy((void *) self->runner, image_runner_start,
           (uintptr_t) image_runner_end - (uintptr_t) image_runner_start);
    return protect(self, self->runner, IMAGE_PAGE, PROT_READ | PROT_EXEC);
}

static bool prepare(restorer_t *self, image_error_t *error)
{
    const image_restore_t *request = self->request;
    uint64_t fields[STAT_FIELDS];

    if (!image_reader_open(&self->reader, request->directory, request->number, request->progress,
                           error) ||
        !image_check_host(&self->reader) || !image_stat_read(fields, error) ||
        !image_maps_read(&self->own, error)) {
        return false;
    }
    find_kernel_maps(self);
    return reserve_site(self) && build_regions(self) && build_scaffold(self);
}

void image_restore(const image_restore_t *restore, image_error_t *error)
{
    const uint64_t all_signals = UINT64_MAX;
    restorer_t self = {.request = restore};
    const bool is_ready = prepare(&self, error);

    image_reader_close(&self.reader);
    image_maps_free(&self.own);
    if (is_ready) {
        (void) RAW(SYS_rt_sigprocmask, SIG_SETMASK, (long) &all_signals, 0, sizeof all_signals);
        ((image_runner_t *) self.runner)(&self.scaffold->script);
    }
    if (0 != self.site_end) {
        (void) RAW(SYS_munmap, (long) self.site, (long) (self.site_end - self.site));
    }
}
