/* Steps that take γ from the tile instead of solving for it: the paper's own form. */
#ifndef SCFE_FIXED_GAMMA_H
#define SCFE_FIXED_GAMMA_H

#include "subproblem.h"

/* A prox-gradient step on γ·softplus(−margin). An iterate that went uphill is dropped for the last
 * one kept, and if momentum was not to blame the step shortens. So `kept_value` never rises.
 * Returns where that happened. */
static mask logistic_step(Subproblem *s, const Standing *now, vec *next) {
    const Tile *t = s->t;
    vec value = now->value + *t->gamma * softplus(-*t->margin), steepness = ZERO;
    mask uphill = value > *t->kept_value;
    mask keep = invert(uphill) & (*t->legal != 0) & (*t->active != 0);
    copy_where(keep, t->kept, t->delta, s->d);
    *t->kept_value = pick(keep, value, *t->kept_value);

    for (int64_t j = 0; j < s->d; j++)
        if (s->p->features[j].coordinate >= 0) {
            vec slope = t->margin_grad[s->p->features[j].coordinate];
            steepness += slope * slope;
        }
    vec first_guess = *t->gamma * steepness * R(1.0 / 16);
    *t->stiffness = pick(*t->stiffness > 0, *t->stiffness, first_guess);
    *t->stiffness = pick(uphill & (*t->streak <= 1), 2 * *t->stiffness + 1, *t->stiffness);

    pose(s, splat(R(s->p->density_weight)), splat(R(s->p->penalty)));
    prox(s, *t->gamma * logistic(-*t->margin));
    for (int64_t j = 0; j < s->d; j++)
        next[j] = pick(uphill, t->kept[j], s->move[j]);
    return uphill;
}

/* A prox-subgradient step on γ·max(0, clearance − margin). */
static void hinge_step(Subproblem *s, vec *next) {
    pose(s, splat(R(s->p->density_weight)), splat(R(s->p->penalty)));
    prox(s, only(*s->t->margin < R(s->p->clearance), *s->t->gamma));
    memcpy(next, s->move, (size_t)s->d * sizeof(vec));
}

/* For models too rough to linearise: γ grows while the margin falls short and shrinks while it
 * holds, and the prox is taken at a running mean of the points before it, which `kept` stores. */
static void nudge_step(Subproblem *s, const StepSpec *step, vec *next) {
    const Tile *t = s->t;
    real growth = R(step->growth), memory = R(step->memory);
    vec gamma = *t->gamma * pick(*t->margin < R(s->p->clearance), splat(growth), splat(1 / growth));
    *t->gamma = vmin(gamma, splat(R(1e-12) * LARGEST));
    pose(s, splat(R(s->p->density_weight)), splat(R(s->p->penalty)));
    for (int64_t j = 0; j < s->d; j++)
        if (!s->p->features[j].n_levels) {
            vec z = s->rest[j] + *t->gamma * s->drift[j];
            s->rest[j] = t->kept[j] = memory * t->kept[j] + (1 - memory) * z;
            s->drift[j] = ZERO;
        }
    prox(s, *t->gamma);
    memcpy(next, s->move, (size_t)s->d * sizeof(vec));
}

#endif
