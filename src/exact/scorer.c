#include "scorer.h"
#include "../simd/dot.h"
#include "../simd/exponentials.h"

/* The work of visiting a tree's node, and of one tanh or exp, in multiply-adds. */
#define NODE_WORK 8
#define FUNCTION_WORK 40
/* Limits on the check of one choice's slips. A network's further moves are tried only at their
 * short end, and a forest's choice that needs more boxes is refused. */
#define MOST_SLIPPING 7
#define MOST_BOXES 200

static double least_score(const double *scores, int64_t n, int soft) {
    double least = scores[0], sum = 0;
    for (int64_t k = 1; k < n; k++)
        least = lower_of(least, scores[k]);
    if (!soft || n == 1)
        return least;
    for (int64_t k = 0; k < n; k++)
        sum += exp(least - scores[k]);
    return least - log(sum);
}

/* ---- A network ---- */

static void activate(const DenseLayer *layer, double *values) {
    int64_t n = layer->n_outputs;
    for (int64_t j = 0; layer->activation == RELU && j < n; j++)
        values[j] = higher_of(values[j], 0) + layer->leak * lower_of(values[j], 0);
    for (int64_t j = 0; layer->activation == TANH && j < n; j++)
        values[j] = tanh(values[j]);
    for (int64_t j = 0; layer->activation == LOGISTIC && j < n; j++)
        values[j] = 1 / (1 + exp(-values[j]));
    if (layer->activation == GAUSSIAN)
        exponentials(values, n);
    for (int64_t j = 0; layer->activation == POWER && j < n; j++) {
        double base = values[j];
        for (int64_t degree = (int64_t)layer->leak; degree > 1; degree--)
            values[j] *= base;
    }
}

static void add_scaled(double *restrict sums, const double *restrict terms, double factor,
                       int64_t n) {
    for (int64_t j = 0; factor != 0 && j < n; j++)
        sums[j] += factor * terms[j];
}

/* out += in @ weights. Inputs that are not 0 go in fours, which saves loading and storing `out`. */
static void add_product(const DenseLayer *layer, const double *in, double *restrict out) {
    int64_t n = layer->n_outputs, count = 0;
    if (n == 1) {
        *out += dot(in, layer->weights, layer->n_inputs);
        return;
    }
    const double *w[4];
    double x[4];
    for (int64_t i = 0; i < layer->n_inputs; i++) {
        w[count] = layer->weights + i * n, x[count] = in[i];
        if ((count += in[i] != 0) < 4)
            continue;
        for (int64_t j = 0; j < n; j++)
            out[j] += (x[0] * w[0][j] + x[1] * w[1][j]) + (x[2] * w[2][j] + x[3] * w[3][j]);
        count = 0;
    }
    while (count--)
        add_scaled(out, w[count], x[count], n);
}

static void add_entries(Scorer *s, int64_t option, double *sums) {
    const Menus *m = s->menus;
    const DenseLayer *first = s->model->network->layers;
    int64_t n = first->n_outputs, start = m->entry_start[option], end = m->entry_start[option + 1];
    for (int64_t e = start; n == 1 && e < end; e++)
        *sums += m->entry_value[e] * first->weights[m->entry_index[e]];
    for (int64_t e = start; n > 1 && e < end; e++)
        add_scaled(sums, first->weights + m->entry_index[e] * n, m->entry_value[e], n);
    s->work += (n + 4) * (end - start);
}

static void subtract_squared_norm(const DenseLayer *layer, const double *in, double *sums) {
    double squared_norm = dot(in, in, layer->n_inputs);
    for (int64_t j = 0; j < layer->n_outputs; j++)
        sums[j] -= squared_norm;
}

