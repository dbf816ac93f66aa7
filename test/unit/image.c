/* Saves image_subject, and turns forks of this program into it. Root runs the few cases that need
 * it, and then becomes an ordinary user. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <libgen.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/processor.h"
#include "lib/base/tree.h"
#include "lib/image/hash.h"
#include "lib/image/machine.h"
#include "test/random.h"
#include "test/unit/image_subject.h"

enum { NOBODY = 65534, NOT_RESTORED = 50 };

static int subject;
static char directory[] = "/tmp/reprise-image-XXXXXX";

/* Shared with the restorers. */
static struct {
    image_progress_t progress;
    image_error_t error;
} * shared;

static void install_subject(const char *name)
{
    off_t offset = 0;

    (void) unlink(name);
    const int copy = open(name, O_WRONLY | O_CREAT | O_EXCL, 0700);
    assert_true(sendfile(copy, subject, &offset, INT32_MAX) > 0);
    assert_int_equal(0, close(copy));
}

static int enter_directory(void **unused)
{
    (void) unused;
    memset(strrchr(directory, '-') + 1, 'X', 6);
    assert_non_null(mkdtemp(directory));
    assert_int_equal(0, chdir(directory));
    install_subject("subject");
    return 0;
}

static int remove_directory(void **unused)
{
    (void) unused;
    (void) umount2(STORE, MNT_DETACH);
    return reprise_remove_tree(directory);
}

static int status_of(pid_t child)
{
    int status = 0;
    assert_int_equal(child, waitpid(child, &status, 0));
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static int run(const char *program, const char *scenario, const char *argument)
{
    const pid_t child = fork();
    if (0 == child) {
        (void) execl(program, program, scenario, argument, NULL);
        _exit(1);
    }
    return status_of(child);
}

static void save(const char *scenario)
{
    assert_int_equal(SUBJECT_IS_WELL, run("./subject", scenario, NULL));
}

static int try_restore(uint64_t number)
{
    const image_restore_t request = {.directory = STORE,
                                     .number = number,
                                     .progress = &shared->progress,
                                     .message = MESSAGE,
                                     .message_size = sizeof MESSAGE};
    const pid_t child = fork();

    if (0 == child) {
        (void) dup3(STDERR_FILENO, RESTORERS_DESCRIPTOR, O_CLOEXEC);
        image_restore(&request, &shared->error);
        _exit(NOT_RESTORED);
    }
    return status_of(child);
}

static void expect_good(uint64_t number)
{
    image_error_t error;

    if (!image_check(STORE, number, NULL, &error)) {
        fail_msg("%s", error.text);
    }
}

static void restore(uint64_t number)
{
    expect_good(number);
    assert_int_equal(SUBJECT_IS_WELL, try_restore(number));
    assert_true(shared->progress.total > 0);
    assert_int_equal(shared->progress.total, shared->progress.done);
}

static void expect_words(const char *text, const char *words)
{
    if (NULL == strstr(text, words)) {
        fail_msg("\"%s\" lacks \"%s\"", text, words);
    }
}

/* The restorer must find what the check finds, and live to tell. */
static void expect_fault(uint64_t number, image_fault_t fault, const char *words)
{
    image_error_t error;

    assert_false(image_check(STORE, number, NULL, &error));
    expect_words(error.text, words);
    assert_int_equal(fault, error.fault);
    assert_int_equal(NOT_RESTORED, try_restore(number));
    assert_string_equal(error.text, shared->error.text);
}

typedef struct {
    size_t count, size;
    char first[64];
} listing_t;

static listing_t list(const char *pattern)
{
    listing_t listing = {0};
    glob_t found = {0};

    (void) glob(pattern, 0, NULL, &found);
    for (listing.count = 0; listing.count < found.gl_pathc; listing.count++) {
        struct stat status;
        assert_int_equal(0, stat(found.gl_pathv[listing.count], &status));
        listing.size += (size_t) status.st_size;
        (void) snprintf(listing.first, sizeof listing.first, "%s", found.gl_pathv[0]);
    }
    globfree(&found);
    return listing;
}

static void flip(const char *path, size_t offset)
{
    const int file = open(path, O_RDWR);
    unsigned char byte = 0;

    assert_int_equal(1, pread(file, &byte, 1, (off_t) offset));
    byte ^= 0x10;
    assert_int_equal(1, pwrite(file, &byte, 1, (off_t) offset));
    assert_int_equal(0, close(file));
}

static void touch(const char *path)
{
    assert_int_equal(0, close(creat(path, 0600)));
}

static void expect_save_error(const char *words)
{
    char text[1024] = "";
    const int file = open("error", O_RDONLY);

    assert_true(read(file, text, sizeof text - 1) > 0);
    assert_int_equal(0, close(file));
    expect_words(text, words);
}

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

static void a_failed_save_leaves_the_one_before(void **unused)
{
    (void) unused;
    save("limit");
    assert_int_equal(SUBJECT_COULD_NOT_SAVE, try_restore(0));
    expect_save_error("File too large. Raise `ulimit -f`");
    assert_int_equal(2, list(STORE "/*").count);
    expect_good(0);
}

static int run_with_fault(const char *scenario, int call)
{
    char number[16];

    (void) snprintf(number, sizeof number, "%d", call);
    return run("./subject", scenario, number);
}

static void late_errors_fail_the_save(void **unused)
{
    static const int calls[] = {SYS_fsync, SYS_close, SYS_renameat, SYS_fdatasync};

    (void) unused;
    save("plain");
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        assert_int_equal(
            SUBJECT_COULD_NOT_SAVE,
            run_with_fault(SYS_fdatasync == calls[i] ? "midway" : "failure", calls[i]));
        expect_save_error("Disk quota exceeded. Delete some files");
        assert_int_equal(2, list(STORE "/*").count);
    }
    restore(0);
}

