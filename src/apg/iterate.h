/* An iterate δ: its point, its objective, and the record of the best valid one.
 *
 * A number's δ is its scaled move. A listed feature, one with a finite list of levels, has as δ its
 * level less its `start_level`. So 0 always means "unchanged".
 *
 * `assess` and `keep_if_best` repeat scfe/_problem/objective.py and the ball of
 * scfe/_rules/rules.py. tests/kernels/test_apg.py holds them to those. */
#ifndef SCFE_ITERATE_H
#define SCFE_ITERATE_H

#include "../prox/threshold.h"
#include "tile.h"

/* Shares of the ball's radius: how far inside it a valid iterate must be, and a step aims. More
 * survives more rounding, and wastes more of the ball. */
#define BALL_CLEARANCE 2e-5
#define BALL_AIM 1e-4

INLINE real at(const void *values, int64_t i) { return ((const real *)values)[i]; }

static void embed_levels(const ProblemSpec *p, const Tile *t, int64_t j) {
    const FeatureSpec *f = p->features + j;
    mask moved = t->delta[j] != 0;
    vec position = f->coordinate >= 0 ? t->origin[f->coordinate] : ZERO;
    for (int64_t l = 0; l < f->n_levels; l++) {
        mask here = moved & (t->delta[j] == R(l) - t->start_level[j]);
        position = pick(here, splat(at(p->positions, f->first_level + l)), position);
        if (f->first_slot >= 0)
            t->point[f->first_slot + l] =
                pick(moved, only(here, splat(SLOT)), t->origin[f->first_slot + l]);
    }
    if (f->coordinate >= 0)
        t->point[f->coordinate] = position;
}

/* Set `point` from `delta`. */
static void embed(const ProblemSpec *p, const Tile *t, int64_t d) {
    for (int64_t j = 0; j < d; j++) {
        const FeatureSpec *f = p->features + j;
        if (f->n_levels)
            embed_levels(p, t, j);
        else
            t->point[f->coordinate] = t->origin[f->coordinate] + t->delta[j];
    }
}

/* Feature j's move in scaled units, where a change of category is 1. */
INLINE vec scaled_move(const FeatureSpec *f, const Tile *t, int64_t j) {
    if (!f->n_levels)
        return t->delta[j];
    if (f->coordinate < 0)
        return as_number(t->delta[j] != 0);
    return t->point[f->coordinate] - t->origin[f->coordinate];
}

typedef struct {
    vec value;        /* the objective, without the model's loss */
    vec below_floor;  /* how far the density is below the floor */
    vec outside_ball; /* how far δ is outside the ball */
    mask valid;
} Assessment;

/* Steps aim at the whole of each clearance, and only half is required here, so that rounding does
 * not fail a step that hit its aim. */
static Assessment assess(const ProblemSpec *p, const Tile *t, int64_t d) {
    vec distance = ZERO, size = ZERO;
    for (int64_t j = 0; j < d; j++) {
        vec move = scaled_move(p->features + j, t, j);
        distance += at(p->squared_costs, j) * move * move;
        if (p->penalty > 0 || p->has_ball)
            size += abs_power(move, p->power);
    }
    Assessment s = {distance + R(p->penalty) * size - R(p->density_weight) * *t->log_density +
                        *t->extra_penalty,
                    ZERO, ZERO, (*t->legal != 0) & (*t->margin >= R(0.5) * *t->clearance)};
    if (p->has_floor)
        s.below_floor = vmax(R(p->floor + p->floor_clearance / 2) - *t->log_density, ZERO);
    if (p->has_ball)
        s.outside_ball = vmax(size - R(p->radius * (1 - BALL_CLEARANCE)), ZERO);
    s.valid = s.valid & (s.outside_ball == 0) & (s.value < INF);
    return s;
}

static void keep_if_best(const Tile *t, int64_t d, const Assessment *s) {
    mask better = (s->below_floor < *t->best_below_floor) |
                  ((s->below_floor == *t->best_below_floor) & (s->value < *t->best_value));
    better = better & s->valid & (*t->active != 0);
    copy_where(better, t->best, t->delta, d);
    copy_where(better, t->best_value, &s->value, 1);
    copy_where(better, t->best_below_floor, &s->below_floor, 1);
}

static void embed_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                        void *scratch) {
    (void)index, (void)scratch;
    Tile t = view(layout, base);
    embed(spec, &t, layout->n_features);
}

/* Begin a run from `delta`. The box of a feature in `pinned` shrinks to its present δ. */
static void initialise_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                             void *scratch) {
    Tile t = view(layout, base);
    for (int64_t j = 0; j < layout->n_features; j++) {
        mask held = (t.pinned[j] != 0) & ((t.forced[j] == 0) | (t.delta[j] != 0));
        t.lower[j] = pick(held, t.delta[j], t.lower[j]);
        t.upper[j] = pick(held, t.delta[j], t.upper[j]);
        t.forced[j] = pick(held, as_number(t.delta[j] != 0), t.forced[j]);
        t.previous[j] = t.kept[j] = t.delta[j];
        t.best[j] = ZERO;
    }
    fill(t.log_density_grad, ZERO, layout->density_width);
    *t.log_density = *t.extra_penalty = *t.floor_weight = *t.ball_weight = *t.loss_curvature =
        *t.momentum_age = ZERO;
    *t.best_value = *t.best_below_floor = *t.merit = *t.kept_value = splat(INF);
    embed_stage(spec, layout, base, index, scratch);
}

/* End a run. `delta` and `merit` become those of the best valid iterate, unless the last iterate
 * has the lower merit. `support_hash` is equal for two starts that change the same features, to the
 * same levels. */
static void collect_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                          void *scratch) {
    (void)index, (void)scratch;
    const ProblemSpec *p = spec;
    Tile t = view(layout, base);
    mask best_wins = (*t.best_below_floor == 0) & (*t.best_value <= *t.merit);
    copy_where(best_wins, t.delta, t.best, layout->n_features);
    copy_where(best_wins, t.merit, t.best_value, 1);
    *t.support_hash = *t.squared_size = ZERO;
    for (int64_t j = 0; j < layout->n_features; j++) {
        /* The 0.3 tells a move up from the same move down. */
        vec level = p->features[j].n_levels ? vabs(t.delta[j] + R(0.3)) : splat(1);
        *t.support_hash += only(t.delta[j] != 0, at(p->hash_weights, j) * level);
        vec move = p->features[j].n_levels ? as_number(t.delta[j] != 0) : t.delta[j];
        *t.squared_size += at(p->squared_costs, j) * move * move;
    }
}

#endif
