/* A Lagrangian relaxation of the search, for a forest with one score.
 *
 * Each tree picks a leaf, and each feature a bin, with no need to agree. A tree pays a price at
 * each fork on its way, to the feature if that is on the same side. With a weight on cost too, the
 * sum of their best choices bounds the margin of every row under a limit of cost. Subgradient steps
 * on the prices, with the volume algorithm's averaging, then push that bound down. */
#ifndef SCFE_RELAXATION_H
#define SCFE_RELAXATION_H

#include "search.h"

/* A split that rows in the spans can pass on either side. Forks come after their subtrees. */
typedef struct {
    int32_t node, feature;
    int32_t last_low; /* side 0 is the bins up to this. It is -1 where the sides are not two runs */
    int32_t child[2]; /* a fork, or the complement of a leaf */
    int32_t is_flipped; /* whether side 0 is the split's right */
} PricedFork;

typedef struct {
    Span *
        spans; /* each feature's bins, with its own one for staying. -1 is a fixed cell with none */
    double *cost, *least_to, *least_from; /* as in `Search`, but staying costs nothing */

    PricedFork *forks;
    int32_t *roots;
    int64_t n_forks, n_leaves, n_roots;
    double base;
    double *value;                    /* of each fork's best way, and before index 0 of each leaf */
    float *price, *trial, *direction; /* two for each fork */
    float *kept_price;                /* two for each node, from one branch to the next */
    uint8_t *choice, *is_reached;     /* for each fork */

    double *reward; /* for each bin: what the trees pay it, less its weighted cost */
    double *share;  /* for each bin: how often its feature has lately picked it */
    int64_t *picked;
    double *best_reward, *gain; /* for each feature */
    double weight, margin;      /* on cost, and the least bound met so far */
} Relaxation;

/* Returns 0 if memory ran out. */
int open_relaxation(Search *s, Relaxation *r);
/* A lower bound on the cost of a span of one feature's bins. */
static inline double least_in(const Relaxation *r, Span span) {
    return span.first > span.last ? INFINITY
                                  : higher_of(r->least_from[span.first], r->least_to[span.last]);
}
/* List the forks of the rows in the spans that cost under `room` more than their least. */
void list_forks(Search *s, Relaxation *r, double room);
/* Lower `margin` for up to `n_steps`, or until it rules out all rows that cost under `limit`.
 * `reward` and `best_reward` end as those of that bound. It keeps any valid row that it meets. */
void lower_margin(Search *s, Relaxation *r, double limit, int n_steps);

#endif
