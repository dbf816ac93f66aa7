/* What comes back from an image, or from a chain of them that is pruned. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/processor.h"
#include "lib/image/hash.h"
#include "lib/image/machine.h"
#include "test/unit/image_fixture.h"

/* With the same addresses as the restorer, and with random ones. */
static void kernel_state_comes_back(void **unused)
{
    const int persona = personality(UINT32_MAX);
    image_label_t label;
    image_error_t error;

    (void) unused;
    for (int round = 0; round < 4; round++) {
        (void) personality(0 == round ? ADDR_NO_RANDOMIZE : PER_LINUX);
        save("state");
        restore(0);
        restore(0);
    }
    (void) personality((unsigned) persona);
    assert_true(image_read_label(STORE, 0, &label, &error));
    assert_int_equal(sizeof LABEL, label.size);
    assert_string_equal(LABEL, (char *) label.bytes);
}

static void clocks_work_on_another_kernel(void **unused)
{
    (void) unused;
    save("kernel");
    restore(0);
    restore(1);
}

static void mappings_come_back(void **unused)
{
    (void) unused;
    save("mappings");
    assert_in_range(list(STORE "/*").size, 1, 1 << 20);
    flip("data", IMAGE_PAGE);
    assert_int_equal(0, unlink("blank") | unlink("segment-own"));
    restore(0);
    restore(1);

    assert_int_equal(0, unlink("shared file"));
    assert_int_equal(NOT_RESTORED, try_restore(1));
    expect_words(shared->error.text, "shared file for the saved job: No such file");
    flip("by-path", IMAGE_PAGE);
    expect_fault(1, IMAGE_REFUSED, "by-path has changed");
}

static void threads_are_revived(void **unused)
{
    (void) unused;
    for (int round = 0; round < 5; round++) {
        save("threads");
        restore(0);
    }
}

static void a_chain_stays_right_and_bounded(void **unused)
{
    image_error_t error;
    size_t most_packs = 0;

    (void) unused;
    assert_int_equal(SUBJECT_IS_WELL, run("./subject", "chain", "1"));
    const size_t whole = list(STORE "/pages.*").size;
    for (uint64_t number = 0; number < 70; number++) {
        const size_t before = list(STORE "/pages.*").size;
        restore(number);
        if (number < 10) {
            assert_in_range(list(STORE "/pages.*").size - before, 1, whole / 8);
        }
        expect_good(number);
        assert_true(image_prune(STORE, (uint64_t[]){number + 1}, 1, &error));
        const listing_t packs = list(STORE "/pages.*");
        assert_int_equal(packs.count + 1, list(STORE "/*").count);
        assert_in_range(packs.size, 1, 3 * whole);
        most_packs = packs.count > most_packs ? packs.count : most_packs;
    }
    assert_in_range(most_packs, 8, IMAGE_MOST_PACKS);
}

/* As after a fall back from image 2 to image 0. */
static void a_number_can_be_saved_again(void **unused)
{
    (void) unused;
    save("chain");
    restore(0);
    restore(1);
    restore(0);
    restore(2);
    restore(1);
}

/* With the same addresses in each run, most pages would be reused. */
static void a_save_does_without_a_damaged_previous_one(void **unused)
{
    const int persona = personality(ADDR_NO_RANDOMIZE);

    (void) unused;
    save("plain");
    const listing_t pack = list(STORE "/pages.*");
    assert_int_equal(0, truncate(pack.first, 100));
    assert_int_equal(SUBJECT_IS_WELL, run("./subject", "plain", "1"));
    expect_fault(0, IMAGE_DAMAGED, "is cut short");
    restore(1);
    flip(STORE "/image.1", 200);
    assert_int_equal(SUBJECT_IS_WELL, run("./subject", "plain", "2"));
    (void) personality((unsigned) persona);
    restore(2);
}

static void an_image_outlives_our_own_files(void **unused)
{
    (void) unused;
    install_subject("subject-own");
    assert_int_equal(SUBJECT_IS_WELL, run("./subject-own", "chain", NULL));
    assert_int_equal(0, truncate("subject-own", 0));
    const size_t before = list(STORE "/pages.*").size;
    restore(0);
    assert_in_range(list(STORE "/pages.*").size - before, 1, 32 * IMAGE_PAGE);
    restore(1);
}

