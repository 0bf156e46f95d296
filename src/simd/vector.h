/* `vec` holds one number from each of LANES rows, and no operation here mixes lanes. So a row's
 * result never depends on its neighbours. Compilers without vector types get one lane. */
#ifndef SCFE_VECTOR_H
#define SCFE_VECTOR_H

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef SCFE_DOUBLE
typedef double real;
typedef int64_t integer;
typedef uint64_t natural;
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#define EPSILON DBL_EPSILON
#define SMALLEST DBL_MIN
#define LARGEST DBL_MAX
#define INTRINSIC(prefix, name) prefix##_##name##_pd
#define scalar_sqrt sqrt
#else
typedef float real;
typedef int32_t integer;
typedef uint32_t natural;
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#define EPSILON FLT_EPSILON
#define SMALLEST FLT_MIN
#define LARGEST FLT_MAX
#define INTRINSIC(prefix, name) prefix##_##name##_ps
#define scalar_sqrt sqrtf
#endif

#define R(x) ((real)(x))
#define INF R(INFINITY)

#if defined(__GNUC__) && !defined(SCFE_SCALAR)
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 24")
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) INTRINSIC(_mm512, name)
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) INTRINSIC(_mm256, name)
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define X86(name) INTRINSIC(_mm, name)
#else
#define VECTOR_BYTES 16
#endif
#ifdef X86
#include <immintrin.h>
#endif
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef vec unaligned_vec __attribute__((aligned(sizeof(real))));
typedef integer mask __attribute__((vector_size(VECTOR_BYTES)));
typedef natural bits __attribute__((vector_size(VECTOR_BYTES)));
#define LANE(v, i) ((v)[i])
INLINE bits to_bits(vec x) { return (bits)x; }
INLINE vec from_bits(bits x) { return (vec)x; }
/* GCC makes one blend of this sum. Of an "or" it makes a chain of exclusive ors. */
INLINE vec pick(mask where, vec yes, vec no) {
    return (vec)((where & (mask)yes) + (~where & (mask)no));
}
#else
#define INLINE static inline
#define APART static
#define UNROLL
typedef real vec, unaligned_vec;
typedef int mask;
typedef natural bits;
#define LANE(v, i) ((&(v))[i])
INLINE bits to_bits(vec x) {
    bits out;
    memcpy(&out, &x, sizeof out);
    return out;
}
INLINE vec from_bits(bits x) {
    vec out;
    memcpy(&out, &x, sizeof out);
    return out;
}
INLINE vec pick(mask where, vec yes, vec no) { return where ? yes : no; }
#endif

#define LANES ((int)(sizeof(vec) / sizeof(real)))
#define ZERO ((vec){0})
#define SIGN_BIT ((natural)1 << (8 * sizeof(real) - 1))

INLINE vec load(const real *from) { return *(const unaligned_vec *)from; }
INLINE void save(real *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec splat(real x) { return x - ZERO; }
INLINE vec only(mask where, vec x) { return pick(where, x, ZERO); }
INLINE mask invert(mask where) { return where == 0; }
INLINE vec as_number(mask where) { return only(where, splat(1)); }

INLINE int any(mask where) {
#if defined(X86) && VECTOR_BYTES == 64
    return _mm512_test_epi32_mask((__m512i)where, (__m512i)where) != 0;
#elif defined(X86)
    return X86(movemask)((vec)where) != 0;
#else
    int found = 0;
    for (int lane = 0; lane < LANES; lane++)
        found |= LANE(where, lane) != 0;
    return found;
#endif
}

/* Both give `b` where either is NaN, as x86 does. */
#ifdef X86
INLINE vec vmin(vec a, vec b) { return X86(min)(a, b); }
INLINE vec vmax(vec a, vec b) { return X86(max)(a, b); }
INLINE vec vsqrt(vec x) { return X86(sqrt)(x); }
#else
INLINE vec vmin(vec a, vec b) { return pick(a < b, a, b); }
INLINE vec vmax(vec a, vec b) { return pick(a > b, a, b); }
INLINE vec vsqrt(vec x) {
    for (int lane = 0; lane < LANES; lane++)
        LANE(x, lane) = scalar_sqrt(LANE(x, lane));
    return x;
}
#endif

INLINE vec clip(vec x, vec lower, vec upper) { return vmin(vmax(x, lower), upper); }
INLINE vec vabs(vec x) { return from_bits(to_bits(x) & ~SIGN_BIT); }
INLINE vec with_sign(vec size, vec sign) {
    return from_bits(to_bits(size) | (to_bits(sign) & SIGN_BIT));
}

INLINE void fill(vec *out, vec value, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        out[i] = value;
}

INLINE void copy_where(mask where, vec *out, const vec *in, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        out[i] = pick(where, in[i], out[i]);
}

#endif