static void a_save_does_without_a_thread(void **unused)
{
    (void) unused;
#if defined(__aarch64__)
    /* It takes a child to read the keys for pointer authentication. */
    if (0 != image_processor().register_sets) {
        skip();
    }
#endif
    assert_int_equal(SUBJECT_IS_WELL, run_with_fault("midway", SYS_clone));
    restore(1);
}

static void a_killed_save_leaves_no_image(void **unused)
{
    static const int calls[] = {SYS_write, SYS_fsync, SYS_renameat};
    image_error_t error;

    (void) unused;
    save("plain");
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        assert_int_equal(SUBJECT_WAS_KILLED, run_with_fault("death", calls[i]));
        expect_fault(1, IMAGE_DAMAGED, "image.1 is missing");
    }
    assert_int_equal(7, list(STORE "/*").count);
    assert_true(image_prune(STORE, (uint64_t[]){0}, 1, &error));
    assert_int_equal(2, list(STORE "/*").count);
    restore(0);
}

static void code_that_is_lost_fails_the_save(void **unused)
{
    (void) unused;
    assert_int_equal(SUBJECT_COULD_NOT_SAVE, run("./subject", "lost", NULL));
    expect_save_error("library-own, which can no longer be read");
    assert_int_equal(0, list(STORE "/*").count);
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

/* The disk fills in the midst of the pack, and then of the manifest. */
static void a_full_disk_fails_the_save(void **unused)
{
    char options[64];
    int status = SUBJECT_COULD_NOT_SAVE;
    int pages = 1;

    (void) unused;
    assert_int_equal(0, mkdir(STORE, 0700));
    if (0 != unshare(CLONE_NEWNS) || 0 != mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        0 != mount("tmpfs", STORE, "tmpfs", 0, "mode=700")) {
        skip();
    }
    for (; SUBJECT_COULD_NOT_SAVE == status; pages++) {
        assert_int_equal(0, list(STORE "/*").count);
        (void) snprintf(options, sizeof options, "nr_blocks=%d", pages);
        assert_int_equal(0, mount(NULL, STORE, NULL, MS_REMOUNT, options));
        status = run("./subject", "plain", NULL);
        expect_save_error("No space left on device. Free some space");
    }
    assert_true(pages > 3);
    restore(0);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, enter_directory, remove_directory)

int main(int count, char **arguments)
{
    const struct CMUnitTest as_root[] = {CASE(another_users_image_is_refused),
                                         CASE(a_full_disk_fails_the_save)};
    const struct CMUnitTest as_user[] = {
        CASE(kernel_state_comes_back),
        CASE(clocks_work_on_another_kernel),
        CASE(mappings_come_back),
        CASE(threads_are_revived),
        CASE(a_chain_stays_right_and_bounded),
        CASE(a_number_can_be_saved_again),
        CASE(a_save_does_without_a_damaged_previous_one),
        CASE(damage_is_found),
        CASE(a_changed_program_is_refused),
        CASE(an_image_outlives_our_own_files),
        CASE(other_processors_and_formats_are_refused),
        CASE(nonsense_is_read_safely),
        CASE(images_are_private),
        CASE(a_failed_save_leaves_the_one_before),
        CASE(late_errors_fail_the_save),
        CASE(a_save_does_without_a_thread),
        CASE(a_killed_save_leaves_no_image),
        CASE(code_that_is_lost_fails_the_save),
        CASE(format_1_is_read),
        CASE(pruning_takes_only_what_is_ours_and_unneeded),
    };

    if (count > 1) {
        cmocka_set_test_filter(arguments[1]);
    }
    subject = openat(open(dirname(arguments[0]), O_PATH | O_CLOEXEC), "../plain/image_subject",
                     O_RDONLY | O_CLOEXEC);
    shared = mmap(NULL, IMAGE_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const int failed = cmocka_run_group_tests(as_root, NULL, NULL);
    if (0 == getuid() && 0 == setgroups(0, NULL) && 0 == setgid(NOBODY) && 0 == setuid(NOBODY)) {
        (void) prctl(PR_SET_DUMPABLE, 1);
    }
    return failed + cmocka_run_group_tests(as_user, NULL, NULL);
}
