/* A network's shortfalls on a box, each within an error of an affine function.
 *
 * The box's k varying features are scaled to [-1, 1]. A forward pass puts each unit between two
 * parallel lines. A backward pass then sums their gaps, so that errors which cancel do not count.
 * The error is 0 where no ReLU changes sign, and falls with the square of a smooth network's box.
 */
#ifndef SCFE_AFFINE_H
#define SCFE_AFFINE_H

#include "boxes.h"

/* The rows of a form: an error, a centre, and then a coefficient for each varying feature. */
enum { ERROR, CENTRE, COEFFICIENTS };

typedef struct Affine Affine;
typedef void BoundFunction(Affine *a, const double *low, const double *high);

struct Affine {
    BoundFunction *bound;
    const DenseNetwork *network;
    const FirstLayer *first;
    const double *sums, *codes; /* of the current row */
    int64_t k, *features;       /* those that vary */
    int64_t widest, *inputs;    /* the most units of a layer, and room to list them */
    double *form, *spare; /* (COEFFICIENTS + k) x widest. `form` ends as that of the shortfalls */
    double *influence;    /* for each feature, how much error a cut across it may remove */
    /* For each layer and unit: the lines' slope and half their gap, the error that its sum adds,
     * and the centre of its output. */
    double *slope, *gap, *added, *centre;
    double *weight, *next_weight; /* of the backward pass */
};

/* Returns 0 if memory ran out. `close_affine` is needed either way. */
int open_affine(Affine *a, const DenseNetwork *network, const FirstLayer *first, int64_t d);
void close_affine(Affine *a);

/* Fill in `form` and `influence`. `low` and `high` have an entry for each of `features`. */
static inline void bound_affine(Affine *a, const double *low, const double *high) {
    a->bound(a, low, high);
}

/* The knots of a feature's table that lie strictly inside an interval: their count, and the first.
 */
static inline int64_t inner_knots(const FirstLayer *first, int64_t feature, double low, double high,
                                  int64_t *at) {
    const int64_t start = first->knot_start[feature], n = first->knot_start[feature + 1] - start;
    if (!n || !(low < high))
        return 0;
    *at = start + count_under(first->knots + start, n, nextafter(low, INFINITY));
    return start + count_under(first->knots + start, n, high) - *at;
}

#endif
