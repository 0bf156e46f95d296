/* The projection on {at most m non-zeros} ∩ box, alone or with a penalty: threshold each feature,
 * and keep the m that gain most over staying at 0. */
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

static void project_l0_kernel(const void *spec, int64_t tile, void *scratch) {
    const ProxJob *job = spec;
    ProxRows r = load_prox_rows(job, tile, scratch);
    vec *keys = r.spare, weight = splat(R(job->weight));
    for (int64_t j = 0; j < r.d; j++) {
        r.x[j] = threshold(r.z[j], weight, r.lower[j], r.upper[j], job->power);
        /* The gain's square root has the same order, and cannot overflow or underflow. */
        vec size = vabs(r.x[j]);
        vec rate = vabs(r.z[j]) - R(0.5) * size - weight * abs_power(size, job->power) / size;
        vec key = vmin(vsqrt(size) * vsqrt(vmax(rate, ZERO)), splat(LARGEST));
        keys[j] = pick((r.lower[j] > 0) | (r.upper[j] < 0), splat(INF), key);
    }
    vec cut = mth_largest(keys, r.d, job->max_changes);
    bits room = to_bits(ZERO) + (natural)job->max_changes;
    for (int64_t j = 0; j < r.d; j++)
        room -= (bits)(keys[j] > cut) & 1;
    for (int64_t j = 0; j < r.d; j++) { /* ties go to the first */
        mask tied = (keys[j] == cut) & (room != 0) & (r.x[j] != 0);
        room -= (bits)tied & 1;
        r.x[j] = only(tied | (keys[j] > cut), r.x[j]);
    }
    store_rows(job->out, r.x, r.d, tile, job->n_rows);
}

#endif
