#include "tools/reprise/launcher.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "lib/base/text.h"
#include "lib/base/tree.h"
#include "lib/log/error.h"
#include "lib/supervisor/process.h"
#include "tools/reprise/capture.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/verb.h"

#define ANSWER "reprise-host-answers"
#define BLANKS " \t\r\n"

enum { PROBE_SECONDS = 20, PROBES_AT_ONCE = 32 };

typedef enum {
    ABOUT_OTHER,
    ABOUT_HOSTS,
    ABOUT_HOSTFILE,
    ABOUT_RANKS,
    ABOUT_DAEMONS, /* how mpirun reaches a host, so a probe needs it too */
} topic_t;

typedef struct {
    const char *names; /* without their dashes, of which mpirun takes one or two */
    topic_t topic;
    size_t arguments;
} mpirun_option_t;

static const mpirun_option_t *option_named(const char *word)
{
    static const mpirun_option_t options[] = {
        {"H,host", ABOUT_HOSTS, 1},
        {"hostfile,machinefile,default-hostfile", ABOUT_HOSTFILE, 1},
        {"n,np,c", ABOUT_RANKS, 1},
        {"mca,gmca,omca,prtemca,pmixmca,gpmixmca", ABOUT_DAEMONS, 2},
        {"prefix,launch-agent,tune,am", ABOUT_DAEMONS, 1},
        {"allow-run-as-root,noprefix", ABOUT_DAEMONS, 0},
        {NULL, ABOUT_OTHER, 0},
    };
    const mpirun_option_t *option = options;

    while (NULL != option->names &&
           ('-' != *word || !list_has(option->names, word + strspn(word, "-")))) {
        option++;
    }
    return option;
}

static void add_owned(words_t *words, char *word)
{
    words->items = must_have(reallocarray(words->items, words->count + 2, sizeof(char *)));
    words->items[words->count++] = word;
    words->items[words->count] = NULL;
}

static void add(words_t *words, const char *word)
{
    add_owned(words, log_format("%s", word));
}

static void add_all(words_t *words, char *const *first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        add(words, first[i]);
    }
}

static bool has(const words_t *words, const char *word)
{
    for (size_t i = 0; i < words->count; i++) {
        if (0 == strcmp(word, words->items[i])) {
            return true;
        }
    }
    return false;
}

void words_free(words_t *words)
{
    for (size_t i = 0; i < words->count; i++) {
        free(words->items[i]);
    }
    free(words->items);
    *words = (words_t){0};
}

static bool is_mpirun(const char *word)
{
    static const char *const names[] = {"mpirun", "mpiexec", "orterun", "prterun", NULL};
    return reprise_starts_with_any(basename(word), names);
}

/* Takes the option at `words`, and returns how many words that was, or 0 if it is the program. Of
 * an option that is not in the table, one word that follows is taken for its argument. */
static size_t take_option(words_t *command, char **words)
{
    if (NULL == words[0] || '-' != *words[0]) {
        return 0;
    }
    const char *equals = strchrnul(words[0], '=');
    char *name = log_format("%.*s", (int) (equals - words[0]), words[0]);
    const mpirun_option_t *option = option_named(name);
    size_t count = 1 + option->arguments;

    if ('\0' != *equals && 1 == option->arguments) {
        add_owned(command, name);
        add(command, equals + 1);
        return 1;
    }
    if (ABOUT_OTHER == option->topic && NULL != words[1] && '-' != *words[1]) {
        count += 0 != strcmp(basename(words[1]), "reprise");
    }
    for (size_t i = 1; i < count; i++) {
        if (NULL == words[i]) {
            usage_error("mpirun's %s lacks its value.", name);
        }
    }
    free(name);
    add_all(command, words, count);
    return count;
}

/* The place of the first argument of the next such option after `place`, or 0. */
static size_t next_about(const launcher_t *launcher, topic_t topic, size_t place)
{
    for (size_t i = MAX(place, launcher->first_option); i < launcher->end_of_options; i++) {
        if (option_named(launcher->command.items[i])->topic == topic) {
            return i + 1;
        }
    }
    return 0;
}

