#pragma once

#include <stdbool.h>
#include <string.h>

static inline bool reprise_starts_with(const char *text, const char *prefix)
{
    return 0 == strncmp(text, prefix, strlen(prefix));
}

static inline bool reprise_ends_with(const char *text, const char *end)
{
    const size_t length = strlen(text);
    return length >= strlen(end) && 0 == strcmp(text + length - strlen(end), end);
}

/* The list ends with NULL. */
static inline bool reprise_starts_with_any(const char *text, const char *const *prefixes)
{
    while (NULL != *prefixes && !reprise_starts_with(text, *prefixes)) {
        prefixes++;
    }
    return NULL != *prefixes;
}
