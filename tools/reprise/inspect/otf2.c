/* Each rank is a location group. Its location for calls has the rank's number, and that for its
 * episodes comes after all of those. The job's episodes are with rank 0, in the last location. */
#include "tools/reprise/inspect/export.h"

#include "tools/reprise/errors.h"

#ifndef REPRISE_HAS_OTF2

void export_otf2_check(const char *directory)
{
    (void) directory;
    die("this Reprise was built without OTF2. Install libotf2 (Debian package libotf2-trace-dev) "
        "and build it again, or use --perfetto.");
}

void export_otf2(const char *directory, const summary_t *summary)
{
    (void) summary;
    export_otf2_check(directory);
}

#else

#include <errno.h>
#include <inttypes.h>
#include <otf2/otf2.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "lib/log/arrays.h"

#define ARCHIVE "traces"

/* Messages name ranks as MPI_COMM_WORLD does. A communicator's reference is its index plus 1. This
 * one stands in for intercommunicators, and for those that the log does not tell of. */
enum { ALL_RANKS = 0 };

typedef struct {
    OTF2_EvtWriter *writer;
    uint64_t events;
    uint64_t sent, received; /* bytes, in the call that it is in */
} location_t;

typedef struct {
    const summary_t *summary;
    const char *directory;
    OTF2_Archive *archive;
    location_t *locations;
    size_t location_count;
    uint64_t end;
    OTF2_GlobalDefWriter *definitions;
    OTF2_StringRef strings;
} otf2_t;

/* The library reports every failure here first. */
__attribute__((format(printf, 6, 0))) static OTF2_ErrorCode
on_error(void *context, const char *file, uint64_t line, const char *function, OTF2_ErrorCode code,
         const char *format, va_list arguments)
{
    char detail[256] = "";

    (void) file, (void) line, (void) function;
    if (code > OTF2_SUCCESS) {
        if (NULL != format) {
            (void) vsnprintf(detail, sizeof detail, format, arguments);
        }
        die("cannot write %s: %s (%s).", ((const otf2_t *) context)->directory,
            OTF2_Error_GetDescription(code), detail);
    }
    return code;
}

static OTF2_FlushType always_flush(void *context, OTF2_FileType type, OTF2_LocationRef location,
                                   void *caller, bool is_final)
{
    (void) context, (void) type, (void) location, (void) caller, (void) is_final;
    return OTF2_FLUSH;
}

/* A writer that gets no second chunk flushes its first. By default it would gather 128 MiB. */
static void *allocate_chunk(void *context, OTF2_FileType type, OTF2_LocationRef location,
                            void **chunk, uint64_t size)
{
    (void) context, (void) type, (void) location;
    if (NULL != *chunk) {
        return NULL;
    }
    *chunk = must_have(malloc(size));
    return *chunk;
}

static void free_chunk(void *context, OTF2_FileType type, OTF2_LocationRef location, void **chunk,
                       bool is_final)
{
    (void) context, (void) type, (void) location, (void) is_final;
    free(*chunk);
    *chunk = NULL;
}

static OTF2_EvtWriter *writer_at(otf2_t *otf2, size_t location, uint64_t time)
{
    location_t *own = &otf2->locations[location];

    if (NULL == own->writer) {
        own->writer = must_have(OTF2_Archive_GetEvtWriter(otf2->archive, location));
    }
    otf2->end = reprise_max(otf2->end, time);
    return own->writer;
}

static bool is_defined(const communicator_t *comm)
{
    return NULL != comm && comm->local_size == comm->size;
}

static OTF2_CommRef reference_of(const communicator_t *comm)
{
    return is_defined(comm) ? (OTF2_CommRef) comm->index + 1 : ALL_RANKS;
}