static double network_score(Scorer *s, int64_t depth, double *scores) {
    const DenseNetwork *network = s->model->network;
    const DenseLayer *layer = network->layers;
    double *in = s->values, *out = in + s->widest;
    memcpy(in, s->sums + depth * layer->n_outputs, (size_t)layer->n_outputs * sizeof(double));
    activate(layer, in);
    for (layer++; layer < network->layers + network->n_layers; layer++) {
        memcpy(out, layer->biases, (size_t)layer->n_outputs * sizeof(double));
        add_product(layer, in, out);
        if (layer->activation == GAUSSIAN)
            subtract_squared_norm(layer, in, out);
        activate(layer, out);
        double *used = in;
        in = out, out = used;
    }
    for (int64_t k = 0; k < s->n_scores; k++)
        scores[k] = -in[k];
    s->work += s->layer_work;
    return least_score(scores, s->n_scores, network->soft);
}

static void activate_interval(const DenseLayer *layer, double *low, double *high) {
    /* Every activation rises, except for two that are least at 0: an even power, */
    int is_even = layer->activation == POWER && (int64_t)layer->leak % 2 == 0;
    for (int64_t j = 0; is_even && j < layer->n_outputs; j++) {
        double nearest = higher_of(higher_of(low[j], -high[j]), 0);
        high[j] = higher_of(high[j], -low[j]);
        low[j] = nearest;
    }
    /* and a relu with a negative leak. */
    for (int64_t j = 0; layer->activation == RELU && layer->leak < 0 && j < layer->n_outputs; j++) {
        high[j] = higher_of(high[j], layer->leak * low[j]);
        low[j] = 0;
    }
    activate(layer, low);
    activate(layer, high);
}

/* Minus the squared distances from each Gaussian unit's centre to the furthest and the nearest
 * point of a box. The high ends of both intervals are `w` places after the low. */
static void distance_interval(const DenseLayer *layer, const double *in, double *out, int64_t w) {
    int64_t n = layer->n_outputs;
    for (int64_t j = 0; j < n; j++)
        out[j] = out[w + j] = 0;
    for (int64_t i = 0; i < layer->n_inputs; i++)
        for (int64_t j = 0; j < n; j++) {
            double centre = layer->weights[i * n + j] / 2;
            double under = in[i] - centre, over = centre - in[w + i];
            double nearest = higher_of(higher_of(under, over), 0), furthest = lower_of(under, over);
            out[j] -= furthest * furthest;
            out[w + j] -= nearest * nearest;
        }
}

/* Interval bound propagation. */
static double network_bound(Scorer *s, int64_t depth, int64_t block) {
    const DenseNetwork *network = s->model->network;
    const DenseLayer *layer = network->layers;
    int64_t n = layer->n_outputs, w = s->widest;
    double *in = s->values, *out = in + 2 * w; /* each holds the low ends, then the high ends */
    for (int64_t j = 0; j < n; j++) {
        in[j] = s->sums[depth * n + j] + s->least[block * n + j];
        in[w + j] = s->sums[depth * n + j] + s->most[block * n + j];
    }
    activate_interval(layer, in, in + w);
    for (layer++; layer < network->layers + network->n_layers; layer++) {
        n = layer->n_outputs;
        for (int64_t j = 0; j < n; j++)
            out[j] = out[w + j] = layer->biases[j];
        if (layer->activation == GAUSSIAN)
            distance_interval(layer, in, out, w);
        for (int64_t i = 0; layer->activation != GAUSSIAN && i < layer->n_inputs; i++)
            for (int64_t j = 0; j < n; j++) {
                double a = in[i] * layer->weights[i * n + j],
                       b = in[w + i] * layer->weights[i * n + j];
                out[j] += lower_of(a, b);
                out[w + j] += higher_of(a, b);
            }
        activate_interval(layer, out, out + w);
        double *used = in;
        in = out, out = used;
    }
    for (int64_t k = 0; k < s->n_scores; k++)
        in[k] = -in[k];
    s->work += 3 * s->layer_work;
    return least_score(in, s->n_scores, network->soft);
}

