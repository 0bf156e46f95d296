/* All of one APG step that follows the gradients: keep the best valid iterate, take the prox step,
 * add momentum, and stop the starts that no longer move. */
#ifndef SCFE_STEP_H
#define SCFE_STEP_H

#include "fixed_gamma.h"
#include "multipliers.h"

/* Solve for γ, and compute the present iterate's merit: its objective, plus each constraint's
 * violation times its multiplier. Returns where the merit rose. */
static mask solved_step(Subproblem *s, const StepSpec *step, const Layout *layout,
                        const Assessment *now, vec *next) {
    const Tile *t = s->t;
    vec shortfall = vmax(*t->clearance - *t->margin, ZERO), effect_so_far = ZERO;
    for (int64_t k = 0; k < layout->width; k++)
        effect_so_far += t->margin_grad[k] * (t->point[k] - t->origin[k]);
    s->required = *t->clearance + R(step->overshoot) * shortfall - *t->margin + effect_so_far;
    Proposal proposal = meet_constraints(s, next);

    vec merit = now->value + proposal.gamma * shortfall + *t->floor_weight * now->below_floor +
                *t->ball_weight * now->outside_ball;
    /* A start that cannot reach the margin ranks behind all that can. Among such starts, the one
     * that comes nearest ranks first. */
    merit = pick(proposal.unmet > 0, R(1e-12) * LARGEST * (1 + proposal.unmet), merit);
    merit = pick(*t->legal != 0, vmin(merit, splat(INF)), splat(INF));
    mask uphill = merit > *t->merit, active = *t->active != 0;
    copy_where(active, t->merit, &merit, 1);
    copy_where(active, t->gamma, &proposal.gamma, 1);
    return uphill;
}

/* Move to `next`, plus Nesterov's momentum, which restarts where `restart` says or the support
 * changes. Only continuous numbers get momentum, within their box, so the new point is legal. */
static void advance(const StepSpec *step, const Tile *t, int64_t d, const vec *next, mask restart) {
    const ProblemSpec *p = step->problem;
    mask active = *t->active != 0;
    for (int64_t j = 0; j < d && step->momentum > 0; j++)
        restart = restart | ((next[j] != 0) != (t->previous[j] != 0));
    *t->momentum_age = only(invert(restart), *t->momentum_age + 1);
    vec extrapolation =
        R(step->momentum) * vmax(*t->momentum_age - 1, ZERO) / (*t->momentum_age + 2);
    for (int64_t j = 0; j < d; j++) {
        vec delta = next[j];
        if (step->momentum > 0 && !p->features[j].n_levels && at(p->grids, j) == 0) {
            vec ahead =
                clip(delta + extrapolation * (delta - t->previous[j]), t->lower[j], t->upper[j]);
            delta = only(delta != 0, ahead);
        }
        t->previous[j] = next[j];
        t->delta[j] = pick(active, delta, t->delta[j]);
    }
    *t->legal = splat(1);
    embed(p, t, d);
}

/* A start stops at a fixed point, or close to one if it is valid there. */
static void stop_if_converged(const StepSpec *step, const Tile *t, int64_t d, const vec *next,
                              const Assessment *now) {
    vec moved = ZERO, size = ZERO;
    for (int64_t j = 0; j < d; j++) {
        vec change = next[j] - t->delta[j];
        int listed = step->problem->features[j].n_levels != 0;
        moved += listed ? only(change != 0, splat(INF)) : change * change;
        size += listed ? ZERO : next[j] * next[j];
    }
    vec allowed =
        only(now->valid & (now->below_floor == 0), R(step->tolerance * step->tolerance) * size);
    *t->active = only((moved > allowed) | (*t->legal == 0), *t->active);
}

/* Move `log_density` and its gradient along the density's quadratic bound: from the point to the
 * row itself if `way` is −1, and back out if it is 1. */
static void follow_bound(const ProblemSpec *p, const Tile *t, int64_t width, real way) {
    vec rise = ZERO;
    for (int64_t k = 0; k < width; k++) {
        vec move = way * (t->point[k] - t->origin[k]), turn = at(p->curvature, k) * move;
        rise += move * (t->log_density_grad[k] - R(0.5) * turn);
        t->log_density_grad[k] -= turn;
    }
    *t->log_density += rise;
}

static void step_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                       void *scratch) {
    (void)index;
    const StepSpec *step = spec;
    int64_t d = layout->n_features;
    Tile t = view(layout, base);
    Assessment now = assess(step->problem, &t, d);
    keep_if_best(&t, d, &now);
    if (step->kind == STEP_EVALUATE)
        return;

    vec *next = scratch;
    Subproblem s = new_subproblem(step->problem, layout, &t, next + d);
    s.damping = R(1 / step->length - 1);
    mask restart = ZERO != 0;
    s.keeps_support = step->kind == STEP_FIXED_SUPPORT && is_continuous_l0(step->problem);
    if (step->kind == STEP_SOLVE_GAMMA || step->kind == STEP_FIXED_SUPPORT)
        restart = solved_step(&s, step, layout, &now, next);
    else if (step->kind == STEP_LOGISTIC)
        restart = logistic_step(&s, &now, next);
    else if (step->kind == STEP_HINGE)
        hinge_step(&s, next);
    else
        adaptive_gamma_step(&s, step, next);

    if (step->tolerance > 0)
        stop_if_converged(step, &t, d, next, &now);
    if (step->keeps_bound)
        follow_bound(step->problem, &t, layout->density_width, -1);
    advance(step, &t, d, next, restart);
    if (step->keeps_bound)
        follow_bound(step->problem, &t, layout->density_width, 1);
}

#endif
