#include "ompi/mca/pml/custom/shm.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "lib/base/syscall.h"
#include "ompi/mca/common/reprise/modex.h"
#include "ompi/mca/pml/custom/pml_custom.h"
#include "ompi/mca/pml/custom/recv_ring.h"

#define ADDRESS_KEY "reprise.pml.segment"

/* With many ranks on a node, rings shrink so that one rank's payload areas take about this. */
enum { PAYLOAD_AREA_BUDGET = 4 << 20 };

static custom_shm_address_t own;
static char *segment;
static size_t segment_size;

static size_t whole_pages(size_t size)
{
    return reprise_round_up(size, (size_t) sysconf(_SC_PAGESIZE));
}

static size_t control_block_size(size_t fifos)
{
    return whole_pages(sizeof(custom_control_block_t) + fifos);
}

static size_t fifo_size(size_t payload_area_size)
{
    return whole_pages(sizeof(custom_fifo_t) + sizeof(custom_ring_t) + payload_area_size);
}

static size_t choose_payload_area_size(void)
{
    if (0 != custom.parameters.ring_size) {
        return custom.parameters.ring_size;
    }
    const size_t most =
        reprise_min(custom_node_core_cache() / 2, PAYLOAD_AREA_BUDGET / custom_node_ranks());
    size_t size = CUSTOM_SMALLEST_PAYLOAD_AREA;
    while (2 * size <= most) {
        size *= 2;
    }
    return size;
}

/* In another pid namespace the path may lead to some other file, which must not even be opened. */
static int open_segment(const custom_shm_address_t *address)
{
    char path[64];
    struct stat file;

    (void) snprintf(path, sizeof path, "/proc/%d/fd/%d", address->pid, address->descriptor);
    if (0 != stat(path, &file) || file.st_dev != address->device || file.st_ino != address->inode) {
        return -1;
    }
    return open(path, O_RDWR | O_CLOEXEC);
}

/* Allocates the pages first, so that a lack of memory is an error here and not SIGBUS later. */
static void *map_allocated(int descriptor, size_t offset, size_t size)
{
    if (0 != posix_fallocate(descriptor, (off_t) offset, (off_t) size)) {
        return NULL;
    }
    void *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, (off_t) offset);
    return MAP_FAILED == area ? NULL : area;
}

static uint64_t inode_of(const char *path)
{
    struct stat file;
    return 0 == stat(path, &file) ? file.st_ino : 0;
}

static bool is_reachable_by_peers(int descriptor)
{
    struct stat file;
    if (0 != fchmod(descriptor, S_IRUSR | S_IWUSR) || 0 != fstat(descriptor, &file)) {
        return false;
    }
    own.device = file.st_dev;
    own.inode = file.st_ino;
    /* A protected rank's getpid stays the same in every process. */
    own.pid = (pid_t) RAW(SYS_getpid, 0);
    own.descriptor = descriptor;
    own.realm.user = geteuid();
    own.realm.user_namespace = inode_of("/proc/self/ns/user");
    own.realm.pid_namespace = inode_of("/proc/self/ns/pid");

    const int again = open_segment(&own);
    return again >= 0 && 0 == close(again) && 1 == prctl(PR_GET_DUMPABLE);
}

static bool make_shared_segment(size_t fifos)
{
    const size_t size = control_block_size(fifos) + fifos * fifo_size(own.payload_area_size);
    if (!reprise_fits_file_limit(size)) {
        return false;
    }
    const int descriptor = memfd_create(REPRISE_RINGS_NAME, MFD_CLOEXEC);
    if (descriptor < 0) {
        return false;
    }
    void *area = MAP_FAILED;
    if (is_reachable_by_peers(descriptor) && 0 == ftruncate(descriptor, (off_t) size) &&
        0 == posix_fallocate(descriptor, 0, (off_t) control_block_size(fifos))) {
        area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    }
    if (MAP_FAILED == area) {
        close(descriptor);
        return false;
    }
    custom_node_keep_near(area, size);
    segment = area;
    segment_size = size;
    own.fifos = fifos;
    return true;
}

static void make_rings(bool wanted)
{
    own = (custom_shm_address_t){.payload_area_size = choose_payload_area_size()};
    if (wanted && make_shared_segment(custom_node_ranks())) {
        custom_recv_rings_init((custom_control_block_t *) segment,
                               segment + control_block_size(own.fifos), own.fifos,
                               fifo_size(own.payload_area_size), own.payload_area_size);
    } else {
        custom_recv_rings_init(NULL, NULL, 0, 0, own.payload_area_size);
    }
}

void custom_shm_init(bool wanted)
{
    make_rings(wanted);
    if (!reprise_modex_publish(ADDRESS_KEY, &own, sizeof own)) {
        reprise_fatal(
            "PMIx refused this rank's address. Check that the launcher matches Open MPI.");
    }
}

