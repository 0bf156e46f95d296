/* A forest cut down to its *open* nodes: those that some option of one row can send the other way.
 */
#ifndef SCFE_OPEN_FOREST_H
#define SCFE_OPEN_FOREST_H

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

static inline int64_t count_leaves(const Scorer *s, int64_t at) {
    return at < 0 ? 1 : s->nodes[at].n_leaves;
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
        int64_t n_leaves = count_leaves(s, near) + count_leaves(s, far);
        s->nodes[s->n_nodes] = (OpenNode){split->feature, first, span,     {near, far}, block,
                                          node->split,    side,  n_leaves, far_cost};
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
    s->path_length = 0;
    for (int64_t t = 0; t < s->n_trees; t++)
        for (int64_t at = s->trees[t].root; at >= 0; at = s->nodes[at].child[0])
            s->path_length++;
}

#endif
