/* Images that must not be restored: the damaged, the foreign, and those open to other users. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/processor.h"
#include "lib/image/hash.h"
#include "lib/image/machine.h"
#include "test/random.h"
#include "test/unit/image_fixture.h"

/* Two LZ4 blocks can differ and mean the same, so a flip in a pack may do no harm. */
static void damage_is_found(void **unused)
{
    uint64_t seed = 1;
    image_error_t error;
    int found = 0;

    (void) unused;
    save("chain");
    const listing_t files[] = {list(STORE "/image.*"), list(STORE "/pages.*")};
    for (int round = 0; round < 60; round++) {
        const listing_t *file = &files[round % 2];
        const size_t offset = round < 8 ? 4 * (size_t) round : random_next(&seed) % file->size;
        flip(file->first, offset);
        if (0 == round % 2 || !image_check(STORE, 0, NULL, &error)) {
            expect_fault(0, IMAGE_DAMAGED, file->first);
            found++;
        } else {
            restore(0);
        }
        flip(file->first, offset);
    }
    assert_in_range(found, 55, 60);
    restore(0);

    assert_int_equal(0, link(STORE "/image.0", STORE "/image.9"));
    expect_fault(9, IMAGE_DAMAGED, "is of another checkpoint");
    expect_fault(8, IMAGE_DAMAGED, "image.8 is missing");
    assert_int_equal(0, truncate(files[1].first, (off_t) files[1].size - 1));
    expect_fault(0, IMAGE_DAMAGED, "is cut short");
    assert_int_equal(0, unlink(files[1].first));
    expect_fault(0, IMAGE_DAMAGED, "is missing");
    for (size_t size = files[0].size - 1; size > 0; size /= 2) {
        assert_int_equal(0, truncate(files[0].first, (off_t) size - 1));
        expect_fault(0, IMAGE_DAMAGED, files[0].first);
    }
}

static void a_changed_program_is_refused(void **unused)
{
    struct stat status;

    (void) unused;
    save("plain");
    install_subject("subject");
    restore(0);
    assert_int_equal(SUBJECT_IS_WELL, run("./subject", "plain", "1"));
    assert_int_equal(0, stat("subject", &status));
    /* A file's times move in ticks. */
    for (struct stat now = status; now.st_ctim.tv_nsec == status.st_ctim.tv_nsec;) {
        assert_int_equal(0, chmod("subject", 0700) | stat("subject", &now));
    }
    flip("subject", (size_t) status.st_size - 1);
    assert_int_equal(
        0, utimensat(AT_FDCWD, "subject", (struct timespec[]){status.st_atim, status.st_mtim}, 0));
    expect_fault(1, IMAGE_REFUSED, "/subject has changed");
    assert_int_equal(0, unlink("subject"));
    expect_fault(1, IMAGE_REFUSED, "/subject, which cannot be read");
}

