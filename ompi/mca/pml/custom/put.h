/* Large contiguous messages by a BTL's RDMA write, which saves a copy on each side. */
#pragma once

#include "ompi/mca/pml/custom/request.h"

enum { CUSTOM_LONGEST_KEY = 256 };

typedef struct mca_btl_base_registration_handle_t custom_registration_t;

/* The receiver's side. Returns false if a put should not be used. Otherwise the buffer is ready for
 * one, and the `*key_size` bytes at `*registration` go to the sender. */
bool custom_put_expose(custom_peer_t *peer, void *buffer, size_t length,
                       custom_registration_t **registration, size_t *key_size);
void custom_put_withdraw(custom_peer_t *peer, custom_registration_t *registration);

/* The sender's side. Sets request->send.put, unless the data must go as packets after all. */
void custom_put_prepare(custom_request_t *request, uint64_t address, const void *key,
                        size_t key_size);
/* Starts the next part, and moves the request to its peer's `waiting` until that is done, then back
 * to `streams`. False if the BTL cannot take it yet. */
bool custom_put_continue(custom_request_t *request);
void custom_put_release(custom_request_t *request);
