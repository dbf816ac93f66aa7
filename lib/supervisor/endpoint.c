#include "lib/supervisor/endpoint.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { NEIGHBOUR, DISTANT, OUR_OWN, DISTANCE_COUNT } distance_t;

static in_addr_t address_of(const struct sockaddr *socket_address)
{
    return ((const struct sockaddr_in *) (const void *) socket_address)->sin_addr.s_addr;
}

static bool is_usable(const struct ifaddrs *interface)
{
    return NULL != interface->ifa_addr && AF_INET == interface->ifa_addr->sa_family &&
           IFF_UP == (interface->ifa_flags & (IFF_UP | IFF_LOOPBACK));
}

static bool item_names(char *item, const struct ifaddrs *interface)
{
    struct in_addr subnet;
    char *slash = strchr(item, '/');

    if (NULL == slash) {
        return 0 == strcmp(item, interface->ifa_name);
    }
    *slash = '\0';
    const unsigned long bits = strtoul(slash + 1, NULL, 10);
    return bits <= 32 && 1 == inet_pton(AF_INET, item, &subnet) &&
           0 == (uint64_t) ntohl(subnet.s_addr ^ address_of(interface->ifa_addr)) >> (32 - bits);
}

static bool list_names(const char *list, const struct ifaddrs *interface)
{
    while (NULL != list && '\0' != *list) {
        char item[64];
        const size_t length = strcspn(list, ",");
        (void) snprintf(item, sizeof item, "%.*s", (int) length, list);
        if (item_names(item, interface)) {
            return true;
        }
        list += length + (',' == list[length]);
    }
    return false;
}

void endpoint_add_host_addresses(endpoint_t *endpoint, const char *include, const char *exclude)
{
    const bool including = NULL != include && '\0' != *include;
    struct ifaddrs *interfaces = NULL;

    (void) getifaddrs(&interfaces);
    for (const struct ifaddrs *one = interfaces; NULL != one; one = one->ifa_next) {
        if (is_usable(one) && endpoint->address_count < ENDPOINT_MOST_ADDRESSES &&
            (including ? list_names(include, one) : !list_names(exclude, one))) {
            endpoint->addresses[endpoint->address_count++].s_addr = address_of(one->ifa_addr);
        }
    }
    freeifaddrs(interfaces);
}

static distance_t distance_to(in_addr_t address, const struct ifaddrs *interfaces)
{
    distance_t distance = DISTANT;
    for (const struct ifaddrs *one = interfaces; NULL != one; one = one->ifa_next) {
        if (!is_usable(one)) {
            continue;
        }
        const in_addr_t difference = address ^ address_of(one->ifa_addr);
        if (0 == difference) {
            return OUR_OWN;
        }
        if (0 == (difference & address_of(one->ifa_netmask))) {
            distance = NEIGHBOUR;
        }
    }
    return distance;
}

void endpoint_prefer_near_addresses(endpoint_t *endpoint)
{
    const endpoint_t unsorted = *endpoint;
    struct ifaddrs *interfaces = NULL;
    int placed = 0;

    (void) getifaddrs(&interfaces);
    for (distance_t distance = NEIGHBOUR; distance < DISTANCE_COUNT; distance++) {
        for (int i = 0; i < unsorted.address_count; i++) {
            if (distance_to(unsorted.addresses[i].s_addr, interfaces) == distance) {
                endpoint->addresses[placed++] = unsorted.addresses[i];
            }
        }
    }
    freeifaddrs(interfaces);
}

struct sockaddr_in endpoint_address(const endpoint_t *endpoint, int index)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = endpoint->port, .sin_addr = endpoint->addresses[index]};
}

bool endpoint_secrets_match(const uint8_t *one, const uint8_t *other)
{
    volatile uint8_t difference = 0;
    for (int i = 0; i < ENDPOINT_SECRET_SIZE; i++) {
        difference |= one[i] ^ other[i];
    }
    return 0 == difference;
}
