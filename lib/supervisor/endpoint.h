/* A keeper's endpoint address. Ranks exchange theirs through PMIx, and `reprise kill` finds them in
 * the log directory, which is private to the user.
 *
 * A caller opens with `caller_secret`, and the keeper answers with `keeper_secret`. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum { ENDPOINT_SECRET_SIZE = 16, ENDPOINT_MOST_ADDRESSES = 8 };

typedef struct {
    uint8_t caller_secret[ENDPOINT_SECRET_SIZE], keeper_secret[ENDPOINT_SECRET_SIZE];
    in_port_t port;
    uint16_t address_count;
    struct in_addr addresses[ENDPOINT_MOST_ADDRESSES];
} endpoint_t;

/* Adds this host's addresses, but not loopback. `include` and `exclude` are as btl/tcp takes them:
 * lists of interface names and subnets, or NULL. */
void endpoint_add_host_addresses(endpoint_t *endpoint, const char *include, const char *exclude);

/* Moves to the front the addresses that are in one of this host's subnets, and to the back those
 * that it has itself, since a bridge for containers has the same one on every host. */
void endpoint_prefer_near_addresses(endpoint_t *endpoint);

struct sockaddr_in endpoint_address(const endpoint_t *endpoint, int index);

/* Takes the same time wherever the two differ. */
bool endpoint_secrets_match(const uint8_t *one, const uint8_t *other);
