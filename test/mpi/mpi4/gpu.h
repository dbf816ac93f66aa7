/* The mock GPU's memory. Nothing is mapped there, so the processor faults if it touches any. */
#pragma once

#include <stdint.h>

#define GPU_START UINT64_C(0x100000000000)
#define GPU_SIZE UINT64_C(0x100000)
