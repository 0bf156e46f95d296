/* The model's scores for one row as options are chosen, and upper bounds on its margin.
 *
 * The margin is the least score, or their soft minimum. `depth` counts the options chosen. */
#ifndef SCFE_SCORER_H
#define SCFE_SCORER_H

#include "forest_scorer.h"
#include "network_scorer.h"

/* Limits on the check of one choice's perturbations. A network's further moves are tried only at
 * their short end, and a forest's choice that needs more boxes is refused. */
#define MOST_PERTURBED 7
#define MOST_BOXES 200
/* The options for which a sweep of the forest repays its work. */
#define LEAST_SWEPT 64

/* Start on a row. Its options together may have at most `room` of `extra`. */
static void begin_row(Scorer *s, int64_t row, const RowMenus *menus, double room) {
    if (s->model->trees) {
        const Forest *forest = &s->model->trees->forest;
        open_forest(s, row, menus, room);
        list_exits(s);
        memset(s->swept, 0, (size_t)forest->n_features);
        if (forest->n_scores == 1 && !forest->knots &&
            menus->start[s->menus->n_blocks] >= LEAST_SWEPT)
            sweep_forest(s);
        return;
    }
    int64_t n = s->model->network->layers->n_outputs;
    memcpy(s->sums, s->model->network->sums + row * n, (size_t)n * sizeof(double));
}

/* Go from `depth` to the next by taking an option, and come back. */
static void take_option(Scorer *s, int64_t depth, int64_t option) {
    const Menus *m = s->menus;
    if (s->model->trees) {
        for (int64_t e = m->entry_start[option]; e < m->entry_start[option + 1]; e++)
            s->bins[m->entry_index[e]] = (int64_t)m->entry_value[e];
        return;
    }
    int64_t n = s->model->network->layers->n_outputs;
    add_entries(s, option, s->sums + depth * n, s->sums + (depth + 1) * n);
}

static void drop_option(Scorer *s, int64_t option) {
    const Menus *m = s->menus;
    for (int64_t e = m->entry_start[option]; s->model->trees && e < m->entry_start[option + 1]; e++)
        s->bins[m->entry_index[e]] = s->own[m->entry_index[e]];
}

/* Go from `depth` to the next by undoing one of the options taken. Taking it again comes back. */
static void undo_option(Scorer *s, int64_t depth, int64_t option) {
    drop_option(s, option);
    if (s->model->trees)
        return;
    const Menus *m = s->menus;
    const DenseLayer *first = s->model->network->layers;
    int64_t n = first->n_outputs;
    double *sums =
        memcpy(s->sums + (depth + 1) * n, s->sums + depth * n, (size_t)n * sizeof(double));
    for (int64_t e = m->entry_start[option]; e < m->entry_start[option + 1]; e++)
        add_scaled(sums, first->weights + m->entry_index[e] * n, -m->entry_value[e], n);
}

/* Fill in the scores where all other blocks stay, and return the margin. */
static double score(Scorer *s, int64_t depth, double *scores) {
    return s->model->trees ? forest_score(s, scores) : network_score(s, depth, scores);
}

/* As `score`, once one option alone is taken. `own` are the row's scores without it. */
static double score_alone(Scorer *s, int64_t option, const double *own, double *scores) {
    const Menus *m = s->menus;
    int64_t entry = m->entry_start[option];
    if (s->model->trees && m->entry_start[option + 1] == entry + 1) {
        int64_t feature = m->entry_index[entry], bin = (int64_t)m->entry_value[entry];
        if (s->swept[feature] && bin >= 0)
            return scores[0] = own[0] + s->shifts[bin + feature];
    }
    return score(s, 1, scores);
}

/* Whether the margin is at least `required` for all perturbations of the `depth` options taken. */
static int withstands_perturbations(Scorer *s, const int64_t *options, int64_t depth,
                                    double required) {
    const Menus *m = s->menus;
    int64_t perturbed[MOST_PERTURBED], n_perturbed = 0, boxes_left = MOST_BOXES;
    if (s->model->trees)
        memcpy(s->last_bins, s->bins,
               (size_t)(s->model->trees->forest.n_features + 1) * sizeof(int64_t));
    for (int64_t i = 0; i < depth; i++)
        for (int64_t e = m->entry_start[options[i]]; e < m->entry_start[options[i] + 1]; e++) {
            if (s->model->trees) {
                s->bins[m->entry_index[e]] = (int64_t)m->entry_low[e];
                s->last_bins[m->entry_index[e]] = (int64_t)m->entry_high[e];
            } else if (m->entry_low[e] < m->entry_high[e] && n_perturbed < MOST_PERTURBED) {
                perturbed[n_perturbed++] = e;
            }
        }
    if (s->model->trees) {
        int holds = box_passes(s, required, &boxes_left);
        for (int64_t i = 0; i < depth; i++)
            take_option(s, i, options[i]);
        return holds;
    }
    const DenseLayer *first = s->model->network->layers;
    int64_t n = first->n_outputs;
    double *sums = s->sums + (depth + 1) * n;
    for (int64_t corner = 0; corner < (int64_t)1 << n_perturbed; corner++) {
        memcpy(sums, sums - n, (size_t)n * sizeof(double));
        for (int64_t i = 0; i < n_perturbed; i++) {
            int64_t e = perturbed[i];
            double end = (corner >> i & 1 ? m->entry_high : m->entry_low)[e];
            add_scaled(sums, first->weights + m->entry_index[e] * n, end - m->entry_value[e], n);
        }
        if (!(network_score(s, depth + 1, s->spare_scores) >= required))
            return 0;
    }
    return 1;
}

/* No choice among the blocks from `block` on gives a higher margin. `begin_bounds` comes first. */
static double margin_bound(Scorer *s, int64_t depth, int64_t block, int64_t changes_left,
                           double room) {
    return s->model->trees ? forest_bound(s, block, changes_left, room)
                           : network_bound(s, depth, block);
}

static int open_scorer(Scorer *s, const Model *model, const Menus *menus) {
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
        s->spare_scores = array(s, s->n_scores, sizeof(double));
        s->maxima = array(s, forest->width, sizeof(double));
        s->shifts = array(s, n_bins + forest->n_features + 1, sizeof(double));
        s->swept = array(s, forest->n_features + 1, sizeof(uint8_t));
        s->trees = array(s, forest->n_trees, sizeof(Tree));
        return open_exits(s);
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
    s->sums = array(s, (2 * menus->n_blocks + 2) * layers->n_outputs, sizeof(double));
    s->least = array(s, (menus->n_blocks + 1) * layers->n_outputs, sizeof(double));
    s->most = array(s, (menus->n_blocks + 1) * layers->n_outputs, sizeof(double));
    s->values = array(s, 4 * s->widest, sizeof(double));
    s->listed = array(s, s->widest, sizeof(int64_t));
    return !s->out_of_memory;
}

static void close_scorer(Scorer *s) {
    void *arrays[] = {s->sums,       s->last_bins, s->spare_scores, s->least,    s->most,
                      s->values,     s->bins,      s->block_of,     s->bin_cost, s->least_to,
                      s->least_from, s->spent,     s->settled,      s->totals,   s->maxima,
                      s->nodes,      s->trees,     s->shifts,       s->swept,    s->listed};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        free(arrays[i]);
    close_exits(&s->exits);
}

#endif
