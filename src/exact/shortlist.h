/* The answers that a row keeps: its cheapest valid choices, one of each support. */
#ifndef SCFE_SHORTLIST_H
#define SCFE_SHORTLIST_H

#include "branch_state.h"

#define COST_TIE 1e-12

static double just_under(double cost) {
    return cost < INFINITY ? cost - COST_TIE * fabs(cost) : cost;
}

static void store(Search *s, int64_t slot, double cost) {
    int64_t n_blocks = s->menus->n_blocks;
    s->kept_costs[slot] = cost;
    for (int64_t block = 0; block < n_blocks; block++)
        s->kept_options[slot * n_blocks + block] =
            s->choice[block] == STAY ? STAY : s->row.options[s->choice[block]].id;
}

/* The slot that an answer competes for: the one of its own support, or else the dearest. */
static int64_t slot_for(const Search *s, uint64_t support) {
    int64_t slot = 0;
    for (int64_t at = 0; at < s->kept->n_kept; at++) {
        if (s->kept_costs[at] < INFINITY && s->kept_supports[at] == support)
            return at;
        slot = s->kept_costs[at] > s->kept_costs[slot] ? at : slot;
    }
    return slot;
}

static int would_be_kept(const Search *s, Totals totals) {
    return totals.cost < s->limit && totals.cost < s->kept_costs[slot_for(s, totals.support)];
}

static void keep(Search *s, Totals totals) {
    int64_t slot = slot_for(s, totals.support);
    store(s, slot, totals.cost);
    s->kept_supports[slot] = totals.support;
    s->wants_restart |= s->limit == INFINITY;
    s->best = lower_of(s->best, totals.cost);
    double dearest = -INFINITY; /* infinite until every slot is taken */
    for (int64_t at = 0; at < s->kept->n_kept; at++)
        dearest = higher_of(dearest, s->kept_costs[at]);
    double furthest = s->best + s->kept->slack * fabs(s->best);
    s->limit = lower_of(s->limit, just_under(lower_of(dearest, furthest)));
}

static int offer(Search *s, Totals totals, double margin);

/* If `choice` is valid without one of its options, offer that instead. Returns whether it is. */
static int offer_shorter(Search *s, Totals totals) {
    for (int64_t block = 0; block < s->menus->n_blocks; block++) {
        int64_t at = s->choice[block];
        if (at == STAY || s->forced[block])
            continue;
        const Option *option = s->row.options + at;
        s->choice[block] = STAY;
        undo_option(&s->scorer, totals.depth, option->id);
        double margin = score(&s->scorer, totals.depth + 1, s->scorer.spare_scores);
        int is_valid = offer(s, without_option(s, totals, option), margin);
        take_option(&s->scorer, totals.depth + 1, option->id);
        s->choice[block] = at;
        if (is_valid)
            return 1;
    }
    return 0;
}

/* Offer `choice`, which the scorer holds and has given this margin. Returns whether it is valid. */
static int offer(Search *s, Totals totals, double margin) {
    int64_t n_taken = 0;
    if (!(margin >= -s->tolerance))
        return 0;
    for (int64_t block = 0; block < s->menus->n_blocks; block++) {
        if (s->choice[block] == STAY && s->forced[block])
            return 0;
        if (s->choice[block] != STAY)
            s->taken[n_taken++] = s->row.options[s->choice[block]].id;
    }
    if (margin < s->required || !n_taken) {
        s->doubtful_cost = n_taken ? lower_of(s->doubtful_cost, totals.cost) : s->doubtful_cost;
        return 0;
    }
    if (would_be_kept(s, totals)) {
        if (s->menus->entry_low &&
            !withstands_perturbations(&s->scorer, s->taken, n_taken, s->required))
            return 0;
        if (!(s->menus->needs_each && n_taken > 1 && offer_shorter(s, totals)))
            keep(s, totals);
    }
    return 1;
}

#endif
