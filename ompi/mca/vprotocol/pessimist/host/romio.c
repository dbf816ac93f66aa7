/* ROMIO keeps a shared file pointer in a hidden file of its own, and one function reads and moves
 * it. That runs in a replay too, and its answer is replaced by the logged one. No rollback would
 * take the file back, so this is of no use to `protect`. */
#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include <dlfcn.h>

#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

#define MOVE_SYMBOL "ADIO_Get_shared_fp"
#define SET_SYMBOL "ADIO_Set_shared_fp"

typedef void move_t(void *file, MPI_Offset length, MPI_Offset *position, int *error);

typedef void set_t(void *file, MPI_Offset position, int *error);

static move_t *original_move;
static set_t *original_set;

/* A rank that is restored from a saved checkpoint has lost the hidden file. */
static void overlook_in_replay(int *error)
{
    if (mode_is_replaying() && !mode_policy()->writes_log) {
        *error = MPI_SUCCESS;
    }
}

static void set(void *file, MPI_Offset position, int *error)
{
    original_set(file, position, error);
    overlook_in_replay(error);
}

static void move(void *file, MPI_Offset length, MPI_Offset *position, int *error)
{
    original_move(file, length, position, error);
    overlook_in_replay(error);
    *position = (MPI_Offset) call_log_settle(PIN_FILE_POINTER, (uint64_t) *position);
}

static void *find(const mca_base_component_t *component, const char *symbol)
{
    Dl_info object;
    void *library = 0 == dladdr((void *) component->mca_open_component, &object)
                        ? NULL
                        : dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    void *found = NULL == library ? NULL : dlsym(library, symbol);

    if (NULL != library) {
        (void) dlclose(library);
    }
    return found;
}

bool romio_log_pointers(const mca_base_component_t *component)
{
    const bool can = NULL != find(component, MOVE_SYMBOL) && NULL != find(component, SET_SYMBOL) &&
                     PESSIMIST_PROTECT != pessimist.parameters.mode;

    if (pessimist.format < 2 || !call_log_settle(PIN_ROMIO_FILE, can) || !can) {
        return false;
    }
    call_log_hold();
    /* Each session loads the component anew. */
    if ((void *) move != find(component, MOVE_SYMBOL)) {
        original_move = (move_t *) find(component, MOVE_SYMBOL);
        original_set = (set_t *) find(component, SET_SYMBOL);
        intercepts_rebind(MOVE_SYMBOL, (void *) original_move, (void *) move);
        intercepts_rebind(SET_SYMBOL, (void *) original_set, (void *) set);
    }
    call_log_release();
    return true;
}
