/* A verb describes itself in a table, from which its parsing and its --help both follow. */
#pragma once

#include <stdbool.h>

/* An argument that is not of its option's type is refused before the verb runs. */
typedef enum { OPTION_TEXT, OPTION_INTEGER, OPTION_TIME, OPTION_SIZE, OPTION_SIGNAL } option_type_t;

typedef struct {
    const char *name;     /* without the dashes */
    char letter;          /* the short form, or 0 */
    const char *argument; /* such as "DIR"; NULL for a flag */
    option_type_t type;
    long long most;    /* an integer may be from 0 to this */
    const char *words; /* such as "auto,never", which are accepted besides the type; or NULL */
    const char *help;
    const char *parameter;  /* the MCA parameter that the option sets, or NULL */
    const char *flag_value; /* what a flag sets it to; "1" if NULL */
    /* If not NULL, receives the argument or the flag's value. Without the option it receives the
     * parameter's value, and keeps its own if that is not set either. */
    const char **value;
} option_t;

typedef struct {
    const char *name;
    const char *operands;    /* for the usage line, such as "PROGRAM [ARGUMENT...]" */
    const char *summary;     /* one line, in lower case */
    const char *description; /* whole lines of at most 80 columns */
    const char *examples;    /* whole lines, indented by two spaces */
    const option_t *options; /* ends with {0}; may be NULL */
    /* Another verb's options, which this one also takes unless it has one of the same name. */
    const option_t *inherited_options;
    /* The operands are a program's command line: there must be one, and our options end at it. */
    bool takes_program;
    /* `operands` ends with NULL. Returns the exit status. */
    int (*run)(char **operands);
} verb_t;

/* Takes the options from argv, whose first word is the verb, and runs the verb. */
int verb_main(const verb_t *verb, int argc, char **argv);

/* Prints the text and the way to the running verb's help, and exits with status 2. */
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The value of an option such as "--rank", which must be a whole number in the given range. */
long long option_integer(const char *option, const char *text, long long least, long long most);
