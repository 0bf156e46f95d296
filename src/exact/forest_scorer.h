/* A forest's scores as options are chosen, and bounds on them. It is first cut down to the *open*
 * nodes, which some option can send the other way. */
#ifndef SCFE_FOREST_SCORER_H
#define SCFE_FOREST_SCORER_H

#include "scorer_state.h"

static inline int side_of(const Scorer *s, int64_t split_index, int64_t bin) {
    if (bin < 0)
        return s->unbinned_sides[split_index];
    return side_of_bin(&s->model->trees->forest, split_index, bin);
}

/* For each bin, the least `extra` of an option that goes there. */
static void set_bin_costs(Scorer *s, const RowMenus *menus) {
    const Forest *forest = &s->model->trees->forest;
    const Menus *m = s->menus;
    for (int64_t bin = 0; bin < forest->bin_start[forest->n_features + 1]; bin++)
        s->bin_cost[bin] = INFINITY;
    for (int64_t feature = 0; feature <= forest->n_features; feature++)
        s->block_of[feature] = -1;
    for (int64_t block = 0; block < m->n_blocks; block++)
        for (int64_t at = menus->start[block]; at < menus->start[block + 1]; at++) {
            const Option *option = menus->options + at;
            for (int64_t e = m->entry_start[option->id]; e < m->entry_start[option->id + 1]; e++) {
                int64_t last = (int64_t)(m->entry_high ? m->entry_high : m->entry_value)[e];
                int64_t bin = (int64_t)(m->entry_low ? m->entry_low : m->entry_value)[e];
                for (; bin <= last; bin++)
                    s->bin_cost[bin] = lower_of(s->bin_cost[bin], option->extra);
                s->block_of[m->entry_index[e]] = block;
            }
        }
    for (int64_t feature = 0; feature < forest->n_features; feature++) {
        int64_t first = forest->bin_start[feature], end = forest->bin_start[feature + 1];
        double to = INFINITY, from = INFINITY;
        for (int64_t i = 0; s->block_of[feature] >= 0 && i < end - first; i++) {
            s->least_to[first + i] = to = lower_of(to, s->bin_cost[first + i]);
            s->least_from[end - 1 - i] = from = lower_of(from, s->bin_cost[end - 1 - i]);
        }
    }
    s->work += 2 * forest->bin_start[forest->n_features];
}

/* A lower bound on the `extra` of an option that takes this side of a split. */
static double side_cost(const Scorer *s, const Split *split, int side) {
    int64_t first = split->first[side], last = split->last[side];
    if (first >= last)
        return first == last ? s->bin_cost[first] : INFINITY;
    return higher_of(s->least_from[first], s->least_to[last]);
}

/* Copy the open nodes of a subtree. `spent` has, for each block, the `extra` that the path so far
 * has charged it, or -1 if the path lets it stay. */
static int64_t open_subtree(Scorer *s, int64_t at, int64_t changes_left, double room) {
    const Forest *forest = &s->model->trees->forest;
    while (at >= 0) {
        const Node *node = forest->nodes + at;
        const Split *split = forest->splits + node->split;
        int64_t block = s->block_of[split->feature];
        int side = side_of(s, node->split, s->own[split->feature]);
        double far_cost = block < 0 ? INFINITY : side_cost(s, split, !side);
        double spent = block < 0 ? -1 : s->spent[block];
        double far_room = room - higher_of(far_cost - higher_of(spent, 0), 0);
        s->work += NODE_WORK;
        if (!(far_room > 0) || (spent < 0 && !changes_left)) {
            at = node->child[side];
            continue;
        }
        int64_t near = open_subtree(s, node->child[side], changes_left, room);
        s->spent[block] = higher_of(spent, far_cost);
        int64_t far = open_subtree(s, node->child[!side], changes_left - (spent < 0), far_room);
        s->spent[block] = spent;
        if (s->n_nodes == s->capacity) {
            OpenNode *nodes = realloc(s->nodes, (size_t)(2 * s->capacity + 256) * sizeof(OpenNode));
            if ((s->out_of_memory |= !nodes))
                return near;
            s->nodes = nodes, s->capacity = 2 * s->capacity + 256;
        }
        int64_t first = split->first[side];
        int64_t span =
            split->mask >= 0 || split->last[side] < first ? -1 : split->last[side] + 1 - first;
        s->nodes[s->n_nodes] = (OpenNode){split->feature, first,       span, {near, far},
                                          block,          node->split, side, far_cost};
        return s->n_nodes++;
    }
    return at;
}

static inline void add_leaf(const Forest *forest, int64_t leaf, double *totals) {
    for (int64_t j = 0; j < forest->width; j++)
        totals[j] += forest->leaves[~leaf * forest->width + j];
}

