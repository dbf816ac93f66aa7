/* accelerator/mock: makes Open MPI 5 believe in a GPU, whose memory is the range in gpu.h. */
#include "opal_config.h"

#include "opal/mca/accelerator/accelerator.h"

#include "test/mpi/mpi4/gpu.h"

extern opal_accelerator_base_module_t opal_accelerator_null_module;

static int check_address(const void *address, int *device, uint64_t *flags)
{
    *device = 0;
    *flags = 0;
    return (uintptr_t) address - GPU_START < GPU_SIZE;
}

static opal_accelerator_base_module_t *init(void)
{
    static opal_accelerator_base_module_t module;
    module = opal_accelerator_null_module;
    module.check_addr = check_address;
    return &module;
}

static void finalize(opal_accelerator_base_module_t *module)
{
    (void) module;
}

opal_accelerator_base_component_t mca_accelerator_mock_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "mock"},
    .accelerator_init = init,
    .accelerator_finalize = finalize,
};
