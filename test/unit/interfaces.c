#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <arpa/inet.h>
#include <cmocka.h>

#include "lib/net/interfaces.h"

enum { COUNT = 5 };

static struct in6_addr address(const char *text)
{
    struct in6_addr parsed;
    assert_int_equal(1, inet_pton(AF_INET6, text, &parsed));
    return parsed;
}

/* Gives a digit for each address of a made-up host: 1 if it is allowed. */
static const char *allowed(const char *include, const char *exclude)
{
    static char digits[COUNT + 1];
    interface_t items[COUNT] = {
        {"eth0", {address("::ffff:10.0.0.7"), 120}},
        {"eth0", {address("fd00:0:0:1::7"), 64}},
        {"eth1", {address("::ffff:10.0.1.7"), 120}},
        {"ib0", {address("::ffff:192.168.130.7"), 112}},
        {"ib0", {address("2001:db8::7"), 32}},
    };
    const interfaces_t all = {items, COUNT};

    for (int i = 0; i < COUNT; i++) {
        digits[i] = interfaces_allow(&all, &items[i], include, exclude) ? '1' : '0';
    }
    return digits;
}

static void inclusion_takes_whole_names_and_single_addresses(void **state)
{
    (void) state;
    assert_string_equal("11000", allowed("eth0", NULL));
    assert_string_equal("00000", allowed("eth", NULL));
    assert_string_equal("00111", allowed("eth1,,ib0,", "ib0"));
    assert_string_equal("10000", allowed("10.0.0.0/24", NULL));
    assert_string_equal("10100", allowed("10.0.0.0/23", NULL));
    assert_string_equal("00010", allowed("192.168.128.0/17", NULL));
    assert_string_equal("00000", allowed("192.168.0.0/17", NULL));
    assert_string_equal("00100", allowed("10.0.1.7/32", NULL));
    assert_string_equal("10110", allowed("0.0.0.0/0", NULL));
    assert_string_equal("01001", allowed("::/0", NULL));
    assert_string_equal("01000", allowed("fc00::/7", NULL));
    assert_string_equal("00001", allowed("2001:db8::7/128", NULL));
}

static void exclusion_takes_beginnings_and_whole_interfaces(void **state)
{
    (void) state;
    assert_string_equal("11111", allowed(NULL, NULL));
    assert_string_equal("11111", allowed(NULL, "127.0.0.1/8,sppp"));
    assert_string_equal("00011", allowed(NULL, "eth"));
    assert_string_equal("00111", allowed(NULL, "10.0.0.0/24"));
    assert_string_equal("11000", allowed(NULL, "eth1,2001:db8::/32"));
}

static void bad_subnets_are_found(void **state)
{
    static const char *const bad[] = {"10.0.0.0/33", "10.0.0/8",  "10.0.0.0/",  "10.0.0.0/8x",
                                      "fd00::/129",  "eth0,ib/0", "10.0.0.0/-1"};
    (void) state;
    assert_true(interfaces_list_is_valid(NULL));
    assert_true(interfaces_list_is_valid("ib0,10.1.0.0/16,fd00::/8"));
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        assert_false(interfaces_list_is_valid(bad[i]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inclusion_takes_whole_names_and_single_addresses),
        cmocka_unit_test(exclusion_takes_beginnings_and_whole_interfaces),
        cmocka_unit_test(bad_subnets_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
