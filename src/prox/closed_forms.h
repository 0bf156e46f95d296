/* The non-zero local minimiser of ½(x − z)² + λ|x|^p for p = 1/2 and 2/3, in closed form:
 *
 *   p = 1/2:  x = (2/3)·z·(1 + cos(2π/3 − (2/3)·arccos(r))),      r = (λ/4)·(|z|/3)^(−3/2)
 *   p = 2/3:  |x| = ((a + √(2|z|/a − a²))/2)³,                    r = (2/3)·λ·(27/256·z⁴)^(−1/3)
 *             a = (2/√3)·(2λ)^(1/4)·√cosh(arccosh(r^(−3/2))/3)
 *
 * In both, x/z depends on the ratio r alone, and the minimiser exists for r < 1. With
 * u = 1 − √(1 − r), x/z = 1 − u·q(u) for a q that is analytic on [0, 1]. So one polynomial
 * evaluates the whole chain of trigonometric or hyperbolic functions. Unlike that chain, it keeps
 * full precision as λ goes to 0, and needs no correction. */
#ifndef SCFE_CLOSED_FORMS_H
#define SCFE_CLOSED_FORMS_H

#include "../kernels.h"
#include "../simd/functions.h"

/* q, interpolated at the Chebyshev points of [0, 1] by mpmath's `chebyfit`, lowest term first. Its
 * error is under a fortieth of EPSILON. */
#ifdef SCFE_DOUBLE
#define Q_TERMS 18
static const real HALF_Q[Q_TERMS] = {
    0.769800358919501,       -0.08860388316345454,    -0.011185052252001532,
    -0.0024268111981955646,  -0.0006415109379149514,  -0.00018822226465231267,
    -5.891670530080024e-05,  -1.9303268033661666e-05, -6.401488173468153e-06,
    -2.6255270591297524e-06, 1.1910548224706796e-07,  -1.9835116246508012e-06,
    2.2579721041513303e-06,  -2.467587945869227e-06,  1.7874174442642633e-06,
    -9.21447708725499e-07,   2.874698196477951e-07,   -4.486561945727181e-08};
static const real TWO_THIRDS_Q[Q_TERMS] = {
    0.9449407874211548,     -0.1748326964665388,     -0.0163876972441713,
    -0.0029559136026754804, -0.0006213516259761083,  -0.00012887431259911883,
    -2.114768484198615e-05, 2.9288997455555746e-07,  2.2980433557205062e-06,
    3.375873952137374e-06,  -2.4864113924297386e-06, 7.135810214333411e-06,
    -9.011456362884581e-06, 9.690748597216814e-06,   -7.120303603106786e-06,
    3.703572944126381e-06,  -1.1722735106428034e-06, 1.870214788822163e-07};
#else
#define Q_TERMS 8
static const real HALF_Q[Q_TERMS] = {0.76980036f,     -0.0886040149f,  -0.0111823247f,
                                     -0.00244803372f, -0.00056188614f, -0.000345844431f,
                                     0.000104759074f, -9.63467999e-05f};
static const real TWO_THIRDS_Q[Q_TERMS] = {0.944940786f,     -0.174832519f,    -0.0163913448f,
                                           -0.00292782223f,  -0.000724964289f, 7.06100671e-05f,
                                           -0.000218467556f, 8.37195235e-05f};
#endif

/* The ratio below which the local minimiser beats 0: 2^(−1/2) and (2/3)·2^(1/3). It is rounded
 * down, so that a tie gives 0. */
INLINE real jump_ratio(Power power) {
    return R(power == POWER_HALF ? 0.70710678118654752 : 0.83994736659658211) * (1 - 2 * EPSILON);
}

INLINE vec ratio_of(vec z, vec weight, Power power) {
    vec size = vabs(z);
    return power == POWER_HALF ? R(1.29903810567665797) * (weight / size) / vsqrt(size)
                               : R(1.41102315730506620) * (weight / size) * inverse_cbrt(size);
}

/* The local minimiser where the ratio is below `limit`, which is at most 1, and else 0. */
INLINE vec closed_form(vec z, vec ratio, Power power, real limit) {
    vec u = 1 - vsqrt(vmax(1 - ratio, ZERO));
    vec q = polynomial(u, power == POWER_HALF ? HALF_Q : TWO_THIRDS_Q, Q_TERMS);
    return only(ratio < limit, z - z * (u * q));
}

#endif
