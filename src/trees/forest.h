/* The search for the cheapest valid row of a tree ensemble.
 *
 * A bin is a run of one feature's values that no tree can tell apart: the interval between two
 * thresholds, or one level. Bins are numbered through all the features in turn. One more feature,
 * which never moves, owns the splits on inputs that no change reaches, such as a missing-value
 * indicator. */
#ifndef SCFE_FOREST_H
#define SCFE_FOREST_H

#include <stdint.h>

/* Side 0 is left. Each side's bins lie from `first` to `last`. Where those spans overlap, `mask`
 * is the start of a table of each bin's side; otherwise it is -1. */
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
 * valid when its margin is at least the required one. The model's own rounding may also accept a
 * row that falls short by up to `tolerance`, so lower bounds cover such rows too.
 *
 * With `knots`, the margin is score 0 plus a rising curve of each other score. Either way it never
 * falls as a score rises, so upper bounds on the scores bound it too. */
typedef struct {
    int64_t n_features, n_splits, n_nodes, n_trees, n_scores, width;
    int soft;
    double tolerance;
    const int64_t *bin_start; /* n_features + 2 */
    const double *bin_low, *bin_high;
    const Split *splits;
    const uint8_t *masks;
    const Node *nodes;
    const Tree *trees;
    const double *leaves, *base;
    const int64_t *knot_start; /* n_scores: score j's knots end where those of j + 1 start */
    const double *knots;       /* pairs of a score and a value, or NULL */
} Forest;

/* Each curve is straight between its knots, and flat beyond them. */
static inline double curved_margin(const Forest *forest, const double *scores) {
    double margin = scores[0];
    for (int64_t j = 1; j < forest->n_scores; j++) {
        const double *knot = forest->knots + 2 * forest->knot_start[j - 1];
        for (int64_t n = forest->knot_start[j] - forest->knot_start[j - 1] - 1; n > 1; n -= n / 2)
            knot += knot[2 * (n / 2)] <= scores[j] ? 2 * (n / 2) : 0;
        double share = (scores[j] - knot[0]) / (knot[2] - knot[0]);
        margin += knot[1] + (share > 1 ? 1 : share > 0 ? share : 0) * (knot[3] - knot[1]);
    }
    return margin;
}

static inline int side_of_bin(const Forest *forest, int64_t split_index, int64_t bin) {
    const Split *split = forest->splits + split_index;
    if (split->mask >= 0)
        return forest->masks[split->mask + bin - forest->bin_start[split->feature]];
    return (bin < split->first[0]) | (bin > split->last[0]);
}

/* A bin of -1 is a missing or unseen value, whose side at each split is listed. */
static inline int side_at(const Forest *forest, const uint8_t *unbinned_sides, int64_t split,
                          int64_t bin) {
    return bin < 0 ? unbinned_sides[split] : side_of_bin(forest, split, bin);
}

/* A move of d scaled units costs square * d^2 + slope * d + weight * |d|^power + fixed. */
typedef struct {
    double square, slope, weight, fixed;
} MoveCost;

/* Legal values are whole multiples of numerator / denominator; any value if the numerator is 0.
 * A `scale` of 0 marks a category, whose every change is one unit. A move may fall short or
 * overshoot by `tolerance` of itself, in whole steps if it `is_whole`. */
typedef struct {
    double numerator, denominator, scale, tolerance, is_whole;
} FeatureGrid;

enum { FIXED, FREE, MOVED };

typedef struct {
    int64_t n_rows, n_target_rows, max_changes;
    double power, radius; /* the ball: the sum of |d|^power is at most the radius */
    const FeatureGrid *grids;
    const double *required_margin;       /* n_rows */
    const double *ceilings;              /* n_rows: only an answer that costs less is sought */
    const double *codes, *lower, *upper; /* n_rows x n_features, as are the next two */
    const uint8_t *states;               /* FIXED, FREE, or MOVED where a change is forced */
    const MoveCost *move_costs;
    /* `own` is n_rows x (n_features + 1): each value's bin, or -1 if it is missing or unseen. For a
     * row with a -1, row unbinned_index[row] of unbinned_sides holds its side at each split. */
    const int64_t *own, *unbinned_index;
    const uint8_t *unbinned_sides;
    /* The features that move only to listed values, each with a further cost for each row. */
    const int64_t *choice_start, *choice_bin;
    const double *choice_code, *choice_cost;
    const int64_t *target_bins; /* n_target_rows x n_features: training rows of the target */
} Batch;

/* Work is counted in nodes visited, so that it does not depend on the machine. */
typedef struct {
    int64_t exact;    /* for up to two changes */
    int64_t proof;    /* for more changes, while there is no answer */
    int64_t improve;  /* for improving an answer with more changes */
    int64_t many;     /* for the relaxation, where very many may change */
    int64_t per_call; /* after this much, a thread starts no further row */
    int threads;
} Budget;

enum { PENDING, SEARCHED, EXHAUSTED };

/* For each row, up to `n_kept` valid answers that change different sets of features. The search
 * looks for those that cost at most `slack` more than the cheapest. An empty slot has an infinite
 * cost. */
typedef struct {
    int64_t n_kept;
    double slack;
    double *costs; /* n_rows x n_kept */
    int64_t *bins; /* n_rows x n_kept x n_features; -1 where the feature stays */
    double *codes; /* likewise; set where the feature moves */
    uint8_t *progress;
    double *lower_bounds; /* n_rows: no valid row costs less */
} KeptRows;

/* Search some of the PENDING rows, and at least one. Returns 0 if memory ran out. */
int forest_search(const Forest *forest, const Batch *batch, const Budget *budget,
                  const KeptRows *kept);

#endif