/* The lines of a hostfile, or the items of a list. */
static words_t entries_at(const launcher_t *launcher, topic_t topic, size_t place)
{
    char *argument = launcher->command.items[place];
    const bool is_list = ABOUT_HOSTS == topic;
    FILE *file = is_list ? fmemopen(argument, strlen(argument), "r") : fopen(argument, "re");
    words_t entries = {0};
    char *entry = NULL;
    size_t size = 0;

    while (NULL != file && getdelim(&entry, &size, is_list ? ',' : '\n', file) > 0) {
        add_owned(&entries, log_format("%.*s", (int) strcspn(entry, is_list ? "," : "\n"), entry));
    }
    if (NULL == file || 0 != ferror(file)) {
        die("cannot read %s: %s. Give a hostfile, with a host on each line.", argument,
            strerror(errno));
    }
    (void) fclose(file);
    free(entry);
    return entries;
}

/* The host in "node7 slots=4" or "node7:4". It is empty for a comment, an exclusion ("^node7") and
 * a place in the allocation ("+n7"). The caller frees it. */
static char *host_of(const char *entry)
{
    entry += strspn(entry, BLANKS);
    const bool is_ipv6 = strchr(entry, ':') != strrchr(entry, ':');
    const size_t length = strcspn(entry, is_ipv6 ? BLANKS "#" : BLANKS "#:");
    return log_format("%.*s", NULL != strchr("^!+", *entry) ? 0 : (int) length, entry);
}

static void collect_hosts(launcher_t *launcher, topic_t topic)
{
    for (size_t place = 0; 0 != (place = next_about(launcher, topic, place));) {
        words_t entries = entries_at(launcher, topic, place);
        for (size_t i = 0; i < entries.count; i++) {
            char *host = host_of(entries.items[i]);
            if ('\0' != *host && !has(&launcher->hosts, host)) {
                add(&launcher->hosts, host);
            }
            free(host);
        }
        words_free(&entries);
    }
}

static void give_hostfile(launcher_t *launcher, const char *hostfile)
{
    const size_t own = next_about(launcher, ABOUT_HOSTFILE, 0);

    if (0 == launcher->first_option) {
        usage_error("--hosts needs a command with mpirun in it.");
    }
    if (0 == own) {
        add(&launcher->command, "--hostfile");
        add(&launcher->command, hostfile);
        /* They go first, as the last option may have taken the program for its argument. */
        char **options = launcher->command.items + launcher->first_option;
        const size_t count = launcher->end_of_options - launcher->first_option;
        char *const added[] = {options[count], options[count + 1]};
        memmove(options + 2, options, count * sizeof *options);
        memcpy(options, added, sizeof added);
        launcher->end_of_options += 2;
    } else if (0 != strcmp(hostfile, launcher->command.items[own])) {
        usage_error("--hosts is %s, but mpirun is given %s. Leave one of them out.", hostfile,
                    launcher->command.items[own]);
    }
}

launcher_t launcher_open(char **command, const char *hostfile)
{
    launcher_t launcher = {0};

    while (NULL != *command && 0 == launcher.first_option) {
        add(&launcher.command, *command);
        launcher.first_option = is_mpirun(*command++) ? launcher.command.count : 0;
    }
    for (size_t taken = 0; 0 != (taken = take_option(&launcher.command, command));) {
        command += taken;
    }
    launcher.end_of_options = 0 == launcher.first_option ? 0 : launcher.command.count;
    if (NULL != hostfile) {
        give_hostfile(&launcher, hostfile);
    }
    for (; NULL != *command; command++) {
        add(&launcher.command, *command);
    }
    collect_hosts(&launcher, ABOUT_HOSTFILE);
    collect_hosts(&launcher, ABOUT_HOSTS);
    return launcher;
}

void launcher_close(launcher_t *launcher)
{
    if (NULL != launcher->scratch) {
        (void) reprise_remove_tree(launcher->scratch);
    }
    free(launcher->scratch);
    words_free(&launcher->command);
    words_free(&launcher->hosts);
    words_free(&launcher->lost);
}

