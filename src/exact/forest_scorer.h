/* A forest's scores as options are chosen, and bounds on them. */
#ifndef SCFE_FOREST_SCORER_H
#define SCFE_FOREST_SCORER_H

#include "exits.h"

/* Each of a forest's scores after the first is added to the first. */
static double forest_margin(const Scorer *s, double *scores) {
    const Forest *forest = &s->model->trees->forest;
    if (forest->knots)
        return scores[0] = curved_margin(forest, s->totals);
    for (int64_t k = 0; k < s->n_scores; k++)
        scores[k] = s->totals[0] + (forest->n_scores > 1 ? s->totals[k + 1] : 0);
    return least_score(scores, s->n_scores, forest->soft);
}

static double forest_score(Scorer *s, double *scores) {
    const Forest *forest = &s->model->trees->forest;
    close_gates(s);
    memcpy(s->totals, s->settled, (size_t)forest->n_scores * sizeof(double));
    if (forest->n_scores == 1 && !s->exits.has_walks)
        *s->totals += sum_of_exits(&s->exits, s->n_trees);
    else
        for (int64_t t = 0; t < s->n_trees; t++)
            add_leaf(forest, leaf_taken(s, t), s->totals + s->trees[t].output);
    s->work += EXIT_WORK * s->path_length;
    return forest_margin(s, scores);
}

/* Send the bins from `first` to `last` of one feature down from a node, while all others stay. The
 * shifts are left as differences between neighbours, and each feature has a place for its end. */
static void sweep_bins(Scorer *s, int64_t at, int64_t feature, int64_t first, int64_t last,
                       double own_leaf) {
    for (; at >= 0 && first <= last; at = s->nodes[at].child[0]) {
        const OpenNode *node = s->nodes + at;
        if (node->feature != feature)
            continue;
        int64_t end = node->first + node->span;
        if (first < node->first)
            sweep_bins(s, node->child[1], feature, first,
                       last < node->first ? last : node->first - 1, own_leaf);
        if (last >= end)
            sweep_bins(s, node->child[1], feature, first > end ? first : end, last, own_leaf);
        first = first > node->first ? first : node->first, last = last < end ? last : end - 1;
    }
    if (first <= last) {
        double shift = s->model->trees->forest.leaves[~at] - own_leaf;
        s->shifts[first + feature] += shift, s->shifts[last + 1 + feature] -= shift;
    }
}

/* Fill in `shifts`, for a forest of one score. Only a feature on the row's own path through a tree
 * can change its leaf, so one pass serves all the options of a single feature. */
static void sweep_forest(Scorer *s) {
    const Forest *forest = &s->model->trees->forest;
    const int64_t *start = forest->bin_start, d = forest->n_features;
    memset(s->shifts, 0, (size_t)(start[d] + d) * sizeof(double));
    memset(s->swept, 1, (size_t)d);
    for (const OpenNode *node = s->nodes; node < s->nodes + s->n_nodes; node++)
        s->swept[node->feature] &= node->span >= 0;
    for (int64_t t = 0; t < s->n_trees; t++) {
        int64_t root = s->trees[t].root;
        int64_t leaf = root;
        while (leaf >= 0)
            leaf = s->nodes[leaf].child[0];
        double own_leaf = forest->leaves[~leaf];
        for (int64_t at = root; at >= 0; at = s->nodes[at].child[0]) {
            int64_t feature = s->nodes[at].feature, earliest = root;
            while (s->nodes[earliest].feature != feature)
                earliest = s->nodes[earliest].child[0];
            if (earliest == at && s->swept[feature])
                sweep_bins(s, at, feature, start[feature], start[feature + 1] - 1, own_leaf);
        }
    }
    for (int64_t feature = 0; feature < d; feature++)
        for (int64_t bin = start[feature] + 1; bin < start[feature + 1]; bin++)
            s->shifts[bin + feature] += s->shifts[bin + feature - 1];
}