static bool find_operation(const mark_t *mark, OTF2_CollectiveOp *operation)
{
    static const trace_region_t calls[] = {
        [OTF2_COLLECTIVE_OP_BARRIER] = (trace_region_t) CALL_Barrier,
        [OTF2_COLLECTIVE_OP_BCAST] = (trace_region_t) CALL_Bcast,
        [OTF2_COLLECTIVE_OP_GATHER] = (trace_region_t) CALL_Gather,
        [OTF2_COLLECTIVE_OP_GATHERV] = (trace_region_t) CALL_Gatherv,
        [OTF2_COLLECTIVE_OP_SCATTER] = (trace_region_t) CALL_Scatter,
        [OTF2_COLLECTIVE_OP_SCATTERV] = (trace_region_t) CALL_Scatterv,
        [OTF2_COLLECTIVE_OP_ALLGATHER] = (trace_region_t) CALL_Allgather,
        [OTF2_COLLECTIVE_OP_ALLGATHERV] = (trace_region_t) CALL_Allgatherv,
        [OTF2_COLLECTIVE_OP_ALLTOALL] = (trace_region_t) CALL_Alltoall,
        [OTF2_COLLECTIVE_OP_ALLTOALLV] = (trace_region_t) CALL_Alltoallv,
        [OTF2_COLLECTIVE_OP_ALLTOALLW] = (trace_region_t) CALL_Alltoallw,
        [OTF2_COLLECTIVE_OP_ALLREDUCE] = (trace_region_t) CALL_Allreduce,
        [OTF2_COLLECTIVE_OP_REDUCE] = (trace_region_t) CALL_Reduce,
        [OTF2_COLLECTIVE_OP_REDUCE_SCATTER] = (trace_region_t) CALL_Reduce_scatter,
        [OTF2_COLLECTIVE_OP_SCAN] = (trace_region_t) CALL_Scan,
        [OTF2_COLLECTIVE_OP_EXSCAN] = (trace_region_t) CALL_Exscan,
        [OTF2_COLLECTIVE_OP_REDUCE_SCATTER_BLOCK] = (trace_region_t) CALL_Reduce_scatter_block,
    };

    for (*operation = 0; is_defined(mark->comm) && *operation < sizeof calls / sizeof *calls;
         ++*operation) {
        if (calls[*operation] == mark->region) {
            return true;
        }
    }
    return false;
}

static void write_mark(void *context, const mark_t *mark, uint64_t time)
{
    otf2_t *otf2 = context;
    location_t *own = &otf2->locations[mark->at.rank];
    OTF2_EvtWriter *writer = writer_at(otf2, (size_t) mark->at.rank, time);
    const event_t *call = &mark->call;
    OTF2_CollectiveOp operation = 0;

    if (MARK_SEND == mark->kind) {
        own->sent += call->value;
        OTF2_EvtWriter_MpiSend(writer, NULL, time, (uint32_t) call->peer, reference_of(mark->comm),
                               (uint32_t) call->tag, call->value);
    } else if (MARK_RECEIVE == mark->kind) {
        own->received += call->value;
        OTF2_EvtWriter_MpiRecv(writer, NULL, time, (uint32_t) mark->sent.rank,
                               reference_of(mark->comm), (uint32_t) call->tag, call->value);
    } else if (MARK_ENTER == mark->kind) {
        own->sent = own->received = 0;
        OTF2_EvtWriter_Enter(writer, NULL, time, mark->region);
        if (find_operation(mark, &operation)) {
            OTF2_EvtWriter_MpiCollectiveBegin(writer, NULL, time);
        }
    } else if (MARK_LEAVE == mark->kind) {
        const int root = communicator_member(mark->comm, call->peer);
        if (find_operation(mark, &operation)) {
            OTF2_EvtWriter_MpiCollectiveEnd(writer, NULL, time, operation, reference_of(mark->comm),
                                            root < 0 ? OTF2_COLLECTIVE_ROOT_NONE : (uint32_t) root,
                                            own->sent, own->received);
        }
        OTF2_EvtWriter_Leave(writer, NULL, time, mark->region);
    }
}

static void write_episode(void *context, const episode_t *episode, uint64_t begin, uint64_t end)
{
    otf2_t *otf2 = context;
    const size_t location = episode->rank < 0 ? otf2->location_count - 1
                                              : (size_t) (otf2->summary->size + episode->rank);
    OTF2_EvtWriter *writer = writer_at(otf2, location, end);

    OTF2_EvtWriter_Enter(writer, NULL, begin, REGION_COUNT + episode->kind);
    OTF2_EvtWriter_Leave(writer, NULL, end, REGION_COUNT + episode->kind);
}

static OTF2_StringRef define_string(otf2_t *otf2, const char *text)
{
    char *clean = NULL;
    size_t length = 0;
    FILE *stream = must_have(open_memstream(&clean, &length));

    print_quoted(stream, text, QUOTE_FOR_TERMINAL);
    OTF2_GlobalDefWriter_WriteString(otf2->definitions, otf2->strings,
                                     must_have(0 == fclose(stream) ? clean : NULL));
    free(clean);
    return otf2->strings++;
}

static OTF2_RegionRole role_of(trace_region_t region)
{
    switch (mpi_call_class(region)) {
    case MPI_CLASS_ONE_SIDED:
        return OTF2_REGION_ROLE_RMA;
    case MPI_CLASS_FILE:
        return OTF2_REGION_ROLE_FILE_IO;
    case MPI_CLASS_COLLECTIVE:
    case MPI_CLASS_NONBLOCKING:
    case MPI_CLASS_CONSTRUCTOR:
        return (trace_region_t) CALL_Barrier == region ? OTF2_REGION_ROLE_BARRIER
                                                       : OTF2_REGION_ROLE_COLL_OTHER;
    default:
        return OTF2_REGION_ROLE_POINT2POINT;
    }
}

