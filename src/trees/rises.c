#include "rises.h"

#define OTHER_SIDE 0.15 /* the chance of it. At 0.5 every row would have the same rises */
/* Under a node that is reached more rarely, only the row's own path is followed. */
#define LEAST_CHANCE 0.05

typedef struct {
    const Forest *forest;
    const Thresholds *thresholds;
    const int64_t *bins;
    const uint8_t *unbinned_sides;
    double *rises;
} Row;

/* The margin rises with each score, so their sum serves to rank the thresholds. */
static double leaf_sum(const Forest *forest, int64_t leaf) {
    double sum = 0;
    for (int64_t k = 0; k < forest->width; k++)
        sum += forest->leaves[leaf * forest->width + k];
    return sum;
}

/* Add the rises in a subtree that is reached by this chance, and return its mean leaf. */
static double add_subtree(const Row *row, int64_t at, double chance) {
    const Forest *forest = row->forest;
    const Thresholds *thresholds = row->thresholds;
    while (at >= 0) {
        const Node *node = forest->nodes + at;
        const Split *split = forest->splits + node->split;
        int64_t feature = split->feature;
        int side = side_at(forest, row->unbinned_sides, node->split, row->bins[feature]);
        at = node->child[side];
        if (chance < LEAST_CHANCE || feature >= thresholds->n_features ||
            !thresholds->may_change[feature])
            continue;
        double means[2];
        means[side] = add_subtree(row, at, chance * (1 - OTHER_SIDE));
        means[!side] = add_subtree(row, node->child[!side], chance * OTHER_SIDE);
        int lower = split->first[1] < split->first[0];
        int64_t place = split->last[lower] - forest->bin_start[feature];
        const int64_t *start = thresholds->start + feature;
        if (split->mask < 0 && place >= 0 && place < start[1] - start[0])
            row->rises[start[0] + place] += chance * (means[!lower] - means[lower]);
        return (1 - OTHER_SIDE) * means[side] + OTHER_SIDE * means[!side];
    }
    return leaf_sum(forest, ~at);
}

void forest_rises(const Forest *forest, const BinRows *rows, const Thresholds *thresholds,
                  double *rises) {
    for (int64_t at = 0; at < rows->n_rows; at++) {
        Row row = {forest, thresholds, rows->bins + at * (forest->n_features + 1),
                   rows->unbinned_sides + rows->unbinned_index[at] * forest->n_splits,
                   rises + at * thresholds->start[thresholds->n_features]};
        for (int64_t tree = 0; tree < forest->n_trees; tree++)
            add_subtree(&row, forest->trees[tree].root, 1);
    }
}
