/* One thread's state while it searches one row, and the steps that share it. */
#ifndef SCFE_FOREST_SEARCH_H
#define SCFE_FOREST_SEARCH_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "forest.h"

#define STAY (-1)
/* The deepest branch. More takes more stack, and a search that needs more proves nothing. */
#define MAX_DEPTH 512
/* The changes, besides forced ones, that get the large budget. Each more multiplies the work by
 * about the number of features. */
#define EXACT_CHANGES 2

/* What a feature may do: stay (FIXED), take a bin from `first` to `last` (MOVED), or either
 * (FREE). `min_cost` is the part of its cost that the current lower bound already counts. */
typedef struct {
    int64_t first, last;
    double min_cost;
    int state;
} Domain;

typedef struct {
    double key;
    int64_t index;
} Ranked;

/* The forest without the leaves that the current domains cannot reach. Trees that are down to one
 * leaf are summed in `base`. `maxima` holds each other tree's greatest values, and `bound`, their
 * sum with `base`, is an upper bound on the scores. */
typedef struct {
    Node *nodes;
    Tree *trees;
    double *maxima, *base, *bound;
    int64_t n_nodes, n_trees, capacity;
    Ranked *order;         /* the free features that are worth moving */
    double *margin_bounds; /* for each of those, an upper bound on the margin if it moves */
} Subforest;

typedef struct {
    const Forest *forest;
    const Batch *batch;
    const KeptRows *kept;

    /* The row. */
    const int64_t *own;
    const uint8_t *unbinned_sides;
    double required_margin; /* taken off score 0, so that a valid row's margin is 0 or more */
    int64_t n_forced;
    Domain *legal;       /* every move that could still be part of a kept answer */
    Ranked *by_min_cost; /* the features, by the cost of their cheapest move */
    int64_t *best_bin;   /* the bin of each feature's cheapest move */

    /* For each bin: its best value, with its cost and its share of the radius, and the least
     * cost among the feature's bins up to it and from it on. */
    double *code, *cost, *ball_use, *least_to, *least_from;

    /* The answers kept. Only a row that costs less than `limit` is of use. */
    double *kept_costs;
    int64_t *kept_bins;
    double best, limit;

    /* Greedy search. `point` is the current candidate: for each feature, a bin or STAY. `margins`
     * holds, for each bin, the margin if the point's feature moved there. */
    int64_t *point, *bins, *visited;
    double *scores, *shifts, *margins;
    Ranked *target_order;

    /* Branch and bound. */
    Domain *domains;
    Subforest subforests[MAX_DEPTH];
    int64_t *trial, *path, *touched, *counts;
    double *gains, *tree_gains, *positions, *scratch;
    int64_t n_searched; /* rows of up to this many changes have been searched already */

    double doubtful_cost; /* the least cost in any branch that missed by under the tolerance */

    int64_t work, stop; /* nodes visited, and the count at which this stage must stop */
    int cut_short, out_of_memory;
} Search;

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

/* Unlike fmin and fmax, these compile to one instruction. */
static inline double lower_of(double a, double b) { return a < b ? a : b; }
static inline double higher_of(double a, double b) { return a > b ? a : b; }

static inline int side_of(const Search *s, int64_t split_index, int64_t bin) {
    return bin < 0 ? s->unbinned_sides[split_index] : side_of_bin(s->forest, split_index, bin);
}

static inline const double *leaf_values(const Forest *forest, int64_t leaf) {
    return forest->leaves + ~leaf * forest->width;
}

static inline double margin_of(const Forest *forest, const double *scores) {
    if (forest->n_scores == 1)
        return scores[0];
    if (forest->knots)
        return curved_margin(forest, scores);
    double least = scores[1], sum = 0;
    for (int64_t j = 2; j < forest->n_scores; j++)
        least = lower_of(least, scores[j]);
    if (!forest->soft)
        return scores[0] + least;
    for (int64_t j = 1; j < forest->n_scores; j++)
        sum += exp(least - scores[j]);
    return scores[0] + least - log(sum);
}

/* A lower bound on the cost of a span of bins. It is exact if costs fall and then rise. */
static inline double span_min_cost(const Search *s, int64_t first, int64_t last) {
    if (first >= last)
        return first == last ? s->cost[first] : INFINITY;
    return higher_of(s->least_from[first], s->least_to[last]);
}

static inline int has_work_left(const Search *s) { return s->work < s->stop && !s->out_of_memory; }

/* Whether a branch is worth searching, given an upper bound on its margin. If only rounding rules
 * it out, its least cost limits the lower bound that the search can claim. */
static inline int may_be_valid(Search *s, double margin, double min_cost) {
    if (margin < 0 && margin >= -s->forest->tolerance)
        s->doubtful_cost = lower_of(s->doubtful_cost, min_cost);
    return margin >= 0;
}

/* search.c */
int reserve_subforest(Search *s, Subforest *sub, int64_t n_nodes);
void sort_ranked(Ranked *items, int64_t count);
double cost_of(const Search *s, const int64_t *point);
double ball_use_of(const Search *s, const int64_t *point);
int64_t changes_in(const Search *s, const int64_t *point);
double limit_for(const Search *s, const int64_t *point);
void keep(Search *s, const int64_t *point);

/* costs.c */
int set_bin_costs(Search *s, int64_t row);
void drop_costly_bins(Search *s);
double least_cost(const Search *s, int64_t n_changes);

/* greedy.c */
double score_neighbours(Search *s);
void climb(Search *s);
void descend(Search *s);
void start_from_target_rows(Search *s);

/* margin_bounds.c */
double restrict_forest(Search *s, int64_t depth, int64_t changes_left, double room);
int64_t rank_features(Search *s, Subforest *sub, int64_t changes_left, double *margin_without);

/* branch.c */
int branch_and_bound(Search *s, int64_t changes_left);

#endif
