/* How to reach a keeper. Ranks swap cards through PMIx, and `reprise kill` finds them in the log
 * directory, which is private to the user.
 *
 * A caller opens with the card's `password`, and the keeper answers with its `countersign`. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum { CARD_SECRET_SIZE = 16, CARD_MOST_ADDRESSES = 8 };

/* For the directory and the rank. The first holds a card, and the second the worker's pid. */
#define CARD_PATH "%s/rank-%d/keeper"
#define CARD_PID_PATH "%s/rank-%d/pid"

typedef struct {
    uint8_t password[CARD_SECRET_SIZE], countersign[CARD_SECRET_SIZE];
    in_port_t port;
    uint16_t address_count;
    struct in_addr addresses[CARD_MOST_ADDRESSES];
} card_t;

/* Adds this host's addresses, but not loopback. `include` and `exclude` are as btl/tcp takes them:
 * lists of interface names and subnets, or NULL. */
void card_add_host_addresses(card_t *card, const char *include, const char *exclude);

/* Moves to the front the addresses that are in one of this host's subnets, and to the back those
 * that it has itself, since a bridge for containers has the same one on every host. */
void card_prefer_near_addresses(card_t *card);

struct sockaddr_in card_address(const card_t *card, int index);

/* Takes the same time wherever the two differ. */
bool card_secrets_match(const uint8_t *one, const uint8_t *other);
