/* A few rows of doubles times a matrix, for the kernels that take one row of the table at a time.
 * Vectors run along the outputs, and only the listed inputs count: most ReLU units are off. */
#ifndef SCFE_PRODUCT_H
#define SCFE_PRODUCT_H

#ifndef SCFE_DOUBLE
#define SCFE_DOUBLE
#endif
#include "dot.h"
#include "vector.h"

/* Their sums fit the registers, and are enough to hide the latency of a multiply-add. */
#define ROWS_AT_ONCE 4
#define VECTORS_AT_ONCE 3
#define VECTORS_OF_ONE_ROW 8

typedef struct {
    const double *weights; /* n_inputs x n_outputs */
    int64_t n_inputs, n_outputs;
    const int64_t *listed; /* the inputs that may not be 0 */
    int64_t n_listed;
    int64_t stride; /* between the rows, of both inputs and outputs */
} Product;

/* The last vector of a row overlaps the one before it, so no output is left over. */
INLINE void product_panel(const Product *p, const int n_rows, const int n_vectors,
                          const int is_absolute, int64_t first, const double *in, double *out) {
    vec sums[ROWS_AT_ONCE][VECTORS_OF_ONE_ROW] = {{ZERO}};
    int64_t starts[VECTORS_OF_ONE_ROW];
    UNROLL for (int v = 0; v < n_vectors; v++) starts[v] = first + v * LANES;
    if (starts[n_vectors - 1] > p->n_outputs - LANES)
        starts[n_vectors - 1] = p->n_outputs - LANES;
    for (int64_t i = 0; i < p->n_listed; i++) {
        const int64_t input = p->listed[i];
        const double *line = p->weights + input * p->n_outputs;
        UNROLL for (int v = 0; v < n_vectors; v++) {
            vec weights = load(line + starts[v]);
            weights = is_absolute ? vabs(weights) : weights;
            UNROLL for (int r = 0; r < n_rows; r++) sums[r][v] +=
                in[r * p->stride + input] * weights;
        }
    }
    UNROLL for (int r = 0; r < n_rows; r++) {
        UNROLL for (int v = 0; v < n_vectors; v++)
            save(out + r * p->stride + starts[v], sums[r][v]);
    }
}

INLINE void product_rows(const Product *p, const int n_rows, const int is_absolute,
                         const double *in, double *out) {
    const int most = n_rows == 1 ? VECTORS_OF_ONE_ROW : VECTORS_AT_ONCE;
    for (int64_t first = 0; first < p->n_outputs; first += most * LANES) {
        int64_t n_vectors = (p->n_outputs - first + LANES - 1) / LANES;
        UNROLL for (int known = 1; known <= most; known++) {
            if (known == (n_vectors < most ? n_vectors : most))
                product_panel(p, n_rows, known, is_absolute, first, in, out);
        }
    }
}

/* For fewer outputs than a vector holds. */
INLINE void narrow_product(const Product *p, const int is_absolute, const double *in, double *out) {
    for (int64_t u = 0; u < p->n_outputs; u++) {
        double sum = 0;
        for (int64_t i = 0; i < p->n_listed; i++) {
            double weight = p->weights[p->listed[i] * p->n_outputs + u];
            sum += in[p->listed[i]] * (is_absolute ? fabs(weight) : weight);
        }
        out[u] = sum;
    }
}

/* out = in · weights, or in · |weights|, for one row. The first needs no list for one output. */
INLINE void multiply_row(const Product *p, const int is_absolute, const double *in, double *out) {
    if (p->n_outputs == 1 && !is_absolute)
        *out = dot(in, p->weights, p->n_inputs);
    else if (p->n_outputs < LANES)
        narrow_product(p, is_absolute, in, out);
    else
        product_rows(p, 1, is_absolute, in, out);
}

static inline void multiply_rows(const Product *p, int64_t n_rows, const double *in, double *out) {
    for (int64_t count; n_rows;
         n_rows -= count, in += count * p->stride, out += count * p->stride) {
        count = p->n_outputs < LANES ? 1 : n_rows < ROWS_AT_ONCE ? n_rows : ROWS_AT_ONCE;
        if (count == 1)
            multiply_row(p, 0, in, out);
        UNROLL for (int known = 2; known <= ROWS_AT_ONCE; known++) {
            if (known == count)
                product_rows(p, known, 0, in, out);
        }
    }
}

#endif
