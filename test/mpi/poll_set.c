/* recv_ring.c by itself, with more rings in use than it polls. It needs no launcher. */
#include "ompi/mca/pml/custom/recv_ring.h"

#include "lib/base/report.h"
#include "test/mpi/check.h"

enum {
    WRITERS = CUSTOM_MOST_POLLED + 4,
    SELF = WRITERS,
    AREA = CUSTOM_SMALLEST_PAYLOAD_AREA,
    FIFO_SIZE = sizeof(custom_fifo_t) + sizeof(custom_ring_t) + AREA,
};

static custom_peer_t peers[WRITERS + 1];
static union {
    custom_control_block_t block;
    char room[sizeof(custom_control_block_t) + WRITERS];
} control;

custom_peer_t *custom_peer_named(uint64_t name)
{
    return &peers[name];
}

void reprise_fatal(const char *format, ...)
{
    (void) fprintf(stderr, "%s\n", format);
    abort();
}

/* Every ring has been used, and is empty. */
static void open_rings(void)
{
    static _Alignas(custom_fifo_t) char fifos[WRITERS][FIFO_SIZE];

    custom_recv_rings_init(&control.block, fifos[0], WRITERS, FIFO_SIZE, AREA);
    for (int i = 0; i <= SELF; i++) {
        custom_fifo_t *fifo =
            SELF == i ? custom_recv_ring_open_self(&peers[i]) : (custom_fifo_t *) (void *) fifos[i];
        fifo->writer_name = (uint64_t) i;
        peers[i].shm.writer = custom_ring_writer(custom_fifo_ring(fifo), AREA);
    }
    memset(control.block.pending, CUSTOM_FIFO_PENDING, WRITERS);
    custom_recv_rings_scan_pending();
}

/* As a writer does that sees too late that its ring is no longer polled. */
static void write_without_doorbell(custom_peer_t *peer)
{
    CHECK(NULL != custom_ring_reserve(&peer->shm.writer, 0));
    custom_ring_publish(&peer->shm.writer, &(custom_packet_t){0}, 0);
}

/* Returns the number of packets. */
static int poll_once(void)
{
    int count = 0;

    if (custom_doorbell_is_rung()) {
        custom_recv_rings_scan_pending();
    }
    for (size_t place = 0; place < custom_poll_set.count; place++) {
        custom_ring_reader_t *reader = &custom_poll_set.rings[place]->reader;
        const custom_slot_t *slot = custom_ring_peek(reader);
        if (NULL != slot) {
            custom_ring_consume(reader, slot);
            count++;
        }
    }
    return count;
}

static void no_packet_is_slept_on(void)
{
    for (int i = 0; i <= SELF; i++) {
        CHECK(custom_recv_rings_prepare_to_sleep());
        custom_recv_rings_resume_polling();
        write_without_doorbell(&peers[i]);
        CHECK(!custom_recv_rings_prepare_to_sleep() && 1 == poll_once());
    }
}

static void busy_rings_come_back_after_eviction(void)
{
    for (int i = 0; i <= SELF; i++) {
        write_without_doorbell(&peers[i]);
    }
    for (int i = 0; i < 3 * WRITERS; i++) {
        custom_recv_rings_fallback_poll();
    }
    const int first = poll_once();
    CHECK(CUSTOM_MOST_POLLED == first && WRITERS + 1 == first + poll_once());
}

static void a_disconnected_peer_keeps_nobody_awake(void)
{
    peers[0].disconnected = true;
    custom_recv_ring_reset(&peers[0]);
    custom_ring_reset_writer(&peers[0].shm.writer);
    write_without_doorbell(&peers[0]);
    CHECK(custom_recv_rings_prepare_to_sleep());
}

int main(void)
{
    open_rings();
    busy_rings_come_back_after_eviction();
    no_packet_is_slept_on();
    a_disconnected_peer_keeps_nobody_awake();
    custom_recv_rings_finalize();
    return 0;
}
