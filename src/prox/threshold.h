/* argmin ½(x − z)² + λ|x|^p over an interval, for p = 0, 1/2, 2/3 and 1. */
#ifndef SCFE_THRESHOLD_H
#define SCFE_THRESHOLD_H

#include "../kernels.h"
#include "closed_forms.h"

/* |x|^p, where 0^0 is 0. */
INLINE vec abs_power(vec x, Power power) {
    if (power == POWER_ZERO)
        return as_number(x != 0);
    if (power == POWER_HALF)
        return vsqrt(vabs(x));
    if (power == POWER_ONE)
        return vabs(x);
    return vabs(x) * inverse_cbrt(vmin(vabs(x), splat(LARGEST)));
}

INLINE real exponent_of(Power power) {
    static const real exponents[] = {0, R(0.5), R(2.0 / 3), 1};
    return exponents[power];
}

/* The non-zero local minimiser without a box, or 0 where there is none. */
INLINE vec local_minimiser(vec z, vec weight, Power power) {
    if (power == POWER_ZERO)
        return z;
    if (power == POWER_ONE)
        return with_sign(vmax(vabs(z) - weight, ZERO), z);
    return closed_form(z, ratio_of(z, weight, power), power, 1);
}

/* Clipping alone is wrong for p < 1: the box's point nearest 0 may beat the clipped minimiser.
 * The two are compared through a difference quotient, which cannot overflow as squares would. */
INLINE vec best_in_box(vec z, vec minimiser, vec weight, vec lower, vec upper, Power power) {
    vec outer = clip(minimiser, lower, upper);
    if (power == POWER_ONE)
        return outer + ZERO; /* turns −0 into 0 */
    vec inner = clip(ZERO, lower, upper), gap = outer - inner;
    vec pull = z - (inner + R(0.5) * gap);
    if (power == POWER_ZERO)
        return pick((inner != 0) | (weight == 0) | (weight < gap * pull), outer, inner) + ZERO;
    vec price = weight / vabs(gap) * (abs_power(outer, power) - abs_power(inner, power));
    return pick((weight == 0) | (price < pick(gap > 0, pull, -pull)), outer, inner) + ZERO;
}

INLINE vec threshold(vec z, vec weight, vec lower, vec upper, Power power) {
    return best_in_box(z, local_minimiser(z, weight, power), weight, lower, upper, power);
}

#endif
