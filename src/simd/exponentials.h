/* exp of an array of doubles, for the kernels that keep no vectors of their own. */
#ifndef SCFE_EXPONENTIALS_H
#define SCFE_EXPONENTIALS_H

#include <stdint.h>

/* In place. It levels off far below any sum's precision, and before it would overflow. */
void exponentials_base(double *values, int64_t n), exponentials_avx2(double *values, int64_t n);

static inline int has_avx2(void) {
#ifdef SCFE_X86
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return 0;
#endif
}

static inline void exponentials(double *values, int64_t n) {
#ifdef SCFE_X86
    if (has_avx2()) {
        exponentials_avx2(values, n);
        return;
    }
#endif
    exponentials_base(values, n);
}

#endif
