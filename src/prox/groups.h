/* Thresholding with a weight for each element, and the projection on {at most m groups} ∩ box:
 * keep the groups whose features together gain most over staying at 0. Ties go to the first. */
#ifndef SCFE_GROUPS_H
#define SCFE_GROUPS_H

#include "rows.h"
#include "top_m.h"

/* Fills `x`, and each group's gain. For p = 0 a group pays once, the greatest of its weights. */
static void gain_by_group(const ProxJob *job, const ProxRows *r, const vec *weights, vec *gains,
                          vec *prices) {
    for (int64_t g = 0; g < job->n_groups; g++)
        gains[g] = prices[g] = ZERO;
    for (int64_t j = 0; j < r->d; j++) {
        int64_t g = job->groups[j];
        vec z = r->z[j], x = clip(z, r->lower[j], r->upper[j]) + ZERO;
        if (job->power == POWER_ZERO) {
            prices[g] = vmax(prices[g], weights[j]);
        } else {
            vec shrunk = threshold(z, weights[j], r->lower[j], r->upper[j], job->power);
            x = pick(weights[j] == 0, x, shrunk);
            prices[g] += only(x != 0, weights[j] * abs_power(x, job->power));
        }
        r->x[j] = x;
        gains[g] += pick(is_forced(r, j), splat(INF), x * (z - R(0.5) * x));
    }
    for (int64_t g = 0; g < job->n_groups; g++) {
        mask pays =
            job->power == POWER_ZERO ? (prices[g] == 0) | (gains[g] > prices[g]) : ZERO == 0;
        vec net = pick(gains[g] < INF, vmax(gains[g] - prices[g], ZERO), splat(INF));
        gains[g] = pick(pays, net, splat(-1));
    }
}

/* The caller has checked the input. */
static void project_groups_kernel(const void *spec, int64_t tile, void *scratch) {
    const ProxJob *job = spec;
    tile += job->first_tile;
    ProxRows r = load_across(job, tile, scratch);
    vec *weights = r.spare, *gains = weights + r.d, *kept = gains + job->n_groups;
    bound_across(weights, job->weights, job, tile);
    gain_by_group(job, &r, weights, gains, kept);

    vec cut = mth_largest(gains, job->n_groups, job->max_changes),
        room = splat(R(job->max_changes));
    for (int64_t g = 0; g < job->n_groups; g++)
        room -= as_number(gains[g] > cut);
    for (int64_t g = 0; g < job->n_groups; g++) {
        mask tied = (gains[g] == cut) & (room > 0);
        room -= as_number(tied);
        kept[g] = as_number((tied | (gains[g] > cut)) & (gains[g] >= 0));
    }
    for (int64_t j = 0; j < r.d; j++)
        r.x[j] = only(kept[job->groups[j]] != 0, r.x[j]);
    store_rows(job->out, r.x, r.d, tile, job->n_rows);
}

#endif
