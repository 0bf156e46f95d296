#include "scores.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static inline int side_at(const Forest *forest, const uint8_t *unbinned_sides, int64_t split,
                          int64_t bin) {
    return bin < 0 ? unbinned_sides[split] : side_of_bin(forest, split, bin);
}

/* ---- Rows ---- */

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

/* ---- Boxes ---- */

/* The search for a refused point recurses once for each cut, and gives up at this depth. */
#define MOST_CUTS 200

typedef struct {
    const Forest *forest;
    const uint8_t *unbinned_sides;
    int64_t *first, *last; /* each feature's bins */
    Tree *open;            /* the trees, in an order that puts those still cut first */
    double *least, *most;  /* of one tree's leaves in the box */
    double *totals;
    double *settled; /* for each depth, the scores of the trees that the box no longer cuts */
    double required;
    int64_t boxes_left;
} Box;

/* The box's last bin that is on the same side as its first one, and as all between. */
static int64_t end_of_run(const Box *box, int64_t split_index, int side) {
    const Split *split = box->forest->splits + split_index;
    int64_t end = box->first[split->feature];
    const int64_t last = box->last[split->feature];
    if (end == last)
        return last;
    if (split->mask < 0)
        return split->last[side] < last ? split->last[side] : last;
    while (end < last && side_of_bin(box->forest, split_index, end + 1) == side)
        end++;
    return end;
}

typedef struct {
    int64_t feature, end; /* the lower part's last bin. The feature is -1 for no cut */
} Cut;

/* Widen `least` and `most` to the leaves that the box reaches, and return the highest cut. */
static Cut reach(const Box *box, int64_t at) {
    const Forest *forest = box->forest;
    Cut cut = {-1, 0};
    while (at >= 0) {
        const Node *node = forest->nodes + at;
        const int64_t feature = forest->splits[node->split].feature;
        const int side = side_at(forest, box->unbinned_sides, node->split, box->first[feature]);
        const int64_t end = end_of_run(box, node->split, side);
        if (end < box->last[feature]) {
            if (cut.feature < 0)
                cut = (Cut){feature, end};
            reach(box, node->child[!side]);
        }
        at = node->child[side];
    }
    for (int64_t k = 0; k < forest->width; k++) {
        const double value = forest->leaves[~at * forest->width + k];
        box->least[k] = value < box->least[k] ? value : box->least[k];
        box->most[k] = value > box->most[k] ? value : box->most[k];
    }
    return cut;
}

static double margin_at(const Forest *forest, const double *scores) {
    if (forest->knots)
        return curved_margin(forest, scores);
    if (forest->n_scores == 1)
        return scores[0];
    double least = scores[1], sum = 0;
    for (int64_t k = 2; k < forest->n_scores; k++)
        least = scores[k] < least ? scores[k] : least;
    for (int64_t k = 1; forest->soft && k < forest->n_scores; k++)
        sum += exp(least - scores[k]);
    return scores[0] + least - (forest->soft ? log(sum) : 0);
}

/* Cut the box where its leaves differ most, until each tree's worst leaf is good enough, or a part
 * that no split cuts is not. Only the first `n_open` trees can still be cut. */
static int holds_in(Box *box, int64_t n_open, int64_t depth) {
    const Forest *forest = box->forest;
    const int64_t n_scores = forest->n_scores;
    double *settled = box->settled + (depth + 1) * n_scores, widest = -1;
    memcpy(settled, settled - n_scores, (size_t)n_scores * sizeof *settled);
    memcpy(box->totals, settled, (size_t)n_scores * sizeof *settled);
    Cut best = {-1, 0};
    int64_t n_cut = 0;
    for (int64_t t = 0; t < n_open; t++) {
        const Tree tree = box->open[t];
        for (int64_t k = 0; k < forest->width; k++)
            box->least[k] = INFINITY, box->most[k] = -INFINITY;
        const Cut cut = reach(box, tree.root);
        double gap = 0;
        for (int64_t k = 0; k < forest->width; k++) {
            box->totals[tree.output + k] += box->least[k];
            gap += box->most[k] - box->least[k];
        }
        if (gap == 0) {
            for (int64_t k = 0; k < forest->width; k++)
                settled[tree.output + k] += box->least[k];
            continue;
        }
        box->open[t] = box->open[n_cut];
        box->open[n_cut++] = tree;
        if (gap > widest)
            widest = gap, best = cut;
    }
    if (margin_at(forest, box->totals) >= box->required)
        return 1;
    if (!n_cut || depth == MOST_CUTS || --box->boxes_left < 0)
        return 0;
    int64_t *first = box->first + best.feature, *last = box->last + best.feature;
    const int64_t whole_first = *first, whole_last = *last;
    *last = best.end;
    int holds = holds_in(box, n_cut, depth + 1);
    *first = best.end + 1, *last = whole_last;
    holds = holds && holds_in(box, n_cut, depth + 1);
    *first = whole_first;
    return holds;
}

int forest_holds(const Forest *forest, const BinRows *rows, const int64_t *last_bins,
                 double required, int64_t most_boxes, uint8_t *holds) {
    const int64_t width = forest->n_features + 1, n_scores = forest->n_scores;
    int64_t *bins = malloc((size_t)(2 * width) * sizeof *bins);
    Tree *open = malloc((size_t)forest->n_trees * sizeof *open);
    double *values =
        malloc((size_t)(2 * forest->width + (MOST_CUTS + 3) * n_scores) * sizeof *values);
    const int has_memory = bins && open && values;
    for (int64_t row = 0; has_memory && row < rows->n_rows; row++) {
        Box box = {
            .forest = forest,
            .unbinned_sides = rows->unbinned_sides + rows->unbinned_index[row] * forest->n_splits,
            .first = bins,
            .last = bins + width,
            .open = open,
            .least = values,
            .most = values + forest->width,
            .totals = values + 2 * forest->width,
            .settled = values + 2 * forest->width + n_scores,
            .required = required,
            .boxes_left = most_boxes,
        };
        memcpy(box.first, rows->bins + row * width, (size_t)width * sizeof *bins);
        memcpy(box.last, last_bins + row * width, (size_t)width * sizeof *bins);
        memcpy(box.open, forest->trees, (size_t)forest->n_trees * sizeof *open);
        memcpy(box.settled, forest->base, (size_t)n_scores * sizeof *values);
        holds[row] = (uint8_t)holds_in(&box, forest->n_trees, 0);
    }
    free(bins);
    free(open);
    free(values);
    return has_memory;
}
