/* A KDE at the points of real rows, whose categories are compared by level and not slot by slot.
 * Vectors run across the centres, so one point fills them as well as many do. */
#ifndef SCFE_KDE_ROWS_H
#define SCFE_KDE_ROWS_H

#include "../kernels.h"
#include "../simd/functions.h"

#define NO_SLOT (-1) /* a point's missing level. A centre's is n_slots, so the two never match */

INLINE double sum_of_lanes(vec sums) {
    double total = 0;
    for (int lane = 0; lane < LANES; lane++)
        total += LANE(sums, lane);
    return total;
}

/* The slot that a point fills in category c. */
static real filled_slot(const KdeRowsJob *job, const double *point, int64_t c) {
    for (int64_t slot = job->first_slot[c]; slot < job->first_slot[c + 1]; slot++)
        if (point[job->n_numbers + slot] > 0)
            return R(slot);
    return NO_SLOT;
}

/* Keep `by_levels` at the categories' share of each squared distance, given the last point's
 * `slots`. Its terms are halves, so it is exact whatever points came before. */
static void follow_levels(const KdeRowsJob *job, const double *point, real *slots, vec *by_levels) {
    for (int64_t c = 0; c < job->n_categories; c++) {
        real old = slots[c], now = slots[c] = filled_slot(job, point, c);
        if (now == old)
            continue;
        const unaligned_vec *theirs = (const unaligned_vec *)job->slots + c * job->n_vectors;
        real own = R(0.5) * R((now != NO_SLOT) - (old != NO_SLOT));
        for (int64_t k = 0; k < job->n_vectors; k++)
            by_levels[k] += own + as_number(theirs[k] == old) - as_number(theirs[k] == now);
    }
}

/* Fill in the squared distances, and return the least. */
static real squared_distances(const KdeRowsJob *job, const real *numbers, const vec *by_levels,
                              vec *squares) {
    const unaligned_vec *centres = job->numbers;
    vec least = splat(INF);
    for (int64_t k = 0; k < job->n_vectors; k += KDE_ROWS_PANEL) {
        vec sums[KDE_ROWS_PANEL];
        UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) sums[i] = by_levels[k + i];
        for (int64_t j = 0; j < job->n_numbers; j++, centres += KDE_ROWS_PANEL) {
            UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) {
                vec gap = centres[i] - numbers[j];
                sums[i] += gap * gap;
            }
        }
        UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) least =
            vmin(squares[k + i] = sums[i], least);
    }
    real smallest = INF;
    for (int lane = 0; lane < LANES; lane++)
        smallest = LANE(least, lane) < smallest ? LANE(least, lane) : smallest;
    return smallest;
}

/* Moving a number shifts each kernel's exponent in proportion to the centre's own. So a probe needs
 * no new distances. Exponents are kept relative to the nearest centre's, for the sake of range. */
static void probe_numbers(const KdeRowsJob *job, const real *numbers, const vec *squares,
                          real least, double *values) {
    int64_t nearest = 0, panel = KDE_ROWS_PANEL * LANES;
    while (nearest < job->n_vectors * LANES - 1 && ((const real *)squares)[nearest] != least)
        nearest++;
    real rate = R(-job->precision / 2 * LOG2E), slope = R(job->precision * job->probe * LOG2E);
    for (int64_t j = 0; j < job->n_numbers; j++) {
        if (values[2 * j] == 0)
            continue;
        const unaligned_vec *centres = (const unaligned_vec *)job->numbers + j * KDE_ROWS_PANEL;
        real pivot =
            ((const real *)centres)[nearest / panel * job->n_numbers * panel + nearest % panel];
        for (int way = -1; way <= 1; way += 2) {
            vec sums = ZERO;
            for (int64_t k = 0; k < job->n_vectors; k += KDE_ROWS_PANEL) {
                vec x[KDE_ROWS_PANEL];
                UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) {
                    vec shift = (centres[k * job->n_numbers + i] - pivot) * (R(way) * slope);
                    x[i] = clip((squares[k + i] - least) * rate + shift, LEAST_EXPONENT,
                                -LEAST_EXPONENT);
                }
                exp2_each(x, KDE_ROWS_PANEL);
                UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) sums += x[i];
            }
            double nearer = job->probe * (way * ((double)pivot - numbers[j]) - job->probe / 2);
            values[2 * j + (way > 0)] =
                log(sum_of_lanes(sums)) + job->precision * (nearer - least / 2);
        }
    }
}

static void add_level_shares(const KdeRowsJob *job, const real *kernels, double total,
                             double *shares) {
    const real *slots = job->slots;
    int64_t n = job->n_vectors * LANES;
    for (int64_t c = 0; c < job->n_categories; c++)
        for (int64_t k = 0; k < n; k++)
            shares[(int64_t)slots[c * n + k]] += kernels[k];
    for (int64_t slot = 0; slot < job->first_slot[job->n_categories]; slot++)
        shares[slot] /= total;
}

static void kde_rows_kernel(const void *spec, int64_t tile, void *scratch) {
    const KdeRowsJob *job = spec;
    int64_t n_slots = job->first_slot[job->n_categories];
    vec *by_levels = scratch, *kernels = by_levels + job->n_vectors;
    real *slots = (real *)(kernels + job->n_vectors), *numbers = slots + job->n_categories;
    real rate = R(-job->precision / 2 * LOG2E);
    memcpy(by_levels, job->norms, (size_t)job->n_vectors * sizeof(vec));
    for (int64_t c = 0; c < job->n_categories; c++)
        slots[c] = NO_SLOT;

    for (int64_t i = tile * KDE_ROWS_TILE; i < (tile + 1) * KDE_ROWS_TILE && i < job->n_points;
         i++) {
        const double *point = job->points + i * (job->n_numbers + n_slots);
        for (int64_t j = 0; j < job->n_numbers; j++)
            numbers[j] = fabs(point[j]) > LARGEST ? INF : R(point[j]);
        follow_levels(job, point, slots, by_levels);
        real least = squared_distances(job, numbers, by_levels, kernels);
        if (job->probed)
            probe_numbers(job, numbers, kernels, least, job->probed + 2 * i * job->n_numbers);
        /* Relative to the nearest centre's kernel, which is stable far away. */
        vec sums = decay_all(kernels, job->n_vectors, splat(least), rate);
        double total = sum_of_lanes(sums);
        job->values[i] = log(total) - job->precision / 2 * least;
        if (job->shares)
            add_level_shares(job, (const real *)kernels, total, job->shares + i * (n_slots + 1));
    }
}

#endif
