/* A point of {Σ|x|^p ≤ radius} ∩ box near z. For p = 1 it is the nearest. For p < 1, thresholding
 * jumps from outside the ball to well inside it as its weight grows. So the last point outside is
 * shrunk onto the surface, and the nearer of that and the first point inside is taken. */
#ifndef SCFE_BALL_H
#define SCFE_BALL_H

#include "rows.h"

typedef struct {
    ProxRows rows;
    Power power;
    vec unit; /* the row's largest size: working in it keeps the weights within range */
} Ball;

/* Kahan's summation, so that a long row's rounding stays below the slack in the radius. */
static vec power_sum(const Ball *ball, const vec *x) {
    vec sum = ZERO, lost = ZERO;
    for (int64_t j = 0; j < ball->rows.d; j++) {
        vec term = abs_power(x[j], ball->power) - lost, next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    }
    return row_sum(&ball->rows, sum);
}

static void threshold_row(const Ball *ball, vec weight, vec *out) {
    const ProxRows *r = &ball->rows;
    vec unit = ball->unit;
    for (int64_t j = 0; j < r->d; j++) {
        vec x =
            threshold(r->z[j] / unit, weight, r->lower[j] / unit, r->upper[j] / unit, ball->power);
        out[j] = clip(x * unit, r->lower[j], r->upper[j]);
    }
}

/* The share 2^-shrink of the way from the box's point nearest 0 to `outer`. */
static void pull_in(const Ball *ball, const vec *outer, vec shrink, vec *out) {
    const ProxRows *r = &ball->rows;
    vec share = only(shrink < EXPONENT_BIAS - 2, vexp2(-shrink));
    for (int64_t j = 0; j < r->d; j++) {
        vec inner = clip(ZERO, r->lower[j], r->upper[j]);
        out[j] = clip(inner + share * (outer[j] - inner), r->lower[j], r->upper[j]);
    }
}

/* Positive where `a` is nearer to z than `b` is. */
static vec advantage(const Ball *ball, const vec *a, const vec *b) {
    vec sum = ZERO, unit = ball->unit;
    for (int64_t j = 0; j < ball->rows.d; j++)
        sum += (a[j] - b[j]) / unit * (2 * (ball->rows.z[j] / unit) - a[j] / unit - b[j] / unit);
    return row_sum(&ball->rows, sum);
}

static void project_ball_kernel(const void *spec, int64_t tile, void *scratch) {
    const ProxJob *job = spec;
    int64_t d = job->n_columns, first = job->first_tile + tile;
    Ball ball = {job->along_rows ? load_along(job, first * d, d, scratch)
                                 : load_across(job, first, scratch),
                 job->power, splat(SMALLEST)};
    const ProxRows *r = &ball.rows;
    if (!is_sound(r) || most_forced(r) > job->max_changes) {
        job->faults[tile] = 1;
        return;
    }
    vec *outer = r->spare, *pulled = r->spare + r->d;
    for (int64_t j = 0; j < r->d; j++)
        ball.unit =
            vmax(ball.unit, vmax(vabs(r->z[j]), vabs(clip(ZERO, r->lower[j], r->upper[j]))));
    ball.unit = row_max(r, ball.unit);
    real radius = R(job->radius) * (1 - 4 * EPSILON);

    vec low = ZERO, high = splat(4); /* at this weight every feature is as near 0 as it can be */
    for (int i = 0; i < MANTISSA_BITS + 12; i++) {
        vec middle = R(0.5) * (low + high);
        threshold_row(&ball, middle, r->x);
        mask inside = power_sum(&ball, r->x) <= radius;
        high = pick(inside, middle, high);
        low = pick(inside, low, middle);
    }
    threshold_row(&ball, high, r->x);
    threshold_row(&ball, low, outer);

    low = ZERO, high = splat(EXPONENT_BIAS);
    for (int i = 0; i < MANTISSA_BITS + 12; i++) {
        vec middle = R(0.5) * (low + high);
        pull_in(&ball, outer, middle, pulled);
        mask inside = power_sum(&ball, pulled) <= radius;
        high = pick(inside, middle, high);
        low = pick(inside, low, middle);
    }
    pull_in(&ball, outer, high, pulled);
    copy_where(advantage(&ball, pulled, r->x) > 0, r->x, pulled, r->d);

    for (int64_t j = 0; j < r->d; j++)
        outer[j] = clip(r->z[j], r->lower[j], r->upper[j]);
    copy_where(power_sum(&ball, outer) <= R(job->radius), r->x, outer, r->d);
    if (job->along_rows)
        copy_reals((real *)job->out + first * d, r->x, d);
    else
        store_rows(job->out, r->x, d, first, job->n_rows);
}

#endif
