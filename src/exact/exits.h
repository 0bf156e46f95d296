/* The leaves that a choice reaches, without a walk through the trees.
 *
 * The top of each open tree has up to 64 *exits*, one bit each, with the row's own side of every
 * node first. An exit is a leaf or, in a larger tree, a node from which a walk goes on. A node that
 * is sent the other way clears the bits on the row's own side, and the lowest bit left is then the
 * exit taken, as in QuickScorer (Lucchese et al., 2015). So a bin has one mask for each tree, and a
 * choice needs only those of the few features that it moves. */
#ifndef SCFE_EXITS_H
#define SCFE_EXITS_H

#include "open_forest.h"

#define MOST_EXITS 64
/* Words of masks that are kept for one row. More spares making them again, and outgrows the cache.
 */
#define MOST_MASKS (1 << 19)

/* A gate is listed under the first bin, going out from the row's own, that closes it. Where the
 * bins beyond that one may not, it is in a list of its feature's. */
static inline int64_t feature_list(const Forest *forest, int64_t feature) {
    return forest->bin_start[forest->n_features + 1] + feature;
}

static inline int64_t count_lists(const Forest *forest) {
    return feature_list(forest, forest->n_features + 1);
}

static inline int64_t list_of(const Scorer *s, const OpenNode *node) {
    const Forest *forest = &s->model->trees->forest;
    if (node->span < 0 || s->own[node->feature] < 0)
        return feature_list(forest, node->feature);
    int rises = node->first == forest->bin_start[node->feature];
    return rises ? node->first + node->span : node->first - 1;
}

static int open_exits(Scorer *s) {
    const Forest *forest = &s->model->trees->forest;
    Exits *e = &s->exits;
    int64_t n_bins = forest->bin_start[forest->n_features + 1];
    int64_t most_gates = lesser(forest->n_nodes, (MOST_EXITS - 1) * forest->n_trees);
    e->n_slots = lesser(n_bins, 1 + MOST_MASKS / (1 + forest->n_trees));
    e->exits = unset_array(s, most_gates + forest->n_trees, sizeof(int64_t));
    e->values = unset_array(s, most_gates + forest->n_trees, sizeof(double));
    e->first_exit = array(s, forest->n_trees, sizeof(int64_t));
    e->gates = unset_array(s, most_gates, sizeof(Gate));
    e->unsorted = unset_array(s, most_gates, sizeof(Gate));
    e->first_gate = array(s, count_lists(forest) + 2, sizeof(int64_t));
    e->masks = unset_array(s, e->n_slots * forest->n_trees, sizeof(Word));
    e->bin_of_slot = array(s, e->n_slots, sizeof(int64_t));
    e->slot_of_bin = array(s, n_bins, sizeof(int64_t));
    e->left = array(s, forest->n_trees, sizeof(Word));
    return !s->out_of_memory;
}

static void close_exits(Exits *e) {
    void *arrays[] = {e->exits,      e->values, e->first_exit,  e->gates,       e->unsorted,
                      e->first_gate, e->masks,  e->bin_of_slot, e->slot_of_bin, e->left};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        free(arrays[i]);
}

/* List up to `most` exits of a subtree, and the gates above them. */
static void add_exits(Scorer *s, int64_t tree, int64_t at, int64_t most) {
    Exits *e = &s->exits;
    if (at < 0 || most == 1) {
        const Forest *forest = &s->model->trees->forest;
        e->values[e->n_exits] = at < 0 ? forest->leaves[~at * forest->width] : NAN;
        e->exits[e->n_exits++] = at, e->has_walks |= at >= 0;
        return;
    }
    const OpenNode *node = s->nodes + at;
    int64_t first = e->n_exits, n_far = count_leaves(s, node->child[1]);
    add_exits(s, tree, node->child[0], most - lesser(n_far, most / 2));
    int64_t n_near = e->n_exits - first;
    Word near = (((Word)1 << n_near) - 1) << (first - e->first_exit[tree]);
    int64_t list = list_of(s, node);
    e->unsorted[e->n_gates++] = (Gate){near, (int32_t)tree, (int32_t)at, list};
    e->first_gate[list + 2]++;
    add_exits(s, tree, node->child[1], most - n_near);
}

