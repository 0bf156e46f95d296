/* An iterate δ: its point, its objective, and the record of the best valid one.
 *
 * A number's δ is its scaled move. A listed feature's δ is its level less its `anchor`, the level
 * where it started. So 0 always means "unchanged". */
#ifndef SCFE_ITERATE_H
#define SCFE_ITERATE_H

#include "../prox/threshold.h"
#include "tile.h"

#define SLOT R(0.70710678118654752440) /* the height of a level's slot */

INLINE real at(const void *values, int64_t i) { return ((const real *)values)[i]; }

static void expand_levels(const Problem *p, const Tile *t, int64_t j) {
    const FeatureSpec *f = p->features + j;
    mask moved = t->delta[j] != 0;
    vec position = f->coordinate >= 0 ? t->origin[f->coordinate] : ZERO;
    for (int64_t l = 0; l < f->n_levels; l++) {
        mask here = moved & (t->delta[j] == R(l) - t->anchor[j]);
        position = pick(here, splat(at(p->positions, f->first_level + l)), position);
        if (f->first_slot >= 0)
            t->point[f->first_slot + l] =
                pick(moved, only(here, splat(SLOT)), t->origin[f->first_slot + l]);
    }
    if (f->coordinate >= 0)
        t->point[f->coordinate] = position;
}

/* Set `point` from `delta`. */
static void expand(const Problem *p, const Tile *t, int64_t d) {
    for (int64_t j = 0; j < d; j++) {
        const FeatureSpec *f = p->features + j;
        if (f->n_levels)
            expand_levels(p, t, j);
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
    vec value;   /* the objective, without the model's loss */
    vec under;   /* how far the density is below the floor */
    vec outside; /* how far δ is outside the ball */
    mask valid;
} Standing;

/* Half of each clearance is demanded, so that a step which aims at the whole passes. */
static Standing assess(const Problem *p, const Tile *t, int64_t d) {
    vec distance = ZERO, size = ZERO;
    for (int64_t j = 0; j < d; j++) {
        vec move = scaled_move(p->features + j, t, j);
        distance += at(p->squared_costs, j) * move * move;
        if (p->penalty > 0 || p->has_ball)
            size += raised(move, p->power);
    }
    Standing s = {distance + R(p->penalty) * size - R(p->density_weight) * *t->height +
                      *t->surcharge,
                  ZERO, ZERO, (*t->legal != 0) & (*t->margin >= R(p->clearance / 2))};
    if (p->has_floor)
        s.under = vmax(R(p->floor + p->floor_clearance / 2) - *t->height, ZERO);
    if (p->has_ball)
        s.outside = vmax(size - R(p->radius * (1 - 2e-5)), ZERO);
    s.valid = s.valid & (s.outside == 0) & (s.value < INF);
    return s;
}

static void keep_if_best(const Tile *t, int64_t d, const Standing *s) {
    mask better =
        (s->under < *t->best_under) | ((s->under == *t->best_under) & (s->value < *t->best_value));
    better = better & s->valid & (*t->active != 0);
    copy_where(better, t->best, t->delta, d);
    copy_where(better, t->best_value, &s->value, 1);
    copy_where(better, t->best_under, &s->under, 1);
}

static void expand_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                         void *scratch) {
    (void)index, (void)scratch;
    Tile t = view(layout, base);
    expand(spec, &t, layout->n_features);
}

/* Begin from `delta`, with the features in `hold` pinned where they are. */
static void launch_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                         void *scratch) {
    Tile t = view(layout, base);
    for (int64_t j = 0; j < layout->n_features; j++) {
        mask held = (t.hold[j] != 0) & ((t.forced[j] == 0) | (t.delta[j] != 0));
        t.lower[j] = pick(held, t.delta[j], t.lower[j]);
        t.upper[j] = pick(held, t.delta[j], t.upper[j]);
        t.forced[j] = pick(held, as_number(t.delta[j] != 0), t.forced[j]);
        t.previous[j] = t.kept[j] = t.delta[j];
        t.best[j] = ZERO;
    }
    fill(t.height_grad, ZERO, layout->density_width);
    *t.height = *t.surcharge = *t.floor_weight = *t.ball_weight = *t.stiffness = *t.streak = ZERO;
    *t.best_value = *t.best_under = *t.merit = *t.kept_value = splat(INF);
    *t.active = splat(1);
    expand_stage(spec, layout, base, index, scratch);
}

/* End a run. `delta` becomes the more promising of the best iterate and the last, `merit` its
 * rank, and `signature` a number that two starts share when they change the same things. */
static void harvest_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                          void *scratch) {
    (void)index, (void)scratch;
    const Problem *p = spec;
    Tile t = view(layout, base);
    mask proven = (*t.best_under == 0) & (*t.best_value <= *t.merit);
    copy_where(proven, t.delta, t.best, layout->n_features);
    copy_where(proven, t.merit, t.best_value, 1);
    *t.signature = ZERO;
    for (int64_t j = 0; j < layout->n_features; j++) {
        vec level = p->features[j].n_levels ? vabs(t.delta[j] + R(0.3)) : splat(1);
        *t.signature += only(t.delta[j] != 0, at(p->tags, j) * level);
    }
}

#endif
