/* A forest's scores at rows of bins, and whether its margin holds all over a box of bins. */
#ifndef SCFE_TREE_SCORES_H
#define SCFE_TREE_SCORES_H

#include "forest.h"

/* `bins` is n_rows x (n_features + 1). The other two are as in `Batch`. */
typedef struct {
    int64_t n_rows;
    const int64_t *bins, *unbinned_index;
    const uint8_t *unbinned_sides;
} BinRows;

/* Both functions return 0 if memory ran out. */

/* Fill in `scores`, which is n_rows x n_scores. It is quickest where each row is like the last. */
int forest_scores(const Forest *forest, const BinRows *rows, double *scores);

/* Set holds[row] if the margin is at least `required` everywhere in the box from the row's bins to
 * `last_bins`. A box is cut into at most `most_boxes` parts, and one that needs more gets 0. */
int forest_holds(const Forest *forest, const BinRows *rows, const int64_t *last_bins,
                 double required, int64_t most_boxes, uint8_t *holds);

#endif
