/* Keep some of a proposal's moves, and meet the margin with the cheapest move of one more feature.
 *
 * With levels, grids or a penalty the subproblem is not convex, so the prox can miss that solution
 * at every γ. */
#ifndef SCFE_EXCHANGE_H
#define SCFE_EXCHANGE_H

#include "support.h"

/* A move, and its share of the subproblem's cost. */
typedef struct {
    vec move, cost;
} CostedMove;

static CostedMove cheapest_level(const Subproblem *s, int64_t j, vec required) {
    const FeatureSpec *f = s->p->features + j;
    vec least = splat(INF), level = ZERO, enough = required - rounding_slack(s, required);
    for (int64_t l = 0; l < f->n_levels; l++) {
        vec cost = s->level_cost[f->first_level + l];
        mask better = (s->level_effect[f->first_level + l] >= enough) & (cost < least);
        least = pick(better, cost, least);
        level = pick(better, splat(R(l)), level);
    }
    return (CostedMove){level - s->t->start_level[j], least};
}

static CostedMove cheapest_number(const Subproblem *s, int64_t j, vec required) {
    vec slope = s->slope[j], exact = required / slope;
    vec move = pick(slope > 0, vmax(exact, s->base_move[j]), vmin(exact, s->base_move[j]));
    move = clip(move, s->t->lower[j], s->t->upper[j]);
    if (at(s->p->grids, j) > 0)
        move = round_towards_margin(s, j, move);
    mask enough = (slope != 0) & (slope * move >= required - rounding_slack(s, required));
    return (CostedMove){move, pick(enough, number_cost(s, j, move), splat(INF))};
}

/* `kept` holds the moves to keep, and 0 elsewhere. */
static void exchange(const Subproblem *s, const vec *kept, Proposal *best) {
    vec required = s->required, spent = ZERO, n_kept = ZERO, n_forced_left = ZERO;
    for (int64_t j = 0; j < s->d; j++) {
        n_forced_left += only(kept[j] == 0, s->t->forced[j]);
        if (!any(kept[j] != 0))
            continue;
        int listed = s->p->features[j].n_levels != 0;
        required -= listed ? at_level(s, j, kept[j], s->level_effect) : s->slope[j] * kept[j];
        spent += listed ? at_level(s, j, kept[j], s->level_cost) : number_cost(s, j, kept[j]);
        n_kept += as_number(kept[j] != 0);
    }
    vec least = pick(best->unmet > 0, splat(INF), best->cost), which = splat(-1), move = ZERO;
    for (int64_t j = 0; j < s->d; j++) {
        if (is_fixed(s->t, j))
            continue;
        CostedMove last = s->p->features[j].n_levels ? cheapest_level(s, j, required)
                                                     : cheapest_number(s, j, required);
        mask better = (spent + last.cost < least) & (kept[j] == 0) &
                      (n_forced_left == s->t->forced[j]) & (n_kept < R(s->p->max_changes));
        least = pick(better, spent + last.cost, least);
        which = pick(better, splat(R(j)), which);
        move = pick(better, last.move, move);
    }
    for (int64_t j = 0; j < s->d; j++)
        best->move[j] = pick(which < 0, best->move[j], pick(which == R(j), move, kept[j]));
    best->cost = pick(which < 0, best->cost, least);
    best->unmet = only(which < 0, best->unmet);
}

/* Drop every move but the pinned ones, and try one feature in their place. */
static void exchange_all(const Subproblem *s, Proposal *best) {
    for (int64_t j = 0; j < s->d; j++)
        s->spare[j] = only(s->t->lower[j] == s->t->upper[j], best->move[j]);
    exchange(s, s->spare, best);
}

/* Try to replace the proposal's first move, and then its last. */
static void exchange_ends(const Subproblem *s, Proposal *best) {
    for (int backwards = 0; backwards < 2; backwards++) {
        mask dropped = ZERO != 0;
        for (int64_t i = 0; i < s->d; i++) {
            int64_t j = backwards ? s->d - 1 - i : i;
            s->spare[j] = only(dropped, best->move[j]);
            dropped = dropped | (best->move[j] != 0);
        }
        exchange(s, s->spare, best);
    }
}

#endif
