#pragma once

#include <stddef.h>
#include <stdint.h>

/* XXH3 of a long payload, with the widest instructions that this processor has. */
uint64_t payload_hash(const void *data, size_t length);
uint64_t payload_hash_seeded(const void *data, size_t length, uint64_t seed);
