/* out = bias + in · W, for each lane. Layers, kernel sums and neighbour scores all come down to it.
 */
#ifndef SCFE_MATRIX_H
#define SCFE_MATRIX_H

#include "../kernels.h"
#include "vector.h"

/* Sums held in registers at once. Eight hide a multiply-add's latency; AVX2 has room for 14. */
#ifdef __AVX512F__
#define MAX_PANEL 24
#else
#define MAX_PANEL 14
#endif

INLINE void panel(const int n, vec *out, const vec *in, int64_t n_in, const real *weights,
                  int64_t stride, const real *biases, vec least) {
    vec sums[MAX_PANEL];
    /* A thin panel, such as a last layer's, splits each sum into chains to have enough of them. */
    const int chains = n <= 2 ? 4 : 2 * n <= MAX_PANEL ? 2 : 1;
    fill(sums, ZERO, chains * n);
    UNROLL for (int i = 0; i < n; i++) sums[i] = biases ? splat(biases[i]) : ZERO;
    int64_t j = 0;
    for (; j + chains <= n_in; j += chains) {
        UNROLL for (int c = 0; c < chains; c++, weights += stride) {
            vec x = in[j + c];
            UNROLL for (int i = 0; i < n; i++) sums[c * n + i] += x * weights[i];
        }
    }
    for (; j < n_in; j++, weights += stride) {
        UNROLL for (int i = 0; i < n; i++) sums[i] += in[j] * weights[i];
    }
    UNROLL for (int i = n; i < chains * n; i++) sums[i % n] += sums[i];
    UNROLL for (int i = 0; i < n; i++) out[i] = vmax(least, sums[i]);
}

#define PANEL_CASE(n)                                                                              \
    case n:                                                                                        \
        panel(n, out + first, in, n_in, weights + first, stride, biases ? biases + first : NULL,   \
              least);                                                                              \
        break

/* `weights` is row-major with `stride` between inputs. `biases` may be NULL. An output that
 * would be under `least` is raised to it. */
static void multiply_above(vec *out, int64_t n_out, const vec *in, int64_t n_in,
                           const real *weights, int64_t stride, const real *biases, vec least) {
    for (int64_t first = 0, size; first < n_out; first += size) {
        int64_t left = n_out - first; /* the last two panels share evenly, so neither is thin */
        size = left <= MAX_PANEL ? left : left < 2 * MAX_PANEL ? (left + 1) / 2 : MAX_PANEL;
        switch (size) {
            PANEL_CASE(1);
            PANEL_CASE(2);
            PANEL_CASE(3);
            PANEL_CASE(4);
            PANEL_CASE(5);
            PANEL_CASE(6);
            PANEL_CASE(7);
            PANEL_CASE(8);
            PANEL_CASE(9);
            PANEL_CASE(10);
            PANEL_CASE(11);
            PANEL_CASE(12);
            PANEL_CASE(13);
            PANEL_CASE(14);
#if MAX_PANEL > 14
            PANEL_CASE(15);
            PANEL_CASE(16);
            PANEL_CASE(17);
            PANEL_CASE(18);
            PANEL_CASE(19);
            PANEL_CASE(20);
            PANEL_CASE(21);
            PANEL_CASE(22);
            PANEL_CASE(23);
            PANEL_CASE(24);
#endif
        }
    }
}

INLINE void multiply(vec *out, int64_t n_out, const vec *in, int64_t n_in, const real *weights,
                     int64_t stride, const real *biases) {
    multiply_above(out, n_out, in, n_in, weights, stride, biases, splat(-INF));
}

/* Nothing but independent multiply-adds: the ceiling that bench/ holds the kernels against. */
static void fma_peak_kernel(const void *job, int64_t tile, void *scratch) {
    (void)job;
    vec sums[12], factor = splat(1 / R(tile + 2));
    UNROLL for (int i = 0; i < 12; i++) sums[i] = splat(R(i));
    for (int repeat = 0; repeat < FMA_PEAK_OPERATIONS / 12; repeat++) {
        UNROLL for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
    }
    UNROLL for (int i = 0; i < 12; i++)((vec *)scratch)[i] = sums[i];
}

#endif
