/* What the tests of images share. They save image_subject, and turn forks of themselves into it.
 * Each case has a directory of its own, with a copy of that program as ./subject. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "lib/image/image.h"
#include "test/unit/image_subject.h"

enum { NOBODY = 65534, NOT_RESTORED = 50 };

/* Shared with the restorers. */
typedef struct {
    image_progress_t progress;
    image_error_t error;
} restorer_report_t;

extern restorer_report_t *shared;

/* Takes the arguments of main, which may have a pattern of the cases to run. */
void prepare_cases(int count, char **arguments);

/* Root calls this once it has run the few cases that need it. */
void become_ordinary_user(void);

int enter_directory(void **unused);
int remove_directory(void **unused);
#define CASE(name) cmocka_unit_test_setup_teardown(name, enter_directory, remove_directory)

void install_subject(const char *name);

/* These return an exit status, or a signal's number negated. */
int run(const char *program, const char *scenario, const char *argument);
int try_restore(uint64_t number);

/* These must succeed. */
void save(const char *scenario);
void restore(uint64_t number);

void expect_good(uint64_t number);
void expect_words(const char *text, const char *words);
void expect_save_error(const char *words);

/* The restorer must find what the check finds, and live to tell. */
void expect_fault(uint64_t number, image_fault_t fault, const char *words);

typedef struct {
    size_t count, size;
    char first[64];
} listing_t;

listing_t list(const char *pattern);

/* Changes a bit of the file, or changes it back. */
void flip(const char *path, size_t offset);
