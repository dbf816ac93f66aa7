/* Puts a wrapper in front of a library's function after the program has started, as preloading
 * would have. Open MPI's patcher cannot do that, since it overwrites the function. */
#pragma once

#include <stdbool.h>

/* From now on every name of `function` leads to `wrapper`: in what is loaded, in what will be, and
 * through dlsym. A pointer that was taken earlier still leads to the function. Sets errno. */
bool rebind(void *function, void *wrapper);
