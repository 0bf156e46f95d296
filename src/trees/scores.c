#include "scores.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A row's way through one tree. The next row goes the same way if it differs in none of `features`,
 * and its bin of the watched feature lies from `first` to `last`. */
typedef struct {
    int64_t leaf, first, last;
    uint64_t features;
} Path;

/* Features 64 apart share a bit. */
static inline uint64_t bit_of(int64_t feature) { return (uint64_t)1 << (feature & 63); }

static Path follow(const Forest *forest, int64_t at, const int64_t *bins, const uint8_t *sides,
                   int64_t watched) {
    Path path = {0, 0, INT64_MAX, 0};
    if (bins[watched] < 0)
        path.first = path.last = -1;
    while (at >= 0) {
        const Node *node = forest->nodes + at;
        const Split *split = forest->splits + node->split;
        const int64_t bin = bins[split->feature];
        const int side = side_at(forest, sides, node->split, bin);
        if (split->feature != watched || bin < 0) {
            path.features |= bit_of(split->feature);
        } else if (split->mask >= 0) {
            path.first = path.last = bin;
        } else {
            path.first = split->first[side] > path.first ? split->first[side] : path.first;
            path.last = split->last[side] < path.last ? split->last[side] : path.last;
        }
        at = node->child[side];
    }
    path.leaf = ~at;
    return path;
}

/* The feature whose bin changes most often from one row to the next, among the first rows. */
static int64_t busiest_feature(const BinRows *rows, int64_t width) {
    const int64_t n_rows = rows->n_rows < 256 ? rows->n_rows : 256;
    int64_t busiest = 0, most = 0;
    for (int64_t feature = 0; feature < width; feature++) {
        const int64_t *bins = rows->bins + feature;
        int64_t changes = 0;
        for (int64_t row = 1; row < n_rows; row++)
            changes += bins[row * width] != bins[(row - 1) * width];
        if (changes > most)
            busiest = feature, most = changes;
    }
    return busiest;
}

int forest_scores(const Forest *forest, const BinRows *rows, double *scores) {
    const int64_t width = forest->n_features + 1, watched = busiest_feature(rows, width);
    const size_t row_size = (size_t)forest->n_scores * sizeof *scores;
    Path *paths = calloc((size_t)forest->n_trees, sizeof *paths);
    if (!paths)
        return 0;
    for (int64_t row = 0; row < rows->n_rows; row++, scores += forest->n_scores) {
        const int64_t *bins = rows->bins + row * width, index = rows->unbinned_index[row];
        const uint8_t *sides = rows->unbinned_sides + index * forest->n_splits;
        uint64_t moved = 0;
        for (int64_t feature = 0; row && feature < width; feature++) {
            const int has_other_sides = bins[feature] < 0 && index != rows->unbinned_index[row - 1];
            if (has_other_sides || (feature != watched && bins[feature] != bins[feature - width]))
                moved |= bit_of(feature);
        }
        if (row && !moved && bins[watched] == bins[watched - width]) {
            memcpy(scores, scores - forest->n_scores, row_size);
            continue;
        }
        for (int64_t t = 0; t < forest->n_trees; t++) {
            const Path *old = paths + t;
            if (!row || (old->features & moved) || bins[watched] < old->first ||
                bins[watched] > old->last)
                paths[t] = follow(forest, forest->trees[t].root, bins, sides, watched);
        }
        /* Always summed afresh and in one order, so that no row depends on its batch. */
        memcpy(scores, forest->base, row_size);
        for (int64_t t = 0; t < forest->n_trees; t++)
            for (int64_t k = 0; k < forest->width; k++)
                scores[forest->trees[t].output + k] +=
                    forest->leaves[paths[t].leaf * forest->width + k];
    }
    free(paths);
    return 1;
}
