/* A PMIx server that presents a whole job to the one rank of it that runs. */
#pragma once

#include "tools/reprise/alone_job.h"

/* Writes the variables that the rank needs to the socket `lifeline`, each NAME=VALUE ended by a
 * zero byte and the whole by an empty one. Then serves until every holder of the socket's other
 * end has closed it. On failure, says why and writes nothing. */
void alone_server_run(const alone_job_t *job, int lifeline);