void begin_bounds(Scorer *s, const RowMenus *menus) {
    if (!s->model->network)
        return;
    int64_t n = s->model->network->layers->n_outputs, n_blocks = s->menus->n_blocks;
    memset(s->least, 0, (size_t)((n_blocks + 1) * n) * sizeof(double));
    memset(s->most, 0, (size_t)((n_blocks + 1) * n) * sizeof(double));
    for (int64_t block = n_blocks - 1; block >= 0; block--) {
        double *least = s->least + block * n, *most = s->most + block * n;
        for (int64_t at = menus->start[block]; at < menus->start[block + 1]; at++) {
            memset(s->values, 0, (size_t)n * sizeof(double));
            add_entries(s, menus->options[at].id, s->values);
            for (int64_t j = 0; j < n; j++) {
                least[j] = lower_of(least[j], s->values[j]);
                most[j] = higher_of(most[j], s->values[j]);
            }
        }
        add_scaled(least, least + n, 1, n);
        add_scaled(most, most + n, 1, n);
    }
}

/* ---- A forest ---- */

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
static int slips_hold(Scorer *s, double required, int64_t *boxes_left) {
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
    int holds = slips_hold(s, required, boxes_left);
    *first = *last + 1, *last = whole_last;
    holds = holds && slips_hold(s, required, boxes_left);
    *first = whole_first;
    return holds;
}

/* ---- Either ---- */

int withstands_slips(Scorer *s, const int64_t *options, int64_t depth, double required) {
    const Menus *m = s->menus;
    int64_t slipping[MOST_SLIPPING], n_slipping = 0, boxes_left = MOST_BOXES;
    if (s->model->trees)
        memcpy(s->last_bins, s->bins,
               (size_t)(s->model->trees->forest.n_features + 1) * sizeof(int64_t));
    for (int64_t i = 0; i < depth; i++)
        for (int64_t e = m->entry_start[options[i]]; e < m->entry_start[options[i] + 1]; e++) {
            if (s->model->trees) {
                s->bins[m->entry_index[e]] = (int64_t)m->entry_low[e];
                s->last_bins[m->entry_index[e]] = (int64_t)m->entry_high[e];
            } else if (m->entry_low[e] < m->entry_high[e] && n_slipping < MOST_SLIPPING) {
                slipping[n_slipping++] = e;
            }
        }
    if (s->model->trees) {
        int holds = slips_hold(s, required, &boxes_left);
        for (int64_t i = 0; i < depth; i++)
            take_option(s, i, options[i]);
        return holds;
    }
    const DenseLayer *first = s->model->network->layers;
    int64_t n = first->n_outputs;
    double *sums = s->sums + (depth + 1) * n;
    for (int64_t corner = 0; corner < (int64_t)1 << n_slipping; corner++) {
        memcpy(sums, sums - n, (size_t)n * sizeof(double));
        for (int64_t i = 0; i < n_slipping; i++) {
            int64_t e = slipping[i];
            double end = (corner >> i & 1 ? m->entry_high : m->entry_low)[e];
            add_scaled(sums, first->weights + m->entry_index[e] * n, end - m->entry_value[e], n);
        }
        if (!(network_score(s, depth + 1, s->spare_scores) >= required))
            return 0;
    }
    return 1;
}

void begin_row(Scorer *s, int64_t row, const RowMenus *menus, double room) {
    if (s->model->trees) {
        open_forest(s, row, menus, room);
        return;
    }
    int64_t n = s->model->network->layers->n_outputs;
    memcpy(s->sums, s->model->network->sums + row * n, (size_t)n * sizeof(double));
}

void take_option(Scorer *s, int64_t depth, int64_t option) {
    const Menus *m = s->menus;
    if (s->model->trees) {
        for (int64_t e = m->entry_start[option]; e < m->entry_start[option + 1]; e++)
            s->bins[m->entry_index[e]] = (int64_t)m->entry_value[e];
        return;
    }
    int64_t n = s->model->network->layers->n_outputs;
    memcpy(s->sums + (depth + 1) * n, s->sums + depth * n, (size_t)n * sizeof(double));
    add_entries(s, option, s->sums + (depth + 1) * n);
}

