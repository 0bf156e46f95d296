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

#define FIRST_GAMMA                                                                                \
    2 /* times the γ that would do if the model were linear and all features free                 \
       */
#define MOST_GAMMA                                                                                 \
    8 /* times what the moves pay for a unit of margin: the box holds them by then                 \
       */

/* Replace each number's slope by its running mean, which `kept` stores. The first steps of a run
 * weigh the past less, since there is little of it. Returns the margin that a unit of γ buys. */
static vec average_slopes(Subproblem *s, real memory) {
    const Tile *t = s->t;
    vec past = vmin(splat(memory), *t->streak / (*t->streak + 2)), rate = ZERO;
    for (int64_t j = 0; j < s->d; j++)
        if (!s->p->features[j].n_levels) {
            s->slope[j] = t->kept[j] = past * t->kept[j] + (1 - past) * s->slope[j];
            s->drift[j] = s->slope[j] / s->stiff[j];
            rate += s->slope[j] * s->drift[j];
        }
    return rate;
}

/* For models too rough to linearise: the prox follows a running mean of the margin's gradients, and
 * γ grows while the margin falls short and shrinks while it holds. A γ of 0 is first guessed.
 * `overshoot` widens the cap by that share, and a surcharge keeps such iterates from counting. */
static void nudge_step(const Subproblem *given, const StepSpec *step, vec *next) {
    const Tile *t = given->t;
    Problem wide = *given->p;
    Subproblem s = *given;
    s.p = &wide;
    wide.max_changes = (int64_t)((double)wide.max_changes * (1 + step->overshoot) + 0.5);
    pose(&s, splat(R(wide.density_weight)), splat(R(wide.penalty / (1 + step->overshoot))));

    vec rate = average_slopes(&s, R(step->memory)), shortfall = R(wide.clearance) - *t->margin;
    vec guess = only(rate > 0, FIRST_GAMMA * vabs(shortfall) / rate);
    vec factor = pick(shortfall > 0, splat(R(step->growth)), splat(R(1 / step->growth)));
    vec gamma = vmin(pick(*t->gamma > 0, *t->gamma * factor, guess), splat(R(1e-12) * LARGEST));
    vec reach = prox(&s, gamma), paid = ZERO, count = ZERO;
    for (int64_t j = 0; j < s.d; j++) {
        next[j] = s.move[j];
        count += as_number(next[j] != 0);
        if (!wide.features[j].n_levels)
            paid += s.stiff[j] * next[j] * next[j];
    }
    paid += 2 * s.penalty * count;
    *t->gamma = pick((reach > 0) & (paid > 0), vmin(gamma, MOST_GAMMA * paid / reach), gamma);
    *t->surcharge = only(count > R(given->p->max_changes), splat(INF));
}

#endif
