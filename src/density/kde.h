/* log Σ w·exp(−‖x − c‖²/2h²) and its gradient, as two matrix products around one exponential.
 *
 * centres:    (n, width)
 * transposed: (width, n), times precision·log2(e)
 * biases:     (log w − ½·precision·‖c‖²)·log2(e)
 *
 * Only the first `n_dense` coordinates enter the products. The rest are one-hot, and each centre
 * lists the few that it fills.
 */
#ifndef SCFE_KDE_H
#define SCFE_KDE_H

#include "../apg/tile.h"
#include "../simd/functions.h"
#include "../simd/matrix.h"

static void leave_out_self(vec *scores, int64_t n, int64_t first_lane_position) {
    for (int lane = 0; lane < LANES; lane++)
        if (first_lane_position + lane >= 0 && first_lane_position + lane < n)
            LANE(scores[first_lane_position + lane], lane) = -LARGEST;
}

INLINE vec largest_of(const vec *values, int64_t n, vec so_far) {
    vec tops[4] = {so_far, so_far, so_far, so_far}; /* four chains hide the latency */
    int64_t k = 0;
    for (; k + 4 <= n; k += 4) {
        UNROLL for (int i = 0; i < 4; i++) tops[i] = vmax(values[k + i], tops[i]);
    }
    for (; k < n; k++)
        tops[0] = vmax(values[k], tops[0]);
    return vmax(vmax(tops[0], tops[1]), vmax(tops[2], tops[3]));
}

/* `scaled` holds what a filled slot adds to an exponent, for each coordinate. */
static void add_slots(vec *exponents, int64_t n, const int64_t *slots, int64_t n_filled,
                      const vec *scaled) {
    for (int64_t k = 0; k < n; k++) {
        vec sum = exponents[k];
        UNROLL for (int64_t c = 0; c < n_filled; c++) sum += scaled[*slots++];
        exponents[k] = sum;
    }
}

static void sum_by_slot(vec *sums, const vec *weights, int64_t n, const int64_t *slots,
                        int64_t n_filled) {
    for (int64_t k = 0; k < n; k++) {
        vec weight = weights[k] * SLOT;
        UNROLL for (int64_t c = 0; c < n_filled; c++) sums[*slots++] += weight;
    }
}

static void kde_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                      void *scratch) {
    const MixtureSpec *kde = spec;
    Tile t = view(layout, base);
    int64_t width = layout->density_width;
    vec *weights = scratch, *weighted_sum = weights + CENTRE_CHUNK, *mean = t.log_density_grad;
    /* Sums are kept relative to the largest exponent so far, which is stable far from the data. */
    vec top = splat(-LARGEST / 2), total = ZERO;
    fill(mean, ZERO, width);
    int64_t n_dense = kde->n_dense, n_filled = kde->n_filled;
    vec *scaled = weighted_sum + width + 1;
    for (int64_t j = 0; n_filled && j <= width; j++)
        scaled[j] = j < width ? t.point[j] * R(SLOT * kde->precision * LOG2E) : ZERO;

    for (int64_t first = 0; first < kde->n_centres; first += CENTRE_CHUNK) {
        int64_t n = kde->n_centres - first < CENTRE_CHUNK ? kde->n_centres - first : CENTRE_CHUNK;
        multiply(weights, n, t.point, n_dense, (const real *)kde->transposed + first,
                 kde->n_centres, (const real *)kde->biases + first);
        const int64_t *slots = n_filled ? kde->slots + first * n_filled : NULL;
        if (n_filled)
            add_slots(weights, n, slots, n_filled, scaled);
        if (kde->first_self >= 0)
            leave_out_self(weights, n, kde->first_self + index * LANES - first);
        vec new_top = largest_of(weights, n, top), rescale = decay2(top - new_top), sum = ZERO;
        for (int64_t k = 0; k < n; k++)
            sum += weights[k] = decay2(weights[k] - new_top);
        multiply(weighted_sum, n_dense, weights, n, (const real *)kde->centres + first * width,
                 width, NULL);
        fill(weighted_sum + n_dense, ZERO, width + 1 - n_dense);
        if (n_filled)
            sum_by_slot(weighted_sum, weights, n, slots, n_filled);
        for (int64_t j = 0; j < width; j++)
            mean[j] = mean[j] * rescale + weighted_sum[j];
        total = total * rescale + sum;
        top = new_top;
    }

    real precision = R(kde->precision);
    vec share = 1 / total, squared_norm = ZERO;
    for (int64_t j = 0; j < width; j++) {
        t.log_density_grad[j] = (mean[j] * share - t.point[j]) * precision;
        squared_norm += t.point[j] * t.point[j];
    }
    *t.log_density = (top + vlog2(total)) * R(LN2) - R(0.5) * precision * squared_norm;
}

#endif
