/* What image.c and the program that it saves have agreed on. Both work in one directory. */
#pragma once

#define STORE "store"
#define LABEL "a label"
#define MESSAGE "from the restorer"

/* The subject exits with the first once it has saved, or has been restored and found all in order.
 * With the second it has written the text of its error to the file `error`. */
enum { SUBJECT_IS_WELL = 42, SUBJECT_COULD_NOT_SAVE, SUBJECT_WAS_KILLED };

enum { CHAIN_PAGES = 512, RESTORERS_DESCRIPTOR = 77 };
