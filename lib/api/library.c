/* lib/api is libreprise, the library that a program links with to take checkpoints. It holds only
 * the list of memory that the program wants saved. The logger does the saving and restoring, and
 * service.h says how the library finds it. In a run that is not logged, the calls do nothing. */
#include "include/reprise.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/api/service.h"

static regions_t regions;

static int refuse(const char *text)
{
    dprintf(STDERR_FILENO, "reprise: %s\n", text);
    return -1;
}

static size_t place_of(int id)
{
    size_t place = regions.count;
    while (place > 0 && regions.items[place - 1].id >= id) {
        place--;
    }
    return place;
}

static void forget(int id)
{
    const size_t place = place_of(id);
    if (place < regions.count && regions.items[place].id == id) {
        regions.count--;
        memmove(&regions.items[place], &regions.items[place + 1],
                (regions.count - place) * sizeof *regions.items);
    }
}

int reprise_protect(int id, void *address, size_t size)
{
    if (id < 0 || (NULL == address && size > 0)) {
        return refuse("reprise_protect needs an id of 0 or more, and an address that is not NULL.");
    }
    region_t *items = reallocarray(regions.items, regions.count + 1, sizeof *items);
    if (NULL == items) {
        return refuse("reprise_protect ran out of memory.");
    }
    regions.items = items;

    forget(id);
    if (size > 0) {
        const size_t place = place_of(id);
        memmove(&items[place + 1], &items[place], (regions.count - place) * sizeof *items);
        items[place] = (region_t){id, address, size};
        regions.count++;
    }
    return 0;
}

static const checkpoint_service_t *find_service(void)
{
    return dlsym(RTLD_DEFAULT, CHECKPOINT_SERVICE_NAME);
}

/* A run that was asked to log must not skip its checkpoints in silence. */
static int do_without_service(void)
{
    return NULL == getenv("OMPI_MCA_vprotocol_pessimist_mode")
               ? 0
               : refuse("call reprise_checkpoint and reprise_restore between MPI_Init and "
                        "MPI_Finalize.");
}

int reprise_checkpoint(void)
{
    const checkpoint_service_t *service = find_service();
    return NULL != service ? service->checkpoint(&regions) : do_without_service();
}

int reprise_restore(void)
{
    const checkpoint_service_t *service = find_service();
    return NULL != service ? service->restore(&regions) : do_without_service();
}

size_t reprise_saved_size(int id)
{
    const checkpoint_service_t *service = find_service();
    return NULL != service ? service->saved_size(id) : 0;
}
