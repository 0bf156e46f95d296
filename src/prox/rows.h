/* The input of a public operator, as vectors, checked while it is in the cache. */
#ifndef SCFE_ROWS_H
#define SCFE_ROWS_H

#include "../simd/transpose.h"
#include "threshold.h"

/* `d` vectors of each, in the first 4·d of scratch space. Either each lane holds another row, or
 * the vectors run `along` one row. That is padded with features that must stay 0. */
typedef struct {
    const unaligned_vec *z;
    vec *lower, *upper, *x, *spare;
    int64_t d;
    int has_box, along;
} ProxRows;

INLINE ProxRows rows_in(vec *scratch, int64_t d, int has_box, int along) {
    return (ProxRows){scratch,         scratch + d, scratch + 2 * d, scratch + 3 * d,
                      scratch + 4 * d, d,           has_box,         along};
}

INLINE int64_t fewer(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE void copy_reals(void *out, const void *in, int64_t n) {
    memcpy(out, in, (size_t)n * sizeof(real));
}

static void bound_along(vec *vectors, Bound bound, int64_t first, int64_t n) {
    const real *values = bound.values;
    real *out = (real *)vectors;
    int64_t at = first % bound.period, cycle = fewer(n, bound.period);
    int64_t head = fewer(n, bound.period - at);
    vectors[(n - 1) / LANES] = ZERO;
    copy_reals(out, values + at, head);
    copy_reals(out + head, values, cycle - head);
    for (int64_t done = cycle; done < n; done *= 2)
        copy_reals(out + done, out, fewer(done, n - done));
}

static void bound_across(vec *out, Bound bound, const ProxJob *job, int64_t tile) {
    const real *values = bound.values;
    int64_t d = job->n_columns;
    if (bound.period <= d) { /* all rows share it */
        for (int64_t j = 0; j < d; j++)
            out[j] = splat(values[bound.period == 1 ? 0 : j]);
        return;
    }
    for (int lane = 0; lane < LANES; lane++) {
        const real *row = values + fewer(tile * LANES + lane, job->n_rows - 1) * d % bound.period;
        for (int64_t j = 0; j < d; j++)
            LANE(out[j], lane) = row[j];
    }
}

/* `n` elements from the `first`, in order. z is copied only if it needs padding. */
static ProxRows load_along(const ProxJob *job, int64_t first, int64_t n, vec *scratch) {
    ProxRows r = rows_in(scratch, (n + LANES - 1) / LANES, job->has_box, 1);
    const real *z = (const real *)job->z + first;
    if (n % LANES) {
        scratch[r.d - 1] = ZERO;
        copy_reals(scratch, z, n);
    } else {
        r.z = (const unaligned_vec *)z;
    }
    if (r.has_box) {
        bound_along(r.lower, job->lower, first, n);
        bound_along(r.upper, job->upper, first, n);
    }
    return r;
}

static ProxRows load_across(const ProxJob *job, int64_t tile, vec *scratch) {
    ProxRows r = rows_in(scratch, job->n_columns, job->has_box, 0);
    load_rows(scratch, job->z, r.d, r.d, tile, job->n_rows);
    if (r.has_box) {
        bound_across(r.lower, job->lower, job, tile);
        bound_across(r.upper, job->upper, job, tile);
    }
    return r;
}

/* Whether z is finite, and each interval holds a finite number. NaN fails every comparison. */
static int is_sound(const ProxRows *r) {
    mask sound = ZERO == ZERO;
    for (int64_t j = 0; j < r->d; j++)
        sound &= vabs(r->z[j]) < INF;
    for (int64_t j = 0; r->has_box && j < r->d; j++)
        sound &= (r->lower[j] <= r->upper[j]) & (r->lower[j] < INF) & (r->upper[j] > -INF);
    return !any(invert(sound));
}

INLINE mask is_forced(const ProxRows *r, int64_t j) {
    return (r->lower[j] > 0) | (r->upper[j] < 0);
}

/* The most features of one row whose box leaves out 0. */
static int64_t most_forced(const ProxRows *r) {
    if (!r->has_box)
        return 0;
    bits counts = to_bits(ZERO);
    for (int64_t j = 0; j < r->d; j++)
        counts += (bits)is_forced(r, j) & 1;
    int64_t most = 0;
    for (int lane = 0; lane < LANES; lane++) {
        int64_t count = (int64_t)LANE(counts, lane);
        most = r->along ? most + count : count > most ? count : most;
    }
    return most;
}

/* From each lane's own sum, the sum of its whole row. Adding in pairs rounds least. Inlined, it
 * crashes gcc 12 in a build with sanitizers. */
APART vec row_sum(const ProxRows *r, vec sums) {
    if (!r->along)
        return sums;
    UNROLL for (int half = LANES / 2; half; half /= 2) {
        for (int lane = 0; lane < half; lane++)
            LANE(sums, lane) += LANE(sums, lane + half);
    }
    return splat(LANE(sums, 0));
}

INLINE vec row_max(const ProxRows *r, vec largest) {
    for (int lane = 0; r->along && lane < LANES; lane++)
        largest = vmax(largest, splat(LANE(largest, lane)));
    return largest;
}

#endif
