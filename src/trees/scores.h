/* A forest's scores at rows of bins. */
#ifndef SCFE_TREE_SCORES_H
#define SCFE_TREE_SCORES_H

#include "forest.h"

/* `bins` is n_rows x (n_features + 1). The other two are as in `Batch`. */
typedef struct {
    int64_t n_rows;
    const int64_t *bins, *unbinned_index;
    const uint8_t *unbinned_sides;
} BinRows;

/* Fill in `scores`, which is n_rows x n_scores. It is quickest where each row is like the last.
 * Returns 0 if memory ran out. */
int forest_scores(const Forest *forest, const BinRows *rows, double *scores);

#endif
