/* Where a keeper or a rank's TCP link listens, and how its job proves itself there. Ranks exchange
 * endpoints through PMIx. `reprise kill` finds the keepers' in the log directory, which is private
 * to the user.
 *
 * A caller opens with `caller_secret`, and the listener answers with `listener_secret`. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum { ENDPOINT_SECRET_SIZE = 16, ENDPOINT_MOST_ADDRESSES = 8 };

typedef struct {
    uint8_t caller_secret[ENDPOINT_SECRET_SIZE], listener_secret[ENDPOINT_SECRET_SIZE];
    in_port_t port;
    uint16_t address_count;
    uint64_t host;                                      /* as from endpoint_host */
    struct in6_addr addresses[ENDPOINT_MOST_ADDRESSES]; /* IPv4 ones are mapped, and come first */
} endpoint_t;

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} endpoint_address_t;

/* A number that is the same in processes that share a host and its loopback interface. */
uint64_t endpoint_host(void);

/* Leaves the addresses that are worth calling from here, best first. On the endpoint's own host
 * that is loopback. Elsewhere those in one of this host's subnets come first, and those that it has
 * itself last, since a bridge for containers has the same one on every host. */
void endpoint_prefer_near_addresses(endpoint_t *endpoint);

/* Replaces the addresses by the loopback address of that family. */
void endpoint_use_loopback(endpoint_t *endpoint, sa_family_t family);

endpoint_address_t endpoint_address(const endpoint_t *endpoint, int index);

/* Takes the same time wherever the two differ. */
bool endpoint_secrets_match(const uint8_t *one, const uint8_t *other);
