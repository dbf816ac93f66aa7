#include "tools/reprise/alone_job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/log/placement.h"

#define UNKNOWN_NODE UINT32_MAX

const char *placement_next(const placement_blob_t *placement, const char *previous)
{
    const size_t offset =
        NULL == previous ? 0 : (size_t) (previous - placement->bytes) + strlen(previous) + 1;
    if (offset >= placement->length ||
        NULL == memchr(placement->bytes + offset, '\0', placement->length - offset)) {
        return NULL;
    }
    return placement->bytes + offset;
}

static const char *text_of(const alone_job_t *job, int rank, const char *name, const char *fallback)
{
    const size_t length = strlen(name);
    const char *entry = NULL;
    while (NULL != (entry = placement_next(&job->placements[rank], entry))) {
        if (0 == strncmp(entry, name, length) && '=' == entry[length]) {
            return entry + length + 1;
        }
    }
    return fallback;
}

static uint32_t number_of(const alone_job_t *job, int rank, const char *name, uint32_t fallback)
{
    const char *text = text_of(job, rank, name, NULL);
    return NULL == text ? fallback : (uint32_t) strtoul(text, NULL, 10);
}

pmix_proc_t alone_job_process(const alone_job_t *job)
{
    pmix_proc_t process = {.rank = (pmix_rank_t) job->rank};
    (void) snprintf(process.nspace, sizeof process.nspace, "%s",
                    text_of(job, job->rank, REPRISE_PLACEMENT_JOB, "reprise"));
    return process;
}

const char *alone_job_host(const alone_job_t *job, int rank)
{
    return text_of(job, rank, REPRISE_PLACEMENT_HOST, "unknown");
}

/* A rank that left no placement is taken to have run beside the one that is replayed. */
static uint32_t node_of(const alone_job_t *job, int rank)
{
    const uint32_t node = number_of(job, rank, REPRISE_PLACEMENT_NODE, UNKNOWN_NODE);
    return UNKNOWN_NODE != node ? node : number_of(job, job->rank, REPRISE_PLACEMENT_NODE, 0);
}

static void add_number(void *list, const char *key, uint32_t number)
{
    PMIx_Info_list_add(list, key, &number, PMIX_UINT32);
}

static void add_text(void *list, const char *key, const char *text)
{
    if (NULL != text) {
        PMIx_Info_list_add(list, key, text, PMIX_STRING);
    }
}

static pmix_data_array_t finish_list(void *list)
{
    pmix_data_array_t array = {0};
    PMIx_Info_list_convert(list, &array);
    PMIx_Info_list_release(list);
    return array;
}

static void add_list(void *list, const char *key, void *inner)
{
    pmix_data_array_t array = finish_list(inner);
    PMIx_Info_list_add(list, key, &array, PMIX_DATA_ARRAY);
    PMIX_DATA_ARRAY_DESTRUCT(&array);
}

/* `local_rank` is NULL for a rank on another node, of which Open MPI asks less. */
static void add_rank(void *list, const alone_job_t *job, int rank, const uint16_t *local_rank)
{
    void *facts = PMIx_Info_list_start();
    const pmix_rank_t name = (pmix_rank_t) rank;

    PMIx_Info_list_add(facts, PMIX_RANK, &name, PMIX_PROC_RANK);
    add_number(facts, PMIX_NODEID, node_of(job, rank));
    add_text(facts, PMIX_HOSTNAME, alone_job_host(job, rank));
    if (NULL != local_rank) {
        PMIx_Info_list_add(facts, PMIX_LOCAL_RANK, local_rank, PMIX_UINT16);
        PMIx_Info_list_add(facts, PMIX_NODE_RANK, local_rank, PMIX_UINT16);
        add_number(facts, PMIX_APPNUM, number_of(job, rank, REPRISE_PLACEMENT_APP, 0));
        add_text(facts, PMIX_LOCALITY_STRING, text_of(job, rank, REPRISE_PLACEMENT_LOCALITY, NULL));
    }
    add_list(list, PMIX_PROC_DATA, facts);
}

static void add_ranks_and_node(void *list, const alone_job_t *job)
{
    const uint32_t node = node_of(job, job->rank);
    char *peers = NULL;
    size_t peers_length = 0;
    uint16_t peer_count = 0;
    FILE *peer_list = open_memstream(&peers, &peers_length);

    if (NULL == peer_list) {
        return;
    }
    for (int rank = 0; rank < job->size; rank++) {
        const bool local = node_of(job, rank) == node;
        add_rank(list, job, rank, local ? &peer_count : NULL);
        if (local) {
            (void) fprintf(peer_list, 0 == peer_count++ ? "%d" : ",%d", rank);
        }
    }
    (void) fclose(peer_list);

    void *facts = PMIx_Info_list_start();
    add_number(facts, PMIX_NODEID, node);
    add_text(facts, PMIX_HOSTNAME, alone_job_host(job, job->rank));
    add_text(facts, PMIX_LOCAL_PEERS, peers);
    add_number(facts, PMIX_LOCAL_SIZE, peer_count);
    add_list(list, PMIX_NODE_INFO_ARRAY, facts);
    free(peers);
}

pmix_data_array_t alone_job_describe(const alone_job_t *job, const char *scratch)
{
    void *list = PMIx_Info_list_start();
    const uint32_t size = (uint32_t) job->size;

    add_number(list, PMIX_JOB_SIZE, size);
    add_number(list, PMIX_MAX_PROCS, size);
    add_number(list, PMIX_UNIV_SIZE, number_of(job, job->rank, REPRISE_PLACEMENT_UNIVERSE, size));
    add_text(list, PMIX_MAPBY, text_of(job, job->rank, REPRISE_PLACEMENT_MAPPING, NULL));
    add_text(list, PMIX_TMPDIR, scratch);
    add_ranks_and_node(list, job);
    return finish_list(list);
}
