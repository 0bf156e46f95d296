/* Thresholding of whole arrays. */
#ifndef SCFE_ELEMENTWISE_H
#define SCFE_ELEMENTWISE_H

#include "rows.h"

/* For p = 1/2 and 2/3. A processor overlaps the vectors of a short loop, but not those of one that
 * holds the whole formula, so it takes several passes. Without a box, no costs need comparing. */
INLINE void threshold_in_passes(ProxRows r, vec weight, const Power power, unaligned_vec *x) {
    for (int64_t j = 0; j < r.d; j++)
        r.x[j] = ratio_of(r.z[j], weight, power);
    if (!r.has_box) {
        for (int64_t j = 0; j < r.d; j++)
            x[j] = closed_form(r.z[j], r.x[j], power, jump_ratio(power)) + ZERO;
        return;
    }
    for (int64_t j = 0; j < r.d; j++)
        r.x[j] = closed_form(r.z[j], r.x[j], power, 1);
    for (int64_t j = 0; j < r.d; j++)
        x[j] = best_in_box(r.z[j], r.x[j], weight, r.lower[j], r.upper[j], power);
}

/* For p = 0 and 1. */
INLINE void threshold_each(ProxRows r, vec weight, const Power power, unaligned_vec *x) {
    if (r.has_box)
        for (int64_t j = 0; j < r.d; j++)
            x[j] = threshold(r.z[j], weight, r.lower[j], r.upper[j], power);
    else if (power == POWER_ZERO)
        for (int64_t j = 0; j < r.d; j++)
            x[j] = only(weight < r.z[j] * (R(0.5) * r.z[j]), r.z[j]) + ZERO;
    else
        for (int64_t j = 0; j < r.d; j++)
            x[j] = local_minimiser(r.z[j], weight, power) + ZERO;
}

/* There is one compiled copy, so an element rounds alike in every layout. */
APART void threshold_all(const ProxRows *r, real weight, Power power, unaligned_vec *x) {
    if (weight == 0 || power == POWER_ONE) /* at weight 0 all agree, and this is the quickest */
        threshold_each(*r, splat(weight), POWER_ONE, x);
    else if (power == POWER_ZERO)
        threshold_each(*r, splat(weight), POWER_ZERO, x);
    else if (power == POWER_HALF)
        threshold_in_passes(*r, splat(weight), POWER_HALF, x);
    else
        threshold_in_passes(*r, splat(weight), POWER_TWO_THIRDS, x);
}

static void threshold_kernel(const void *spec, int64_t tile, void *scratch) {
    const ProxJob *job = spec;
    int64_t first = (job->first_tile + tile) * PROX_CHUNK;
    int64_t n = fewer(PROX_CHUNK, job->n_rows - first);
    ProxRows r = load_along(job, first, n, scratch);
    if (!is_sound(&r)) {
        job->faults[tile] = 1;
        return;
    }
    real *out = (real *)job->out + first;
    if (n % LANES) {
        threshold_all(&r, R(job->weight), job->power, r.x);
        copy_reals(out, r.x, n);
    } else {
        threshold_all(&r, R(job->weight), job->power, (unaligned_vec *)out);
    }
}

#endif
