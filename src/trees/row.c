/* The order of the searches for one row, and the work that each may take. */
#include "search.h"

#define EXACT_CHANGES 2

static void allow(Search *s, int64_t work) { s->stop = s->work + work; }

static void open_domains(Search *s, int64_t settled) {
    drop_dear_cells(s);
    memcpy(s->domains, s->legal, (size_t)s->forest->n_features * sizeof(Domain));
    s->settled = settled;
}

/* Search all rows of more than `settled` and at most `n_changes` changes. */
static int search_up_to(Search *s, int64_t settled, int64_t n_changes) {
    open_domains(s, settled);
    return branch_and_bound(s, n_changes - s->n_forced);
}

/* Keep the best answer's features, and choose all their values again. */
static void refit(Search *s) {
    open_domains(s, -1);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (best_kept(s)[feature] != STAY && s->legal[feature].state != FIXED)
            s->domains[feature].state = MOVED;
    branch_and_bound(s, 0);
}

/* Hold all of the point's changes but two, and search for the best two to go with them. */
static void exchange(Search *s, int64_t one, int64_t other) {
    open_domains(s, -1);
    int64_t n_moved = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        int64_t cell = s->point[feature];
        if (cell != STAY && feature != one && feature != other)
            s->domains[feature] = (Domain){cell, cell, s->cost[cell], MOVED};
        n_moved += s->domains[feature].state == MOVED;
    }
    branch_and_bound(s, lesser(EXACT_CHANGES, s->batch->max_changes - n_moved));
}

static void take_best(Search *s) {
    memcpy(s->point, best_kept(s), (size_t)s->forest->n_features * sizeof(int64_t));
}

/* Exchange each pair of the best answer's changes. Returns 1 as soon as that betters it. */
static int exchange_pairs(Search *s) {
    int64_t d = s->forest->n_features;
    double before = s->best;
    take_best(s);
    for (int64_t gap = 1; gap < d && has_work_left(s); gap++) {
        for (int64_t one = 0; one + gap < d && has_work_left(s); one++) {
            if (s->point[one] != STAY && s->point[one + gap] != STAY)
                exchange(s, one, one + gap);
            if (s->best < before)
                return 1;
        }
        s->work += d / 8;
    }
    return 0;
}

static void improve(Search *s, int64_t work) {
    if (s->best == INFINITY || changes_in(s, best_kept(s)) <= s->n_forced + EXACT_CHANGES)
        return;
    allow(s, work / 4);
    refit(s);
    allow(s, work);
    while (exchange_pairs(s))
        continue;
}

/* Search with more and more changes, from `settled` on. Returns 1 if nothing was left out. */
static int deepen(Search *s, int64_t settled, const Effort *effort) {
    int64_t most = s->batch->max_changes, start = s->work;
    while (settled < most && least_cost(s, settled + 1) < s->limit) {
        int64_t n_changes = settled < s->n_forced + 4 ? settled + 1 : most;
        s->stop = start + (s->best < INFINITY ? effort->improve : effort->exact);
        if (!search_up_to(s, settled, n_changes))
            return 0;
        settled = n_changes;
    }
    return 1;
}

static int search(Search *s, const Effort *effort) {
    int64_t most = s->batch->max_changes, few = lesser(most, s->n_forced + EXACT_CHANGES);
    allow(s, effort->exact / 2);
    climb(s);
    allow(s, effort->exact);
    int finished = search_up_to(s, -1, few);
    if (finished && (few == most || !(least_cost(s, few + 1) < s->limit)))
        return 1;

    if (s->best == INFINITY) {
        allow(s, effort->exact / 2);
        start_from_anchors(s);
    }
    improve(s, effort->improve);
    double before = s->best;
    if (deepen(s, few, effort) && finished)
        return 1;
    if (s->best < before) {
        allow(s, effort->improve / 2);
        take_best(s);
        sweep(s);
        descend(s);
        improve(s, effort->improve / 2);
    }
    return 0;
}

/* Write one row's answers. Returns 1 if the search was exhaustive. */
int search_row(Search *s, int64_t row, const Effort *effort) {
    int64_t d = s->forest->n_features, n_kept = s->answers->n_kept;
    s->own = s->batch->own + row * (d + 1);
    s->odd_sides = s->batch->odd_sides + s->batch->odd_line[row] * s->forest->n_splits;
    s->kept_costs = s->answers->costs + row * n_kept;
    s->kept_cells = s->answers->cells + row * n_kept * d;
    s->best = s->limit = INFINITY;
    for (int64_t place = 0; place < n_kept; place++)
        s->kept_costs[place] = INFINITY;
    for (int64_t at = 0; at < n_kept * d; at++)
        s->kept_cells[at] = STAY;

    if (!price_row(s, row) || s->n_forced > s->batch->max_changes)
        return 1;
    int exhaustive = search(s, effort);
    for (int64_t at = 0; at < n_kept * d; at++)
        if (s->kept_cells[at] != STAY)
            s->answers->codes[row * n_kept * d + at] = s->code[s->kept_cells[at]];
    return exhaustive;
}
