/* Each job locks a byte of its own for reading, and then looks for locks on any other. Of two jobs
 * that do so at once, at least one sees the other. */
#include "lib/log/ownership.h"

#include <fcntl.h>
#include <unistd.h>

/* A length of 0 reaches to the end. */
static bool is_locked(int directory, off_t start, off_t length)
{
    struct flock probe = {.l_type = F_WRLCK, .l_start = start, .l_len = length};
    return 0 == fcntl(directory, F_OFD_GETLK, &probe) && F_UNLCK != probe.l_type;
}

bool log_claim(const char *directory, uint64_t job)
{
    const int held = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const struct flock own = {.l_type = F_RDLCK, .l_start = (off_t) (job >> 2) + 1, .l_len = 1};

    /* What is wrong with a directory that cannot be opened is reported when it is used. */
    if (held >= 0 && 0 == fcntl(held, F_OFD_SETLK, &own) &&
        (is_locked(held, 0, own.l_start) || is_locked(held, own.l_start + 1, 0))) {
        (void) close(held);
        return false;
    }
    return true;
}
