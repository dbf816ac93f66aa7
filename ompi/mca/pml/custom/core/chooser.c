#include "ompi/mca/pml/custom/core/chooser.h"

enum {
    /* The first use of a way finds the data in the wrong cache, and does not count. */
    FIRST_COUNTED = 2,
    SETTLED = 4,
    TRIAL_SPACING = 128,
    /* In copies. A lead absorbs an interrupt, but must not hide a lasting change. */
    LONGEST_LEAD = 4,
};

static float lesser(float a, float b)
{
    return a < b ? a : b;
}

static custom_way_t other(custom_way_t way)
{
    return CUSTOM_BY_RING == way ? CUSTOM_BY_KERNEL : CUSTOM_BY_RING;
}

static void change_way(custom_chooser_t *chooser, float loss)
{
    chooser->way = other(chooser->way);
    chooser->uses = 0;
    chooser->lead = 0;
    chooser->until_trial = TRIAL_SPACING * loss;
}

void custom_chooser_note(custom_chooser_t *chooser, custom_way_t way, size_t length, int64_t time)
{
    const float taken = (float) (time > 0 ? time : 1);
    const float sample = taken / (float) length;
    const float rival = chooser->costs[other(way)] * (float) length;
    float *cost = &chooser->costs[way];

    if (way != chooser->way) {
        chooser->until_trial += TRIAL_SPACING * (lesser(taken, 4 * rival) - lesser(taken, rival));
        return;
    }
    chooser->uses += chooser->uses < SETTLED;
    if (chooser->uses < FIRST_COUNTED) {
        return;
    }
    /* A copy that has lost its processor says little about the next. */
    *cost = FIRST_COUNTED == chooser->uses ? sample : (3 * *cost + lesser(sample, 2 * *cost)) / 4;
    chooser->lead = lesser(chooser->lead + rival - taken, LONGEST_LEAD * rival);
    chooser->until_trial -= taken;

    if (rival > 0 && chooser->lead < -rival / 4) {
        change_way(chooser, lesser(rival - chooser->lead, 4 * rival));
    } else if (SETTLED == chooser->uses && chooser->until_trial <= 0) {
        change_way(chooser, *cost * (float) length);
    }
}