/* Readers expect references to have no gaps. */
static void define_regions(otf2_t *otf2)
{
    const OTF2_StringRef nothing = define_string(otf2, "");

    for (uint32_t region = 0; region < REGION_COUNT + EPISODE_KINDS; region++) {
        const bool is_call = region < REGION_COUNT;
        const char *text = is_call ? region_name(region) : episode_name(region - REGION_COUNT);
        const OTF2_StringRef name = define_string(otf2, NULL == text ? "unused" : text);
        OTF2_GlobalDefWriter_WriteRegion(otf2->definitions, region, name, name, nothing,
                                         is_call ? role_of(region) : OTF2_REGION_ROLE_ARTIFICIAL,
                                         is_call ? OTF2_PARADIGM_MPI
                                                 : OTF2_PARADIGM_MEASUREMENT_SYSTEM,
                                         OTF2_REGION_FLAG_NONE, OTF2_UNDEFINED_STRING, 0, 0);
    }
}

static const char *host_of(const rank_summary_t *rank)
{
    return rank->has_info ? rank->info.texts[LOG_TEXT_HOST].bytes : "unknown";
}

/* Returns the node of the rank's host, which is new unless an earlier rank has it. */
static OTF2_SystemTreeNodeRef define_host(otf2_t *otf2, const char **hosts, uint32_t *count,
                                          int rank)
{
    const char *host = host_of(&otf2->summary->ranks[rank]);

    for (uint32_t known = *count; known > 0; known--) {
        if (0 == strcmp(hosts[known - 1], host)) {
            return known;
        }
    }
    hosts[(*count)++] = host;
    const OTF2_StringRef name = define_string(otf2, host);
    OTF2_GlobalDefWriter_WriteSystemTreeNode(otf2->definitions, *count, name,
                                             define_string(otf2, "node"), 0);
    return *count;
}

static void define_locations(otf2_t *otf2)
{
    const int size = otf2->summary->size;
    const char **hosts = allocate_zeroed((size_t) size, sizeof(char *));
    const OTF2_StringRef program =
        define_string(otf2, basename(otf2->summary->job->texts[LOG_TEXT_PROGRAM].bytes));
    uint32_t host_count = 0;

    OTF2_GlobalDefWriter_WriteSystemTreeNode(
        otf2->definitions, 0, program, define_string(otf2, "job"), OTF2_UNDEFINED_SYSTEM_TREE_NODE);
    for (int rank = 0; rank < size; rank++) {
        const OTF2_SystemTreeNodeRef host = define_host(otf2, hosts, &host_count, rank);
        OTF2_GlobalDefWriter_WriteLocationGroup(
            otf2->definitions, (uint32_t) rank, define_string(otf2, phrase("rank %d", rank).text),
            OTF2_LOCATION_GROUP_TYPE_PROCESS, host, OTF2_UNDEFINED_LOCATION_GROUP);
    }
    for (size_t i = 0; i < otf2->location_count; i++) {
        static const char *const names[] = {"calls", "failures", "checkpoints and rollbacks"};
        if (NULL != otf2->locations[i].writer) {
            OTF2_GlobalDefWriter_WriteLocation(
                otf2->definitions, i, define_string(otf2, names[i / size]),
                OTF2_LOCATION_TYPE_CPU_THREAD, otf2->locations[i].events, i % size);
        }
    }
    free((void *) hosts);
}

/* Group 0 has the locations, so a communicator's group is its reference plus 1. */
static void define_comm(otf2_t *otf2, OTF2_CommRef reference, const char *text,
                        const uint64_t *members, int count)
{
    const OTF2_StringRef name = define_string(otf2, text);

    OTF2_GlobalDefWriter_WriteGroup(otf2->definitions, reference + 1, name,
                                    OTF2_GROUP_TYPE_COMM_GROUP, OTF2_PARADIGM_MPI,
                                    OTF2_GROUP_FLAG_GLOBAL_MEMBERS, (uint32_t) count, members);
    OTF2_GlobalDefWriter_WriteComm(otf2->definitions, reference, name, reference + 1,
                                   OTF2_UNDEFINED_COMM, OTF2_COMM_FLAG_NONE);
}

