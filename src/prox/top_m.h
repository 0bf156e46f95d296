/* The m-th largest of the keys in each lane. */
#ifndef SCFE_TOP_M_H
#define SCFE_TOP_M_H

#include "threshold.h"

#define SHORT_LIST 12

INLINE vec mth_by_insertion(const vec *keys, int64_t n, const int64_t m) {
    vec top[SHORT_LIST];
    fill(top, ZERO, m);
    for (int64_t j = 0; j < n; j++) {
        vec key = keys[j];
        for (int64_t i = 0; i < m; i++) {
            vec smaller = vmin(key, top[i]);
            top[i] = vmax(key, top[i]);
            key = smaller;
        }
    }
    return top[m - 1];
}

/* Positive floats order as their bits do, so the answer can be built a bit at a time. */
static vec mth_by_bits(const vec *keys, int64_t n, int64_t m) {
    vec found = ZERO;
    for (natural bit = SIGN_BIT >> 1; bit; bit >>= 1) {
        vec trial = from_bits(to_bits(found) | bit);
        bits count = to_bits(ZERO);
        for (int64_t j = 0; j < n; j++)
            count += (bits)(keys[j] >= trial) & 1;
        found = pick(count >= (natural)m, trial, found);
    }
    return found;
}

/* The m-th largest key, or 0 if fewer than m are positive. */
static vec mth_largest(const vec *keys, int64_t n, int64_t m) {
    if (m < 1)
        return splat(INF);
    if (m == 1) /* a constant m keeps the list in registers */
        return mth_by_insertion(keys, n, 1);
    if (m == 2)
        return mth_by_insertion(keys, n, 2);
    if (m == 3)
        return mth_by_insertion(keys, n, 3);
    return m <= SHORT_LIST ? mth_by_insertion(keys, n, m) : mth_by_bits(keys, n, m);
}

#endif
