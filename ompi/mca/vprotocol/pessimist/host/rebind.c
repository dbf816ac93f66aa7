#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

typedef ElfW(Addr) address_t;

typedef struct {
    address_t address;
    int protection;
} place_t;

typedef struct {
    address_t function;
    address_t wrapper;
} rebinding_t;

static address_t page_of(address_t address)
{
    return address & -(address_t) getpagesize();
}

static int find_protection(struct dl_phdr_info *object, size_t size, void *argument)
{
    (void) size;
    place_t *place = argument;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        const address_t start = object->dlpi_addr + segment->p_vaddr;
        const address_t end = start + segment->p_memsz;
        if (PT_GNU_RELRO == segment->p_type && place->address >= page_of(start) &&
            place->address < page_of(end)) {
            place->protection = PROT_READ;
            return true;
        }
        if (PT_LOAD == segment->p_type && place->address >= start && place->address < end) {
            place->protection = PROT_READ | (0 != (segment->p_flags & PF_W) ? PROT_WRITE : 0) |
                                (0 != (segment->p_flags & PF_X) ? PROT_EXEC : 0);
        }
    }
    return PROT_NONE != place->protection;
}

static bool store(address_t *word, address_t value)
{
    place_t place = {(address_t) word, PROT_NONE};
    dl_iterate_phdr(find_protection, &place);
    void *page = (void *) page_of(place.address);
    if (0 != mprotect(page, sizeof *word, place.protection | PROT_WRITE)) {
        return false;
    }
    *word = value;
    return 0 == mprotect(page, sizeof *word, place.protection);
}

/* For references that have yet to be bound. */
static bool move_symbols(const rebinding_t *rebinding)
{
    Dl_info found;
    ElfW(Sym) *symbol = NULL;
    while (0 != dladdr1((void *) rebinding->function, &found, (void **) &symbol, RTLD_DL_SYMENT) &&
           rebinding->function == (address_t) found.dli_saddr) {
        if (!store(&symbol->st_value,
                   symbol->st_value + rebinding->wrapper - rebinding->function)) {
            return false;
        }
    }
    return true;
}

static address_t dynamic_entry(const struct dl_phdr_info *object, ElfW(Sxword) tag)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        if (PT_DYNAMIC == object->dlpi_phdr[i].p_type) {
            const ElfW(Dyn) *entry = (void *) (object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
            while (DT_NULL != entry->d_tag && tag != entry->d_tag) {
                entry++;
            }
            return DT_NULL == entry->d_tag ? 0 : entry->d_un.d_ptr;
        }
    }
    return 0;
}

/* A relocation may lie outside every variable, where ASan forbids reading. */
__attribute__((no_sanitize_address)) static address_t word_at(address_t place)
{
    return *(address_t *) place;
}

static bool move_references(const struct dl_phdr_info *object, ElfW(Sxword) table_tag,
                            ElfW(Sxword) size_tag, const rebinding_t *rebinding)
{
    const address_t table = dynamic_entry(object, table_tag);
    if (0 == table) {
        return true;
    }
    /* On some processors the loader leaves that address relative. */
    const ElfW(Rela) *relocations =
        (void *) (table < object->dlpi_addr ? object->dlpi_addr + table : table);
    const size_t count = dynamic_entry(object, size_tag) / sizeof *relocations;

    /* Those that name no symbol come first, and are most. */
    for (size_t i = DT_RELA == table_tag ? dynamic_entry(object, DT_RELACOUNT) : 0; i < count;
         i++) {
        const address_t place = object->dlpi_addr + relocations[i].r_offset;
        if (STN_UNDEF != ELF64_R_SYM(relocations[i].r_info) && 0 == place % sizeof place &&
            rebinding->function == word_at(place) &&
            !store((address_t *) place, rebinding->wrapper)) {
            return false;
        }
    }
    return true;
}

static int fails_in_object(struct dl_phdr_info *object, size_t size, void *rebinding)
{
    (void) size;
    return !move_references(object, DT_JMPREL, DT_PLTRELSZ, rebinding) ||
           !move_references(object, DT_RELA, DT_RELASZ, rebinding);
}

bool rebind(void *function, void *wrapper)
{
    rebinding_t rebinding = {(address_t) function, (address_t) wrapper};
    return move_symbols(&rebinding) && 0 == dl_iterate_phdr(fails_in_object, &rebinding);
}
