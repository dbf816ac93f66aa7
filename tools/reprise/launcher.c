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
    ABOUT_PROGRAM,
} topic_t;

/* An option with its values, or a program with its arguments and the ":" that may end them. */
typedef struct phrase {
    topic_t topic;
    words_t words;
} phrase_t;

typedef struct {
    topic_t topic;
    size_t values;
    const char *names; /* without their dashes, of which mpirun takes one or two */
} mpirun_option_t;

/* Those of Open MPI 4.1 and 5.0, but for --dvm and --display-topo, which have a value only in 5.0.
 * Nothing but this table can tell an option's value from the program. */
static const mpirun_option_t mpirun_options[] = {
    {ABOUT_HOSTS, 1, "H,host"},
    {ABOUT_HOSTFILE, 1, "default-hostfile,hostfile,machinefile"},
    {ABOUT_RANKS, 1, "app,c,n,np"},
    {ABOUT_DAEMONS, 2, "gmca,gomca,gpmixmca,mca,omca,pmixmca,prtemca"},
    {ABOUT_DAEMONS, 1, "am,amca,launch-agent,prefix,tune"},
    {ABOUT_DAEMONS, 0, "allow-run-as-root,noprefix"},
    {ABOUT_OTHER, 1,
     "N,add-host,add-hostfile,arch,bind-to,cartofile,cf,cpu-list,cpu-set,cpus-per-proc,"
     "cpus-per-rank,debugger,display,file,forward-signals,hnp,initial-errhandler,keepalive,"
     "map-by,max-restarts,max-vm-size,memory-alloc-kinds,npernode,npersocket,ompi-server,"
     "output,output-directory,output-filename,path,personality,ppr,preload-files,pset,"
     "rank-by,rankfile,report-events,report-pid,report-uri,rf,runtime-options,spawn-timeout,"
     "stdin,stream-buffering,timeout,tmpdir,wd,wdir,with-ft,x,xml-file,xterm"},
    {ABOUT_OTHER, 0,
     "V,bind-to-core,bind-to-socket,bycore,bynode,byslot,continuous,d,debug,debug-daemons,"
     "debug-daemons-file,debug-devel,disable-recovery,display-allocation,display-comm,"
     "display-comm-finalize,display-devel-allocation,display-devel-map,display-diffable-map,"
     "display-map,do-not-launch,do-not-resolve,enable-instant-on-support,enable-recovery,"
     "fwd-environment,fwd-mpirun-port,get-stack-traces,h,help,index-argv-by-rank,"
     "leave-session-attached,merge-stderr-to-stdout,no-aggregate-help,nolocal,nooversubscribe,"
     "novm,output-proctable,oversubscribe,p,parsable,parseable,pernode,preload-binary,q,"
     "quiet,report-bindings,report-child-jobs-separately,report-state-on-timeout,s,"
     "set-cwd-to-session-dir,set-sid,show-progress,soft,stop-in-app,stop-in-init,stop-on-exec,"
     "tag-output,timestamp-output,tv,use-hwthread-cpus,use-regexp,v,verbose,version,xml"},
};

static bool has_name_that_starts_with(const mpirun_option_t *option, const char *start)
{
    for (const char *name = option->names; NULL != name; name = strchr(name, ',')) {
        name += ',' == *name;
        if (reprise_starts_with(name, start)) {
            return true;
        }
    }
    return false;
}

