#include "tools/reprise/any_info.h"

#include <dirent.h>
#include <errno.h>

#include "lib/log/names.h"

#define ADVICE "Name the directory that `reprise record` wrote to."

bool any_info_read(log_info_t *info, const char *directory, log_error_t *error)
{
    struct dirent **entries = NULL;
    const int count = scandir(directory, &entries, NULL, versionsort);
    bool is_found = false;

    if (count < 0) {
        return log_refuse(error, LOG_UNREADABLE, "cannot read %s: %s. " ADVICE, directory,
                          strerror(errno));
    }
    log_refuse(error, LOG_MISSING, "%s holds no recording. " ADVICE, directory);
    for (int i = 0; i < count; i++) {
        const int rank = log_number_after("rank-", entries[i]->d_name);
        is_found = is_found || (rank >= 0 && log_info_read(info, directory, rank, error));
        free(entries[i]);
    }
    free((void *) entries);
    return is_found;
}
