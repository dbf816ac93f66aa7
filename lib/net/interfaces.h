/* This host's network interfaces, and the lists by which btl/tcp's parameters name them. IPv4
 * addresses are mapped into IPv6, so one type and one test of prefixes serve both. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    struct in6_addr address;
    int bits; /* of the 128 */
} subnet_t;

/* One address of an interface. */
typedef struct {
    char name[IF_NAMESIZE];
    subnet_t subnet;
} interface_t;

typedef struct {
    interface_t *items;
    size_t count;
} interfaces_t;

static inline sa_family_t address_family(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address) ? AF_INET : AF_INET6;
}

struct in6_addr address_from_v4(in_addr_t address);
bool subnet_holds(const subnet_t *subnet, const struct in6_addr *address);

/* The addresses that another host could call: those that are up, and neither loopback nor
 * link-local. The caller frees `items`. */
interfaces_t interfaces_find(void);

/* A list has names and subnets with commas between them, as in "ib0,10.1.0.0/16,fd00::/8". */
bool interfaces_list_is_valid(const char *list);

/* Whether an address is named by `include` or, if that is NULL, not by `exclude`. As in btl/tcp,
 * `exclude` takes beginnings of names, and a subnet there stands for the whole interface. */
bool interfaces_allow(const interfaces_t *all, const interface_t *one, const char *include,
                      const char *exclude);