static void write_words(const char *path, const uint64_t *words, size_t count)
{
    const int file = creat(path, 0600);
    assert_int_equal(count * sizeof *words, write(file, words, count * sizeof *words));
    assert_int_equal(0, close(file));
}

/* Written from docs/image-format.md, with none of the library's types, and never to be changed. Its
 * code exits with the size of the message plus the first byte of its stack. */
static void format_1_is_read(void **unused)
{
    enum { CODE = 0x10000000, STACK = 0x10001000 };
    /* mov 24(%rdi), %edi; add (%rsp), %dil; mov $231, %eax; syscall */
    static const char code[] = "\x8b\x7f\x18\x40\x02\x3c\x24\xb8\xe7\x00\x00\x00\x0f\x05";
    /* One literal, a match that repeats it 4,090 times, and five literals. */
    static const char block[] = "\x1f\x07\x01\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"
                                "\xff\xff\xff\xf6\x50\x07\x07\x07\x07\x07";
    const image_processor_t here = image_processor();
    uint64_t pack[512 + 4] = {0};
    char stack[4096];

    (void) unused;
    if (EM_X86_64 != REPRISE_PROCESSOR) {
        skip();
    }
    memcpy(pack, code, sizeof code - 1);
    memcpy(pack + 512, block, sizeof block - 1);
    memset(stack, 7, sizeof stack);
    /* clang-format off */
    uint64_t manifest[] = {
        0x47414d4953525052, 62UL << 32 | 1, 5, CODE, STACK,
        0, 0, 0, 0, here.register_sets, here.register_layout,
        3, 0, 0, 16, 80, 64,
        0x636261,
        12, sizeof pack,
        CODE, CODE + 4096, 0, 0, PROT_READ | PROT_EXEC,
        STACK, STACK + 4096, 0, 0, PROT_READ | PROT_WRITE,
        CODE, XXH3_64bits(pack, 4096), 0, 4096UL << 32,
        STACK, XXH3_64bits(stack, 4096), 4096, (sizeof block - 1) << 32,
        0};
    /* clang-format on */
    const size_t count = sizeof manifest / sizeof *manifest;
    manifest[count - 1] = XXH3_64bits(manifest, (count - 1) * sizeof *manifest);
    assert_int_equal(0, mkdir(STORE, 0700));
    write_words(STORE "/pages.12", pack, sizeof pack / sizeof *pack);
    write_words(STORE "/image.5", manifest, count);
    expect_good(5);
    assert_int_equal(sizeof MESSAGE + 7, try_restore(5));
}

static void touch(const char *path)
{
    assert_int_equal(0, close(creat(path, 0600)));
}

static void pruning_takes_only_what_is_ours_and_unneeded(void **unused)
{
    image_error_t error;

    (void) unused;
    assert_true(image_prune(STORE, NULL, 0, &error));
    save("chain");
    restore(0);
    restore(1);
    touch(STORE "/draft.5");
    touch(STORE "/pages.5");
    touch(STORE "/pages.txt");
    touch(STORE "/image.01");
    flip(STORE "/image.2", 200);
    assert_false(image_prune(STORE, (uint64_t[]){2}, 1, &error));
    assert_int_equal(10, list(STORE "/*").count);
    flip(STORE "/image.2", 200);

    assert_true(image_prune(STORE, (uint64_t[]){1, 2, 7}, 3, &error));
    assert_int_equal(7, list(STORE "/*").count);
    expect_good(1);
    expect_good(2);
    assert_true(image_prune(STORE, NULL, 0, &error));
    assert_int_equal(0, unlink(STORE "/pages.txt") | unlink(STORE "/image.01"));
    assert_true(image_prune(STORE, NULL, 0, &error));
    assert_int_equal(-1, access(STORE, F_OK));
}

int main(int count, char **arguments)
{
    const struct CMUnitTest as_user[] = {
        CASE(kernel_state_comes_back),
        CASE(clocks_work_on_another_kernel),
        CASE(mappings_come_back),
        CASE(threads_are_revived),
        CASE(a_chain_stays_right_and_bounded),
        CASE(a_number_can_be_saved_again),
        CASE(a_save_does_without_a_damaged_previous_one),
        CASE(an_image_outlives_our_own_files),
        CASE(format_1_is_read),
        CASE(pruning_takes_only_what_is_ours_and_unneeded),
    };

    prepare_cases(count, arguments);
    become_ordinary_user();
    return cmocka_run_group_tests(as_user, NULL, NULL);
}
