/* argmin ½(x − z)² + λ|x|^p over an interval, for p = 0, 1/2, 2/3 and 1. */
#ifndef SCFE_THRESHOLD_H
#define SCFE_THRESHOLD_H

#include "../kernels.h"
#include "../simd/functions.h"

/* |x|^p, where 0^0 is 0. */
INLINE vec abs_power(vec x, Power power) {
    if (power == POWER_ZERO)
        return as_number(x != 0);
    if (power == POWER_HALF)
        return vsqrt(vabs(x));
    if (power == POWER_ONE)
        return vabs(x);
    vec root = vcbrt(vabs(x));
    return root * root;
}

INLINE real exponent_of(Power power) {
    static const real exponents[] = {0, R(0.5), R(2.0 / 3), 1};
    return exponents[power];
}

/* The largest root of w^(n+1) − w + e, or 0 if it has none. Newton's method falls to it from 1.
 * Unlike the trigonometric forms, this keeps full precision as e goes to 0. */
static vec largest_root(vec e, const int n) {
    mask exists = e < (n == 2 ? R(0.38490017945975050) : R(0.47247039371057744));
    vec w = splat(1), lowest = splat(n == 2 ? R(0.57735026918962576) : R(0.62996052494743658));
    e = only(exists, e);
    for (int i = 0; i < MANTISSA_BITS; i++) {
        vec wn = n == 2 ? w * w : w * w * w;
        vec next = vmax(w - (w * (wn - 1) + e) / (R(n + 1) * wn - 1), lowest);
        mask falling = next < w;
        if (!any(falling))
            break;
        w = pick(falling, next, w);
    }
    return only(exists, w);
}

/* The non-zero local minimiser without a box, or 0 where there is none. */
INLINE vec local_minimiser(vec z, vec weight, Power power) {
    vec size = vabs(z);
    if (power == POWER_ZERO)
        return z;
    if (power == POWER_ONE)
        return with_sign(vmax(size - weight, ZERO), z);
    /* x = z·w^n turns the stationary condition into a polynomial in w. */
    if (power == POWER_HALF) {
        vec w = largest_root(R(0.5) * (weight / size) / vsqrt(size), 2);
        return z * (w * w);
    }
    vec w = largest_root(R(2.0 / 3) * (weight / size) / vcbrt(size), 3);
    return z * (w * w * w);
}

/* Clipping alone is wrong for p < 1: the box's point nearest 0 may beat the clipped minimiser.
 * The two are compared through a difference quotient, which cannot overflow as squares would. */
INLINE vec threshold(vec z, vec weight, vec lower, vec upper, Power power) {
    vec outer = clip(local_minimiser(z, weight, power), lower, upper);
    if (power == POWER_ONE)
        return outer + ZERO; /* turns −0 into 0 */
    vec inner = clip(ZERO, lower, upper), gap = outer - inner;
    vec pull = z - (inner + R(0.5) * gap);
    if (power == POWER_ZERO)
        return pick((inner != 0) | (weight == 0) | (weight < gap * pull), outer, inner) + ZERO;
    vec price = weight / vabs(gap) * (abs_power(outer, power) - abs_power(inner, power));
    return pick((weight == 0) | (price < pick(gap > 0, pull, -pull)), outer, inner) + ZERO;
}

INLINE vec load_some(const real *values, int64_t stride, int64_t first, int64_t n) {
    vec out = splat(values[0]);
    if (stride)
        memcpy(&out, values + first, (size_t)n * sizeof(real));
    return out;
}

INLINE void threshold_some(const ProxJob *job, int64_t first, int64_t n) {
    vec x = threshold(load_some(job->z, 1, first, n), splat(R(job->weight)),
                      load_some(job->lower, job->lower_stride, first, n),
                      load_some(job->upper, job->upper_stride, first, n), job->power);
    memcpy((real *)job->out + first, &x, (size_t)n * sizeof(real));
}

static void threshold_kernel(const void *spec, int64_t tile, void *scratch) {
    (void)scratch;
    const ProxJob job = *(const ProxJob *)spec;
    int64_t first = tile * THRESHOLD_CHUNK;
    int64_t end = first + THRESHOLD_CHUNK < job.n_rows ? first + THRESHOLD_CHUNK : job.n_rows;
    for (; first + LANES <= end; first += LANES)
        threshold_some(&job, first, LANES);
    if (first < end)
        threshold_some(&job, first, end - first);
}

/* One tile of a job on whole rows, in the first 4·d vectors of scratch space. */
typedef struct {
    vec *z, *lower, *upper, *x, *spare;
    int64_t d;
} ProxRows;

static ProxRows load_prox_rows(const ProxJob *job, int64_t tile, vec *scratch) {
    int64_t d = job->n_columns;
    ProxRows rows = {scratch, scratch + d, scratch + 2 * d, scratch + 3 * d, scratch + 4 * d, d};
    load_rows(rows.z, job->z, d, d, tile, job->n_rows);
    load_rows(rows.lower, job->lower, job->lower_stride, d, tile, job->n_rows);
    load_rows(rows.upper, job->upper, job->upper_stride, d, tile, job->n_rows);
    return rows;
}

#endif
