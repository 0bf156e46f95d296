/* What the branch and bound keeps while it searches one row. branch.c explains its terms. */
#ifndef SCFE_BRANCH_STATE_H
#define SCFE_BRANCH_STATE_H

#include "scorer.h"

/* The multipliers, in units of the best cost over the deficit. More prune more, at more work. */
static const double MULTIPLIERS[] = {0.3, 0.7, 1.2, 1.7, 2.3, 3.3, 6};
/* Bound 0 is on cost alone, and bound 1 on gain alone. Each multiplier gives one more. */
#define N_BOUNDS (2 + (int)(sizeof MULTIPLIERS / sizeof *MULTIPLIERS))
#define STAY (-1)

typedef struct {
    double share; /* of the deficit. A lower one misses less, and prunes less */
    int keeps_to_front;
} Pass;

typedef struct {
    Scorer scorer;
    const Menus *menus;
    const KeptChoices *kept;
    RowMenus row;
    int64_t capacity; /* of row.options */

    const uint8_t *forced;
    int64_t n_leading;
    double required, tolerance;
    double *least_from;     /* for each block, the least that it and all later ones can cost */
    double *gains;          /* options x scores */
    double *scores;         /* depths x scores */
    int64_t *next_on_front; /* for each option on a front, and for the first of each menu */

    /* `table` is scores x blocks x changes left x bounds. */
    double *table, cost_weight[N_BOUNDS], *gain_weights;
    int64_t n_counts;
    Pass pass;
    int wants_restart; /* the tables were made without an answer, and now there is one */

    int64_t *choice; /* for each block, a position in row.options or STAY */
    int64_t *taken;  /* the ids of those options */
    Option *ranked;  /* room to sort the blocks */
    double *kept_costs;
    int64_t *kept_options;
    uint64_t *kept_supports;
    double best, limit, doubtful_cost;
    int64_t stop;
} Search;

/* What a choice adds up to. */
typedef struct {
    double cost, ball_use;
    int64_t changes, depth; /* the second counts the options taken, and any undone since */
    uint64_t support;
} Totals;

static const Totals NO_OPTIONS = {0, 0, 0, 0, 0};

static int has_work_left(const Search *s) { return s->scorer.work < s->stop; }

static Totals with_option(const Search *s, Totals totals, const Option *option) {
    totals.cost += option->cost, totals.ball_use += s->menus->ball_use[option->id];
    totals.changes += s->menus->changes[option->id], totals.depth++;
    totals.support += (uint64_t)s->menus->support[option->id];
    return totals;
}

static Totals without_option(const Search *s, Totals totals, const Option *option) {
    totals.cost -= option->cost, totals.ball_use -= s->menus->ball_use[option->id];
    totals.changes -= s->menus->changes[option->id], totals.depth++;
    totals.support -= (uint64_t)s->menus->support[option->id];
    return totals;
}

static int is_allowed(const Search *s, Totals totals) {
    return totals.changes <= s->menus->max_changes && totals.ball_use <= s->menus->radius;
}

static int64_t next_option(const Search *s, int64_t at) {
    return s->pass.keeps_to_front ? s->next_on_front[at] : at + 1;
}

static void clear_choice(Search *s) {
    for (int64_t block = 0; block < s->menus->n_blocks; block++)
        s->choice[block] = STAY;
}

#endif
