/* The search for the cheapest valid row of a tree ensemble.
 *
 * A feature's values fall into cells, inside which no tree can tell them apart. Cells are
 * numbered through all the features in turn. One more feature, which never moves, owns the splits
 * on inputs that no change reaches, such as a missing-value indicator. */
#ifndef SCFE_FOREST_H
#define SCFE_FOREST_H

#include <stdint.h>

/* Side 0 is left. Each side's cells lie from `first` to `last`. Where those spans overlap, `mask`
 * is the start of a table of each cell's side; otherwise it is -1. */
typedef struct {
    int64_t feature, mask, first[2], last[2];
} Split;

/* A negative child or root is the complement of a leaf's number. */
typedef struct {
    int64_t split, child[2];
} Node;

/* A tree adds its leaf's `width` values to the scores from `output` on. */
typedef struct {
    int64_t root, output;
} Tree;

/* The margin is score 0 plus the least of the others (their soft minimum if `soft`). A row is
 * valid when that is not negative. */
typedef struct {
    int64_t n_features, n_splits, n_nodes, n_trees, n_scores, width;
    int soft;
    const int64_t *cell_start; /* n_features + 2 */
    const double *cell_low, *cell_high;
    const Split *splits;
    const uint8_t *masks;
    const Node *nodes;
    const Tree *trees;
    const double *leaves, *base;
} Forest;

/* A move of d scaled units costs square * d^2 + slope * d + weight * |d|^power + fee. */
typedef struct {
    double square, slope, weight, fee;
} Tariff;

/* Legal values are whole multiples of numerator / denominator; any value if the numerator is 0.
 * A `scale` of 0 marks a category, whose every change is one unit. */
typedef struct {
    double numerator, denominator, scale;
} Axis;

enum { FIXED, FREE, MOVED };

typedef struct {
    int64_t n_rows, n_anchors, max_changes;
    double power, radius; /* the sum of |d|^power may not pass the radius */
    const Axis *axes;
    const double *codes, *lower, *upper; /* n_rows x n_features, as are the next two */
    const uint8_t *freedom;              /* FIXED, FREE, or MOVED where a change is forced */
    const Tariff *tariffs;
    /* n_rows x (n_features + 1). Where a row's own cell is -1, line odd_line[row] of odd_sides
     * holds the side that it takes at each split. */
    const int64_t *own, *odd_line;
    const uint8_t *odd_sides;
    /* The features that move only to listed values, each with a further cost for each row. */
    const int64_t *choice_start, *choice_cell;
    const double *choice_code, *choice_cost;
    const int64_t *anchors; /* n_anchors x n_features: the cells of rows that may be valid */
} Batch;

/* Work is counted in nodes visited, so that it does not depend on the machine. */
typedef struct {
    int64_t exact;   /* for the search of two changes, and for any search with no answer yet */
    int64_t improve; /* for bettering an answer with more changes */
    int64_t slice;   /* after this much, a thread starts no further row */
    int threads;
} Effort;

enum { PENDING, SEARCHED, EXHAUSTED };

/* For each row, up to `n_kept` valid answers that change different sets of features. The search
 * looks for those within `slack` of the cheapest. An empty place has an infinite cost. */
typedef struct {
    int64_t n_kept;
    double slack;
    double *costs;  /* n_rows x n_kept */
    int64_t *cells; /* n_rows x n_kept x n_features; -1 where the feature stays */
    double *codes;  /* likewise; set where the feature moves */
    uint8_t *progress;
} Answers;

/* Search some of the PENDING rows, and at least one. Returns 0 if memory ran out. */
int forest_search(const Forest *forest, const Batch *batch, const Effort *effort,
                  const Answers *answers);

#endif
