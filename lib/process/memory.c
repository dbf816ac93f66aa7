#include "lib/process/memory.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/sizes.h"
#include "lib/base/text.h"
#include "lib/base/times.h"

enum { KIB = 1024 };

/* The two versions of control groups name the same things differently. */
typedef struct {
    const char *controllers; /* as between the colons of /proc/self/cgroup */
    const char *mount, *limit, *usage, *active_cache, *inactive_cache;
} hierarchy_t;

static const hierarchy_t hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "},
};

/* A worker may hold a stream that another thread waits for, with libc's list of streams locked. So
 * nothing here uses stdio. */
static int open_in(const char *directory, const char *name, int flags)
{
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", directory, name);
    return length < (int) sizeof path ? open(path, flags | O_CLOEXEC) : -1;
}

/* The caller frees the text. It is NULL if the file cannot be read. */
static char *read_text(const char *directory, const char *name)
{
    enum { MOST_BYTES = 64 * KIB };
    const int fd = open_in(directory, name, O_RDONLY);
    size_t length = 0;

    if (fd < 0) {
        return NULL;
    }
    char *text = malloc(MOST_BYTES + 1);
    if (NULL != text) {
        for (ssize_t got; (got = read(fd, text + length, MOST_BYTES - length)) > 0;) {
            length += (size_t) got;
        }
        text[length] = '\0';
    }
    (void) close(fd);
    return text;
}

/* The number after `label` on the first line that begins with it. */
static int64_t read_number(const char *directory, const char *name, const char *label,
                           int64_t otherwise)
{
    char *text = read_text(directory, name);
    int64_t number = otherwise;

    for (char *rest = text, *line; NULL != (line = strsep(&rest, "\n"));) {
        if (reprise_starts_with(line, label)) {
            char *end = NULL;
            number = strtoll(line + strlen(label), &end, 10);
            number = line + strlen(label) == end ? otherwise : number;
            break;
        }
    }
    free(text);
    return number;
}

typedef struct {
    char path[32];
} directory_t;

static directory_t directory_of(pid_t process)
{
    directory_t directory;
    (void) snprintf(directory.path, sizeof directory.path, "/proc/%d", process);
    return directory;
}

int memory_oom_score(pid_t process)
{
    return (int) read_number(directory_of(process).path, "oom_score_adj", "", 0);
}

void memory_set_oom_score(pid_t process, int score)
{
    const int fd = open_in(directory_of(process).path, "oom_score_adj", O_WRONLY);
    char text[16];

    if (fd >= 0) {
        (void) !write(fd, text, (size_t) snprintf(text, sizeof text, "%d", score));
        (void) close(fd);
    }
}

static void apply_group(memory_room_t *room, const hierarchy_t *hierarchy, const char *group)
{
    const int64_t limit = read_number(group, hierarchy->limit, "", -1);

    if (limit >= 0) {
        /* The kernel drops cached files before it kills. */
        const int64_t used = read_number(group, hierarchy->usage, "", 0) -
                             read_number(group, "memory.stat", hierarchy->active_cache, 0) -
                             read_number(group, "memory.stat", hierarchy->inactive_cache, 0);
        room->total = reprise_min(room->total, (uint64_t) limit);
        room->available = reprise_min(room->available,
                                      (uint64_t) limit - (used < 0 ? 0 : reprise_min(used, limit)));
    }
}

/* A scheduler may put its limit on any of the groups above the process's. */
static void apply_hierarchy(memory_room_t *room, const hierarchy_t *hierarchy, const char *root,
                            const char *own_group)
{
    const size_t top = strlen(root) + strlen(hierarchy->mount);
    char group[PATH_MAX];

    (void) snprintf(group, sizeof group, "%s%s%s/", root, hierarchy->mount, own_group);
    for (char *slash; NULL != (slash = strrchr(group, '/')) && slash >= group + top;) {
        *slash = '\0';
        apply_group(room, hierarchy, group);
    }
}

static uint64_t machine_bytes(const char *root, const char *memory, const char *swap)
{
    const int64_t size = read_number(root, "proc/meminfo", memory, -1);
    const int64_t swap_size = read_number(root, "proc/meminfo", swap, 0);
    return size < 0 ? UINT64_MAX : KIB * (uint64_t) (size + swap_size);
}

memory_room_t memory_room(const char *root)
{
    memory_room_t room = {machine_bytes(root, "MemTotal:", "SwapTotal:"),
                          machine_bytes(root, "MemAvailable:", "SwapFree:")};
    char *groups = read_text(root, "proc/self/cgroup");

    for (char *rest = groups, *line; NULL != (line = strsep(&rest, "\n"));) {
        const char *colon = line + strcspn(line, ":");
        for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++) {
            if (reprise_starts_with(colon, hierarchies[i].controllers)) {
                apply_hierarchy(&room, &hierarchies[i], root,
                                colon + strlen(hierarchies[i].controllers));
            }
        }
    }
    free(groups);
    return room;
}

uint64_t memory_private(pid_t process)
{
    const directory_t directory = directory_of(process);
    return KIB * (read_number(directory.path, "status", "RssAnon:", 0) +
                  read_number(directory.path, "status", "VmSwap:", 0));
}

/* In nanoseconds. It is the median of three batches, since one may meet a stall. */
static uint64_t time_of_new_page(size_t page_size)
{
    enum { BATCHES = 3, PAGES = 16 };
    const size_t size = PAGES * page_size;
    char *pages =
        mmap(NULL, BATCHES * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t times[BATCHES];

    if (MAP_FAILED == pages) {
        return 0;
    }
    for (size_t i = 0; i < BATCHES; i++) {
        const int64_t begun = reprise_raw_clock(CLOCK_THREAD_CPUTIME_ID);
        memset(pages + i * size, 1, size);
        times[i] = (uint64_t) (reprise_raw_clock(CLOCK_THREAD_CPUTIME_ID) - begun) / PAGES;
    }
    (void) munmap(pages, BATCHES * size);
    return reprise_max(reprise_min(times[0], times[1]),
                       reprise_min(reprise_max(times[0], times[1]), times[2]));
}

uint64_t memory_copy_us(pid_t process)
{
    /* The job goes by the worst of its ranks, so the upper bound keeps one from delaying all. */
    enum { LEAST_NS = 2000, MOST_NS = 16000 };
    const size_t page_size = (size_t) getpagesize();
    const uint64_t each = reprise_min(MOST_NS, reprise_max(LEAST_NS, time_of_new_page(page_size)));

    return memory_private(process) / page_size * each / 1000;
}
