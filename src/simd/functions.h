/* Elementary functions on vectors. libm's are scalar, and slowest just where far points land. */
#ifndef SCFE_FUNCTIONS_H
#define SCFE_FUNCTIONS_H

#include "vector.h"

#define LN2 0.693147180559945309417
#define LOG2E 1.442695040888963407360

/* Adding this rounds to a whole number, which the sum's low bits then hold. */
#define ROUNDER (R(1.5) * R((natural)1 << MANTISSA_BITS))

#ifdef SCFE_DOUBLE
#define EXP_TERMS 13
#define LOG_TERMS 11
#else
#define EXP_TERMS 7
#define LOG_TERMS 5
#endif

#if defined(X86) && VECTOR_BYTES == 64
INLINE vec vround(vec x) { return X86(roundscale)(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE vec vfloor(vec x) { return X86(roundscale)(x, _MM_FROUND_TO_NEG_INF); }
#elif defined(X86) && VECTOR_BYTES == 32
INLINE vec vround(vec x) { return X86(round)(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE vec vfloor(vec x) { return X86(round)(x, _MM_FROUND_TO_NEG_INF); }
#else
INLINE vec vround(vec x) {
    vec big = splat(R((natural)1 << MANTISSA_BITS));
    return pick(vabs(x) < big, with_sign((vabs(x) + big) - big, x), x);
}

INLINE vec vfloor(vec x) {
    vec nearest = vround(x);
    return nearest - as_number(nearest > x);
}
#endif

/* The first takes the nearest whole number k from x, and the second multiplies by 2^k. */
#if defined(X86) && VECTOR_BYTES == 64
INLINE vec take_exponent(vec *x) {
    vec whole = vround(*x);
    *x -= whole;
    return whole;
}

INLINE vec with_exponent(vec x, vec exponent) { return X86(scalef)(x, exponent); }
#else
INLINE vec take_exponent(vec *x) {
    vec shifted = *x + ROUNDER;
    *x -= shifted - ROUNDER;
    return shifted;
}

INLINE vec with_exponent(vec x, vec exponent) {
    return from_bits(to_bits(x) + (to_bits(exponent) << MANTISSA_BITS));
}
#endif

/* A series is one long chain of multiply-adds, each waiting for the last. Processors look too short
 * a way ahead to overlap two such chains, so loops take this many vectors through it in step. */
#define IN_STEP 4

/* 2^x in place for `n` vectors within the exponent's range, by Taylor's series on [-1/2, 1/2]. */
INLINE void exp2_each(vec *x, const int n) {
    double terms[EXP_TERMS] = {1};
    UNROLL for (int k = 1; k < EXP_TERMS; k++) terms[k] = terms[k - 1] * LN2 / k;
    vec exponents[IN_STEP], sums[IN_STEP];
    UNROLL for (int i = 0; i < n; i++) {
        exponents[i] = take_exponent(&x[i]);
        sums[i] = splat(R(terms[EXP_TERMS - 1]));
    }
    UNROLL for (int k = EXP_TERMS - 2; k >= 0; k--) {
        UNROLL for (int i = 0; i < n; i++) sums[i] = sums[i] * x[i] + R(terms[k]);
    }
    UNROLL for (int i = 0; i < n; i++) x[i] = with_exponent(sums[i], exponents[i]);
}

INLINE vec exp2_in_range(vec x) {
    exp2_each(&x, 1);
    return x;
}

/* Far below any sum's precision, but well above the subnormals, which would slow every later
 * product a hundredfold. */
#define LEAST_EXPONENT splat(R(-EXPONENT_BIAS / 2))

/* 2^x for x <= 0. It levels off at `LEAST_EXPONENT`. */
INLINE vec decay2(vec x) { return exp2_in_range(vmax(x, LEAST_EXPONENT)); }

/* Replace each value by decay2((value − origin)·rate), and return their sum. */
INLINE vec decay_all(vec *values, int64_t n, vec origin, real rate) {
    vec sum = ZERO;
    int64_t k = 0;
    for (; k + IN_STEP <= n; k += IN_STEP) {
        vec x[IN_STEP];
        UNROLL for (int i = 0; i < IN_STEP; i++) x[i] =
            vmax((values[k + i] - origin) * rate, LEAST_EXPONENT);
        exp2_each(x, IN_STEP);
        UNROLL for (int i = 0; i < IN_STEP; i++) sum += values[k + i] = x[i];
    }
    for (; k < n; k++)
        sum += values[k] = decay2((values[k] - origin) * rate);
    return sum;
}

INLINE vec vexp2(vec x) {
    return exp2_in_range(clip(x, splat(R(2 - EXPONENT_BIAS)), splat(R(EXPONENT_BIAS - 1))));
}

/* For finite x > 0: the exponent, plus the atanh series of a mantissa in [2^-1/2, 2^1/2). */
INLINE vec vlog2(vec x) {
    mask subnormal = x < SMALLEST;
    x = pick(subnormal, x * R((natural)1 << MANTISSA_BITS), x);
    bits one = to_bits(splat(1));
    bits biased = (to_bits(x) + (one - to_bits(splat(R(0.70710678118654752440))))) >> MANTISSA_BITS;
    vec mantissa = from_bits(to_bits(x) - (biased << MANTISSA_BITS) + one);
    vec exponent = from_bits(to_bits(splat(ROUNDER)) + biased) - (ROUNDER + EXPONENT_BIAS);
    vec s = (mantissa - 1) / (mantissa + 1), sum = ZERO;
    UNROLL for (int k = LOG_TERMS - 1; k >= 0; k--) sum =
        sum * (s * s) + R(2 * LOG2E / (2 * k + 1));
    return exponent - only(subnormal, splat(MANTISSA_BITS)) + s * sum;
}

/* x^(-1/3) for finite x > 0, and some finite number at 0. A third of the bits, negated, is within
 * 4%. If root^3·x = 1 − h, the answer is root·(1 − h)^(-1/3), whose series is applied twice. */
INLINE vec inverse_cbrt(vec x) {
    mask subnormal = x < SMALLEST;
    x = pick(subnormal, x * R(0x1p54), x);
    bits third = (to_bits(x) >> 2) + (to_bits(x) >> 4); /* vectors have no integer division */
    UNROLL for (int shift = 4; shift <= 16; shift *= 2) third += third >> shift;
    double offset = (4.0 / 3 * EXPONENT_BIAS - 0.068) * (double)((natural)1 << MANTISSA_BITS);
    vec root = from_bits((natural)offset - third);
    UNROLL for (int i = 0; i < 2; i++) {
        vec h = 1 - (x * root) * (root * root);
        root += (root * h) * (R(1.0 / 3) + h * (R(2.0 / 9) + h * R(14.0 / 81)));
    }
    return pick(subnormal, root * R(0x1p18), root);
}

/* For an even number of terms, lowest first. Two chains halve the wait of Horner's rule. */
INLINE vec polynomial(vec x, const real *terms, const int n) {
    vec even = splat(terms[n - 2]), odd = splat(terms[n - 1]), square = x * x;
    UNROLL for (int k = n - 4; k >= 0; k -= 2) {
        even = even * square + terms[k];
        odd = odd * square + terms[k + 1];
    }
    return even + odd * x;
}

INLINE vec logistic(vec x) {
    vec small = decay2(-vabs(x) * R(LOG2E));
    return pick(x > 0, splat(1), small) / (1 + small);
}

INLINE vec softplus(vec x) {
    return vmax(x, ZERO) + vlog2(1 + decay2(-vabs(x) * R(LOG2E))) * R(LN2);
}

#endif
