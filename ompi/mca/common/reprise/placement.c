#include "ompi/mca/common/reprise/common.h"

#include "lib/log/placement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/report.h"
#include "ompi/mca/common/reprise/compat_runtime.h"

static void add_text(FILE *placement, reprise_subject_t subject, const char *key)
{
    char *text = reprise_runtime_text(subject, key);
    if (NULL != text) {
        (void) fprintf(placement, "%s=%s%c", key, text, '\0');
        free(text);
    }
}

static void add_number(FILE *placement, reprise_subject_t subject, const char *key)
{
    uint32_t number = 0;
    if (reprise_runtime_number(subject, key, &number)) {
        (void) fprintf(placement, "%s=%" PRIu32 "%c", key, number, '\0');
    }
}

char *reprise_placement_describe(size_t *length)
{
    char *bytes = NULL;
    FILE *placement = reprise_must_have(open_memstream(&bytes, length));

    add_text(placement, REPRISE_ABOUT_RANK, REPRISE_PLACEMENT_HOST);
    add_number(placement, REPRISE_ABOUT_RANK, REPRISE_PLACEMENT_NODE);
    add_text(placement, REPRISE_ABOUT_RANK, REPRISE_PLACEMENT_LOCALITY);
    add_number(placement, REPRISE_ABOUT_RANK, REPRISE_PLACEMENT_APP);
    add_number(placement, REPRISE_ABOUT_JOB, REPRISE_PLACEMENT_UNIVERSE);
    add_text(placement, REPRISE_ABOUT_JOB, REPRISE_PLACEMENT_MAPPING);
    for (char **variable = environ; NULL != *variable; variable++) {
        if (reprise_placement_keeps(*variable)) {
            (void) fprintf(placement, "%s%c", *variable, '\0');
        }
    }
    return reprise_must_have(0 == fclose(placement) ? bytes : NULL);
}
