/* The model's scores for one row as options are chosen, and upper bounds on its margin.
 *
 * The margin is the least score, or their soft minimum. `depth` counts the options chosen. */
#ifndef SCFE_EXACT_SCORER_H
#define SCFE_EXACT_SCORER_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "exact.h"

/* An option of the current row. `extra` is its cost less the least that its block can cost. */
typedef struct {
    double cost, extra;
    int64_t id;
} Option;

/* The row's options that are cheap enough, by block and then by cost. */
typedef struct {
    Option *options;
    int64_t *start; /* n_blocks + 1 */
} RowMenus;

/* A split that some option can send the other way. `child[0]` is the side of the row itself. */
typedef struct {
    int64_t feature, first, span; /* that side's run of bins. `span` is -1 if they make no run */
    int64_t child[2], block, split, own_side;
    double far_cost; /* the least `extra` of an option that takes the other side */
} OpenNode;

/* The way through one tree's open nodes. Features 64 apart share a bit. */
typedef struct {
    int64_t leaf, length;
    uint64_t features;
} Path;

typedef struct {
    const Model *model;
    const Menus *menus;
    int64_t n_scores, work;
    int is_linear, out_of_memory;

    /* A network. `sums` has a first layer's outputs for each depth. `least` and `most` have, for
     * each block, the extremes of what it and all later blocks can add to them. */
    int64_t widest, layer_work;
    double *sums, *least, *most, *values, *spare_scores;

    /* A forest, cut down to the open nodes. `settled` sums the trees that have none. */
    const int64_t *own;
    const uint8_t *unbinned_sides;
    int64_t *bins, *block_of, n_nodes, n_trees, capacity;
    double *bin_cost, *least_to, *least_from, *spent, *settled, *totals, *maxima;
    int64_t *last_bins; /* with `bins`, the range of each feature in a box of slips */
    OpenNode *nodes;
    Tree *trees;
    /* Each tree's path at the bins that were scored last, and the first value of its leaf. */
    Path *paths;
    double *leaf_values;
    int64_t *scored_bins, paths_length, *stale;
} Scorer;

static inline double lower_of(double a, double b) { return a < b ? a : b; }
static inline double higher_of(double a, double b) { return a > b ? a : b; }

int open_scorer(Scorer *s, const Model *model, const Menus *menus);
void close_scorer(Scorer *s);

/* Start on a row. Its options together may have at most `room` of `extra`. */
void begin_row(Scorer *s, int64_t row, const RowMenus *menus, double room);
/* Go from `depth` to the next by taking an option, and come back. */
void take_option(Scorer *s, int64_t depth, int64_t option);
void drop_option(Scorer *s, int64_t option);
/* Fill in the scores where all other blocks stay, and return the margin. */
double score(Scorer *s, int64_t depth, double *scores);

/* Whether the margin is at least `required` for all slips of the `depth` options now taken. */
int withstands_slips(Scorer *s, const int64_t *options, int64_t depth, double required);

/* `begin_bounds` must come first, once for the row. */
void begin_bounds(Scorer *s, const RowMenus *menus);
/* No choice among the blocks from `block` on gives a higher margin. */
double margin_bound(Scorer *s, int64_t depth, int64_t block, int64_t changes_left, double room);

#endif
