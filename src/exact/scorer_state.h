/* What the scorers of networks and forests keep, and what they share. */
#ifndef SCFE_SCORER_STATE_H
#define SCFE_SCORER_STATE_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../trees/leaf_sets.h"
#include "exact.h"

/* An option of the current row. `extra` is its cost less the least that its block can cost. */
typedef struct {
    double cost, extra;
    int64_t id;
    int is_enough; /* valid alone, so that any other option beside it would be needless */
} Option;

/* The row's options that are cheap enough, by block and then by cost. */
typedef struct {
    Option *options;
    int64_t *start; /* n_blocks + 1 */
} RowMenus;

/* A split that some option can send the other way. `child[0]` is the side of the row itself. */
typedef struct {
    int64_t feature, first, span; /* that side's run of bins. `span` is -1 if they make no run */
    int64_t child[2], block, split, own_side, n_leaves;
    double far_cost; /* the least `extra` of an option that takes the other side */
} OpenNode;

/* An open node above some exits, with the bits of those on the row's own side. */
typedef struct {
    Word near;
    int32_t tree, node;
    int64_t list;
} Gate;

/* See exits.h. */
typedef struct {
    int64_t *exits, *first_exit, n_exits; /* the second for each tree */
    double *values;                       /* the first of each exit that is a leaf */
    int has_walks;                        /* whether any is not */
    Gate *gates, *unsorted;
    int64_t *first_gate, n_gates; /* the first for each list */
    Word *masks, *left;           /* slots x trees, and one for each tree */
    int64_t *slot_of_bin, *bin_of_slot, n_slots, n_used;
} Exits;

typedef struct {
    const Model *model;
    const Menus *menus;
    int64_t n_scores, work;
    int is_linear, out_of_memory;

    /* A network. `sums` has a first layer's outputs for each depth. `least` and `most` have, for
     * each block, the extremes of what it and all later blocks can add to them. */
    int64_t widest, layer_work, *listed;
    double *sums, *least, *most, *values, *spare_scores;

    /* A forest, cut down to the open nodes. `settled` sums the trees that have none. */
    const int64_t *own;
    const uint8_t *unbinned_sides;
    int64_t *bins, *block_of, n_nodes, n_trees, capacity;
    double *bin_cost, *least_to, *least_from, *spent, *settled, *totals, *maxima;
    int64_t *last_bins; /* with `bins`, the range of each feature in a box of perturbations */
    OpenNode *nodes;
    Tree *trees;
    Exits exits;
    int64_t path_length; /* of the row itself, through all the open nodes */
    /* For each bin, how far the score moves if its feature alone goes there. That is known of the
     * features that are `swept`. */
    double *shifts;
    uint8_t *swept;
} Scorer;

static void *checked(Scorer *s, void *memory) {
    s->out_of_memory |= !memory;
    return memory;
}

static void *array(Scorer *s, int64_t count, size_t size) {
    return checked(s, calloc((size_t)count + 1, size));
}

static void *unset_array(Scorer *s, int64_t count, size_t size) {
    return checked(s, malloc(((size_t)count + 1) * size));
}

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline double lower_of(double a, double b) { return a < b ? a : b; }
static inline double higher_of(double a, double b) { return a > b ? a : b; }

/* In multiply-adds: the work of visiting a tree's node, of a score by exits for each node on the
 * row's own paths, and of one tanh or exp. */
#define NODE_WORK 8
#define EXIT_WORK 5
#define FUNCTION_WORK 40
static void add_scaled(double *restrict sums, const double *restrict terms, double factor,
                       int64_t n) {
    for (int64_t j = 0; factor != 0 && j < n; j++)
        sums[j] += factor * terms[j];
}

static double least_score(const double *scores, int64_t n, int soft) {
    double least = scores[0], sum = 0;
    for (int64_t k = 1; k < n; k++)
        least = lower_of(least, scores[k]);
    if (!soft || n == 1)
        return least;
    for (int64_t k = 0; k < n; k++)
        sum += exp(least - scores[k]);
    return least - log(sum);
}

#endif
