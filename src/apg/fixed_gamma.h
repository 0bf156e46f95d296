/* Steps that take γ from the tile instead of solving for it: the paper's own form. */
#ifndef SCFE_FIXED_GAMMA_H
#define SCFE_FIXED_GAMMA_H

#include "subproblem.h"

/* The first guess at softplus's curvature, which is at most 1/4. Less gives longer steps, of which
 * more are dropped. */
#define FIRST_CURVATURE (1.0 / 16)

/* A prox-gradient step on γ·softplus(−margin), as in monotone APG (Li and Lin, 2015). An iterate
 * that raised the objective is dropped for the last one kept. If that step had no momentum, it was
 * too long, and later steps are shorter. So `kept_value` never rises. Returns where an iterate was
 * dropped. */
static mask logistic_step(Subproblem *s, const Assessment *now, vec *next) {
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
    vec first_guess = *t->gamma * steepness * R(FIRST_CURVATURE);
    *t->loss_curvature = pick(*t->loss_curvature > 0, *t->loss_curvature, first_guess);
    *t->loss_curvature =
        pick(uphill & (*t->momentum_age <= 1), 2 * *t->loss_curvature + 1, *t->loss_curvature);

    set_weights(s, splat(R(s->p->density_weight)), splat(R(s->p->penalty)));
    prox(s, *t->gamma * logistic(-*t->margin));
    for (int64_t j = 0; j < s->d; j++)
        next[j] = pick(uphill, t->kept[j], s->move[j]);
    return uphill;
}

/* A prox-subgradient step on γ·max(0, clearance − margin). */
static void hinge_step(Subproblem *s, vec *next) {
    set_weights(s, splat(R(s->p->density_weight)), splat(R(s->p->penalty)));
    prox(s, only(*s->t->margin < *s->t->clearance, *s->t->gamma));
    memcpy(next, s->move, (size_t)s->d * sizeof(vec));
}

/* The first γ, as a multiple of the one that would do if the model were linear and all features
 * free. More reaches the boundary sooner, and overshoots it further. */
#define FIRST_GAMMA 2
/* The greatest γ, as a multiple of the moves' cost for a unit of margin. Beyond it the moves are at
 * the ends of the box, so more only takes longer to shrink back. */
#define MOST_GAMMA 8

/* Replace each number's slope by its running mean, which `kept` stores. The first steps of a run
 * weigh the past less, since there is little of it. Returns the rise in the linear margin for a
 * unit of γ. */
static vec average_slopes(Subproblem *s, real memory) {
    const Tile *t = s->t;
    vec past = vmin(splat(memory), *t->momentum_age / (*t->momentum_age + 2)), rate = ZERO;
    for (int64_t j = 0; j < s->d; j++)
        if (!s->p->features[j].n_levels) {
            s->slope[j] = t->kept[j] = past * t->kept[j] + (1 - past) * s->slope[j];
            s->move_per_gamma[j] = s->slope[j] / s->hessian[j];
            rate += s->slope[j] * s->move_per_gamma[j];
        }
    return rate;
}

/* For models too rough to linearise: the prox follows a running mean of the margin's gradients, and
 * γ grows while the margin falls short and shrinks while it holds. A γ of 0 is replaced by a guess.
 * `overshoot` raises the cap on changes by that share. An iterate over the true cap gets an
 * infinite `extra_penalty`, so it is never kept as the best. */
static void adaptive_gamma_step(const Subproblem *given, const StepSpec *step, vec *next) {
    const Tile *t = given->t;
    ProblemSpec wide = *given->p;
    Subproblem s = *given;
    s.p = &wide;
    wide.max_changes = (int64_t)((double)wide.max_changes * (1 + step->overshoot) + 0.5);
    set_weights(&s, splat(R(wide.density_weight)), splat(R(wide.penalty / (1 + step->overshoot))));

    vec rate = average_slopes(&s, R(step->memory)), shortfall = *t->clearance - *t->margin;
    vec guess = only(rate > 0, FIRST_GAMMA * vabs(shortfall) / rate);
    vec factor = pick(shortfall > 0, splat(R(step->growth)), splat(R(1 / step->growth)));
    vec gamma = vmin(pick(*t->gamma > 0, *t->gamma * factor, guess), splat(R(1e-12) * LARGEST));
    vec total_effect = prox(&s, gamma), spent = ZERO, count = ZERO;
    for (int64_t j = 0; j < s.d; j++) {
        next[j] = s.move[j];
        count += as_number(next[j] != 0);
        if (!wide.features[j].n_levels)
            spent += s.hessian[j] * next[j] * next[j];
    }
    spent += 2 * s.penalty * count;
    *t->gamma = pick((total_effect > 0) & (spent > 0),
                     vmin(gamma, MOST_GAMMA * spent / total_effect), gamma);
    *t->extra_penalty = only(count > R(given->p->max_changes), splat(INF));
}

#endif
