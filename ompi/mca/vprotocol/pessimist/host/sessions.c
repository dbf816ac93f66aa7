/* What the logger must do about Sessions.
 *
 * MPI ends with MPI_Finalize or with the last session, whichever comes later. Open MPI tells no
 * component of the second while messages can still flow, so the sessions are counted here.
 *
 * The members of a communicator that is made from a group get its id from the launcher, in a
 * collective that a restarted rank could not repeat. So in a protected job they compute one. */
#include "ompi/mca/vprotocol/pessimist/host/host.h"

#include <stdatomic.h>

#include "opal/class/opal_hash_table.h"

#include "ompi/mca/common/reprise/compat.h"
#include "ompi/mca/vprotocol/pessimist/engine/call_log.h"

static atomic_int open_count;
static void (*_Atomic on_end)(void); /* It is set from MPI_Finalize until it is called. */

void sessions_start(void)
{
    /* The call that loads us has passed no wrapper. */
    if (0 == open_count && !reprise_is_starting_world()) {
        open_count = 1;
    }
}

static void end_if_none_is_open(void)
{
    void (*end)(void) = 0 == open_count ? atomic_exchange(&on_end, NULL) : NULL;

    if (NULL != end) {
        end();
    }
}

void sessions_call_after_last(void (*end)(void))
{
    on_end = end;
    end_if_none_is_open();
}

void sessions_abandon(void)
{
    open_count = 0;
    end_if_none_is_open();
}

#ifdef MPI_SESSION_NULL
__typeof__(PMPI_Session_init) *sessions_original_init;
__typeof__(PMPI_Session_finalize) *sessions_original_finalize;

int sessions_init(MPI_Info info, MPI_Errhandler handler, MPI_Session *session)
{
    open_count++;
    const int result = sessions_original_init(info, handler, session);
    open_count -= MPI_SUCCESS != result;
    return result;
}

int sessions_finalize(MPI_Session *session)
{
    if (NULL != session && NULL != *session && MPI_SESSION_NULL != *session) {
        open_count--;
        end_if_none_is_open();
    }
    return sessions_original_finalize(session);
}

/* Each member has made the same earlier groups with that name and those members. */
static size_t next_id(const char *name, const pmix_proc_t *members, size_t count)
{
    static opal_hash_table_t *occurrences;
    uint64_t key = XXH3_64bits(name, strlen(name));
    void *stored = NULL;

    for (size_t i = 0; i < count; i++) {
        key += XXH3_64bits(&members[i].rank, sizeof members[i].rank);
    }
    call_log_hold();
    if (NULL == occurrences) {
        occurrences = reprise_must_have(OBJ_NEW(opal_hash_table_t));
        opal_hash_table_init(occurrences, 64);
    }
    (void) opal_hash_table_get_value_uint64(occurrences, key, &stored);
    const uintptr_t occurrence = (uintptr_t) stored + 1;
    if (OPAL_SUCCESS != opal_hash_table_set_value_uint64(occurrences, key, (void *) occurrence)) {
        reprise_out_of_memory();
    }
    call_log_release();
    /* Those of MPI_Init's communicators are 0. */
    return XXH3_64bits_withSeed(&occurrence, sizeof occurrence, key) | 1;
}

pmix_status_t sessions_construct_group(const char *name, const pmix_proc_t *members, size_t count,
                                       const pmix_info_t *directives, size_t directive_count,
                                       pmix_info_t **results, size_t *result_count)
{
    for (size_t i = 0; i < directive_count; i++) {
        if (PMIX_CHECK_KEY(&directives[i], PMIX_GROUP_ASSIGN_CONTEXT_ID)) {
            const size_t id = next_id(name, members, count);
            *result_count = 1;
            PMIX_INFO_CREATE(*results, 1);
            return PMIx_Info_load(reprise_must_have(*results), PMIX_GROUP_CONTEXT_ID, &id,
                                  PMIX_SIZE);
        }
    }
    return PMIX_ERR_NOT_SUPPORTED;
}

pmix_status_t sessions_destruct_group(void)
{
    return PMIX_SUCCESS;
}
#endif
