/* Messages for the user. Each names the cause and the fix. */
#pragma once

/* Prints "reprise: " and the text on stderr. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, and exits with status 1. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
