/* What a snapshot does about open descriptors, which a fork shares and does not copy. */
#pragma once

#include <stdbool.h>

/* Notes the sockets that are open now. They lead to the launcher, and must stay as they are. */
void descriptors_spare_sockets(void);

/* Puts a closed connection in place of every other TCP connection. A dormant process must neither
 * keep one open after the worker has closed it, nor read from it when it wakes. Likewise it gives
 * up its share in the locks on files. */
void descriptors_let_go(void);

/* Notes the pipes that are open now, which the keeper holds open anyway. */
void descriptors_spare_pipes(void);

/* Whether the program has since opened a pipe to another process, as popen does. */
bool descriptors_lead_to_child(void);

/* The path of an ordinary file that undo covers, or NULL. The caller frees it. */
char *descriptors_name_of(int fd);

/* Notes where each ordinary file stands, and journals those that can be written. */
void descriptors_save_files(void);

/* Puts them back there, once the journal has been rolled back. */
void descriptors_restore_files(void);