static inline int64_t child_taken(const Scorer *s, const OpenNode *node) {
    int64_t bin = s->bins[node->feature];
    if (node->span >= 0 && bin >= 0)
        return node->child[(uint64_t)(bin - node->first) >= (uint64_t)node->span];
    return node->child[side_of(s, node->split, bin) != node->own_side];
}

static inline uint64_t bit_of(int64_t feature) { return (uint64_t)1 << (feature & 63); }

static inline void follow_path(Scorer *s, int64_t tree) {
    const Forest *forest = &s->model->trees->forest;
    Path path = {s->trees[tree].root, 0, 0};
    for (; path.leaf >= 0; path.length++) {
        path.features |= bit_of(s->nodes[path.leaf].feature);
        path.leaf = child_taken(s, s->nodes + path.leaf);
    }
    s->paths_length += path.length - s->paths[tree].length;
    s->paths[tree] = path;
    s->leaf_values[tree] = forest->leaves[~path.leaf * forest->width];
}

static void open_forest(Scorer *s, int64_t row, const RowMenus *menus, double room) {
    const BinnedRows *rows = s->model->trees;
    const Forest *forest = &rows->forest;
    s->own = rows->own + row * (forest->n_features + 1);
    s->unbinned_sides = rows->unbinned_sides + rows->unbinned_index[row] * forest->n_splits;
    memcpy(s->bins, s->own, (size_t)(forest->n_features + 1) * sizeof(int64_t));
    memcpy(s->settled, forest->base, (size_t)forest->n_scores * sizeof(double));
    set_bin_costs(s, menus);
    for (int64_t block = 0; block < s->menus->n_blocks; block++)
        s->spent[block] = -1;
    s->n_nodes = s->n_trees = 0;
    for (const Tree *tree = forest->trees; tree < forest->trees + forest->n_trees; tree++) {
        int64_t root = open_subtree(s, tree->root, s->menus->max_changes, room);
        if (root < 0)
            add_leaf(forest, root, s->settled + tree->output);
        else
            s->trees[s->n_trees++] = (Tree){root, tree->output};
    }
    memcpy(s->scored_bins, s->own, (size_t)(forest->n_features + 1) * sizeof(int64_t));
    memset(s->paths, 0, (size_t)s->n_trees * sizeof(Path));
    s->paths_length = 0;
    for (int64_t t = 0; t < s->n_trees; t++)
        follow_path(s, t);
}

/* Each of a forest's scores after the first is added to the first. */
static double forest_margin(const Scorer *s, double *scores) {
    const Forest *forest = &s->model->trees->forest;
    if (forest->knots)
        return scores[0] = curved_margin(forest, s->totals);
    for (int64_t k = 0; k < s->n_scores; k++)
        scores[k] = s->totals[0] + (forest->n_scores > 1 ? s->totals[k + 1] : 0);
    return least_score(scores, s->n_scores, forest->soft);
}

static double sum_of(const double *values, int64_t n) {
    double sums[4] = {0, 0, 0, 0};
    int64_t i = 0;
    for (; i + 4 <= n; i += 4)
        for (int k = 0; k < 4; k++)
            sums[k] += values[i + k];
    for (; i < n; i++)
        sums[0] += values[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* One choice mostly differs from the last in a single block, which few paths read. */
static double forest_score(Scorer *s, double *scores) {
    const Forest *forest = &s->model->trees->forest;
    uint64_t moved = 0;
    for (int64_t feature = 0; feature <= forest->n_features; feature++) {
        moved |= s->bins[feature] != s->scored_bins[feature] ? bit_of(feature) : 0;
        s->scored_bins[feature] = s->bins[feature];
    }
    int64_t n_stale = 0, n_trees = s->n_trees, *stale = s->stale;
    for (int64_t t = 0; t < n_trees; t++) {
        stale[n_stale] = t;
        n_stale += (s->paths[t].features & moved) != 0;
    }
    for (int64_t i = 0; i < n_stale; i++)
        follow_path(s, stale[i]);
    memcpy(s->totals, s->settled, (size_t)forest->n_scores * sizeof(double));
    if (forest->n_scores == 1)
        *s->totals += sum_of(s->leaf_values, n_trees);
    for (int64_t t = 0; forest->n_scores > 1 && t < n_trees; t++)
        add_leaf(forest, s->paths[t].leaf, s->totals + s->trees[t].output);
    s->work += NODE_WORK * s->paths_length;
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
        for (int64_t at = root; at >= 0; at = s->nodes[at].child[0]) {
            int64_t feature = s->nodes[at].feature, earliest = root;
            while (s->nodes[earliest].feature != feature)
                earliest = s->nodes[earliest].child[0];
            if (earliest == at && s->swept[feature])
                sweep_bins(s, at, feature, start[feature], start[feature + 1] - 1,
                           s->leaf_values[t]);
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
