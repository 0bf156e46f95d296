/* Rounding to the values that a cell may take. A direction is +1 for up, −1 for down, and 0 for the
 * nearest. */
#ifndef SCFE_LEGAL_H
#define SCFE_LEGAL_H

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define HALF_MAX 65504.0
#define EXACT_POWERS 22 /* of ten, in float64 */

/* Sorted codes for some of the features, end to end. */
typedef struct {
    const uint8_t *is_listed;
    const int64_t *start; /* of each feature's, and then their count */
    const double *codes;
} Lists;

/* A feature takes its listed codes, or else multiples of numerator / denominator in floats of so
 * many bits. A numerator of 0 is no grid. */
typedef struct {
    const double *numerator, *denominator;
    const int64_t *bits;
    Lists choices;
} Legal;

static inline int is_continuous(const Legal *legal, int64_t j) {
    return legal->numerator[j] == 0 && !legal->choices.is_listed[j];
}

static inline double power_of_ten(int exponent) {
    static const double POWERS[EXACT_POWERS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    return POWERS[exponent];
}

/* floor(log10(size)). For a usual size, its binary exponent gives that far sooner. */
static inline double decimal_exponent(double size) {
    const int shift = EXACT_POWERS / 2;
    const double shifted = size * power_of_ten(shift);
    if (!(shifted >= 1 && shifted < power_of_ten(EXACT_POWERS - 1)))
        return floor(log10(size));
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    const int least = ((int)(bits >> 52) - 1023) * 30103 / 100000; /* log10(2) is 0.30103 */
    return least + (shifted >= power_of_ten(least + 1)) - shift;
}

/* A cell that stays missing has not changed. */
static inline int codes_differ(double old, double code) {
    return (old != code) & ((old == old) | (code == code));
}

/* It keeps a NaN, and gives `high` if the ends cross. */
static inline double clip(double value, double low, double high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

static inline int falls_short(double near, double value, double direction) {
    return (direction > 0 && near < value) || (direction < 0 && near > value);
}

/* The nearest float of so many bits. */
static inline double stored(double value, int64_t bits, double direction) {
    if (bits == 64 || !isfinite(value))
        return value;
    if (bits == 32) {
        float near = (float)(fabs(value) < 2.0 * FLT_MAX ? value : value * INFINITY);
        if (falls_short(near, value, direction))
            near = nextafterf(near, (float)(direction * INFINITY));
        return near;
    }
    int exponent;
    frexp(value, &exponent);
    double unit = ldexp(1, exponent - 11 > -24 ? exponent - 11 : -24), count = value / unit;
    count = direction > 0 ? ceil(count) : direction < 0 ? floor(count) : rint(count);
    if (fabs(count * unit) <= HALF_MAX)
        return count * unit;
    return direction * value < 0 ? clip(value, -HALF_MAX, HALF_MAX) : value * INFINITY;
}

/* The nearest multiple of numerator / denominator, as `stored`. */
static inline double on_grid(double value, double numerator, double denominator, int64_t bits,
                             double direction) {
    if (numerator != 0) {
        double count = rint(value * denominator / numerator);
        double near = stored(count * numerator / denominator, bits, 0);
        if (falls_short(near, value, direction))
            near = stored((count + direction) * numerator / denominator, bits, 0);
        /* Far from zero the floats are coarser than the grid, and any of them will do. */
        if (isfinite(near) && !falls_short(near, value, direction))
            return near + 0.0; /* never −0.0 */
    }
    return stored(value, bits, direction);
}

/* How many of the sorted `codes` are under `value`. A NaN is above them all. */
static inline int64_t count_under(const double *codes, int64_t n, double value) {
    int64_t count = 0;
    for (; n > 1; n -= n / 2) /* with no branch on the value, which would be mispredicted */
        count += codes[count + n / 2 - 1] >= value ? 0 : n / 2;
    return count + (n && !(codes[count] >= value));
}

/* The nearest of the sorted `choices`. It is infinite if none lies in that direction. */
static inline double listed(const double *choices, int64_t n, double value, double direction) {
    int64_t at = count_under(choices, n, value);
    double above = at < n ? choices[at] : INFINITY;
    double below = at < n && above == value ? above : at ? choices[at - 1] : -INFINITY;
    if (direction == 0 && (above - value < value - below || isinf(below)))
        return above;
    return direction > 0 ? above : below;
}

static inline double nearest_legal(const Legal *legal, int64_t j, double value, double direction) {
    const Lists *own = &legal->choices;
    if (own->is_listed[j])
        return listed(own->codes + own->start[j], own->start[j + 1] - own->start[j], value,
                      direction);
    return on_grid(value, legal->numerator[j], legal->denominator[j], legal->bits[j], direction);
}

/* The same from `low` to `high`. A value with nothing legal in its direction gets one of those. */
static inline double snap(const Legal *legal, int64_t j, double value, double low, double high,
                          double direction) {
    const Lists *own = &legal->choices;
    int has_choices = own->start[j] < own->start[j + 1];
    value = clip(value, low, high);
    if (has_choices)
        value = clip(value, own->codes[own->start[j]], own->codes[own->start[j + 1] - 1]);
    if (has_choices || !own->is_listed[j])
        value = nearest_legal(legal, j, value, (direction > 0) - (direction < 0));
    return clip(value, low, high);
}

/* The value to 13 digits, less any that `error` puts in doubt. */
static inline double without_noise(double value, double error) {
    if (value == rint(value))
        return value + 0.0;
    double places = 12 - decimal_exponent(fabs(value));
    if (error != 0)
        places = error > 0 ? fmin(places, -ceil(log10(error))) : 0;
    if (!(places > 0))
        return value;
    double power = power_of_ten((int)fmin(places, EXACT_POWERS));
    return rint(value * power) / power + 0.0;
}

#endif
