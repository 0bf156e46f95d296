/* The exact search: the cheapest valid choice of at most one option from each of a row's menus.
 *
 * A block is a set of features that rules join, or one feature alone. Its menu lists its legal
 * joint moves, the options. Costs add up over blocks, and the model is a network or a forest. */
#ifndef SCFE_EXACT_H
#define SCFE_EXACT_H

#include <stdint.h>

#include "../simd/variants.h"
#include "../trees/forest.h"

enum { IDENTITY, RELU, TANH, LOGISTIC, GAUSSIAN, POWER };

/* activation(x @ weights + biases), with `weights` in row-major order.
 * See `Layer` in scfe/_models/head.py. */
typedef struct {
    int64_t n_inputs, n_outputs, activation;
    double leak;
    const double *weights, *biases;
} DenseLayer;

/* A network's outputs are shortfalls, which are all negative for a valid row. */
typedef struct {
    int64_t n_layers;
    int soft; /* whether the shortfalls combine by logsumexp, and not by their maximum */
    const DenseLayer *layers;
    const double *sums; /* for each row, the first layer's outputs before their activation */
} DenseNetwork;

/* `own`, `unbinned_index` and `unbinned_sides` are as in forest.h's Batch. */
typedef struct {
    Forest forest;
    const int64_t *own, *unbinned_index;
    const uint8_t *unbinned_sides;
} BinnedRows;

/* One of the two is NULL. */
typedef struct {
    const DenseNetwork *network;
    const BinnedRows *trees;
} Model;

typedef struct {
    int64_t n_rows, n_blocks, max_changes;
    int seeks_nearest; /* keep the choice of highest margin, valid or not, and no other */
    int needs_each;    /* keep only choices that are not valid without one of their options */
    double radius;     /* the options' `ball_use` may add up to this */
    const int64_t *first, *count; /* n_rows x n_blocks: each menu's run of options */
    const uint8_t *forced;        /* likewise: whether the block must take an option */
    const int64_t *n_leading; /* n_rows: only choices that move one of these blocks are sought */

    /* For each option. The sum of `support` over a choice tells answers of one kind apart. */
    const double *cost, *ball_use;
    const int64_t *changes, *support;
    /* An option's entries run from its `entry_start` to the next option's. An entry adds `value`
     * to a network's input `index`, or puts a forest's feature `index` in the bin `value`. */
    const int64_t *entry_start, *entry_index;
    const double *entry_value;
    /* NULL, or where moves are perturbed: the range that each entry's value may take. A choice is
     * then valid only if it is so all over that box, which for a network means at its corners. */
    const double *entry_low, *entry_high;

    /* For each row. Only a choice that costs under `limit` is of use. It is valid if its margin is
     * at least `required`, and the model's own rounding may accept one down to -`tolerance`. */
    const double *limit, *required, *tolerance;
    const int64_t *budget; /* of work, in multiply-adds or their equal */
    /* Whether it is worth all the budget to show that no choice beats the best so far. */
    const uint8_t *seeks_proof;
} Menus;

/* For each row, up to `n_kept` valid choices of different support, which cost at most `slack`
 * more than the cheapest. An empty slot has an infinite cost. */
typedef struct {
    int64_t n_kept;
    double slack;
    double *costs;        /* n_rows x n_kept */
    int64_t *options;     /* n_rows x n_kept x n_blocks; -1 where the block stays */
    uint8_t *progress;    /* PENDING, SEARCHED or EXHAUSTED */
    double *lower_bounds; /* n_rows: no valid choice costs less. Set only where EXHAUSTED */
} KeptChoices;

/* Search PENDING rows until each thread has done `per_call` work. Returns 0 if memory ran out. */
typedef int ExactSearch(const Model *model, const Menus *menus, const KeptChoices *kept,
                        int64_t per_call, int threads);
ExactSearch exact_search_base, exact_search_avx2;

static inline int exact_search(const Model *model, const Menus *menus, const KeptChoices *kept,
                               int64_t per_call, int threads) {
    return FASTEST(exact_search)(model, menus, kept, per_call, threads);
}

#endif
