/* One thread's state while it searches one row, and the steps that share it. */
#ifndef SCFE_FOREST_SEARCH_H
#define SCFE_FOREST_SEARCH_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "forest.h"

#define STAY (-1)
#define MAX_DEPTH 512 /* of the branching, to bound the stack */

/* What a feature may do: stay (FIXED), take a cell from `first` to `last` (MOVED), or either
 * (FREE). `price` is the part of its cost that the current bound already counts. */
typedef struct {
    int64_t first, last;
    double price;
    int state;
} Domain;

typedef struct {
    double key;
    int64_t index;
} Ranked;

/* What is left of the forest inside some domains. Trees that are down to one leaf are in `base`.
 * `tops` holds each other tree's greatest values, and `bound` is their sum with `base`. */
typedef struct {
    Node *nodes;
    Tree *trees;
    double *tops, *base, *bound;
    int64_t n_nodes, n_trees, capacity;
    Ranked *order; /* the free features that are worth moving */
    double *hopes; /* for each of those, a bound on the margin */
} Cut;

typedef struct {
    const Forest *forest;
    const Batch *batch;
    const Answers *answers;

    /* The row. */
    const int64_t *own;
    const uint8_t *odd_sides;
    int64_t n_forced;
    Domain *legal;      /* every move that could still be part of a kept answer */
    Ranked *by_price;   /* the features, by the cost of their cheapest move */
    int64_t *best_cell; /* that move */

    /* For each cell: its best value, with its cost and its share of the radius, and the least
     * cost among the feature's cells up to it and from it on. */
    double *code, *cost, *size, *least_to, *least_from;

    /* The answers kept. Only a row that costs less than `limit` is of use. */
    double *kept_costs;
    int64_t *kept_cells;
    double best, limit;

    /* Local search: a row of cells or STAY, and the scores of the rows one change from it. */
    int64_t *point, *cells, *visited;
    double *scores, *shifts, *margins;
    Ranked *anchor_order;

    /* Branch and bound. */
    Domain *domains;
    Cut cuts[MAX_DEPTH];
    int64_t *trial, *path, *touched, *counts;
    double *gains, *tree_gains, *positions, *spare;
    int64_t settled; /* answers of up to this many changes need no second look */

    int64_t work, stop;
    int cut_short, out_of_memory;
} Search;

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

/* Unlike fmin and fmax, these compile to one instruction. */
static inline double lower_of(double a, double b) { return a < b ? a : b; }
static inline double higher_of(double a, double b) { return a > b ? a : b; }

static inline int side_of(const Search *s, int64_t split_index, int64_t cell) {
    const Split *split = s->forest->splits + split_index;
    if (cell < 0)
        return s->odd_sides[split_index];
    if (split->mask >= 0)
        return s->forest->masks[split->mask + cell - s->forest->cell_start[split->feature]];
    return (cell < split->first[0]) | (cell > split->last[0]);
}

static inline const double *leaf_values(const Forest *forest, int64_t leaf) {
    return forest->leaves + ~leaf * forest->width;
}

static inline double margin_of(const Forest *forest, const double *scores) {
    if (forest->n_scores == 1)
        return scores[0];
    double least = scores[1], sum = 0;
    for (int64_t j = 2; j < forest->n_scores; j++)
        least = lower_of(least, scores[j]);
    if (!forest->soft)
        return scores[0] + least;
    for (int64_t j = 1; j < forest->n_scores; j++)
        sum += exp(least - scores[j]);
    return scores[0] + least - log(sum);
}

/* A lower bound on the cost of a span of cells, exact where costs fall and then rise. */
static inline double span_price(const Search *s, int64_t first, int64_t last) {
    if (first >= last)
        return first == last ? s->cost[first] : INFINITY;
    return higher_of(s->least_from[first], s->least_to[last]);
}

static inline int has_work_left(const Search *s) { return s->work < s->stop && !s->out_of_memory; }

/* workspace.c */
int open_search(Search *s, const Forest *forest, const Batch *batch, const Answers *answers);
int reserve_cut(Search *s, Cut *cut, int64_t n_nodes);
void close_search(Search *s);
void sort_ranked(Ranked *items, int64_t count);

/* prices.c */
int price_row(Search *s, int64_t row);
void drop_dear_cells(Search *s);
double least_cost(const Search *s, int64_t n_changes);

/* kept.c */
double cost_of(const Search *s, const int64_t *point);
double size_of(const Search *s, const int64_t *point);
int64_t changes_in(const Search *s, const int64_t *point);
double limit_for(const Search *s, const int64_t *point);
void keep(Search *s, const int64_t *point);
const int64_t *best_kept(const Search *s);

/* sweep.c */
double score_point(Search *s);
double sweep(Search *s);

/* local.c */
void climb(Search *s);
void descend(Search *s);
void start_from_anchors(Search *s);

/* cut.c */
int cut_forest(Search *s, int64_t depth, int64_t changes_left, double room);

/* hopes.c */
int64_t rank_features(Search *s, Cut *cut, int64_t changes_left, double *margin_without);

/* branch.c */
int branch_and_bound(Search *s, int64_t changes_left);

/* row.c */
int search_row(Search *s, int64_t row, const Effort *effort);

#endif
