#include "lib/net/endpoint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "lib/net/interfaces.h"

typedef enum { NEIGHBOUR, DISTANT, OUR_OWN, OUT_OF_REACH } distance_t;

uint64_t endpoint_host(void)
{
    struct utsname names = {0};
    struct stat network = {0};
    char boot[64] = "";
    const int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, boot, sizeof boot);

    if (fd >= 0) {
        (void) close(fd);
    }
    (void) stat("/proc/self/ns/net", &network);
    /* Clones of one virtual machine differ only in their names. */
    (void) uname(&names);
    return XXH64(names.nodename, strlen(names.nodename),
                 XXH64(boot, length < 0 ? 0 : (size_t) length, network.st_ino));
}

void endpoint_use_loopback(endpoint_t *endpoint, sa_family_t family)
{
    endpoint->addresses[0] =
        AF_INET == family ? address_from_v4(htonl(INADDR_LOOPBACK)) : in6addr_loopback;
    endpoint->address_count = 1;
}

static distance_t distance_to(const struct in6_addr *address, const interfaces_t *own)
{
    distance_t distance = OUT_OF_REACH;

    for (const interface_t *one = own->items; one < own->items + own->count; one++) {
        if (IN6_ARE_ADDR_EQUAL(address, &one->subnet.address)) {
            return OUR_OWN;
        }
        if (subnet_holds(&one->subnet, address)) {
            distance = NEIGHBOUR;
        } else if (OUT_OF_REACH == distance &&
                   address_family(address) == address_family(&one->subnet.address)) {
            distance = DISTANT;
        }
    }
    return distance;
}

static bool is_on_loopback(const endpoint_t *endpoint)
{
    const struct in6_addr v4 = address_from_v4(htonl(INADDR_LOOPBACK));
    return IN6_IS_ADDR_LOOPBACK(endpoint->addresses) ||
           IN6_ARE_ADDR_EQUAL(endpoint->addresses, &v4);
}

void endpoint_prefer_near_addresses(endpoint_t *endpoint)
{
    if (is_on_loopback(endpoint) || endpoint_host() == endpoint->host) {
        endpoint_use_loopback(endpoint, address_family(endpoint->addresses));
        return;
    }
    const endpoint_t unsorted = *endpoint;
    const interfaces_t own = interfaces_find();
    uint16_t placed = 0;

    for (distance_t distance = NEIGHBOUR; distance < OUT_OF_REACH; distance++) {
        for (int i = 0; i < unsorted.address_count; i++) {
            if (distance_to(&unsorted.addresses[i], &own) == distance) {
                endpoint->addresses[placed++] = unsorted.addresses[i];
            }
        }
    }
    endpoint->address_count = placed;
    free(own.items);
}

endpoint_address_t endpoint_address(const endpoint_t *endpoint, int index)
{
    const struct in6_addr *address = &endpoint->addresses[index];
    endpoint_address_t whole = {.v6 = {.sin6_family = AF_INET6, .sin6_port = endpoint->port}};

    if (AF_INET6 == address_family(address)) {
        whole.v6.sin6_addr = *address;
    } else {
        whole.v4 = (struct sockaddr_in){
            .sin_family = AF_INET, .sin_port = endpoint->port, .sin_addr = {address->s6_addr32[3]}};
    }
    return whole;
}

bool endpoint_secrets_match(const uint8_t *one, const uint8_t *other)
{
    volatile uint8_t difference = 0;
    for (int i = 0; i < ENDPOINT_SECRET_SIZE; i++) {
        difference |= one[i] ^ other[i];
    }
    return 0 == difference;
}
