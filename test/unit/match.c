/* The matcher against the obvious one: two arrays, searched from the start. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ompi/mca/pml/custom/core/match.h"
#include "test/random.h"

enum { HISTORIES = 200, STEPS = 1500 };

typedef struct {
    bool queued;
    int source, tag;
    custom_posted_t posted;
    custom_unexpected_t unexpected;
} item_t;

typedef struct {
    custom_matcher_t matcher;
    item_t receives[STEPS], messages[STEPS];
    int receive_count, message_count;
    uint64_t random;
    int sources, tags, wildcard_percent;
} history_t;

static bool matches(const item_t *receive, const item_t *message)
{
    return (receive->source == message->source || CUSTOM_ANY == receive->source) &&
           (receive->tag == message->tag || (CUSTOM_ANY == receive->tag && message->tag >= 0));
}

static void draw_envelope(history_t *history, item_t *item, int wildcard_percent)
{
    uint64_t *random = &history->random;
    const int tag = random_below(random, history->tags);

    item->source = random_below(random, history->sources);
    item->tag = 0 == random_below(random, 8) ? -2 - tag : tag;
    if (random_below(random, 100) < wildcard_percent) {
        item->source = CUSTOM_ANY;
    }
    if (random_below(random, 100) < wildcard_percent) {
        item->tag = CUSTOM_ANY;
    }
}

static void arrive(history_t *history)
{
    item_t *message = &history->messages[history->message_count++];
    item_t *expected = NULL;

    draw_envelope(history, message, 0);
    for (int i = history->receive_count; i-- > 0;) {
        if (history->receives[i].queued && matches(&history->receives[i], message)) {
            expected = &history->receives[i];
        }
    }
    assert_ptr_equal(custom_match_take(&history->matcher, message->source, message->tag),
                     NULL == expected ? NULL : &expected->posted);
    if (NULL != expected) {
        expected->queued = false;
    } else {
        message->queued = true;
        custom_match_add(&history->matcher, &message->unexpected, message->source, message->tag);
    }
}

static void receive_or_probe(history_t *history, bool probe)
{
    item_t *receive = &history->receives[history->receive_count++];
    item_t *expected = NULL;

    draw_envelope(history, receive, history->wildcard_percent);
    for (int i = history->message_count; i-- > 0;) {
        if (history->messages[i].queued && matches(receive, &history->messages[i])) {
            expected = &history->messages[i];
        }
    }
    const uint64_t key = custom_match_prepare(&history->matcher, receive->source, receive->tag);
    assert_ptr_equal(custom_match_find(&history->matcher, key),
                     NULL == expected ? NULL : &expected->unexpected);
    if (probe) {
        return;
    }
    if (NULL != expected) {
        expected->queued = false;
        custom_match_remove(&history->matcher, &expected->unexpected);
    } else {
        receive->queued = true;
        receive->posted.entry.key = key;
        custom_match_post(&history->matcher, &receive->posted);
    }
}

static void cancel_or_narrow(history_t *history)
{
    item_t *receive =
        &history->receives[random_below(&history->random, history->receive_count + 1)];
    if (!receive->queued) {
        return;
    }
    if (CUSTOM_ANY == receive->source) {
        receive->source = random_below(&history->random, history->sources);
        custom_match_narrow(&history->matcher, &receive->posted, receive->source, receive->tag);
    } else {
        receive->queued = false;
        custom_match_unpost(&history->matcher, &receive->posted);
    }
}

static void count_entry(custom_index_entry_t *entry, void *count)
{
    (void) entry;
    ++*(int *) count;
}

static void play(history_t *history)
{
    int arrival_percent = 0;
    for (int step = 0; step < STEPS - 1; step++) {
        /* Phases in which one side runs ahead make both queues deep. */
        if (0 == step % 250) {
            arrival_percent = random_below(&history->random, 100);
        }
        if (0 == random_below(&history->random, 10)) {
            cancel_or_narrow(history);
        } else if (random_below(&history->random, 100) < arrival_percent) {
            arrive(history);
        } else {
            receive_or_probe(history, 0 == random_below(&history->random, 5));
        }
    }

    int left = 0;
    custom_index_visit(&history->matcher.posted, count_entry, &left);
    for (int i = 0; i < history->receive_count; i++) {
        left -= history->receives[i].queued;
    }
    assert_int_equal(left, 0);
}

static void agrees_with_the_reference(void **state)
{
    static history_t history;
    (void) state;

    for (uint64_t seed = 0; seed < HISTORIES; seed++) {
        history = (history_t){.random = seed};
        history.sources = 1 << random_below(&history.random, 5);
        history.tags = 1 << random_below(&history.random, 9);
        history.wildcard_percent = (1 << random_below(&history.random, 7)) - 1;
        custom_match_init(&history.matcher);
        play(&history);
        custom_match_destroy(&history.matcher);
    }
}

static size_t longest_chain(const custom_index_t *index, const custom_posted_t *receives, int count)
{
    size_t longest = 0;
    for (int i = 0; i < count; i++) {
        size_t length = 0;
        for (const custom_index_entry_t *entry = *custom_index_bucket(index, receives[i].entry.key);
             NULL != entry; entry = entry->next_key) {
            length++;
        }
        longest = length > longest ? length : longest;
    }
    return longest;
}

static void searches_stay_short_in_deep_queues(void **state)
{
    enum { DEPTH = 65536 };
    static custom_posted_t receives[DEPTH];
    static const struct {
        int sources, tag_step;
    } shapes[] = {{1, 0}, {1, 1}, {1, 1024}, {256, 1}, {DEPTH, 0}};
    (void) state;

    for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
        custom_matcher_t matcher;
        custom_match_init(&matcher);
        for (int i = 0; i < DEPTH; i++) {
            receives[i].entry.key = custom_match_key(
                i % shapes[shape].sources, i / shapes[shape].sources * shapes[shape].tag_step);
            custom_match_post(&matcher, &receives[i]);
        }
        assert_in_range(longest_chain(&matcher.posted, receives, DEPTH), 1, 8);
        custom_match_destroy(&matcher);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_the_reference),
        cmocka_unit_test(searches_stay_short_in_deep_queues),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
