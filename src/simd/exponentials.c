/* The build compiles this once for each instruction set. */
#ifndef SCFE_DOUBLE
#define SCFE_DOUBLE
#endif
#include "exponentials.h"
#include "functions.h"

INLINE void of_some(double *values, int64_t count) {
    vec x[IN_STEP] = {0};
    memcpy(x, values, (size_t)count * sizeof *values);
    for (int i = 0; i < IN_STEP; i++)
        x[i] = clip(x[i] * LOG2E, LEAST_EXPONENT, -LEAST_EXPONENT);
    exp2_each(x, IN_STEP);
    memcpy(values, x, (size_t)count * sizeof *values);
}

void VARIANT(exponentials)(double *values, int64_t n) {
    int64_t done = 0;
    for (; done + IN_STEP * LANES <= n; done += IN_STEP * LANES)
        of_some(values + done, IN_STEP * LANES);
    of_some(values + done, n - done);
}
