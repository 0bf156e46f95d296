/* The Lagrange multipliers of one step, which need no new gradient. The innermost search finds the
 * least γ that meets the linear margin. Around it, one search finds the least weight that meets the
 * ball, and around that, another finds the least that meets the floor. */
#ifndef SCFE_MULTIPLIERS_H
#define SCFE_MULTIPLIERS_H

#include "exchange.h"

/* Each further bisection of γ tells closer supports apart, and costs one prox. */
#define GAMMA_BISECTIONS 6
/* Each further trial of a ball's or a floor's weight ends nearer that constraint, and costs a whole
 * search for γ. */
#define WEIGHT_BISECTIONS 4
#define WEIGHT_SECANTS 3
/* The first weight tried, in units of the distance's own scale, and the first factor between
 * trials: without the last step's weight to start from, and with it. A larger factor covers a wider
 * range, more coarsely. */
#define TYPICAL_WEIGHT 4
#define COLD_FACTOR 16
#define WARM_FACTOR 4
/* The last step's weight is trusted up to this factor from the typical one. More lets weights grow
 * further over several steps, and takes longer to come back. */
#define WARM_RANGE 1e3
/* A feature whose effect is below this share of what is required does not widen γ's bracket
 * further. Less lets weaker features help, and makes the bisection coarser. */
#define LEAST_EFFECT (1.0 / 32)

typedef struct {
    vec low, high;
} Bracket;

/* From the γ that would do if every feature were free, to one that drives each feature that
 * matters to the end of its range. */
static Bracket bracket_gamma(const Subproblem *s, vec deficit) {
    const Tile *t = s->t;
    vec *total_effect = s->spare, *full_cost = s->spare + s->d, rate = ZERO, furthest = ZERO;
    for (int64_t j = 0; j < s->d; j++) {
        const FeatureSpec *f = s->p->features + j;
        total_effect[j] = full_cost[j] = ZERO;
        for (int64_t l = f->first_level; l < f->first_level + f->n_levels; l++) {
            mask further = s->level_effect[l] > total_effect[j];
            full_cost[j] = pick(further, vabs(s->level_cost[l]), full_cost[j]);
            total_effect[j] = pick(further, s->level_effect[l], total_effect[j]);
        }
        if (f->n_levels) {
            rate += only(full_cost[j] > 0, total_effect[j] * total_effect[j] / full_cost[j]);
        } else {
            vec end = pick(s->slope[j] > 0, t->upper[j], t->lower[j]);
            total_effect[j] = s->slope[j] * end;
            full_cost[j] = s->hessian[j] * vabs(end) * (vabs(end) + vabs(s->base_move[j])) +
                           s->penalty * (s->p->power == POWER_ZERO ? splat(1) : 1 + vabs(end));
            rate += s->slope[j] * s->move_per_gamma[j];
        }
        furthest = vmax(total_effect[j], furthest);
    }
    vec high = ZERO, least = vmin(furthest, deficit) * R(LEAST_EFFECT);
    for (int64_t j = 0; j < s->d; j++)
        high = vmax(full_cost[j] / vmax(total_effect[j], least), high);
    high = clip(2 * high, splat(SMALLEST), splat(R(1e-6) * LARGEST));
    return (Bracket){clip(R(0.5) * deficit / rate, high * R(1e-9), high * R(0.25)), high};
}

/* Whether some feature has ordered levels. They differ in cost, and `solve_on_support` leaves them
 * as the prox chose them, so they need an exchange. */
static int has_ranked_levels(const Subproblem *s) {
    for (int64_t j = 0; j < s->d && s->p->n_levels; j++)
        if (s->p->features[j].n_levels && s->p->features[j].coordinate >= 0)
            return 1;
    return 0;
}

/* Bisection finds the supports on either side of the margin, and each is then solved exactly.
 * The proposal's moves go in `out`. */
static Proposal meet_margin(Subproblem *s, vec *out) {
    Proposal best = {out, splat(INF), splat(INF), ZERO};
    if (s->keeps_support) {
        for (int64_t j = 0; j < s->d; j++)
            out[j] = s->move[j] = s->t->delta[j];
        solve_on_support(s, ZERO, &best);
        return best;
    }
    vec deficit = s->required - total_effect_at(s, ZERO);
    Bracket search = bracket_gamma(s, deficit);
    vec low = ZERO;
    for (int i = 0; i < GAMMA_BISECTIONS; i++) {
        /* The mean of two floats' bits is close to their geometric mean. */
        vec middle = from_bits((to_bits(search.low) + to_bits(search.high)) >> 1);
        mask enough = total_effect_at(s, middle) >= s->required;
        search = (Bracket){pick(enough, search.low, middle), pick(enough, middle, search.high)};
        low = pick(enough, low, middle);
    }
    vec ends[] = {only(deficit > 0, search.high), only(deficit > 0, low)};
    for (int end = 0; end < 2; end++) {
        prox(s, ends[end]);
        if (!end) /* a legal default, in case the gradient is NaN and no proposal is kept */
            memcpy(out, s->move, (size_t)s->d * sizeof(vec));
        solve_on_support(s, ends[end], &best);
    }
    if (s->p->n_levels || s->p->has_grids || s->p->penalty > 0 || s->p->has_ball)
        exchange_all(s, &best);
    if (has_ranked_levels(s))
        exchange_ends(s, &best);
    return best;
}

