/* The driver: the answers that a thread keeps, the order of the searches for one row, and the
 * sharing of rows among threads. */
#include "search.h"

/* Costs within this share of each other are a tie. More prunes sooner, and may miss the best by
 * that share. */
#define COST_TIE 1e-9
/* Up to this many changes are allowed one at a time, and then all at once. Single steps find
 * sparse answers early, but each repeats the work of the last. */
#define STEPWISE_CHANGES 4
/* A greedy stage or a final polish gets its budget divided by this. Less spends longer on rows
 * that need many changes. */
#define GREEDY_DIVISOR 2
/* The same for choosing an answer's values again, which rarely needs much. */
#define REOPTIMISE_DIVISOR 4
/* Under a tolerance: further climbs, the first to this share more than the margin that is missing.
 */
#define HIGHER_CLIMBS 3
#define FIRST_EXTRA_MARGIN 0.1

static int compare_ranked(const void *first, const void *second) {
    const Ranked *a = first, *b = second;
    if (a->key < b->key || a->key > b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void sort_ranked(Ranked *items, int64_t count) {
    qsort(items, (size_t)count, sizeof(Ranked), compare_ranked);
}

/* ---- The best valid rows so far, one for each set of changed features ---- */

static double total_of(const Search *s, const double *table, const int64_t *point) {
    double total = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (point[feature] != STAY)
            total += table[point[feature]];
    return total;
}

double cost_of(const Search *s, const int64_t *point) { return total_of(s, s->cost, point); }

double ball_use_of(const Search *s, const int64_t *point) {
    return total_of(s, s->ball_use, point);
}

int64_t changes_in(const Search *s, const int64_t *point) {
    int64_t count = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        count += point[feature] != STAY;
    return count;
}

static int same_features(const int64_t *a, const int64_t *b, int64_t d) {
    for (int64_t feature = 0; feature < d; feature++)
        if ((a[feature] == STAY) != (b[feature] == STAY))
            return 0;
    return 1;
}

/* The slot that `point` competes for: the one with the same changed features, or else the
 * costliest. */
static int64_t slot_for(const Search *s, const int64_t *point) {
    int64_t d = s->forest->n_features, costliest = 0;
    for (int64_t slot = 0; slot < s->kept->n_kept; slot++) {
        if (s->kept_costs[slot] < INFINITY && same_features(point, s->kept_bins + slot * d, d))
            return slot;
        if (s->kept_costs[slot] > s->kept_costs[costliest])
            costliest = slot;
    }
    return costliest;
}

/* Just under a cost, so that rounding cannot make a tie look like a gain. */
static double just_under(double cost) {
    return cost < INFINITY ? cost - COST_TIE * fabs(cost) : cost;
}

/* The cost to beat for rows that change the same features as `point`. */
double limit_for(const Search *s, const int64_t *point) {
    return lower_of(s->limit, just_under(s->kept_costs[slot_for(s, point)]));
}

/* Offer a point that the model accepts. */
void keep(Search *s, const int64_t *point) {
    int64_t d = s->forest->n_features, slot = slot_for(s, point);
    double cost = cost_of(s, point);
    s->work += d;
    if (!(cost < s->kept_costs[slot]) || changes_in(s, point) > s->batch->max_changes ||
        ball_use_of(s, point) > s->batch->radius)
        return;
    if (s->box.forest && !(cost < s->limit && withstands_perturbations(s, point)))
        return;
    s->kept_costs[slot] = cost;
    memcpy(s->kept_bins + slot * d, point, (size_t)d * sizeof(int64_t));
    s->best = lower_of(s->best, cost);
    s->limit = lower_of(s->limit, just_under(s->best + s->kept->slack));
}

static const int64_t *best_kept(const Search *s) {
    int64_t slot = 0;
    while (s->kept_costs[slot] != s->best)
        slot++;
    return s->kept_bins + slot * s->forest->n_features;
}

/* ---- One row ---- */

static void set_budget(Search *s, int64_t work) { s->stop = s->work + work; }

static void open_domains(Search *s, int64_t n_searched) {
    drop_costly_bins(s);
    memcpy(s->domains, s->legal, (size_t)s->forest->n_features * sizeof(Domain));
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (s->domains[feature].state == FREE)
            s->domains[feature].min_cost = lower_of(s->domains[feature].min_cost, 0);
    s->n_searched = n_searched;
}

/* List the leaves of all legal rows of up to `n_changes` changes, for the searches that follow. */
static void list_up_to(Search *s, int64_t n_changes) {
    open_domains(s, -1);
    s->n_listed = prepare_leaves(s, n_changes - s->n_forced) ? n_changes : -1;
}

/* Search the domains, in which `n_moved` features move and `changes_left` more may. */
static void search_domains(Search *s, int64_t n_moved, int64_t changes_left) {
    if (n_moved + changes_left > s->n_listed) {
        prepare_leaves(s, changes_left);
        s->n_listed = -1;
    }
    branch_and_bound(s, changes_left);
}

/* Search all rows of more than `n_searched` and at most `n_changes` changes. */
static int search_up_to(Search *s, int64_t n_searched, int64_t n_changes) {
    if (n_changes > s->n_listed)
        list_up_to(s, n_changes);
    open_domains(s, n_searched);
    return branch_and_bound(s, n_changes - s->n_forced);
}

/* Keep the best answer's features, and choose all their values again. */
static void reoptimise_values(Search *s) {
    open_domains(s, -1);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (best_kept(s)[feature] != STAY && s->legal[feature].state != FIXED)
            s->domains[feature].state = MOVED;
    search_domains(s, changes_in(s, best_kept(s)), 0);
}

/* Undo two of the point's changes, keep the rest, and search for the best two to replace them. */
static void exchange(Search *s, int64_t one, int64_t other) {
    open_domains(s, -1);
    int64_t n_moved = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        int64_t bin = s->point[feature];
        if (bin != STAY && feature != one && feature != other)
            s->domains[feature] = (Domain){bin, bin, s->cost[bin], MOVED};
        n_moved += s->domains[feature].state == MOVED;
    }
    search_domains(s, n_moved, lesser(EXACT_CHANGES, s->batch->max_changes - n_moved));
}

static void take_best(Search *s) {
    memcpy(s->point, best_kept(s), (size_t)s->forest->n_features * sizeof(int64_t));
}

/* Exchange each pair of the best answer's changes. Returns 1 as soon as that improves it. */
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

static int has_many_changes(const Search *s) {
    return s->best < INFINITY && changes_in(s, best_kept(s)) > s->n_forced + EXACT_CHANGES;
}

/* Choose the best answer's values again, and then exchange its changes for `exchange_work`. */
static void improve(Search *s, int64_t work, int64_t exchange_work) {
    if (!has_many_changes(s))
        return;
    set_budget(s, work / REOPTIMISE_DIVISOR);
    reoptimise_values(s);
    set_budget(s, exchange_work);
    while (exchange_pairs(s))
        continue;
}

/* Iterative deepening on the number of changes, above `n_searched`. Returns 1 if it finished. */
static int deepen(Search *s, int64_t n_searched, const Budget *budget) {
    int64_t most = s->batch->max_changes, start = s->work;
    while (n_searched < most && least_cost(s, n_searched + 1) < s->limit) {
        int64_t n_changes = n_searched < s->n_forced + STEPWISE_CHANGES ? n_searched + 1 : most;
        s->stop = start + (s->limit < INFINITY ? budget->improve : budget->proof);
        if (!search_up_to(s, n_searched, n_changes))
            return 0;
        n_searched = n_changes;
    }
    return 1;
}

/* Returns 1 if one list of leaves now covers the best answer and all rows with as many changes. */
static int list_for_all_stages(Search *s) {
    int64_t n_changes = s->n_forced + LISTED_CHANGES;
    s->n_listed = -1;
    if (s->limit == INFINITY || n_changes > s->batch->max_changes ||
        (s->best < INFINITY && changes_in(s, best_kept(s)) > n_changes) ||
        !(least_cost(s, n_changes) < s->limit))
        return 0;
    list_up_to(s, n_changes);
    return s->n_listed == n_changes;
}

/* Where a climb met only answers that some perturbation undoes, climb to higher margins. */
static void climb_higher(Search *s) {
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        s->point[feature] = STAY;
    double extra = FIRST_EXTRA_MARGIN * fabs(score_point(s));
    for (int turn = 0; turn < HIGHER_CLIMBS && s->limit == INFINITY && has_work_left(s); turn++) {
        s->required_margin = s->least_margin + extra;
        climb(s);
        extra *= 4;
    }
    s->required_margin = s->least_margin;
}

static int search(Search *s, const Budget *budget) {
    int64_t most = s->batch->max_changes, few = lesser(most, s->n_forced + EXACT_CHANGES);
    set_budget(s, budget->exact / GREEDY_DIVISOR);
    if (s->limit == INFINITY)
        climb(s);
    if (s->box.forest)
        climb_higher(s);
    set_budget(s, budget->exact);
    int is_listed = list_for_all_stages(s);
    set_budget(s, budget->exact);
    int finished = search_up_to(s, -1, few);
    if (finished && (few == most || !(least_cost(s, few + 1) < s->limit)))
        return 1;

    if (s->limit == INFINITY) {
        set_budget(s, budget->exact / GREEDY_DIVISOR);
        start_from_target_rows(s);
    }
    /* With so few changes, deepening often finishes, and then exchanges would add nothing. */
    improve(s, budget->improve, is_listed ? 0 : budget->improve);
    double before = s->best;
    if (deepen(s, few, budget) && finished)
        return 1;
    if (most > s->n_forced + STEPWISE_CHANGES && suits_many_changes(s)) {
        set_budget(s, budget->many);
        s->lower_bound = search_many_changes(s);
    } else if (s->best < before || (is_listed && s->best < INFINITY)) {
        set_budget(s, budget->improve / GREEDY_DIVISOR);
        take_best(s);
        descend(s);
        improve(s, budget->improve / GREEDY_DIVISOR,
                budget->improve / (is_listed ? 1 : GREEDY_DIVISOR));
    }
    return 0;
}

/* Write one row's answers. Returns 1 if the search was exhaustive. */
static int search_row(Search *s, int64_t row, const Budget *budget) {
    int64_t d = s->forest->n_features, n_kept = s->kept->n_kept;
    s->own = s->batch->own + row * (d + 1);
    s->unbinned_sides =
        s->batch->unbinned_sides + s->batch->unbinned_index[row] * s->forest->n_splits;
    s->kept_costs = s->kept->costs + row * n_kept;
    s->kept_bins = s->kept->bins + row * n_kept * d;
    s->codes = s->batch->codes + row * d;
    s->required_margin = s->least_margin = s->batch->required_margin[row];
    s->best = s->doubtful_cost = INFINITY;
    s->lower_bound = -INFINITY;
    s->limit = s->batch->ceilings[row];
    for (int64_t slot = 0; slot < n_kept; slot++)
        s->kept_costs[slot] = INFINITY;
    for (int64_t at = 0; at < n_kept * d; at++)
        s->kept_bins[at] = STAY;

    if (!set_bin_costs(s, row) || s->n_forced > s->batch->max_changes)
        return 1;
    int exhaustive = search(s, budget);
    for (int64_t at = 0; at < n_kept * d; at++)
        if (s->kept_bins[at] != STAY)
            s->kept->codes[row * n_kept * d + at] = s->code[s->kept_bins[at]];
    return exhaustive;
}

/* ---- A batch ---- */

int forest_search(const Forest *forest, const Batch *batch, const Budget *budget,
                  const KeptRows *kept) {
    int failed = 0;
#ifdef _OPENMP
#pragma omp parallel num_threads(budget->threads) if (budget -> threads > 1) reduction(| : failed)
#endif
    {
        Search *s = malloc(sizeof(Search));
        int ready = s && open_search(s, forest, batch, kept);
        int64_t row;
#ifdef _OPENMP
#pragma omp for schedule(dynamic)
#endif
        for (row = 0; row < batch->n_rows; row++) {
            if (!ready || kept->progress[row] != PENDING || s->work > budget->per_call)
                continue;
            kept->progress[row] = search_row(s, row, budget) ? EXHAUSTED : SEARCHED;
            kept->lower_bounds[row] = s->lower_bound;
            if (kept->progress[row] == EXHAUSTED)
                kept->lower_bounds[row] =
                    lower_of(lower_of(just_under(s->best), s->doubtful_cost), batch->ceilings[row]);
            ready = !s->out_of_memory;
        }
        failed |= !ready;
        if (s)
            close_search(s);
        free(s);
    }
    return !failed;
}
