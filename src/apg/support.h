/* The cheapest moves on a fixed set of features that meet the linear margin exactly. */
#ifndef SCFE_SUPPORT_H
#define SCFE_SUPPORT_H

#include "subproblem.h"

typedef struct {
    vec *move;
    vec cost, unmet, gamma; /* `unmet` is the rise in the margin that it lacks */
} Proposal;

/* The numbers in the support may move from `low` to `high`; the rest have both at 0. */
typedef struct {
    vec *low, *high, *base_move, *move;
    vec required, listed_cost;
} Support;

/* More would solve larger supports exactly, with a slower worst case. */
#define MOST_NEWTON_STEPS 24
/* More would follow a concave penalty more closely, at one solve each. */
#define TANGENT_PASSES 3

#define FOR_NUMBERS(s, j)                                                                          \
    for (int64_t i_ = 0, j; i_ < (s)->n_numbers && (j = (s)->numbers[i_], 1); i_++)

/* The margin is concave and piecewise linear in γ, so Newton's method rises from 0 to the root.
 * Each of its steps either ends there, or takes one more feature to the end of its box. */
static vec solve_gamma(const Subproblem *s, const Support *u) {
    const int64_t d = s->d;
    /* Each number adds min(base + γ·rate, most) to the margin. */
    vec *base = s->spare + 5 * d, *rate = base + d, *most = rate + d, gamma = ZERO;
    int64_t n = 0;
    FOR_NUMBERS(s, j) {
        vec slope = s->slope[j], low = u->low[j], high = u->high[j];
        vec base_move = u->base_move[j], move_per_gamma = s->move_per_gamma[j],
            limit = vmax(slope * low, slope * high);
        base[n] = pick(low < high, slope * base_move, limit);
        rate[n] = slope * move_per_gamma;
        most[n++] = limit;
    }
    vec near_enough = *s->t->clearance * R(1.0 / 16) + 8 * EPSILON * vabs(u->required);
    for (int i = 0; i < MOST_NEWTON_STEPS; i++) {
        vec deficit = u->required, free_rate = ZERO;
        for (int64_t k = 0; k < n; k++) {
            vec linear = base[k] + gamma * rate[k];
            deficit -= vmin(linear, most[k]);
            free_rate += only(linear < most[k], rate[k]);
        }
        mask falls_short = (deficit > near_enough) & (free_rate > 0);
        if (!any(falls_short))
            break;
        gamma = pick(falls_short, vmin(gamma + deficit / free_rate, splat(LARGEST / 4)), gamma);
    }
    FOR_NUMBERS(s, j)
    u->move[j] = clip(u->base_move[j] + gamma * s->move_per_gamma[j], u->low[j], u->high[j]);
    return gamma;
}

INLINE vec number_cost(const Subproblem *s, int64_t j, vec move) {
    vec cost = s->hessian[j] * move * (R(0.5) * move - s->base_move[j]);
    return s->p->penalty > 0 || s->p->has_ball ? cost + s->penalty * abs_power(move, s->p->power)
                                               : cost;
}

/* The shortfall that rounding may leave. */
INLINE vec rounding_slack(const Subproblem *s, vec required) {
    return *s->t->clearance * R(0.25) + 8 * EPSILON * vabs(required);
}

/* Keep the support's moves where they beat `best`: by meeting the margin, then by cost. */
static void keep_if_cheaper(const Subproblem *s, const Support *u, vec gamma, Proposal *best) {
    vec cost = u->listed_cost, unmet = u->required;
    FOR_NUMBERS(s, j) {
        cost += number_cost(s, j, u->move[j]);
        unmet -= s->slope[j] * u->move[j];
    }
    unmet = only(unmet > rounding_slack(s, u->required), unmet);
    mask better = (unmet < best->unmet) | ((unmet == best->unmet) & (cost < best->cost));
    copy_where(better, best->move, u->move, s->d);
    best->cost = pick(better, cost, best->cost);
    best->unmet = pick(better, unmet, best->unmet);
    best->gamma = pick(better, gamma, best->gamma);
}

INLINE vec round_towards_margin(const Subproblem *s, int64_t j, vec move) {
    vec way = with_sign(splat(1), s->slope[j]);
    return grid_point(s, j, -way * vfloor(R(1e-5) - way * grid_steps(s, j, move)));
}

