/* Curves: further inputs of a network, each a piecewise linear function of one coordinate. */
#ifndef SCFE_CURVES_H
#define SCFE_CURVES_H

#include "../kernels.h"
#include "../simd/vector.h"

/* Each curve's values and slopes at `x`, by a binary search of its knots in all lanes at once. */
static void follow_curve(const CurveSpec *curve, vec x, vec *values, vec *slopes) {
    const real *knots = curve->knots, *pieces = curve->pieces;
    real at[LANES];
    int64_t piece[LANES], k = curve->n_outputs;
    x = clip(x, splat(knots[0]), splat(knots[curve->n_knots - 1]));
    for (int lane = 0; lane < LANES; lane++)
        at[lane] = LANE(x, lane), piece[lane] = 0;
    for (int64_t n = curve->n_knots - 1; n > 1; n -= n / 2)
        for (int lane = 0; lane < LANES; lane++)
            piece[lane] += (knots[piece[lane] + n / 2] <= at[lane]) * (n / 2);
    for (int lane = 0; lane < LANES; lane++) {
        const real *start = pieces + 2 * k * piece[lane], *slope = start + k;
        for (int64_t i = 0; i < k; i++) {
            LANE(values[i], lane) = start[i] + slope[i] * (at[lane] - knots[piece[lane]]);
            LANE(slopes[i], lane) = slope[i];
        }
    }
}

/* `inputs` gets the point and then the curves' values. `slopes` gets theirs in the same places. */
static void follow_curves(const NetworkSpec *network, const vec *point, int64_t width, vec *inputs,
                          vec *slopes) {
    memcpy(inputs, point, (size_t)width * sizeof(vec));
    for (int64_t c = 0, at = width; c < network->n_curves; at += network->curves[c++].n_outputs)
        follow_curve(network->curves + c, point[network->curves[c].coordinate], inputs + at,
                     slopes + at);
}

/* The chain rule, from the gradient by those inputs to the gradient by the point. */
static void chain_curves(const NetworkSpec *network, const vec *by_input, const vec *slopes,
                         int64_t width, vec *grad) {
    memcpy(grad, by_input, (size_t)width * sizeof(vec));
    for (int64_t c = 0, at = width; c < network->n_curves; c++)
        for (int64_t i = 0; i < network->curves[c].n_outputs; i++, at++)
            grad[network->curves[c].coordinate] += by_input[at] * slopes[at];
}

#endif