static capture_t start_probe(const launcher_t *launcher, char *host)
{
    char *const *words = launcher->command.items;
    char *const rest[] = {"--host", host, "-n", "1", "echo", ANSWER};
    words_t probe = {0};

    add_all(&probe, words, launcher->first_option);
    for (size_t place = 0; 0 != (place = next_about(launcher, ABOUT_DAEMONS, place));) {
        add_all(&probe, words + place - 1, 1 + option_named(words[place - 1])->arguments);
    }
    add_all(&probe, rest, sizeof rest / sizeof *rest);
    const capture_t capture = capture_start(probe.items, NULL, PROBE_SECONDS);
    words_free(&probe);
    return capture;
}

static bool has_answered(capture_t probe)
{
    char *output = capture_finish(probe);
    const bool is_there = NULL != strstr(output, ANSWER);

    free(output);
    return is_there;
}

/* Launchers that start together can trip over each other, so a quick failure gets a second try. */
static void probe_some(launcher_t *launcher, char **hosts, size_t count)
{
    capture_t probes[PROBES_AT_ONCE];
    bool answers[PROBES_AT_ONCE];
    bool is_quick[PROBES_AT_ONCE];

    for (size_t i = 0; i < count; i++) {
        probes[i] = start_probe(launcher, hosts[i]);
    }
    for (size_t i = 0; i < count; i++) {
        answers[i] = has_answered(probes[i]);
        is_quick[i] = process_now() + 1000000 < probes[i].deadline;
    }
    for (size_t i = 0; i < count; i++) {
        if (!answers[i] && !(is_quick[i] && has_answered(start_probe(launcher, hosts[i])))) {
            add(&launcher->lost, hosts[i]);
        }
    }
}

void launcher_find_lost_hosts(launcher_t *launcher)
{
    const words_t *hosts = &launcher->hosts;

    words_free(&launcher->lost);
    for (size_t first = 0; hosts->count > 1 && first < hosts->count; first += PROBES_AT_ONCE) {
        probe_some(launcher, hosts->items + first, MIN(PROBES_AT_ONCE, hosts->count - first));
    }
    if (launcher->lost.count == hosts->count) {
        words_free(&launcher->lost);
    }
}

/* The argument at `place` without the lost hosts: a shorter list, or the path of a copy. */
static char *without_lost(launcher_t *launcher, topic_t topic, size_t place)
{
    const bool is_list = ABOUT_HOSTS == topic;
    words_t entries = entries_at(launcher, topic, place);
    char *argument = NULL;
    size_t size = 0;

    if (!is_list) {
        launcher->scratch =
            NULL == launcher->scratch ? make_scratch_directory() : launcher->scratch;
        argument = log_format("%s/hosts-%zu", launcher->scratch, place);
    }
    FILE *file = is_list ? open_memstream(&argument, &size) : fopen(argument, "we");
    for (size_t i = 0, kept = 0; NULL != file && i < entries.count; i++) {
        char *host = host_of(entries.items[i]);
        if (!has(&launcher->lost, host)) {
            (void) fprintf(file, "%s%s%s", is_list && 0 != kept++ ? "," : "", entries.items[i],
                           is_list ? "" : "\n");
        }
        free(host);
    }
    if (NULL == file || 0 != fclose(file)) {
        die("cannot write a list of hosts: %s. Set TMPDIR to a directory with room.",
            strerror(errno));
    }
    words_free(&entries);
    return argument;
}

words_t launcher_command(launcher_t *launcher, unsigned ranks)
{
    char *const *words = launcher->command.items;
    const bool has_losses = 0 != launcher->lost.count;
    words_t command = {0};

    for (size_t i = 0; i < launcher->command.count; i++) {
        const bool follows_option = i > launcher->first_option && i < launcher->end_of_options;
        const topic_t topic = follows_option ? option_named(words[i - 1])->topic : ABOUT_OTHER;
        if (has_losses && i == launcher->first_option && 0 != ranks &&
            0 == next_about(launcher, ABOUT_RANKS, 0)) {
            add(&command, "-n");
            add_owned(&command, log_format("%u", ranks));
        }
        if (has_losses && (ABOUT_HOSTS == topic || ABOUT_HOSTFILE == topic)) {
            add_owned(&command, without_lost(launcher, topic, i));
        } else {
            add(&command, words[i]);
        }
    }
    return command;
}
