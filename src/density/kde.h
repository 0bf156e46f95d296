/* log Σ w·exp(−‖x − c‖²/2h²) and its gradient, as two matrix products around one exponential.
 *
 * centres:    (n, width)
 * transposed: (width, n), times precision·log2(e)
 * biases:     (log w − ½·precision·‖c‖²)·log2(e)
 *
 * Only the first `n_dense` coordinates enter the products. The rest are one-hot, and each centre
 * lists the few that it fills. Slot `width` stands for none. Each slot after it stands for a pair
 * of earlier ones, so what many centres share is added up once.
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

/* Slots are taken up to this many at a time, in loops whose lengths the compiler knows. */
#define SLOTS_AT_ONCE 4

INLINE void add_few(const int count, vec *exponents, int64_t n, const int64_t *slots,
                    int64_t stride, const vec *scaled) {
    for (int64_t k = 0; k < n; k++, slots += stride) {
        vec sum = exponents[k];
        UNROLL for (int c = 0; c < count; c++) sum += scaled[slots[c]];
        exponents[k] = sum;
    }
}

/* `scaled` holds what each slot adds to an exponent. */
static void add_slots(vec *exponents, int64_t n, const int64_t *slots, int64_t n_filled,
                      const vec *scaled) {
    for (int64_t left = n_filled; left > 0; left -= SLOTS_AT_ONCE, slots += SLOTS_AT_ONCE) {
        UNROLL for (int count = 1; count <= SLOTS_AT_ONCE; count++) {
            if (count == (left < SLOTS_AT_ONCE ? left : SLOTS_AT_ONCE))
                add_few(count, exponents, n, slots, n_filled, scaled);
        }
    }
}

INLINE void sum_few(const int count, vec *sums, const vec *weights, int64_t n, const int64_t *slots,
                    int64_t stride) {
    for (int64_t k = 0; k < n; k++, slots += stride) {
        vec weight = weights[k];
        UNROLL for (int c = 0; c < count; c++) sums[slots[c]] += weight;
    }
}

static void sum_by_slot(vec *sums, const vec *weights, int64_t n, const int64_t *slots,
                        int64_t n_filled) {
    for (int64_t left = n_filled; left > 0; left -= SLOTS_AT_ONCE, slots += SLOTS_AT_ONCE) {
        UNROLL for (int count = 1; count <= SLOTS_AT_ONCE; count++) {
            if (count == (left < SLOTS_AT_ONCE ? left : SLOTS_AT_ONCE))
                sum_few(count, sums, weights, n, slots, n_filled);
        }
    }
}

static void scale_slots(const MixtureSpec *kde, const vec *point, int64_t width, vec *scaled) {
    for (int64_t j = kde->n_dense; j < width; j++)
        scaled[j] = point[j] * R(SLOT * kde->precision * LOG2E);
    scaled[width] = ZERO;
    for (int64_t i = 0; i < kde->n_pairs; i++)
        scaled[width + 1 + i] = scaled[kde->pairs[2 * i]] + scaled[kde->pairs[2 * i + 1]];
}

/* Turn the weights that the slots have gathered into weighted sums of coordinates. */
static void finish_slots(const MixtureSpec *kde, int64_t width, vec *sums) {
    for (int64_t i = kde->n_pairs - 1; i >= 0; i--) {
        sums[kde->pairs[2 * i]] += sums[width + 1 + i];
        sums[kde->pairs[2 * i + 1]] += sums[width + 1 + i];
    }
    for (int64_t j = kde->n_dense; j < width; j++)
        sums[j] *= SLOT;
}

static void kde_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                      void *scratch) {
    const MixtureSpec *kde = spec;
    Tile t = view(layout, base);
    int64_t width = layout->density_width, n_dense = kde->n_dense, n_filled = kde->n_filled;
    int64_t n_sums = width + 1 + kde->n_pairs;
    vec *weights = scratch, *of_chunk = weights + CENTRE_CHUNK, *sums = of_chunk + width;
    vec *scaled = sums + n_sums;
    /* Sums are kept relative to the largest exponent so far, which is stable far from the data. */
    vec top = splat(-LARGEST / 2), total = ZERO;
    fill(sums, ZERO, n_sums);
    scale_slots(kde, t.point, width, scaled);

    for (int64_t first = 0; first < kde->n_centres; first += CENTRE_CHUNK) {
        int64_t n = kde->n_centres - first < CENTRE_CHUNK ? kde->n_centres - first : CENTRE_CHUNK;
        multiply(weights, n, t.point, n_dense, (const real *)kde->transposed + first,
                 kde->n_centres, (const real *)kde->biases + first);
        const int64_t *slots = n_filled ? kde->slots + first * n_filled : NULL;
        if (n_filled)
            add_slots(weights, n, slots, n_filled, scaled);
        if (kde->first_self >= 0)
            leave_out_self(weights, n, kde->first_self + index * LANES - first);
        vec new_top = largest_of(weights, n, top), rescale = decay2(top - new_top);
        vec sum = decay_all(weights, n, new_top, 1);
        multiply(of_chunk, n_dense, weights, n, (const real *)kde->centres + first * width, width,
                 NULL);
        for (int64_t j = 0; j < n_dense; j++)
            sums[j] = sums[j] * rescale + of_chunk[j];
        for (int64_t j = n_dense; first && j < n_sums; j++)
            sums[j] *= rescale;
        if (n_filled)
            sum_by_slot(sums, weights, n, slots, n_filled);
        total = total * rescale + sum;
        top = new_top;
    }
    finish_slots(kde, width, sums);

    real precision = R(kde->precision);
    vec share = 1 / total, squared_norm = ZERO;
    for (int64_t j = 0; j < width; j++) {
        t.log_density_grad[j] = (sums[j] * share - t.point[j]) * precision;
        squared_norm += t.point[j] * t.point[j];
    }
    *t.log_density = (top + vlog2(total)) * R(LN2) - R(0.5) * precision * squared_norm;
}

#endif