/* Solve with a constraint's multiplier at `weight`. Returns its slack: met where that is >= 0. */
typedef vec (*Trial)(Subproblem *, vec weight, vec tau, Proposal *);

/* The least weight at which the trial's constraint holds, or else the greatest that was tried.
 * `weight` comes in as the last step's, which centres a narrower search. */
static Proposal least_weight(Subproblem *s, Trial trial, vec tau, real typical, vec *weight,
                             vec *out, vec *spare) {
    Proposal best = {out, ZERO, ZERO, ZERO}, next = {spare, ZERO, ZERO, ZERO};
    vec low = ZERO, low_slack = trial(s, ZERO, tau, &best), high_slack = splat(-1);
    mask open = low_slack < 0, warm = *weight > 0;
    vec middle = pick(
        warm, clip(*weight, splat(typical * R(1 / WARM_RANGE)), splat(typical * R(WARM_RANGE))),
        splat(typical));
    vec factor = pick(warm, splat(WARM_FACTOR), splat(COLD_FACTOR)), high = ZERO;
    *weight = ZERO;
    for (int i = 0; i < WEIGHT_BISECTIONS + WEIGHT_SECANTS && any(open); i++) {
        vec slack = trial(s, middle, tau, &next);
        mask met = slack >= 0, take = open & (met | (high_slack < 0));
        copy_where(take, best.move, next.move, s->d);
        best.unmet = pick(take, next.unmet, best.unmet);
        best.gamma = pick(take, next.gamma, best.gamma);
        *weight = pick(take, middle, *weight);
        high = pick(met, middle, high), high_slack = pick(met, slack, high_slack);
        low = pick(met, low, middle), low_slack = pick(met, low_slack, slack);

        vec halved = pick(met, middle / factor, middle * factor);
        factor = vsqrt(factor);
        /* The slack is concave in the weight, so a secant lands on the side where it holds. */
        vec secant = low + (high - low) * (low_slack / (low_slack - high_slack));
        middle = i + 1 < WEIGHT_BISECTIONS ? halved : pick(high_slack >= 0, secant, 2 * middle);
    }
    return best;
}

/* Feature j's move in scaled units, if `delta` were its δ. */
static vec move_of(const Subproblem *s, int64_t j, vec delta) {
    const FeatureSpec *f = s->p->features + j;
    if (!f->n_levels)
        return delta;
    if (f->coordinate < 0)
        return as_number(delta != 0);
    vec position = ZERO;
    for (int64_t l = 0; l < f->n_levels; l++)
        position = pick(delta == R(l) - s->t->start_level[j],
                        splat(at(s->p->positions, f->first_level + l)), position);
    return only(delta != 0, position - s->t->origin[f->coordinate]);
}

static vec try_ball(Subproblem *s, vec weight, vec tau, Proposal *out) {
    set_weights(s, tau, weight);
    *out = meet_margin(s, out->move);
    vec slack = splat(R(s->p->radius * (1 - BALL_AIM)));
    for (int64_t j = 0; j < s->d; j++)
        slack -= abs_power(move_of(s, j, out->move[j]), s->p->power);
    return slack;
}

static Proposal meet_ball(Subproblem *s, vec tau, vec *out) {
    if (!s->p->has_ball) {
        set_weights(s, tau, splat(R(s->p->penalty)));
        return meet_margin(s, out);
    }
    real typical = R(TYPICAL_WEIGHT * pow(s->p->unit, 2 - (double)exponent_of(s->p->power)));
    return least_weight(s, try_ball, tau, typical, s->t->ball_weight, out, s->spare + 3 * s->d);
}

/* The density's quadratic lower bound rises by this much when coordinate k goes to `to`. */
INLINE vec rise(const Subproblem *s, int64_t k, vec to) {
    vec step = to - s->t->point[k];
    return step * (s->t->log_density_grad[k] - R(0.5) * at(s->p->curvature, k) * step);
}

static vec try_floor(Subproblem *s, vec weight, vec tau, Proposal *out) {
    const Tile *t = s->t;
    *out = meet_ball(s, tau + weight, out->move);
    vec slack = *t->log_density - R(s->p->floor + s->p->floor_clearance);
    for (int64_t j = 0; j < s->d; j++) {
        const FeatureSpec *f = s->p->features + j;
        vec delta = out->move[j];
        if (f->coordinate >= 0)
            slack += rise(s, f->coordinate, t->origin[f->coordinate] + move_of(s, j, delta));
        for (int64_t l = 0, k = f->first_slot; f->coordinate < 0 && l < f->n_levels; l++, k++) {
            vec slot = only(delta == R(l) - t->start_level[j], splat(SLOT));
            slack += rise(s, k, pick(delta != 0, slot, t->origin[k]));
        }
    }
    return slack;
}

/* The step that meets every constraint of the subproblem. */
static Proposal meet_constraints(Subproblem *s, vec *out) {
    vec tau = splat(R(s->p->density_weight));
    if (!s->p->has_floor)
        return meet_ball(s, tau, out);
    real typical = R(TYPICAL_WEIGHT * s->p->unit * s->p->unit);
    return least_weight(s, try_floor, tau, typical, s->t->floor_weight, out, s->spare + 4 * s->d);
}

#endif
