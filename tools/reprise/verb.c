#include "tools/reprise/verb.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/invariant.h"
#include "lib/base/units.h"
#include "tools/reprise/errors.h"
#include "tools/reprise/launch.h"
#include "tools/reprise/parameters.h"

enum { MAX_OPTIONS = 48, FIRST_LONG_ONLY = 256, USAGE_STATUS = 2 };

typedef struct {
    const option_t *items[MAX_OPTIONS];
    int count;
} option_list_t;

static const verb_t *running;

void usage_error(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void) vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    note("%s See `reprise %s --help`.", text, running->name);
    exit(USAGE_STATUS);
}

long long option_integer(const char *option, const char *text, long long least, long long most)
{
    char *end = NULL;
    errno = 0;
    const long long value = strtoll(text, &end, 10);
    if (end == text || '\0' != *end || 0 != errno || value < least || value > most) {
        usage_error("%s takes a whole number from %lld to %lld, not \"%s\".", option, least, most,
                    text);
    }
    return value;
}

static void add_options(option_list_t *list, const option_t *table)
{
    for (; NULL != table && NULL != table->name; table++) {
        bool is_new = true;
        for (int i = 0; i < list->count; i++) {
            is_new &= 0 != strcmp(table->name, list->items[i]->name);
        }
        if (is_new) {
            REPRISE_ASSERT(list->count < MAX_OPTIONS);
            list->items[list->count++] = table;
        }
    }
}

/* What getopt_long returns for the option. */
static int option_code(const option_list_t *list, int index)
{
    return 0 != list->items[index]->letter ? list->items[index]->letter : FIRST_LONG_ONLY + index;
}

static void print_option(const option_t *option)
{
    printf("  ");
    if (0 != option->letter) {
        printf("-%c, ", option->letter);
    }
    printf("--%s", option->name);
    if (NULL != option->argument) {
        printf(" %s", option->argument);
    }
    printf("\n      %s\n", option->help);
    if (NULL != option->parameter) {
        printf("      MCA parameter: %s\n", option->parameter);
    }
}

static void print_help(const verb_t *verb, const option_list_t *list)
{
    const int count = list->count;
    printf("Usage: reprise %s%s%s%s\n\n%s", verb->name, count > 0 ? " [OPTION...]" : "",
           NULL != verb->operands ? " " : "", NULL != verb->operands ? verb->operands : "",
           verb->description);
    if (count > 0) {
        printf("\nOptions:\n");
    }
    for (int i = 0; i < count; i++) {
        print_option(list->items[i]);
    }
    printf("\nExamples:\n%s", verb->examples);
}

/* Hands the value to the parameter and the verb, unless it is not of the option's type. */
static void set_option(const option_t *option, const char *text)
{
    char name[64];
    char decimal[32];
    const char *wanted = NULL;
    const char *passed_on = text;

    (void) snprintf(name, sizeof name, "--%s", option->name);
    switch (NULL != option->words && list_has(option->words, text) ? OPTION_TEXT : option->type) {
    case OPTION_TEXT:
        break;
    case OPTION_INTEGER:
        /* Open MPI would take a number with a leading zero for octal. */
        (void) snprintf(decimal, sizeof decimal, "%lld",
                        option_integer(name, text, 0, option->most));
        passed_on = decimal;
        break;
    case OPTION_TIME:
        wanted = reprise_parse_time(text, &(double){0});
        break;
    case OPTION_SIGNAL:
        wanted = reprise_parse_signal(text, &(int){0});
        break;
    case OPTION_SIZE:
        wanted = reprise_parse_size(text, &(size_t){0});
        break;
    }
    if (NULL != wanted) {
        usage_error(REPRISE_UNITS_REFUSAL, name, wanted, text);
    }
    if (NULL != option->parameter) {
        parameter_set(option->parameter, passed_on);
    }
    if (NULL != option->value) {
        *option->value = text;
    }
}

/* A value that was given as an MCA parameter counts as the option's. */
static void read_parameter(const option_t *option)
{
    if (NULL != option->parameter && (NULL != option->value || OPTION_TEXT != option->type)) {
        const char *given = parameter_get(option->parameter);
        if (NULL != given) {
            set_option(option, given);
        }
    }
}

static void apply_option(const option_t *option, const char *argument)
{
    if (NULL == option->argument) {
        argument = NULL != option->flag_value ? option->flag_value : "1";
    } else if ('\0' == *argument) {
        usage_error("the %s of --%s is empty.", option->argument, option->name);
    } else if (0 == strncmp(argument, "--", 2)) {
        usage_error("--%s needs a value before %s.", option->name, argument);
    }
    set_option(option, argument);
}

static void describe_to_getopt(const verb_t *verb, const option_list_t *list, struct option *longs,
                               char *letters)
{
    letters = stpcpy(letters, verb->takes_program ? "+:h" : ":h");
    *longs++ = (struct option){"help", no_argument, NULL, 'h'};
    for (int i = 0; i < list->count; i++) {
        const option_t *option = list->items[i];
        const int has_argument = NULL != option->argument ? required_argument : no_argument;
        *longs++ = (struct option){option->name, has_argument, NULL, option_code(list, i)};
        if (0 != option->letter) {
            *letters++ = option->letter;
            letters = stpcpy(letters, NULL != option->argument ? ":" : "");
        }
    }
}

static void parse_options(const verb_t *verb, const option_list_t *list, int argc, char **argv)
{
    struct option longs[MAX_OPTIONS + 2] = {0};
    char letters[2 * MAX_OPTIONS + 4] = {0};
    describe_to_getopt(verb, list, longs, letters);

    int code = 0;
    while (-1 != (code = getopt_long(argc, argv, letters, longs, NULL))) {
        if ('h' == code) {
            print_help(verb, list);
            exit(EXIT_SUCCESS);
        }
        if (':' == code) {
            usage_error("%s needs a value.", argv[optind - 1]);
        }
        if ('?' == code && 0 != optopt && 0 != strncmp(argv[optind - 1], "--", 2)) {
            usage_error("%s has no option -%c.", verb->name, optopt);
        }
        if ('?' == code) {
            usage_error("%s has no option %s.", verb->name, argv[optind - 1]);
        }
        /* getopt would take -d=log to name the directory "=log". */
        if (NULL != optarg && optarg == argv[optind - 1] + 2 && '=' == *optarg) {
            optarg++;
        }
        for (int i = 0; i < list->count; i++) {
            if (option_code(list, i) == code) {
                apply_option(list->items[i], optarg);
            }
        }
    }
}

int verb_main(const verb_t *verb, int argc, char **argv)
{
    option_list_t list = {0};

    running = verb;
    add_options(&list, verb->options);
    add_options(&list, verb->inherited_options);
    parse_options(verb, &list, argc, argv);
    char **operands = &argv[optind];
    if (verb->takes_program && (NULL == operands[0] || '\0' == *operands[0])) {
        usage_error("say which program to %s.", verb->name);
    }
    if (NULL == verb->operands && NULL != operands[0]) {
        usage_error("%s takes no \"%s\".", verb->name, operands[0]);
    }

    for (int i = 0; i < list.count; i++) {
        read_parameter(list.items[i]);
    }
    const int status = verb->run(operands);
    if (0 != fflush(stdout) || 0 != ferror(stdout)) {
        die("cannot write the output: %s.", strerror(errno));
    }
    return status;
}