static void define_comms(otf2_t *otf2)
{
    const communicators_t *comms = otf2->summary->trace.communicators;
    const int size = otf2->summary->size;
    uint64_t *members = allocate_zeroed((size_t) size, sizeof *members);

    for (int rank = 0; rank < size; rank++) {
        members[rank] = (uint64_t) rank;
    }
    OTF2_GlobalDefWriter_WriteGroup(otf2->definitions, 0, define_string(otf2, "ranks"),
                                    OTF2_GROUP_TYPE_COMM_LOCATIONS, OTF2_PARADIGM_MPI,
                                    OTF2_GROUP_FLAG_NONE, (uint32_t) size, members);
    define_comm(otf2, ALL_RANKS, "all ranks", members, size);
    for (size_t i = 0; i < comms->count; i++) {
        const communicator_t *comm = comms->all[i];
        for (int rank = 0; rank < comm->size; rank++) {
            members[rank] = (uint64_t) comm->members[rank];
        }
        define_comm(otf2, (OTF2_CommRef) i + 1, phrase_comm(comm, comm->id).text, members,
                    comm->size);
    }
    free(members);
}

/* Readers want a file of definitions for each location, though it has none. */
static void close_locations(otf2_t *otf2)
{
    OTF2_Archive_OpenDefFiles(otf2->archive);
    for (size_t i = 0; i < otf2->location_count; i++) {
        location_t *location = &otf2->locations[i];
        if (i < (size_t) otf2->summary->size || NULL != location->writer) {
            OTF2_EvtWriter_GetNumberOfEvents(writer_at(otf2, i, 0), &location->events);
            OTF2_Archive_CloseEvtWriter(otf2->archive, location->writer);
            OTF2_Archive_CloseDefWriter(otf2->archive, OTF2_Archive_GetDefWriter(otf2->archive, i));
        }
    }
    OTF2_Archive_CloseDefFiles(otf2->archive);
    OTF2_Archive_CloseEvtFiles(otf2->archive);
}

void export_otf2_check(const char *directory)
{
    static const char *const names[] = {ARCHIVE ".otf2", ARCHIVE ".def", ARCHIVE};
    struct stat status;

    if ('\0' == *directory) {
        die("the directory's name for --otf2 is empty.");
    }
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char *path = log_format("%s/%s", directory, names[i]);
        if (0 == lstat(path, &status)) {
            die("%s exists already. Remove it, or choose another directory.", path);
        }
        if (ENOENT != errno) {
            die("cannot write %s: %s.", directory, strerror(errno));
        }
        free(path);
    }
}

/* libotf2 keeps a location's file open from its first flush on. */
static void allow_a_file_for_each_rank(void)
{
    struct rlimit files;

    if (0 == getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        (void) setrlimit(RLIMIT_NOFILE, &files);
    }
}

void export_otf2(const char *directory, const summary_t *summary)
{
    static const OTF2_FlushCallbacks flushing = {always_flush, NULL};
    static const OTF2_MemoryCallbacks memory = {allocate_chunk, free_chunk};
    const size_t count = 2 * (size_t) summary->size + 1;
    otf2_t otf2 = {summary, directory, .locations = allocate_zeroed(count, sizeof(location_t)),
                   .location_count = count};

    allow_a_file_for_each_rank();
    (void) OTF2_Error_RegisterCallback(on_error, &otf2);
    otf2.archive = must_have(OTF2_Archive_Open(
        directory, ARCHIVE, OTF2_FILEMODE_WRITE, OTF2_CHUNK_SIZE_MIN,
        OTF2_CHUNK_SIZE_DEFINITIONS_DEFAULT, OTF2_SUBSTRATE_POSIX, OTF2_COMPRESSION_NONE));
    OTF2_Archive_SetFlushCallbacks(otf2.archive, &flushing, NULL);
    OTF2_Archive_SetMemoryCallbacks(otf2.archive, &memory, NULL);
    OTF2_Archive_SetSerialCollectiveCallbacks(otf2.archive);
    OTF2_Archive_SetCreator(otf2.archive, "Reprise");
    OTF2_Archive_OpenEvtFiles(otf2.archive);
    const uint64_t start = export_walk(summary, &(exporter_t){write_mark, write_episode, &otf2});
    close_locations(&otf2);

    otf2.definitions = must_have(OTF2_Archive_GetGlobalDefWriter(otf2.archive));
    OTF2_GlobalDefWriter_WriteClockProperties(otf2.definitions, 1000000000, 0, otf2.end + 1,
                                              0 == start ? OTF2_UNDEFINED_TIMESTAMP : start);
    define_regions(&otf2);
    define_locations(&otf2);
    define_comms(&otf2);
    OTF2_Archive_Close(otf2.archive);
    free(otf2.locations);
}

#endif
