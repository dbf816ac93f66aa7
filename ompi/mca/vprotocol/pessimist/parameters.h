#pragma once

#include "ompi/mca/vprotocol/pessimist/engine/engine.h"

/* Fills in pessimist.parameters. */
int parameters_register(const mca_base_component_t *component);
