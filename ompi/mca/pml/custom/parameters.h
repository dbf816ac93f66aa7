/* MCA parameters and MPI_T counters. */
#pragma once

#include "ompi/mca/pml/custom/custom.h"

void custom_parameters_register(const mca_base_component_t *component);
/* Ends the job, naming the parameter, if one has a value that cannot work. */
void custom_parameters_check(void);
void custom_counters_print(const mca_base_component_t *component);
