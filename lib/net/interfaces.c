#include "lib/net/interfaces.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/text.h"

enum { V6_BITS = 128, V4_BITS = 32, V4_OFFSET = (V6_BITS - V4_BITS) / CHAR_BIT };

typedef struct {
    char text[INET6_ADDRSTRLEN + sizeof "/128"];
} item_t;

struct in6_addr address_from_v4(in_addr_t address)
{
    struct in6_addr mapped = {0};

    mapped.s6_addr[V4_OFFSET - 2] = mapped.s6_addr[V4_OFFSET - 1] = UCHAR_MAX;
    memcpy(mapped.s6_addr + V4_OFFSET, &address, sizeof address);
    return mapped;
}

bool subnet_holds(const subnet_t *subnet, const struct in6_addr *address)
{
    const int whole = subnet->bits / CHAR_BIT;
    const int rest = subnet->bits % CHAR_BIT;

    return address_family(&subnet->address) == address_family(address) &&
           0 == memcmp(subnet->address.s6_addr, address->s6_addr, whole) &&
           (0 == rest ||
            0 == (subnet->address.s6_addr[whole] ^ address->s6_addr[whole]) >> (CHAR_BIT - rest));
}

static struct in6_addr address_of(const void *socket_address)
{
    return AF_INET6 == ((const struct sockaddr *) socket_address)->sa_family
               ? ((const struct sockaddr_in6 *) socket_address)->sin6_addr
               : address_from_v4(((const struct sockaddr_in *) socket_address)->sin_addr.s_addr);
}

static bool can_be_called(const struct ifaddrs *one)
{
    if (NULL == one->ifa_addr || IFF_UP != (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) ||
        (AF_INET != one->ifa_addr->sa_family && AF_INET6 != one->ifa_addr->sa_family)) {
        return false;
    }
    const struct in6_addr address = address_of(one->ifa_addr);
    return !IN6_IS_ADDR_LINKLOCAL(&address);
}

static interface_t describe(const struct ifaddrs *one)
{
    const struct in6_addr mask = address_of(one->ifa_netmask);
    const int first = AF_INET == one->ifa_addr->sa_family ? V4_OFFSET : 0;
    interface_t interface = {.subnet = {address_of(one->ifa_addr), first * CHAR_BIT}};

    (void) snprintf(interface.name, sizeof interface.name, "%s", one->ifa_name);
    for (size_t i = first; i < sizeof mask.s6_addr; i++) {
        interface.subnet.bits += __builtin_popcount(mask.s6_addr[i]);
    }
    return interface;
}

interfaces_t interfaces_find(void)
{
    struct ifaddrs *list = NULL;
    size_t most = 1;

    (void) getifaddrs(&list);
    for (const struct ifaddrs *one = list; NULL != one; one = one->ifa_next) {
        most++;
    }
    interfaces_t found = {calloc(most, sizeof(interface_t)), 0};
    for (const struct ifaddrs *one = list; NULL != one; one = one->ifa_next) {
        if (NULL != found.items && can_be_called(one)) {
            found.items[found.count++] = describe(one);
        }
    }
    freeifaddrs(list);
    return found;
}

/* Takes the next item off the list. */
static bool next_item(const char **list, item_t *item)
{
    if (NULL == *list) {
        return false;
    }
    *list += strspn(*list, ",");
    const size_t length = strcspn(*list, ",");
    (void) snprintf(item->text, sizeof item->text, "%.*s", (int) length, *list);
    *list += length;
    return 0 != length;
}

static bool parse_subnet(item_t item, subnet_t *subnet)
{
    char *slash = strchr(item.text, '/');
    char *end = NULL;
    in_addr_t v4 = 0;

    if (NULL == slash) {
        return false;
    }
    *slash = '\0';
    const bool is_v4 = 1 == inet_pton(AF_INET, item.text, &v4);
    const unsigned long most = is_v4 ? V4_BITS : V6_BITS;
    const unsigned long bits = strtoul(slash + 1, &end, 10);

    *subnet = (subnet_t){address_from_v4(v4), (int) (V6_BITS - most + bits)};
    return end != slash + 1 && '\0' == *end && bits <= most &&
           (is_v4 || 1 == inet_pton(AF_INET6, item.text, &subnet->address));
}

bool interfaces_list_is_valid(const char *list)
{
    subnet_t subnet;

    for (item_t item; next_item(&list, &item);) {
        if (NULL != strchr(item.text, '/') && !parse_subnet(item, &subnet)) {
            return false;
        }
    }
    return true;
}

static bool is_included(const interface_t *one, const char *list)
{
    subnet_t subnet;

    for (item_t item; next_item(&list, &item);) {
        if (parse_subnet(item, &subnet) ? subnet_holds(&subnet, &one->subnet.address)
                                        : 0 == strcmp(one->name, item.text)) {
            return true;
        }
    }
    return false;
}

static bool is_excluded(const interface_t *one, const char *list)
{
    subnet_t subnet;

    for (item_t item; next_item(&list, &item);) {
        if (parse_subnet(item, &subnet) ? subnet_holds(&subnet, &one->subnet.address)
                                        : reprise_starts_with(one->name, item.text)) {
            return true;
        }
    }
    return false;
}

bool interfaces_allow(const interfaces_t *all, const interface_t *one, const char *include,
                      const char *exclude)
{
    if (NULL != include) {
        return is_included(one, include);
    }
    for (const interface_t *other = all->items; other < all->items + all->count; other++) {
        if (0 == strcmp(other->name, one->name) && is_excluded(other, exclude)) {
            return false;
        }
    }
    return true;
}