/* Round each move on a grid towards the margin, then step back wherever there is slack. */
static void round_to_grids(const Subproblem *s, const Support *u) {
    vec slack = -u->required;
    FOR_NUMBERS(s, j) {
        if (at(s->p->grids, j) > 0)
            u->move[j] =
                pick(u->low[j] < u->high[j], round_towards_margin(s, j, u->move[j]), u->move[j]);
        slack += s->slope[j] * u->move[j];
    }
    FOR_NUMBERS(s, j) if (at(s->p->grids, j) > 0) {
        vec steps = vround(grid_steps(s, j, u->move[j])) - with_sign(splat(1), s->slope[j]);
        vec back = grid_point(s, j, steps), loss = s->slope[j] * (u->move[j] - back);
        mask better = (u->low[j] < u->high[j]) & (loss <= slack) &
                      (number_cost(s, j, back) < number_cost(s, j, u->move[j]));
        u->move[j] = pick(better, back, u->move[j]);
        slack -= only(better, loss);
    }
}

/* Fix the feature with the coarsest grid at each of the four grid points around its move, and solve
 * for the other features each time. */
static void branch_on_grid(const Subproblem *s, const Support *u, vec gamma, Proposal *best) {
    vec coarsest = splat(-1), size = ZERO, below = ZERO;
    FOR_NUMBERS(s, j) if (at(s->p->grids, j) > 0) {
        vec own = s->hessian[j] * at(s->p->grids, j) * at(s->p->grids, j);
        mask coarser = (u->low[j] < u->high[j]) & (own > size);
        coarsest = pick(coarser, splat(R(j)), coarsest);
        size = pick(coarser, own, size);
        below = pick(coarser, vfloor(grid_steps(s, j, u->move[j])), below);
    }
    int n_branches = any(coarsest >= 0) ? 4 : 1;
    for (int branch = 0; branch < n_branches; branch++) {
        FOR_NUMBERS(s, j) if (at(s->p->grids, j) > 0) {
            vec pinned = grid_point(s, j, below + R(branch - 1));
            u->low[j] = pick(coarsest == R(j), pinned, u->low[j]);
            u->high[j] = pick(coarsest == R(j), pinned, u->high[j]);
        }
        solve_gamma(s, u);
        round_to_grids(s, u);
        keep_if_cheaper(s, u, gamma, best);
    }
}

/* Replace a penalty with p > 0 by its tangent at the present moves, on their side of 0. */
static void linearise_penalty(const Subproblem *s, const Support *u) {
    Power power = s->p->power;
    FOR_NUMBERS(s, j) {
        vec move = u->move[j];
        vec tangent = exponent_of(power) * s->penalty * abs_power(move, power) / move;
        u->base_move[j] =
            pick(move != 0, s->base_move[j] - tangent / s->hessian[j], u->base_move[j]);
        u->low[j] = pick(move > 0, vmax(u->low[j], ZERO), u->low[j]);
        u->high[j] = pick(move < 0, vmin(u->high[j], ZERO), u->high[j]);
    }
}

/* Solve on the support of the last prox, with its levels fixed. */
static void solve_on_support(Subproblem *s, vec gamma_of_prox, Proposal *best) {
    const Tile *t = s->t;
    Support u = {s->spare, s->spare + s->d, s->spare + 2 * s->d, s->move, s->required, ZERO};
    s->n_numbers = 0;
    for (int64_t j = 0; j < s->d; j++) {
        mask chosen = s->move[j] != 0;
        if (!any(chosen)) /* it would add only zeros to every sum */
            continue;
        if (s->p->features[j].n_levels) {
            u.required -= only(chosen, s->effect[j]);
            u.listed_cost += at_level(s, j, s->move[j], s->level_cost);
        } else {
            u.low[j] = only(chosen, t->lower[j]);
            u.high[j] = only(chosen, t->upper[j]);
            u.base_move[j] = s->base_move[j];
            s->numbers[s->n_numbers++] = j;
        }
    }
    Power power = s->p->power;
    vec gamma = ZERO;
    for (int pass = 0; pass < (power == POWER_ZERO || power == POWER_ONE ? 1 : TANGENT_PASSES);
         pass++) {
        if (power != POWER_ZERO)
            linearise_penalty(s, &u);
        gamma = solve_gamma(s, &u);
    }
    if (s->p->n_levels) /* levels alone leave γ undecided */
        gamma = pick(gamma > 0, gamma, gamma_of_prox);
    if (s->p->has_grids)
        branch_on_grid(s, &u, gamma, best);
    else
        keep_if_cheaper(s, &u, gamma, best);
}

#endif
