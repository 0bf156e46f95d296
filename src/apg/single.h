/* The cheapest change of one feature alone that meets the linear margin.
 *
 * Where moves come in jumps, or each change has a price, no γ may make the prox choose it. */
#ifndef SCFE_SINGLE_H
#define SCFE_SINGLE_H

#include "support.h"

static vec cheapest_level(const Subproblem *s, int64_t j, vec need, vec *move) {
    const FeatureSpec *f = s->p->features + j;
    vec least = splat(INF), level = ZERO;
    for (int64_t l = 0; l < f->n_levels; l++) {
        vec cost = s->level_cost[f->first_level + l];
        mask better = (s->level_effect[f->first_level + l] >= need) & (cost < least);
        least = pick(better, cost, least);
        level = pick(better, splat(R(l)), level);
    }
    *move = level - s->t->anchor[j];
    return least;
}

static vec cheapest_number(const Subproblem *s, int64_t j, vec need, vec *move) {
    vec slope = s->slope[j], enough = s->need / slope;
    vec x = pick(slope > 0, vmax(enough, s->rest[j]), vmin(enough, s->rest[j]));
    x = clip(x, s->t->lower[j], s->t->upper[j]);
    *move = x = at(s->p->grids, j) > 0 ? round_towards_margin(s, j, x) : x;
    return pick((slope != 0) & (slope * x >= need), number_cost(s, j, x), splat(INF));
}

static void offer_single(const Subproblem *s, Proposal *best) {
    vec need = s->need - forgiven(s, s->need), n_forced = ZERO;
    vec least = pick(best->missing > 0, splat(INF), best->cost), which = splat(-1), move = ZERO;
    for (int64_t j = 0; j < s->d; j++)
        n_forced += s->t->forced[j];
    for (int64_t j = 0; j < s->d; j++) {
        vec own, cost = s->p->features[j].n_levels ? cheapest_level(s, j, need, &own)
                                                   : cheapest_number(s, j, need, &own);
        mask better = (cost < least) & (n_forced == s->t->forced[j]);
        least = pick(better, cost, least);
        which = pick(better, splat(R(j)), which);
        move = pick(better, own, move);
    }
    for (int64_t j = 0; j < s->d; j++)
        best->move[j] = pick(which < 0, best->move[j], only(which == R(j), move));
    best->cost = pick(which < 0, best->cost, least);
    best->missing = only(which < 0, best->missing);
}

#endif
