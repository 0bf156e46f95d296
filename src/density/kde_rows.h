/* A KDE at the points of real rows, whose categories are compared by level and not slot by slot.
 * Vectors run across the centres, so one point fills them as well as many do. */
#ifndef SCFE_KDE_ROWS_H
#define SCFE_KDE_ROWS_H

#include "../kernels.h"
#include "../simd/functions.h"

#define NO_SLOT (-1) /* a point's missing level. A centre's is n_slots, so the two never match */

/* As many as leave their sums in registers. */
#ifdef __AVX512F__
#define POINTS_AT_ONCE KDE_ROWS_GROUP
#else
#define POINTS_AT_ONCE 2
#endif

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

/* Fill in the squared distances of `count` points, each of which has its own run of `numbers`,
 * `by_levels` and `squares`. They share each load of the centres, which outgrow the cache. */
INLINE void squared_distances(const KdeRowsJob *job, const int count, const real *numbers,
                              const vec *by_levels, vec *squares) {
    const unaligned_vec *centres = job->numbers;
    const int64_t n = job->n_vectors, d = job->n_numbers;
    for (int64_t k = 0; k < n; k += KDE_ROWS_PANEL) {
        vec sums[KDE_ROWS_GROUP][KDE_ROWS_PANEL];
        UNROLL for (int p = 0; p < count; p++) {
            UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) sums[p][i] = by_levels[p * n + k + i];
        }
        for (int64_t j = 0; j < d; j++, centres += KDE_ROWS_PANEL) {
            UNROLL for (int p = 0; p < count; p++) {
                UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) {
                    vec gap = centres[i] - numbers[p * d + j];
                    sums[p][i] += gap * gap;
                }
            }
        }
        UNROLL for (int p = 0; p < count; p++) {
            UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) squares[p * n + k + i] = sums[p][i];
        }
    }
}

static real least_of(const vec *squares, int64_t n) {
    vec least[KDE_ROWS_PANEL];
    fill(least, splat(INF), KDE_ROWS_PANEL);
    for (int64_t k = 0; k < n; k += KDE_ROWS_PANEL) {
        UNROLL for (int i = 0; i < KDE_ROWS_PANEL; i++) least[i] = vmin(squares[k + i], least[i]);
    }
    real smallest = INF;
    for (int i = 0; i < KDE_ROWS_PANEL; i++)
        for (int lane = 0; lane < LANES; lane++)
            smallest = LANE(least[i], lane) < smallest ? LANE(least[i], lane) : smallest;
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

/* All that is asked of point i, from its squared distances, which become its kernels. */
static void finish_point(const KdeRowsJob *job, int64_t i, const real *numbers, vec *kernels) {
    int64_t n_slots = job->first_slot[job->n_categories];
    real least = least_of(kernels, job->n_vectors), rate = R(-job->precision / 2 * LOG2E);
    if (job->probed)
        probe_numbers(job, numbers, kernels, least, job->probed + 2 * i * job->n_numbers);
    /* Relative to the nearest centre's kernel, which is stable far away. */
    double total = sum_of_lanes(decay_all(kernels, job->n_vectors, splat(least), rate));
    job->values[i] = log(total) - job->precision / 2 * least;
    if (job->shares)
        add_level_shares(job, (const real *)kernels, total, job->shares + i * (n_slots + 1));
}

static void kde_rows_kernel(const void *spec, int64_t tile, void *scratch) {
    const KdeRowsJob *job = spec;
    const int64_t n = job->n_vectors, d = job->n_numbers, n_categories = job->n_categories;
    const int64_t width = d + job->first_slot[n_categories], first = tile * KDE_ROWS_TILE;
    const int64_t end =
        first + KDE_ROWS_TILE < job->n_points ? first + KDE_ROWS_TILE : job->n_points;
    vec *by_levels = scratch, *kernels = by_levels + KDE_ROWS_GROUP * n;
    real *slots = (real *)(kernels + KDE_ROWS_GROUP * n);
    real *numbers = slots + KDE_ROWS_GROUP * n_categories;
    for (int64_t p = 0; p < POINTS_AT_ONCE && first + p < end; p++) {
        memcpy(by_levels + p * n, job->norms, (size_t)n * sizeof(vec));
        for (int64_t c = 0; c < n_categories; c++)
            slots[p * n_categories + c] = NO_SLOT;
    }

    for (int64_t i = first, count; i < end; i += count) {
        count = end - i < POINTS_AT_ONCE ? end - i : POINTS_AT_ONCE;
        for (int64_t p = 0; p < count; p++) {
            const double *point = job->points + (i + p) * width;
            for (int64_t j = 0; j < d; j++)
                numbers[p * d + j] = fabs(point[j]) > LARGEST ? INF : R(point[j]);
            follow_levels(job, point, slots + p * n_categories, by_levels + p * n);
        }
        UNROLL for (int known = 1; known <= POINTS_AT_ONCE; known++) {
            if (known == count)
                squared_distances(job, known, numbers, by_levels, kernels);
        }
        for (int64_t p = 0; p < count; p++)
            finish_point(job, i + p, numbers + p * d, kernels + p * n);
    }
}

#endif
