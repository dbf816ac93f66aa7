#include "ompi/mca/pml/custom/pml_custom.h"

#include "opal/mca/base/mca_base_var.h"

#include "lib/base/report.h"
#include "ompi/mca/pml/custom/shm.h"

static const struct {
    const char *name;
    mca_base_var_type_t type;
    void *storage;
    const char *help;
} parameters[] = {
    {"priority", MCA_BASE_VAR_TYPE_INT, &custom.parameters.priority,
     "Priority among the PMLs that are named"},
    {"shared_memory", MCA_BASE_VAR_TYPE_BOOL, &custom.parameters.shared_memory,
     "Use shared-memory rings within a node. A btl list without vader or sm also turns them off"},
    {"tcp_link", MCA_BASE_VAR_TYPE_BOOL, &custom.parameters.tcp_link,
     "Use our own TCP link where Open MPI would use btl/tcp. A protected job always does"},
    {"ring_size", MCA_BASE_VAR_TYPE_SIZE_T, &custom.parameters.ring_size,
     "Bytes of payload that each ring holds, a power of two. 0 chooses from the cache size and the "
     "number of ranks on the node"},
    {"single_copy_min", MCA_BASE_VAR_TYPE_SIZE_T, &custom.parameters.single_copy_min,
     "Smallest message for a single copy, in bytes"},
    {"eager_limit", MCA_BASE_VAR_TYPE_SIZE_T, &custom.parameters.eager_limit,
     "Largest message that is sent before its receive is posted, in bytes"},
    {"unexpected_limit", MCA_BASE_VAR_TYPE_SIZE_T, &custom.parameters.unexpected_limit,
     "Bytes that a rank holds of messages that it has not received yet. Each peer gets an equal "
     "share, of at least 256 KiB; beyond its share, a send waits for its receive"},
    {"dump_after", MCA_BASE_VAR_TYPE_UNSIGNED_INT, &custom.parameters.dump_after,
     "Print the pending sends and receives of a rank that has waited this many seconds with no "
     "traffic. 0 never does"},
    {"report", MCA_BASE_VAR_TYPE_BOOL, &custom.parameters.report,
     "Print each rank's counters in MPI_Finalize"},
};

static const reprise_counter_entry_t counters[] = {
    {"messages_sent", &custom.counters.messages_sent, "Messages sent"},
    {"messages_received", &custom.counters.messages_received, "Messages matched with a receive"},
    {"unexpected_messages", &custom.counters.unexpected_messages,
     "Messages that arrived before their receive"},
    {"rendezvous_sends", &custom.counters.rendezvous_sends, "Sends that waited for their receive"},
    {"batched_sends", &custom.counters.batched_sends, "Sends that shared a packet with others"},
    {"gathered_sends", &custom.counters.gathered_sends,
     "Sends that waited to share a write to a socket with others"},
    {"credit_stalls", &custom.counters.credit_stalls,
     "Sends that waited only because the receiver held too many unexpected bytes"},
    {"single_copies", &custom.counters.single_copies,
     "Messages, puts and gets copied straight between two processes"},
    {"split_copies", &custom.counters.split_copies,
     "Puts and gets of which the target copied a part"},
    {"staged_copies", &custom.counters.staged_copies,
     "Puts and gets that origin and target copied through a ring"},
    {"puts", &custom.counters.puts, "Messages written to the receive buffer by a BTL's put"},
    {"shm_peers", &custom.counters.shm_peers, "Processes sent to through shared memory"},
    {"btl_peers", &custom.counters.btl_peers, "Processes sent to through a BTL"},
    {"tcp_peers", &custom.counters.tcp_peers, "Processes reached by the TCP link"},
    {"sleeps", &custom.counters.sleeps, "Times that a wait slept on an oversubscribed node"},
    {0},
};

static void register_single_copy(const mca_base_component_t *component)
{
    static const mca_base_var_enum_value_t values[] = {
        {CUSTOM_NEVER, "never"}, {CUSTOM_AUTO, "auto"}, {CUSTOM_ALWAYS, "always"}, {0, NULL}};
    mca_base_var_enum_t *names = NULL;

    if (OPAL_SUCCESS == mca_base_var_enum_create("single_copy", values, &names)) {
        (void) mca_base_component_var_register(
            component, "single_copy",
            "When the kernel copies a large message, put or get straight between two processes of "
            "a node. auto does unless the other process is waiting in MPI, and two copies at once "
            "have proved faster",
            MCA_BASE_VAR_TYPE_INT, names, 0, 0, OPAL_INFO_LVL_4, MCA_BASE_VAR_SCOPE_READONLY,
            &custom.parameters.single_copy);
        OBJ_RELEASE(names);
    }
}

void custom_parameters_register(const mca_base_component_t *component)
{
    custom.parameters = (custom_parameters_t){
        .priority = 100,
        .shared_memory = true,
        .tcp_link = true,
        .single_copy = CUSTOM_AUTO,
        .single_copy_min = 64 << 10,
        .eager_limit = 64 << 10,
        .unexpected_limit = 64 << 20,
    };
    for (size_t i = 0; i < sizeof parameters / sizeof *parameters; i++) {
        (void) mca_base_component_var_register(component, parameters[i].name, parameters[i].help,
                                               parameters[i].type, NULL, 0, 0, OPAL_INFO_LVL_4,
                                               MCA_BASE_VAR_SCOPE_READONLY, parameters[i].storage);
    }
    register_single_copy(component);
    reprise_counters_register(component, counters);
}

void custom_parameters_check(void)
{
    const size_t ring = custom.parameters.ring_size;
    if (0 != ring && (ring < CUSTOM_SMALLEST_PAYLOAD_AREA || ring > CUSTOM_LARGEST_PAYLOAD_AREA ||
                      0 != (ring & (ring - 1)))) {
        reprise_fatal("pml_custom_ring_size is %zu. Give a power of two from %d to %d, or 0 to "
                      "have it chosen.",
                      ring, CUSTOM_SMALLEST_PAYLOAD_AREA, CUSTOM_LARGEST_PAYLOAD_AREA);
    }
}

void custom_counters_print(const mca_base_component_t *component)
{
    reprise_counters_print(component, counters);
}
