/* vprotocol/pessimist stands between MPI and the PML. It records what MPI leaves to chance, and
 * makes a later run take the same chances. docs/architecture.md tells how the parts fit. */
#pragma once

#include "ompi_config.h"

#include <inttypes.h>

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/message/message.h"
#include "ompi/request/request.h"

#include "lib/base/report.h"
#include "lib/log/event_log.h"
#include "ompi/mca/common/reprise/contract.h"

/* Spares the hot paths a look-up in the global offset table. */
#define PESSIMIST_HIDDEN __attribute__((visibility("hidden")))

typedef enum { PESSIMIST_RECORD, PESSIMIST_REPLAY, PESSIMIST_PROTECT } pessimist_mode_t;

typedef struct {
    int mode; /* pessimist_mode_t */
    char *directory;
    bool payloads;
    bool force;
    bool strict;
    int alone; /* the rank that is replayed without the others, or -1 */
    unsigned patience;
    bool resume;
    bool resume_replays;
    int checkpoint; /* that a replay starts from, or 0 */
} pessimist_parameters_t;

/* Why a call cannot take the short path, which only records, on pml/custom, in a single thread. */
enum {
    CARE_ALWAYS = 1,
    CARE_AGENT = 2,   /* one-sided steps must be placed among the calls */
    CARE_SWEEP = 4,   /* freed communicators are due to be released */
    CARE_INSIDE = 8,  /* a careful call is under way */
    CARE_OPAQUE = 16, /* Open MPI is exchanging names and pids, which differ from run to run */
    CARE_GROUP = 32,  /* MPI_Comm_create_group is under way */
};

typedef struct {
    unsigned care;
    bool has_payloads;
    bool is_writing;   /* new events go to the log */
    bool is_replaying; /* recorded calls remain */
    int size;          /* of MPI_COMM_WORLD */
    log_place_t place;
    const char *advice; /* for a program that diverges, if there is better than the usual */

    /* With CARE_GROUP: that call's arguments. */
    const void *group_parent;
    int group_tag;

    mca_pml_base_module_t host;
    ompi_request_fns_t host_requests;
    pessimist_parameters_t parameters;

    /* Its count and base say where the program is, in a replay too. */
    event_writer_t calls;
} pessimist_t;

PESSIMIST_HIDDEN extern pessimist_t pessimist;

static inline bool pessimist_is_alone(void)
{
    return pessimist.parameters.alone >= 0;
}

static inline bool pessimist_protects(void)
{
    return PESSIMIST_PROTECT == pessimist.parameters.mode;
}

/* The arguments of a send or a receive. */
typedef struct {
    void *buffer;
    size_t count;
    ompi_datatype_t *datatype;
    int rank; /* in `comm` */
    int tag;
    mca_pml_base_send_mode_t mode;
    ompi_communicator_t *comm;
} transfer_t;

static inline size_t transfer_length(const transfer_t *transfer)
{
    return transfer->count * transfer->datatype->super.size;
}

/* Nonblocking collectives and communicator construction post their requests from inside progress,
 * in an order that depends on timing. They name every source and give each operation its own tag,
 * so that order changes no outcome, and the journal leaves them out. */
static inline bool tag_is_background(int tag)
{
    return tag < 0 &&
           (OMPI_COMM_ALLREDUCE_TAG == tag || (tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE &&
                                               tag >= MCA_COLL_BASE_TAG_NONBLOCKING_END));
}

/* MPI_Comm_create_group does the same, but with a tag of the program's. */
static inline bool transfer_is_background(const transfer_t *transfer)
{
    return tag_is_background(transfer->tag) ||
           (pessimist.group_parent == transfer->comm && pessimist.group_tag == transfer->tag);
}

/* Tags of ours on the host PML. They are hcoll's, which never runs beside us. */
enum { TAG_NEVER_SENT = MCA_COLL_BASE_TAG_HCOLL_END + 1, TAG_WATCHDOG };

/* Ends the job if a reader has failed. */
static inline void pessimist_require_sound(const segment_reader_t *reader)
{
    if (!segment_reader_is_ok(reader)) {
        reprise_fatal("%s", reader->error.text);
    }
}

static inline _Noreturn void pessimist_diverged(uint64_t event, const char *recorded,
                                                const char *called)
{
    reprise_fatal("the program diverged from its recording at event %" PRIu64 ".\n"
                  "  recorded: %s\n"
                  "  called:   %s\n"
                  "Replay needs the same program with the same input.%s",
                  event, recorded, called, NULL != pessimist.advice ? pessimist.advice : "");
}