static void drop_segment(void)
{
    if (0 != own.fifos) {
        munmap(segment, segment_size);
        close(own.descriptor);
    }
}

void custom_shm_replace(bool wanted, custom_shm_address_t *address)
{
    drop_segment();
    make_rings(wanted);
    *address = own;
}

void custom_shm_finalize(void)
{
    custom_recv_rings_finalize();
    drop_segment();
}

bool custom_shm_covers(const ompi_proc_t *proc)
{
    return proc == ompi_proc_local() ||
           (0 != own.fifos && OPAL_PROC_ON_LOCAL_NODE(proc->super.proc_flags) &&
            proc->super.proc_name.jobid == OPAL_PROC_MY_NAME.jobid);
}

bool custom_shm_covers_node(ompi_proc_t **procs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        custom_shm_address_t address = own;
        if (procs[i] != ompi_proc_local() && custom_shm_covers(procs[i]) &&
            (!reprise_modex_fetch(procs[i], ADDRESS_KEY, &address, sizeof address) ||
             0 == address.fifos || 0 != memcmp(&address.realm, &own.realm, sizeof own.realm))) {
            return false;
        }
    }
    return 0 != own.fifos;
}

static bool map_fifo(custom_shm_link_t *link, const custom_shm_address_t *address)
{
    const size_t size = fifo_size(address->payload_area_size);
    const int descriptor = open_segment(address);
    if (descriptor < 0) {
        return false;
    }
    link->fifo = map_allocated(descriptor,
                               control_block_size(address->fifos) + link->fifo_index * size, size);
    link->control = map_allocated(descriptor, 0, control_block_size(address->fifos));
    link->writer.payload_area_size = address->payload_area_size;
    close(descriptor);
    return NULL != link->fifo && NULL != link->control;
}

static void start_writing(custom_peer_t *peer, size_t payload_area_size)
{
    peer->shm.writer = custom_ring_writer(custom_fifo_ring(peer->shm.fifo), payload_area_size);
    peer->piece = payload_area_size / CUSTOM_RING_PARTS;
}

bool custom_shm_attach(custom_peer_t *peer, const custom_shm_address_t *address, size_t local_rank)
{
    custom_shm_link_t *link = &peer->shm;

    link->fifo_index = local_rank;
    if (address->fifos != own.fifos || local_rank >= own.fifos || !map_fifo(link, address)) {
        custom_shm_unmap(peer);
        return false;
    }
    link->fifo->writer_name = custom_name_of(ompi_proc_local());
    link->pid = CUSTOM_NEVER == custom.parameters.single_copy ? 0 : address->pid;
    custom.counters.shm_peers++;
    start_writing(peer, address->payload_area_size);
    return true;
}

bool custom_shm_connect(custom_peer_t *peer)
{
    custom_shm_address_t address;

    if (peer->proc == ompi_proc_local()) {
        peer->shm.fifo = custom_recv_ring_open_self(peer);
        start_writing(peer, own.payload_area_size);
        return true;
    }
    return custom_shm_covers(peer->proc) &&
           reprise_modex_fetch(peer->proc, ADDRESS_KEY, &address, sizeof address) &&
           custom_shm_attach(peer, &address, (size_t) opal_process_info.my_local_rank);
}

void custom_shm_unmap(custom_peer_t *peer)
{
    if (peer->proc != ompi_proc_local()) {
        if (NULL != peer->shm.fifo) {
            __atomic_store_n(&peer->shm.fifo->writer_has_left, true, __ATOMIC_RELEASE);
            munmap(peer->shm.fifo, fifo_size(peer->shm.writer.payload_area_size));
        }
        if (NULL != peer->shm.control) {
            munmap(peer->shm.control, control_block_size(own.fifos));
        }
    }
    free(peer->shm.choosers);
    peer->shm = (custom_shm_link_t){0};
}

bool custom_shm_has_left(const custom_peer_t *peer)
{
    return NULL != peer->recv_ring &&
           0 != __atomic_load_n(&peer->recv_ring->fifo->writer_has_left, __ATOMIC_ACQUIRE);
}

void custom_shm_ring_doorbell(const custom_shm_link_t *link)
{
    custom_control_block_t *control = link->control;
    if (NULL == control) {
        custom_recv_ring_poll_self();
        return;
    }
    /* Both pair with the exchanges in custom_recv_rings_scan_pending, so that an owner who sees the
     * pending flag also sees the packet. */
    __atomic_store_n(&control->pending[link->fifo_index], CUSTOM_FIFO_PENDING, __ATOMIC_RELEASE);
    if (CUSTOM_DOORBELL_ASLEEP ==
        __atomic_exchange_n(&control->doorbell, CUSTOM_DOORBELL_RUNG, __ATOMIC_SEQ_CST)) {
        syscall(SYS_futex, &control->doorbell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}
