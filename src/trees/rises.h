/* About how much a row's margin rises at each of a forest's thresholds.
 *
 * An answer moves other features too, so this is the mean over rows *near* the given one: at each
 * split of a feature that may change, they take the other side by a fixed chance. */
#ifndef SCFE_TREE_RISES_H
#define SCFE_TREE_RISES_H

#include "scores.h"

/* Of the forest's first `n_features`. A feature's thresholds are the high edges of its first bins.
 */
typedef struct {
    int64_t n_features;
    const uint8_t *may_change;
    const int64_t *start; /* of each feature's, and then their count */
} Thresholds;

/* Add to `rises`, which is n_rows x thresholds. */
void forest_rises(const Forest *forest, const BinRows *rows, const Thresholds *thresholds,
                  double *rises);

#endif