/* Raise `maxima` to the greatest values among the leaves that the open blocks can reach. */
static void reach_leaves(Scorer *s, int64_t at, int64_t first_open, int64_t changes_left,
                         double room) {
    const Forest *forest = &s->model->trees->forest;
    while (at >= 0) {
        const OpenNode *node = s->nodes + at;
        double spent = s->spent[node->block];
        double far_room = room - higher_of(node->far_cost - higher_of(spent, 0), 0);
        if (node->block >= first_open && far_room > 0 && (spent >= 0 || changes_left)) {
            s->spent[node->block] = higher_of(spent, node->far_cost);
            reach_leaves(s, node->child[1], first_open, changes_left - (spent < 0), far_room);
            s->spent[node->block] = spent;
        }
        at = child_taken(s, node);
        s->work += NODE_WORK;
    }
    for (int64_t j = 0; j < forest->width; j++)
        s->maxima[j] = higher_of(s->maxima[j], forest->leaves[~at * forest->width + j]);
}

static double forest_bound(Scorer *s, int64_t block, int64_t changes_left, double room) {
    const Forest *forest = &s->model->trees->forest;
    memcpy(s->totals, s->settled, (size_t)forest->n_scores * sizeof(double));
    for (const Tree *tree = s->trees; tree < s->trees + s->n_trees; tree++) {
        for (int64_t j = 0; j < forest->width; j++)
            s->maxima[j] = -INFINITY;
        reach_leaves(s, tree->root, block, changes_left, room);
        add_scaled(s->totals + tree->output, s->maxima, 1, forest->width);
    }
    return forest_margin(s, s->values);
}

/* Lower `maxima` to the least values among the leaves in the box from `bins` to `last_bins`. A
 * split that cuts the box is left in `cut`. */
static void reach_box(Scorer *s, int64_t at, const OpenNode **cut) {
    const Forest *forest = &s->model->trees->forest;
    while (at >= 0) {
        const OpenNode *node = s->nodes + at;
        int64_t first = s->bins[node->feature], last = s->last_bins[node->feature];
        int side = side_of(s, node->split, first);
        int is_cut = last > first && (forest->splits[node->split].mask >= 0 ||
                                      side != side_of(s, node->split, last));
        s->work += 2 * NODE_WORK;
        if (is_cut) {
            if (!*cut || last - first > s->last_bins[(*cut)->feature] - s->bins[(*cut)->feature])
                *cut = node;
            reach_box(s, node->child[side == node->own_side], cut);
        }
        at = node->child[side != node->own_side];
    }
    for (int64_t j = 0; j < forest->width; j++)
        s->maxima[j] = lower_of(s->maxima[j], forest->leaves[~at * forest->width + j]);
}

/* Halve the box until each tree's worst leaf is good enough, or one point is not. */
static int box_passes(Scorer *s, double required, int64_t *boxes_left) {
    const Forest *forest = &s->model->trees->forest;
    const OpenNode *cut = NULL;
    memcpy(s->totals, s->settled, (size_t)forest->n_scores * sizeof(double));
    for (const Tree *tree = s->trees; tree < s->trees + s->n_trees; tree++) {
        for (int64_t j = 0; j < forest->width; j++)
            s->maxima[j] = INFINITY;
        reach_box(s, tree->root, &cut);
        add_scaled(s->totals + tree->output, s->maxima, 1, forest->width);
    }
    if (forest_margin(s, s->values) >= required)
        return 1;
    if (!cut || --*boxes_left < 0)
        return 0;
    int64_t *first = s->bins + cut->feature, *last = s->last_bins + cut->feature;
    int64_t whole_first = *first, whole_last = *last;
    *last = (whole_first + whole_last) / 2;
    int holds = box_passes(s, required, boxes_left);
    *first = *last + 1, *last = whole_last;
    holds = holds && box_passes(s, required, boxes_left);
    *first = whole_first;
    return holds;
}

#endif