/* NULL if it is unknown. Open MPI 5.0 takes any unambiguous start of a name for that name. */
static const mpirun_option_t *option_named(const char *name)
{
    const mpirun_option_t *abbreviated = NULL;
    size_t candidates = 0;

    name += strspn(name, "-");
    for (size_t i = 0; i < sizeof mpirun_options / sizeof *mpirun_options; i++) {
        if (list_has(mpirun_options[i].names, name)) {
            return &mpirun_options[i];
        }
        if (has_name_that_starts_with(&mpirun_options[i], name)) {
            abbreviated = &mpirun_options[i];
            candidates++;
        }
    }
    return 1 == candidates ? abbreviated : NULL;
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

/* Such an option has one value, which is always the second word of its phrase. */
static bool names_hosts(topic_t topic)
{
    return ABOUT_HOSTS == topic || ABOUT_HOSTFILE == topic;
}

static words_t *begin_phrase(launcher_t *launcher, topic_t topic)
{
    launcher->phrases =
        must_have(reallocarray(launcher->phrases, launcher->phrase_count + 1, sizeof(phrase_t)));
    phrase_t *phrase = &launcher->phrases[launcher->phrase_count++];
    *phrase = (phrase_t){.topic = topic};
    return &phrase->words;
}

static size_t count_about(const launcher_t *launcher, topic_t topic)
{
    size_t count = 0;

    for (size_t i = 0; i < launcher->phrase_count; i++) {
        count += topic == launcher->phrases[i].topic;
    }
    return count;
}

/* This and the next two return how many words they have taken. */
static size_t take_program(launcher_t *launcher, char **words)
{
    size_t count = 1;

    while (NULL != words[count] && 0 != strcmp(words[count - 1], ":")) {
        count++;
    }
    add_all(begin_phrase(launcher, ABOUT_PROGRAM), words, count);
    return count;
}

/* It is passed on, unless the next word could be its value as well as the program. */
static size_t take_unknown_option(launcher_t *launcher, char **words)
{
    const char *next = words[1];

    if (NULL == strchr(words[0], '=') && NULL != next && '-' != *next &&
        0 != strcmp(basename(next), "reprise")) {
        usage_error("cannot tell whether %s is the value of mpirun's %s, or the program. Spell out "
                    "each option, write %s=%s for a value, or put -- before the program.",
                    next, words[0], words[0], next);
    }
    add(begin_phrase(launcher, ABOUT_OTHER), words[0]);
    return 1;
}

static size_t take_option(launcher_t *launcher, char **words)
{
    const char *equals = strchrnul(words[0], '=');
    char *name = log_format("%.*s", (int) (equals - words[0]), words[0]);
    const mpirun_option_t *option = option_named(name);

    if (NULL == option) {
        free(name);
        return take_unknown_option(launcher, words);
    }
    const bool has_joined_value = '\0' != *equals && 0 != option->values;
    const size_t count = 1 + option->values - has_joined_value;
    for (size_t i = 1; i < count; i++) {
        if (NULL == words[i]) {
            usage_error("mpirun's %s lacks its value.", name);
        }
    }
    words_t *phrase = begin_phrase(launcher, option->topic);
    if (has_joined_value && names_hosts(option->topic)) {
        add(phrase, name);
        add(phrase, equals + 1);
    } else {
        add_all(phrase, words, count);
    }
    free(name);
    return count;
}

/* The lines of a hostfile, or the items of a list. */
static words_t entries_of(const phrase_t *phrase)
{
    char *argument = phrase->words.items[1];
    const bool is_list = ABOUT_HOSTS == phrase->topic;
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

static void collect_hosts(launcher_t *launcher, const phrase_t *phrase)
{
    words_t entries = entries_of(phrase);

    for (size_t i = 0; i < entries.count; i++) {
        char *host = host_of(entries.items[i]);
        if ('\0' != *host && !has(&launcher->hosts, host)) {
            add(&launcher->hosts, host);
        }
        free(host);
    }
    words_free(&entries);
}

static void give_hostfile(launcher_t *launcher, const char *hostfile)
{
    for (size_t i = 0; i < launcher->phrase_count; i++) {
        const phrase_t *own = &launcher->phrases[i];
        if (ABOUT_HOSTFILE == own->topic && 0 != strcmp(hostfile, own->words.items[1])) {
            usage_error("--hosts is %s, but mpirun is given %s. Leave one of them out.", hostfile,
                        own->words.items[1]);
        }
    }
    if (0 == count_about(launcher, ABOUT_HOSTFILE)) {
        words_t *words = begin_phrase(launcher, ABOUT_HOSTFILE);
        add(words, "--hostfile");
        add(words, hostfile);
        /* It must come before the program. */
        const phrase_t added = launcher->phrases[launcher->phrase_count - 1];
        memmove(launcher->phrases + 1, launcher->phrases,
                (launcher->phrase_count - 1) * sizeof added);
        launcher->phrases[0] = added;
    }
}

launcher_t launcher_open(char **command, const char *hostfile)
{
    launcher_t launcher = {0};
    bool has_mpirun = false;

    for (; NULL != *command && !has_mpirun; command++) {
        add(&launcher.head, *command);
        has_mpirun = is_mpirun(*command);
    }
    while (NULL != *command) {
        const bool is_option = '-' == **command && 0 != strcmp(*command, "--");
        command += is_option ? take_option(&launcher, command) : take_program(&launcher, command);
    }
    if (NULL != hostfile) {
        if (!has_mpirun) {
            usage_error("--hosts needs a command with mpirun in it.");
        }
        give_hostfile(&launcher, hostfile);
    }
    for (size_t i = 0; i < launcher.phrase_count; i++) {
        if (names_hosts(launcher.phrases[i].topic)) {
            collect_hosts(&launcher, &launcher.phrases[i]);
        }
    }
    return launcher;
}

void launcher_close(launcher_t *launcher)
{
    if (NULL != launcher->scratch) {
        (void) reprise_remove_tree(launcher->scratch);
    }
    free(launcher->scratch);
    words_free(&launcher->head);
    for (size_t i = 0; i < launcher->phrase_count; i++) {
        words_free(&launcher->phrases[i].words);
    }
    free(launcher->phrases);
    words_free(&launcher->hosts);
    words_free(&launcher->lost);
}

static capture_t start_probe(const launcher_t *launcher, char *host)
{
    char *const rest[] = {"--host", host, "-n", "1", "echo", ANSWER};
    words_t probe = {0};

    add_all(&probe, launcher->head.items, launcher->head.count);
    for (size_t i = 0; i < launcher->phrase_count && ABOUT_PROGRAM != launcher->phrases[i].topic;
         i++) {
        const phrase_t *option = &launcher->phrases[i];
        if (ABOUT_DAEMONS == option->topic) {
            add_all(&probe, option->words.items, option->words.count);
        }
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

/* Adds the option without the lost hosts: with a shorter list, or the path of a copy. If they were
 * all that it named, it is left out, so that its program runs on the job's other hosts. */
static void add_without_lost(words_t *command, launcher_t *launcher, const phrase_t *option)
{
    const bool is_list = ABOUT_HOSTS == option->topic;
    words_t entries = entries_of(option);
    char *argument = NULL;
    size_t size = 0;
    size_t kept = 0;

    if (!is_list) {
        launcher->scratch =
            NULL == launcher->scratch ? make_scratch_directory() : launcher->scratch;
        argument = log_format("%s/hosts-%zu", launcher->scratch, command->count);
    }
    FILE *file = is_list ? open_memstream(&argument, &size) : fopen(argument, "we");
    for (size_t i = 0; NULL != file && i < entries.count; i++) {
        const char *entry = entries.items[i];
        const bool is_blank = strspn(entry, BLANKS) == strcspn(entry, "#");
        char *host = host_of(entry);
        if (!is_blank && !has(&launcher->lost, host)) {
            (void) fprintf(file, "%s%s%s", is_list && 0 != kept ? "," : "", entry,
                           is_list ? "" : "\n");
            kept++;
        }
        free(host);
    }
    if (NULL == file || 0 != fclose(file)) {
        die("cannot write a list of hosts: %s. Set TMPDIR to a directory with room.",
            strerror(errno));
    }
    if (0 != kept) {
        add(command, option->words.items[0]);
        add(command, argument);
    }
    free(argument);
    words_free(&entries);
}

words_t launcher_command(launcher_t *launcher, unsigned ranks)
{
    const bool has_losses = 0 != launcher->lost.count;
    words_t command = {0};

    add_all(&command, launcher->head.items, launcher->head.count);
    if (has_losses && 0 != ranks && 0 == count_about(launcher, ABOUT_RANKS) &&
        1 == count_about(launcher, ABOUT_PROGRAM)) {
        add(&command, "-n");
        add_owned(&command, log_format("%u", ranks));
    }
    for (size_t i = 0; i < launcher->phrase_count; i++) {
        const phrase_t *phrase = &launcher->phrases[i];
        if (has_losses && names_hosts(phrase->topic)) {
            add_without_lost(&command, launcher, phrase);
        } else {
            add_all(&command, phrase->words.items, phrase->words.count);
        }
    }
    return command;
}
