/* The cheapest move of a few numbers that keeps to linear rules, and that a network accepts.
 *
 * The network is replaced by its tangent planes at the points tried so far. On one support, those
 * and the rules are a few half-spaces, and a small quadratic program finds the best move in them.
 * So it lands on a kink, where two linear pieces meet, and on a rule's boundary. */
#ifndef SCFE_PLANES_H
#define SCFE_PLANES_H

#include "../boxes/affine.h"

/* Moves are from `own`, in scaled units. Only a feature's square, slope and weight are costs. */
typedef struct {
    int64_t n_rows, n_features, n_rules, budget; /* supports tried for one row */
    const double *scale, *numerator, *denominator;
    const double *own, *lower, *upper; /* n_rows x n_features, as are the next two */
    const uint8_t *states;             /* FIXED, FREE, or MOVED where it is in every support */
    const MoveCost *move_costs;
    const int64_t *max_changes; /* n_rows */
    const double *limits;       /* n_rows: only a move that costs less is sought */
    /* Rule c is weights[c] . move <= slack[row][c], in the features' own units. It binds `always`,
     * or where a feature that it `reads` moves. A slack of NaN is no rule. */
    const double *weights, *slack;
    const uint8_t *reads, *always;
} PlaneProblem;

enum { NOT_FOUND, IMPROVED, NONE_EXISTS /* for the first tangent plane */ };

/* It starts at `first->codes`, and writes any better valid row into `codes`. The features that are
 * FIXED stay as they are there. Returns 0 if memory ran out. */
int search_planes(const DenseNetwork *network, const FirstLayer *first, const PlaneProblem *problem,
                  double *codes, uint8_t *outcomes);

#endif
