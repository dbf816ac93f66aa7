/* OpenCoarrays reads the result of some gets before it unlocks, so it needs them to block. It is
 * usually linked statically, which leaves no symbol to look for, but its messages are in any build.
 */
#include "ompi/mca/osc/pt2pt/osc_pt2pt.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>

#include "lib/base/report.h"

static const char its_message[] = "Fortran runtime error on image %d";
static const char its_import[] = "MPI_Win_unlock";

/* libc's own memmem. A sanitizer's would stop the program at the red zones between its constants.
 */
static void *(*search)(const void *bytes, size_t size, const void *wanted, size_t length);

/* This rules out this component, which has the message too, and most other objects, whose pages a
 * search might have to read from disk. */
static bool uses_windows(const struct dl_phdr_info *object, const ElfW(Phdr) * dynamic)
{
    uintptr_t names = 0;
    size_t size = 0;

    for (const ElfW(Dyn) *entry = (const void *) (object->dlpi_addr + dynamic->p_vaddr);
         DT_NULL != entry->d_tag; entry++) {
        if (DT_STRTAB == entry->d_tag) {
            names = entry->d_un.d_ptr;
        } else if (DT_STRSZ == entry->d_tag) {
            size = entry->d_un.d_val;
        }
    }
    /* The loader relocates the address only where the section is writable. */
    names += names < object->dlpi_addr ? object->dlpi_addr : 0;
    return 0 != names && NULL != search((const void *) names, size, its_import, sizeof its_import);
}

static bool has_message(const struct dl_phdr_info *object)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (PT_LOAD == segment->p_type && PF_R == (segment->p_flags & (PF_R | PF_W)) &&
            NULL != search((const void *) (object->dlpi_addr + segment->p_vaddr), segment->p_filesz,
                           its_message, sizeof its_message - 1)) {
            return true;
        }
    }
    return false;
}

static int holds_opencoarrays(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void) size, (void) unused;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (PT_DYNAMIC == segment->p_type) {
            return uses_windows(object, segment) && has_message(object);
        }
    }
    return false;
}

bool pt2pt_has_opencoarrays(void)
{
    void *libc = reprise_must_have(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD));

    *(void **) &search = reprise_must_have(dlsym(libc, "memmem"));
    (void) dlclose(libc);
    return 0 != dl_iterate_phdr(holds_opencoarrays, NULL);
}
