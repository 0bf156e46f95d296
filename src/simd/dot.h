/* The dot product of doubles, for the kernels that keep no vectors of their own. */
#ifndef SCFE_DOT_H
#define SCFE_DOT_H

#include <stdint.h>

/* Four partial sums hide the latency of an addition. */
static inline double dot(const double *restrict x, const double *restrict y, int64_t n) {
    double sums[4] = {0};
    int64_t u = 0;
    for (; u + 4 <= n; u += 4)
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += x[u + lane] * y[u + lane];
    for (; u < n; u++)
        sums[0] += x[u] * y[u];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

#endif
