#include "ompi/mca/vprotocol/pessimist/engine/meter.h"

#include <time.h>

#include "lib/base/sizes.h"
#include "lib/base/times.h"

/* A sample that takes longer has lost the processor, which the messages that it stands for did not.
 */
enum { LONGEST_NS = 20000, LONGEST_NS_PER_BYTE = 10 };

size_t meter_unsampled;

static _Atomic uint64_t *spent;

static uint64_t now(void)
{
    return (uint64_t) reprise_clock(CLOCK_MONOTONIC);
}

void meter_open(_Atomic uint64_t *total)
{
    spent = total;
}

uint64_t meter_begin(void)
{
    if (NULL == spent) {
        meter_unsampled = 0;
        return 0;
    }
    return now();
}

void meter_end(uint64_t begun)
{
    if (0 != begun) {
        *spent += now() - begun;
    }
    meter_unsampled %= METER_PERIOD;
}

void meter_end_sample(uint64_t begun, size_t length)
{
    const uint64_t ended = now();
    const uint64_t reading = now() - ended;
    const uint64_t taken = reprise_min(ended - begun - reprise_min(reading, ended - begun),
                                       LONGEST_NS + LONGEST_NS_PER_BYTE * length);

    *spent +=
        (uint64_t) ((double) taken * (double) meter_unsampled / (double) (length + METER_OVERHEAD));
    meter_unsampled = 0;
}
