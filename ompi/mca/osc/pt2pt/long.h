/* The general path of an operation: any size, any datatypes. */
#pragma once

#include "ompi/mca/osc/pt2pt/call.h"

/* Checks the call and starts a sendreq for it. */
int pt2pt_issue_long(ompi_win_t *win, const pt2pt_call_t *call);