void drop_option(Scorer *s, int64_t option) {
    const Menus *m = s->menus;
    for (int64_t e = m->entry_start[option]; s->model->trees && e < m->entry_start[option + 1]; e++)
        s->bins[m->entry_index[e]] = s->own[m->entry_index[e]];
}

double score(Scorer *s, int64_t depth, double *scores) {
    return s->model->trees ? forest_score(s, scores) : network_score(s, depth, scores);
}

double margin_bound(Scorer *s, int64_t depth, int64_t block, int64_t changes_left, double room) {
    return s->model->trees ? forest_bound(s, block, changes_left, room)
                           : network_bound(s, depth, block);
}

static void *array(Scorer *s, int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    s->out_of_memory |= !memory;
    return memory;
}

int open_scorer(Scorer *s, const Model *model, const Menus *menus) {
    *s = (Scorer){.model = model, .menus = menus};
    if (model->trees) {
        const Forest *forest = &model->trees->forest;
        int64_t n_bins = forest->bin_start[forest->n_features + 1];
        s->n_scores = forest->n_scores > 1 && !forest->knots ? forest->n_scores - 1 : 1;
        s->bins = array(s, forest->n_features + 1, sizeof(int64_t));
        s->last_bins = array(s, forest->n_features + 1, sizeof(int64_t));
        s->block_of = array(s, forest->n_features + 1, sizeof(int64_t));
        s->bin_cost = array(s, n_bins, sizeof(double));
        s->least_to = array(s, n_bins, sizeof(double));
        s->least_from = array(s, n_bins, sizeof(double));
        s->spent = array(s, menus->n_blocks, sizeof(double));
        s->settled = array(s, forest->n_scores, sizeof(double));
        s->totals = array(s, forest->n_scores, sizeof(double));
        s->values = array(s, forest->n_scores, sizeof(double));
        s->maxima = array(s, forest->width, sizeof(double));
        s->scored_bins = array(s, forest->n_features + 1, sizeof(int64_t));
        s->paths = array(s, forest->n_trees, sizeof(Path));
        s->leaf_values = array(s, forest->n_trees, sizeof(double));
        s->stale = array(s, forest->n_trees, sizeof(int64_t));
        s->trees = array(s, forest->n_trees, sizeof(Tree));
        return !s->out_of_memory;
    }
    const DenseLayer *layers = model->network->layers,
                     *last = layers + model->network->n_layers - 1;
    for (const DenseLayer *layer = layers; layer <= last; layer++) {
        int64_t each = (layer > layers ? layer->n_inputs : 0) + 2;
        s->layer_work += layer->n_outputs * (each + (layer->activation >= TANH) * FUNCTION_WORK);
        s->widest = layer->n_outputs > s->widest ? layer->n_outputs : s->widest;
    }
    s->n_scores = last->n_outputs;
    s->is_linear = last == layers && last->activation == IDENTITY;
    s->spare_scores = array(s, s->n_scores, sizeof(double));
    s->sums = array(s, (menus->n_blocks + 2) * layers->n_outputs, sizeof(double));
    s->least = array(s, (menus->n_blocks + 1) * layers->n_outputs, sizeof(double));
    s->most = array(s, (menus->n_blocks + 1) * layers->n_outputs, sizeof(double));
    s->values = array(s, 4 * s->widest, sizeof(double));
    return !s->out_of_memory;
}

void close_scorer(Scorer *s) {
    void *arrays[] = {s->sums,       s->last_bins, s->spare_scores, s->least,    s->most,
                      s->values,     s->bins,      s->block_of,     s->bin_cost, s->least_to,
                      s->least_from, s->spent,     s->settled,      s->totals,   s->maxima,
                      s->nodes,      s->trees,     s->scored_bins,  s->paths,    s->stale,
                      s->leaf_values};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        free(arrays[i]);
}
