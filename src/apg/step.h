/* All of one APG step that follows the gradients: keep the best valid iterate, take the prox step,
 * add momentum, and stop the starts that no longer move. */
#ifndef SCFE_STEP_H
#define SCFE_STEP_H

#include "fixed_gamma.h"
#include "multipliers.h"

/* Solve for γ, and rank the present iterate: its objective, plus what its shortfalls will cost at
 * the multipliers' prices. Returns where that rank got worse. */
static mask solved_step(Subproblem *s, const StepSpec *step, const Layout *layout,
                        const Standing *now, vec *next) {
    const Tile *t = s->t;
    vec shortfall = vmax(R(s->p->clearance) - *t->margin, ZERO), travelled = ZERO;
    for (int64_t k = 0; k < layout->width; k++)
        travelled += t->margin_grad[k] * (t->point[k] - t->origin[k]);
    s->need = R(s->p->clearance) + R(step->overshoot) * shortfall - *t->margin + travelled;
    Proposal proposal = meet_constraints(s, next);

    vec merit = now->value + proposal.gamma * shortfall + *t->floor_weight * now->under +
                *t->ball_weight * now->outside;
    /* A start that cannot reach the margin ranks behind all that can, by what it lacks. */
    merit = pick(proposal.missing > 0, R(1e-12) * LARGEST * (1 + proposal.missing), merit);
    merit = pick(*t->legal != 0, vmin(merit, splat(INF)), splat(INF));
    mask uphill = merit > *t->merit, active = *t->active != 0;
    copy_where(active, t->merit, &merit, 1);
    copy_where(active, t->gamma, &proposal.gamma, 1);
    return uphill;
}

/* Move to `next`, plus Nesterov's momentum while the support holds and nothing went uphill.
 * Only free numbers coast, inside their box, so the new point is legal and can be kept. */
static void advance(const StepSpec *step, const Tile *t, int64_t d, const vec *next, mask restart) {
    const Problem *p = step->problem;
    mask active = *t->active != 0;
    for (int64_t j = 0; j < d && step->momentum > 0; j++)
        restart = restart | ((next[j] != 0) != (t->previous[j] != 0));
    *t->streak = only(invert(restart), *t->streak + 1);
    vec coast = R(step->momentum) * vmax(*t->streak - 1, ZERO) / (*t->streak + 2);
    for (int64_t j = 0; j < d; j++) {
        vec delta = next[j];
        if (step->momentum > 0 && !p->features[j].n_levels && at(p->grids, j) == 0) {
            vec ahead = clip(delta + coast * (delta - t->previous[j]), t->lower[j], t->upper[j]);
            delta = only(delta != 0, ahead);
        }
        t->previous[j] = next[j];
        t->delta[j] = pick(active, delta, t->delta[j]);
    }
    *t->legal = splat(1);
    expand(p, t, d);
}

/* A start stops at a fixed point, or close to one if it is valid there. */
static void stop_if_still(const StepSpec *step, const Tile *t, int64_t d, const vec *next,
                          const Standing *now) {
    vec moved = ZERO, size = ZERO;
    for (int64_t j = 0; j < d; j++) {
        vec change = next[j] - t->delta[j];
        int listed = step->problem->features[j].n_levels != 0;
        moved += listed ? only(change != 0, splat(INF)) : change * change;
        size += listed ? ZERO : next[j] * next[j];
    }
    vec allowed = only(now->valid & (now->under == 0), R(step->tolerance * step->tolerance) * size);
    *t->active = only((moved > allowed) | (*t->legal == 0), *t->active);
}

static void step_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                       void *scratch) {
    (void)index;
    const StepSpec *step = spec;
    int64_t d = layout->n_features;
    Tile t = view(layout, base);
    Standing now = assess(step->problem, &t, d);
    keep_if_best(&t, d, &now);
    if (step->rule == RULE_NONE)
        return;

    vec *next = scratch;
    Subproblem s = new_subproblem(step->problem, layout, &t, next + d);
    s.damping = R(1 / step->length - 1);
    mask restart = ZERO != 0;
    s.keeps_support = step->rule == RULE_SETTLE && is_plain(step->problem);
    if (step->rule == RULE_SOLVE || step->rule == RULE_SETTLE)
        restart = solved_step(&s, step, layout, &now, next);
    else if (step->rule == RULE_LOGISTIC)
        restart = logistic_step(&s, &now, next);
    else if (step->rule == RULE_HINGE)
        hinge_step(&s, next);
    else
        nudge_step(&s, step, next);

    if (step->tolerance > 0)
        stop_if_still(step, &t, d, next, &now);
    advance(step, &t, d, next, restart);
}

#endif
