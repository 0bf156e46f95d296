/* A forest's scores for rows in which a few features take each of several other values.
 *
 * A candidate is one row with one donor's values. A row's candidates go down a tree together, and
 * part only at the splits on those features. */
#ifndef SCFE_SWAPS_H
#define SCFE_SWAPS_H

#include "forest.h"

/* `source` says what decides a split. At OWN_SIDE it is the row itself. At DONOR_SIDE it is
 * sides[start + donor]. From 0 on it is that follower: a derived feature, whose bin differs for
 * each candidate. The side is then sides[start + bin], or the row's own where the bin is -1. */
enum { OWN_SIDE = -2, DONOR_SIDE = -1 };

typedef struct {
    int64_t source, start;
} SwappedSplit;

typedef struct {
    int64_t n_rows, n_donors, n_splits, n_trees, n_scores, width;
    const Node *nodes;
    const Tree *trees;
    const double *leaves;
    const SwappedSplit *splits;
    const uint8_t *own_sides; /* n_rows x n_splits */
    const uint8_t *sides;
    const int64_t *bins; /* followers x n_rows x n_donors */
} Swaps;

/* Add each candidate's leaves to `scores`, which is n_rows x n_donors x n_scores. Returns 0 if
 * memory ran out. */
int add_swapped_leaves(const Swaps *swaps, double *scores);

#endif
