/* A forest on boxes of bins: cut a box until each tree's worst leaf in each part is good enough. */
#include <stdlib.h>
#include <string.h>

#include "forest.h"

/* The search for a refused point recurses once for each cut, and gives up at this depth. */
#define MOST_CUTS 200

/* The box's last bin that is on the same side as its first one, and as all between. */
static int64_t end_of_run(const BinBox *box, int64_t split_index, int side) {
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
static Cut reach(const BinBox *box, int64_t at) {
    const Forest *forest = box->forest;
    Cut cut = {-1, 0};
    while (at >= 0) {
        const Node *node = box->nodes + at;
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
static int holds_in(BinBox *box, int64_t n_open, int64_t depth) {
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

/* Copy the nodes under `at` that cut the box, and return the copy's root. */
static int64_t copy_open(BinBox *box, int64_t at) {
    const Forest *forest = box->forest;
    while (at >= 0) {
        const Node *node = forest->nodes + at;
        const int64_t feature = forest->splits[node->split].feature;
        const int side = side_at(forest, box->unbinned_sides, node->split, box->first[feature]);
        if (end_of_run(box, node->split, side) < box->last[feature]) {
            const int64_t copy = box->n_nodes++;
            const int64_t left = copy_open(box, node->child[0]);
            box->nodes[copy] = (Node){node->split, {left, copy_open(box, node->child[1])}};
            return copy;
        }
        at = node->child[side];
    }
    return at;
}

void narrow_forest(BinBox *box) {
    const Forest *forest = box->forest;
    memcpy(box->settled, forest->base, (size_t)forest->n_scores * sizeof *box->settled);
    box->n_nodes = box->n_open = 0;
    for (const Tree *tree = forest->trees; tree < forest->trees + forest->n_trees; tree++) {
        const int64_t root = copy_open(box, tree->root);
        if (root >= 0)
            box->open[box->n_open++] = (Tree){root, tree->output};
        for (int64_t k = 0; root < 0 && k < forest->width; k++)
            box->settled[tree->output + k] += forest->leaves[~root * forest->width + k];
    }
}

int box_holds(BinBox *box, int64_t budget) {
    box->boxes_left = budget;
    return holds_in(box, box->n_open, 0);
}

/* Put a row's box in bins. It fails if an end of a range is a cell that has no bin. */
static int place(BinBox *box, const int64_t *own, const double *codes, const double *lower,
                 const double *upper) {
    const int64_t d = box->forest->n_features;
    int is_placed = 1;
    for (int64_t j = 0; j < d; j++) {
        box->first[j] = fabs(lower[j] - codes[j]) > 0 ? bin_of(box->forest, j, lower[j]) : own[j];
        box->last[j] = fabs(upper[j] - codes[j]) > 0 ? bin_of(box->forest, j, upper[j]) : own[j];
        is_placed &= box->first[j] == box->last[j] || (box->first[j] >= 0 && box->last[j] >= 0);
    }
    box->first[d] = box->last[d] = own[d];
    return is_placed;
}

/* Widen one feature's bins toward `limit` while the box holds, and return the last that it does. */
static int64_t grow_bins(BinBox *box, int64_t feature, int way, int64_t limit, int64_t budget) {
    int64_t *front = (way > 0 ? box->last : box->first) + feature;
    int64_t *back = (way > 0 ? box->first : box->last) + feature;
    const int64_t whole_back = *back;
    int64_t good = *front, bad = limit + way;
    for (int64_t tried = limit; tried != good; tried = good + (bad - good) / 2) {
        *back = good + way, *front = tried;
        if (box_holds(box, budget))
            good = tried;
        else
            bad = tried;
    }
    *back = whole_back;
    return *front = good;
}

static void grow_row(BinBox *box, const Boxes *boxes, int64_t row) {
    const Forest *forest = box->forest;
    for (int64_t end = boxes->end_start[row]; end < boxes->end_start[row + 1]; end++) {
        const int64_t feature = boxes->end_feature[end];
        int way;
        double *value = moving_end(boxes, row, end, &way);
        if (!way)
            continue;
        const int64_t limit = bin_of(forest, feature, boxes->end_limit[end]);
        const int64_t bin = grow_bins(box, feature, way, limit, boxes->budget);
        move_end(boxes, end, value, way, way > 0 ? forest->bin_high[bin] : forest->bin_low[bin]);
        (way > 0 ? box->last : box->first)[feature] = bin_of(forest, feature, *value);
    }
}

/* Widen the bins to all that the row's ends may reach. It fails if one starts from no bin. */
static int include_limits(BinBox *box, const Boxes *boxes, int64_t row) {
    for (int64_t end = boxes->end_start[row]; end < boxes->end_start[row + 1]; end++) {
        const int64_t j = boxes->end_feature[end];
        const int64_t limit = bin_of(box->forest, j, boxes->end_limit[end]);
        if (box->first[j] < 0)
            return 0;
        box->first[j] = limit < box->first[j] ? limit : box->first[j];
        box->last[j] = limit > box->last[j] ? limit : box->last[j];
    }
    return 1;
}

int open_box(BinBox *box, const Forest *forest) {
    const int64_t d = forest->n_features + 1, n_scores = forest->n_scores;
    *box = (BinBox){.forest = forest};
    box->first = malloc((size_t)(2 * d) * sizeof *box->first);
    box->nodes = malloc((size_t)(forest->n_nodes + 1) * sizeof *box->nodes);
    box->open = malloc((size_t)forest->n_trees * sizeof *box->open);
    box->least = malloc((size_t)(2 * forest->width + (MOST_CUTS + 3) * n_scores) * sizeof(double));
    if (!(box->first && box->nodes && box->open && box->least))
        return 0;
    box->last = box->first + d, box->most = box->least + forest->width;
    box->totals = box->most + forest->width, box->settled = box->totals + n_scores;
    return 1;
}

void close_box(BinBox *box) {
    free(box->first);
    free(box->nodes);
    free(box->open);
    free(box->least);
}

int forest_boxes(const BinnedRows *rows, const double *codes, double required, const Boxes *boxes) {
    const Forest *forest = &rows->forest;
    const int64_t d = forest->n_features;
    BinBox box;
    const int has_memory = open_box(&box, forest);
    box.required = required;
    for (int64_t row = 0; has_memory && row < boxes->n_rows; row++) {
        const int64_t *own = rows->own + row * (d + 1);
        const double *lower = boxes->lower + row * d, *upper = boxes->upper + row * d;
        box.unbinned_sides = rows->unbinned_sides + rows->unbinned_index[row] * forest->n_splits;
        boxes->holds[row] = boxes->holds[row] && place(&box, own, codes + row * d, lower, upper) &&
                            (!boxes->end_start || include_limits(&box, boxes, row));
        if (!boxes->holds[row])
            continue;
        narrow_forest(&box);
        if (boxes->end_start) {
            place(&box, own, codes + row * d, lower, upper);
            grow_row(&box, boxes, row);
        } else {
            boxes->holds[row] = (uint8_t)box_holds(&box, boxes->budget);
        }
    }
    close_box(&box);
    return has_memory;
}