/* Changes a word of the manifest, as a save on another host or by another release would have. */
static void amend(size_t offset, uint32_t bits)
{
    const size_t end = list(STORE "/image.0").size - sizeof(uint64_t);
    const int file = open(STORE "/image.0", O_RDWR);
    char *bytes = mmap(NULL, end + sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    assert_true(MAP_FAILED != bytes);
    *(uint32_t *) (void *) (bytes + offset) ^= bits;
    *(uint64_t *) (void *) (bytes + end) = XXH3_64bits(bytes, end);
    assert_int_equal(0, munmap(bytes, end + sizeof(uint64_t)) | close(file));
}

static void expect_refusal(size_t offset, uint32_t bits, const char *words)
{
    amend(offset, bits);
    expect_fault(0, IMAGE_REFUSED, words);
    amend(offset, bits);
}

/* Two instruction sets in one word of the features, and a bit of the first word that is for none.
 */
#if defined(__x86_64__)
enum { WORD = 1, COMMON = 1 << 5, RARE = 1 << 27, SYSTEM_BIT = 31 };
#define RARE_NAME "avx512er"
#define LAYOUT_NAME "xsave"
#define FOREIGN_TEXT "saved on aarch64, and this host is x86-64"
#else
enum { WORD = 3, COMMON = 1 << 0, RARE = 1 << 15, SYSTEM_BIT = 2 };
#define RARE_NAME "lse128"
#define LAYOUT_NAME "SVE vector"
#define FOREIGN_TEXT "saved on x86-64, and this host is aarch64"
#endif

static void other_processors_and_formats_are_refused(void **unused)
{
    image_processor_t saved = {.features = {[WORD] = COMMON, [0] = 1U << SYSTEM_BIT}};
    image_processor_t here = {.features = {[WORD] = COMMON | RARE}};
    image_error_t error;

    (void) unused;
    assert_true(image_processor_check(&saved, &here, &error));
    assert_false(image_processor_check(&here, &saved, &error));
    expect_words(error.text, "may use: " RARE_NAME ".");
    memset(saved.features, 0xff, sizeof saved.features);
    assert_false(image_processor_check(&saved, &(image_processor_t){0}, &error));
    expect_words(error.text, "like the one that saved it.");

    save("plain");
    expect_refusal(offsetof(image_header_t, version), 2, "has format 3");
    expect_refusal(offsetof(image_header_t, machine), 1, "another architecture");
    expect_refusal(offsetof(image_header_t, machine), EM_X86_64 ^ EM_AARCH64, FOREIGN_TEXT);
    expect_refusal(offsetof(image_header_t, processor.register_layout), 1, LAYOUT_NAME);
    if (0 == (image_processor().features[WORD] & RARE)) {
        expect_refusal(offsetof(image_header_t, processor.features[WORD]), RARE, RARE_NAME);
    }
    restore(0);
}

/* The checksum is right, so only the reader's own checks stand between this and a crash. */
static void nonsense_is_read_safely(void **unused)
{
    uint64_t seed = 2;
    image_error_t error;
    int contradictions = 0;

    (void) unused;
    save("plain");
    const size_t words = list(STORE "/image.0").size / sizeof(uint32_t) - 2;
    for (size_t word = 0; word < words; word++) {
        const uint32_t bit = 1U << random_below(&seed, 32);
        amend(word * sizeof bit, bit);
        contradictions +=
            !image_check(STORE, 0, NULL, &error) && NULL != strstr(error.text, "contradicts");
        amend(word * sizeof bit, bit);
    }
    assert_true(contradictions > 50);
}

static void images_are_private(void **unused)
{
    const mode_t mask = umask(0);
    struct stat status;

    (void) unused;
    save("plain");
    (void) umask(mask);
    const listing_t pack = list(STORE "/pages.*");
    const char *const paths[] = {STORE, STORE "/image.0", pack.first};
    for (int i = 0; i < 3; i++) {
        assert_int_equal(0, stat(paths[i], &status));
        assert_int_equal(0, status.st_mode & (S_IRWXG | S_IRWXO));
        assert_int_equal(0, chmod(paths[i], status.st_mode | (1 == i ? S_IWOTH : S_IWGRP)));
        expect_fault(0, IMAGE_REFUSED, "another user could have written");
        assert_int_equal(0, chmod(paths[i], status.st_mode));
    }
    assert_int_equal(0, chmod(STORE, 0777));
    assert_int_equal(SUBJECT_COULD_NOT_SAVE, run("./subject", "plain", NULL));
    expect_save_error("another user could have written");
}

static void another_users_image_is_refused(void **unused)
{
    (void) unused;
    save("plain");
    if (0 != chown(STORE "/image.0", NOBODY, NOBODY)) {
        skip();
    }
    expect_fault(0, IMAGE_REFUSED, "image.0 belongs to another user");
    assert_int_equal(0, chown(STORE, NOBODY, NOBODY));
    expect_fault(0, IMAGE_REFUSED, STORE " belongs to another user");
}

int main(int count, char **arguments)
{
    const struct CMUnitTest as_root[] = {CASE(another_users_image_is_refused)};
    const struct CMUnitTest as_user[] = {
        CASE(damage_is_found),
        CASE(a_changed_program_is_refused),
        CASE(other_processors_and_formats_are_refused),
        CASE(nonsense_is_read_safely),
        CASE(images_are_private),
    };

    prepare_cases(count, arguments);
    const int failed = cmocka_run_group_tests(as_root, NULL, NULL);
    become_ordinary_user();
    return failed + cmocka_run_group_tests(as_user, NULL, NULL);
}