/* For the open forest of a new row. */
static void list_exits(Scorer *s) {
    Exits *e = &s->exits;
    int64_t n_lists = count_lists(&s->model->trees->forest);
    e->n_exits = e->n_gates = e->has_walks = 0;
    memset(e->first_gate, 0, (size_t)(n_lists + 2) * sizeof(int64_t));
    for (int64_t tree = 0; tree < s->n_trees; tree++) {
        e->first_exit[tree] = e->n_exits;
        add_exits(s, tree, s->trees[tree].root, MOST_EXITS);
    }
    int64_t *next = e->first_gate + 1; /* a counting sort */
    for (int64_t list = 0; list < n_lists; list++)
        next[list + 1] += next[list];
    for (const Gate *gate = e->unsorted; gate < e->unsorted + e->n_gates; gate++)
        e->gates[next[gate->list]++] = *gate;
    for (int64_t slot = 0; slot < e->n_slots; slot++)
        e->bin_of_slot[slot] = -1;
    e->n_used = 0;
}

static inline Word *kept_masks(const Scorer *s, int64_t bin) {
    const Exits *e = &s->exits;
    int64_t slot = e->slot_of_bin[bin];
    return e->bin_of_slot[slot] == bin ? e->masks + slot * s->n_trees : NULL;
}

/* For each tree, the exits that a feature closes by moving to this bin. They follow from those of
 * the nearest bin on the way there whose masks are kept. */
static const Word *make_masks(Scorer *s, int64_t feature, int64_t bin) {
    Exits *e = &s->exits;
    const int64_t *first = e->first_gate;
    int64_t list = feature_list(&s->model->trees->forest, feature), own = s->own[feature];
    int64_t from = own, way = bin > own ? 1 : -1;
    if (own >= 0 && first[list] == first[list + 1])
        for (from = bin - way; from != own && !kept_masks(s, from);)
            from -= way;

    int64_t slot = e->n_used++ % e->n_slots;
    Word *masks = e->masks + slot * s->n_trees;
    if (from == own)
        memset(masks, 0, (size_t)s->n_trees * sizeof(Word));
    else
        memmove(masks, kept_masks(s, from), (size_t)s->n_trees * sizeof(Word));
    e->slot_of_bin[bin] = slot, e->bin_of_slot[slot] = bin;

    int64_t low = way > 0 ? from + 1 : bin, high = way > 0 ? bin : from - 1;
    for (int64_t at = first[low]; own >= 0 && at < first[high + 1]; at++)
        masks[e->gates[at].tree] |= e->gates[at].near;
    for (const Gate *gate = e->gates + first[list]; gate < e->gates + first[list + 1]; gate++) {
        const OpenNode *node = s->nodes + gate->node;
        masks[gate->tree] |= side_of(s, node->split, bin) != node->own_side ? gate->near : 0;
    }
    return masks;
}

/* Fill in `left` for the present `bins`. */
static void close_gates(Scorer *s) {
    Word *restrict left = s->exits.left;
    int64_t n_trees = s->n_trees;
    memset(left, 0xFF, (size_t)n_trees * sizeof(Word));
    for (int64_t feature = 0; feature < s->model->trees->forest.n_features; feature++) {
        if (s->bins[feature] == s->own[feature] || s->bins[feature] < 0)
            continue;
        const Word *masks = kept_masks(s, s->bins[feature]);
        if (!masks)
            masks = make_masks(s, feature, s->bins[feature]);
        for (int64_t tree = 0; tree < n_trees; tree++)
            left[tree] &= ~masks[tree];
    }
}

static inline int64_t exit_taken(const Exits *e, int64_t tree) {
    return e->first_exit[tree] + lowest_bit(e->left[tree]);
}

/* Where each exit is a leaf of one value. Partial sums hide the latency of an addition. */
static double sum_of_exits(const Exits *e, int64_t n_trees) {
    double sums[4] = {0, 0, 0, 0};
    int64_t tree = 0;
    for (; tree + 4 <= n_trees; tree += 4)
        for (int k = 0; k < 4; k++)
            sums[k] += e->values[exit_taken(e, tree + k)];
    double sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; tree < n_trees; tree++)
        sum += e->values[exit_taken(e, tree)];
    return sum;
}

static inline int64_t leaf_taken(const Scorer *s, int64_t tree) {
    int64_t at = s->exits.exits[exit_taken(&s->exits, tree)];
    while (at >= 0)
        at = child_taken(s, s->nodes + at);
    return at;
}

#endif
