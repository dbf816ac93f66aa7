#pragma once

/* Everything is built with hidden visibility; this marks what other objects may see. */
#define REPRISE_EXPORT __attribute__((visibility("default")))
