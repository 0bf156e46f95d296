/* Branch and bound over a row's menus.
 *
 * An option's gain is its effect on a score when it is taken alone. Were gains to add up, any
 * multiplier g >= 0 would bound the cost of making up a deficit D from below:
 *
 *     cost >= g * D + the least sum of (cost - g * gain) over the blocks that are still open.
 *
 * For a linear model they do add up, and one pass with this Lagrangian bound is exact. For other
 * models it guides some first passes, which ask the gains to cover a share of the deficit. The last
 * pass prunes by sound bounds alone, and so gives a proof if it ends within the budget.
 *
 * A menu's *front* is its options that gain more than each cheaper one of no more changes. They are
 * few, so a pass over them gets through all the blocks where one over whole menus would not. */
#include "shortlist.h"
#include "sorting.h"

static const Pass GUIDED_PASSES[] = {{1, 1}, {0.35, 1}, {0.7, 0}};
static const Pass LINEAR_PASS = {1, 0}, SOUND_PASS = {0, 0};
#define N_GUIDED_PASSES (int)(sizeof GUIDED_PASSES / sizeof *GUIDED_PASSES)

#define MOST_COUNTED 8 /* the bounds ignore a higher cap on changes, to keep their tables small */
/* `relax` bisects its multiplier's log, this far to each side of a first guess. */
#define MULTIPLIER_OCTAVES 16
#define MULTIPLIER_BISECTIONS 12

/* ---- The Lagrangian bounds ---- */

static double *bounds_at(const Search *s, int64_t k, int64_t block, int64_t changes_left) {
    int64_t count = s->n_counts > 1 ? changes_left : 0;
    return s->table + ((k * (s->menus->n_blocks + 1) + block) * s->n_counts + count) * N_BOUNDS;
}

static int64_t counted_changes(const Search *s, const Option *option) {
    return s->n_counts > 1 ? s->menus->changes[option->id] : 0;
}

/* Fill in score k's table, from the last block to the first. */
static void tabulate(Search *s, int64_t k) {
    int64_t n_blocks = s->menus->n_blocks, n_scores = s->scorer.n_scores;
    double *gain_weight = s->gain_weights + k * N_BOUNDS, deficit = fabs(s->scores[k]);
    for (int64_t other = 0; other < n_scores && s->scores[k] > 0; other++)
        deficit = higher_of(deficit, -s->scores[other]);
    double unit = (s->limit - s->least_from[0]) / deficit;
    gain_weight[0] = 0, gain_weight[1] = 1;
    for (int g = 2; g < N_BOUNDS; g++)
        gain_weight[g] = unit > 0 && unit < 1e100 ? unit * MULTIPLIERS[g - 2] : 0;

    memset(bounds_at(s, k, n_blocks, 0), 0, (size_t)s->n_counts * N_BOUNDS * sizeof(double));
    for (int64_t block = n_blocks - 1; block >= 0; block--) {
        double least[MOST_COUNTED + 1][N_BOUNDS]; /* by the option's count of changes */
        int64_t most = 0;
        for (int64_t count = 0; count < s->n_counts; count++)
            for (int g = 0; g < N_BOUNDS; g++)
                least[count][g] = count || s->forced[block] ? INFINITY : 0;
        for (int64_t at = s->row.start[block]; at < s->row.start[block + 1];
             at = next_option(s, at)) {
            const Option *option = s->row.options + at;
            int64_t count = counted_changes(s, option);
            double gain = s->gains[at * n_scores + k];
            most = count > most ? count : most;
            for (int g = 0; g < N_BOUNDS; g++)
                least[count][g] = lower_of(least[count][g], s->cost_weight[g] * option->cost -
                                                                gain_weight[g] * gain);
        }
        for (int64_t left = 0; left < s->n_counts; left++) {
            double *bounds = bounds_at(s, k, block, left);
            for (int g = 0; g < N_BOUNDS; g++)
                bounds[g] = INFINITY;
            for (int64_t count = 0; count <= left && count <= most; count++) {
                const double *later = bounds_at(s, k, block + 1, left - count);
                for (int g = 0; g < N_BOUNDS; g++)
                    bounds[g] = lower_of(bounds[g], least[count][g] + later[g]);
            }
        }
    }
    s->scorer.work += N_BOUNDS * (s->row.start[n_blocks] + 2 * n_blocks * s->n_counts);
}

/* Whether the blocks from `block` on may yet give a better answer. The scores are `scores` plus
 * `gains`, which may be NULL. */
static int may_improve(Search *s, Totals totals, int64_t block, const double *scores,
                       const double *gains) {
    int64_t changes_left = s->menus->max_changes - totals.changes;
    double room = s->limit - totals.cost;
    s->scorer.work += 2 * N_BOUNDS;
    if (!(bounds_at(s, 0, block, changes_left)[0] < room))
        return 0;
    for (int64_t k = 0; s->pass.share > 0 && k < s->scorer.n_scores; k++) {
        if (scores[k] > 0 && !s->scorer.is_linear)
            continue;
        double deficit = -s->pass.share * scores[k] - (gains ? gains[k] : 0) - s->tolerance;
        const double *bounds = bounds_at(s, k, block, changes_left);
        if (bounds[1] + deficit > 0)
            return 0;
        for (int g = 2; g < N_BOUNDS; g++)
            if (bounds[g] + s->gain_weights[k * N_BOUNDS + g] * deficit >= room)
                return 0;
    }
    return 1;
}

/* ---- Branch and bound ---- */

/* Try every way to add options from `first` on. Returns 0 if it was cut short. */
static int branch(Search *s, int64_t first, Totals totals) {
    int64_t n_scores = s->scorer.n_scores, changes_left = s->menus->max_changes - totals.changes;
    double *scores = s->scores + totals.depth * n_scores;
    int64_t end = totals.depth ? s->menus->n_blocks : s->n_leading;
    for (int64_t block = first; block < end && changes_left; block++) {
        if (s->row.start[block] == s->row.start[block + 1])
            continue;
        if (!may_improve(s, totals, block, scores, NULL))
            break;
        double room = s->limit - totals.cost - s->least_from[block];
        /* A bound costs a few scores, so it is worth having only before as many options. */
        int is_worth_a_bound = block == first || s->row.start[block + 1] - s->row.start[block] > 3;
        if (s->pass.share == 0 && is_worth_a_bound &&
            margin_bound(&s->scorer, totals.depth, block, changes_left, room) < -s->tolerance)
            break;
        for (int64_t at = s->row.start[block]; at < s->row.start[block + 1];
             at = next_option(s, at)) {
            const Option *option = s->row.options + at;
            Totals next = with_option(s, totals, option);
            if (!(next.cost + s->least_from[block + 1] < s->limit))
                break;
            if (!has_work_left(s) || s->wants_restart)
                return 0;
            if (option->is_enough || !is_allowed(s, next) ||
                !may_improve(s, next, block + 1, scores, s->gains + at * n_scores))
                continue;
            if (next.changes == s->menus->max_changes && !would_be_kept(s, next))
                continue;
            s->choice[block] = at;
            take_option(&s->scorer, totals.depth, option->id);
            int is_valid = 0;
            if (totals.depth) { /* a single option has been scored and offered already */
                is_valid = offer(s, next, score(&s->scorer, next.depth, scores + n_scores));
            } else {
                for (int64_t k = 0; k < n_scores; k++)
                    scores[n_scores + k] = scores[k] + s->gains[at * n_scores + k];
            }
            int is_whole = (is_valid && s->menus->needs_each) || branch(s, block + 1, next);
            drop_option(&s->scorer, option->id);
            s->choice[block] = STAY;
            if (!is_whole)
                return 0;
        }
        if (s->forced[block])
            break;
    }
    return 1;
}

/* One pass, until the work reaches `stop`. Returns whether it ran to its end. */
static int run_pass(Search *s, Pass pass, int64_t stop) {
    int is_whole;
    s->pass = pass, s->stop = stop;
    do {
        s->wants_restart = 0;
        for (int64_t k = 0; k < (pass.share > 0 ? s->scorer.n_scores : 1); k++)
            tabulate(s, k);
        is_whole = branch(s, 0, NO_OPTIONS);
    } while (!is_whole && s->wants_restart && has_work_left(s));
    return is_whole;
}

/* ---- Greedy steps, for a row whose gains say little ---- */

/* Take or drop the options of `choice` in all blocks but one, and return their totals. */
static Totals apply_others(Search *s, int64_t left_out, int takes) {
    Totals totals = NO_OPTIONS;
    for (int64_t block = 0; block < s->menus->n_blocks; block++) {
        if (block == left_out || s->choice[block] == STAY)
            continue;
        const Option *option = s->row.options + s->choice[block];
        if (takes)
            take_option(&s->scorer, totals.depth, option->id);
        else
            drop_option(&s->scorer, option->id);
        totals = with_option(s, totals, option);
    }
    return totals;
}

/* With the other blocks held, a block's cheapest valid option, or else that of highest margin. */
static int64_t best_option(Search *s, int64_t block, double *best_margin) {
    Totals others = apply_others(s, block, 1);
    int64_t held = s->choice[block], best = held, first = s->row.start[block];
    double *scores = s->scores + s->scorer.n_scores;
    *best_margin = -INFINITY;
    for (int64_t at = first - !s->forced[block]; at < s->row.start[block + 1]; at++) {
        Totals totals = at < first ? others : with_option(s, others, s->row.options + at);
        if (!is_allowed(s, totals))
            continue;
        s->choice[block] = at < first ? STAY : at;
        if (at >= first)
            take_option(&s->scorer, others.depth, s->row.options[at].id);
        double margin = score(&s->scorer, totals.depth, scores);
        int is_valid = offer(s, totals, margin);
        if (at >= first)
            drop_option(&s->scorer, s->row.options[at].id);
        if (margin > *best_margin)
            *best_margin = margin, best = s->choice[block];
        if (is_valid || !has_work_left(s))
            break;
    }
    s->choice[block] = held;
    apply_others(s, block, 0);
    return best;
}

/* Raise the margin by the best change of one block at a time, and then cut the cost likewise. */
static void climb(Search *s, int64_t work) {
    int64_t n_blocks = s->menus->n_blocks;
    double margin = -INFINITY, tried;
    s->stop = s->scorer.work + work;
    for (int64_t block = 0; block < n_blocks; block++)
        s->choice[block] = s->forced[block] ? s->row.start[block] : STAY;
    for (int64_t moved = 0; moved >= 0 && margin < s->required && has_work_left(s);) {
        int64_t option = STAY;
        moved = -1;
        for (int64_t block = 0; block < n_blocks && has_work_left(s); block++) {
            int64_t best = best_option(s, block, &tried);
            if (tried > margin && best != s->choice[block])
                margin = tried, moved = block, option = best;
        }
        if (moved >= 0)
            s->choice[moved] = option;
    }
    for (int64_t block = 0; block < n_blocks && margin >= s->required; block++)
        if (s->choice[block] != STAY) {
            int64_t best = best_option(s, block, &tried);
            s->choice[block] = tried >= s->required ? best : s->choice[block];
        }
    if (s->menus->seeks_nearest && margin > -INFINITY)
        store(s, 0, 0);
    clear_choice(s);
}

/* ---- One row ---- */

static int reserve(Search *s, int64_t n_options) {
    if (n_options <= s->capacity)
        return 1;
    free(s->row.options), free(s->gains), free(s->next_on_front);
    s->capacity = n_options + n_options / 2;
    s->row.options = malloc((size_t)s->capacity * sizeof(Option));
    s->gains = malloc((size_t)(s->capacity * s->scorer.n_scores) * sizeof(double));
    s->next_on_front = malloc((size_t)s->capacity * sizeof(int64_t));
    return !(s->scorer.out_of_memory |= !s->row.options || !s->gains || !s->next_on_front);
}

/* List the options that could be part of an answer. Returns 0 if there can be none. */
static int list_options(Search *s, int64_t row) {
    const Menus *m = s->menus;
    const int64_t *first = m->first + row * m->n_blocks, *count = m->count + row * m->n_blocks;
    int64_t n = 0;
    s->least_from[m->n_blocks] = 0;
    for (int64_t block = m->n_blocks - 1; block >= 0; block--) {
        double least = s->forced[block] ? INFINITY : 0;
        for (int64_t id = first[block]; id < first[block] + count[block]; id++)
            least = lower_of(least, m->cost[id]);
        s->least_from[block] = s->least_from[block + 1] + least;
        n += count[block];
    }
    if (!(s->least_from[0] < s->limit) || !reserve(s, 2 * n + 1))
        return 0;
    n = 0;
    for (int64_t block = 0; block < m->n_blocks; block++) {
        double least = s->least_from[block] - s->least_from[block + 1];
        s->row.start[block] = n;
        for (int64_t id = first[block]; id < first[block] + count[block]; id++) {
            Option option = {m->cost[id], higher_of(m->cost[id] - least, 0), id, 0};
            if (s->least_from[0] + option.extra < s->limit &&
                is_allowed(s, with_option(s, NO_OPTIONS, &option)))
                s->row.options[n++] = option;
        }
        if (n == s->row.start[block] && s->forced[block])
            return 0;
        sort_by_cost(s->row.options + s->row.start[block], n - s->row.start[block],
                     s->row.options + n);
    }
    s->row.start[m->n_blocks] = n;
    return 1;
}

/* Where there are several scores, the least one ranks the options. */
static void link_front(Search *s, int64_t block) {
    int64_t n_scores = s->scorer.n_scores, last = s->row.start[block],
            end = s->row.start[block + 1];
    double highest[MOST_COUNTED + 1]; /* so far, of the options with at most so many changes */
    for (int64_t count = 0; count < s->n_counts; count++)
        highest[count] = -INFINITY;
    for (int64_t at = last; at < end; at++) {
        int64_t count = counted_changes(s, s->row.options + at);
        double margin = INFINITY;
        for (int64_t k = 0; k < n_scores; k++)
            margin = lower_of(margin, s->scores[k] + s->gains[at * n_scores + k]);
        if (s->row.options[at].is_enough || !(margin > highest[count]))
            continue;
        for (; count < s->n_counts; count++)
            highest[count] = higher_of(highest[count], margin);
        s->next_on_front[last] = at, last = at;
    }
    if (last < end)
        s->next_on_front[last] = end;
}

static void measure_gains(Search *s) {
    int64_t n_scores = s->scorer.n_scores;
    score(&s->scorer, 0, s->scores);
    for (int64_t block = 0; block < s->menus->n_blocks; block++) {
        for (int64_t at = s->row.start[block]; at < s->row.start[block + 1]; at++) {
            Option *option = s->row.options + at;
            double *gains = s->gains + at * n_scores;
            memset(gains, 0, (size_t)n_scores * sizeof(double));
            if (!(s->least_from[0] + option->extra < s->limit))
                continue;
            s->choice[block] = at;
            take_option(&s->scorer, 0, option->id);
            double margin = score_alone(&s->scorer, option->id, s->scores, gains);
            int is_valid = offer(s, with_option(s, NO_OPTIONS, option), margin);
            option->is_enough = is_valid && s->menus->needs_each;
            drop_option(&s->scorer, option->id);
            for (int64_t k = 0; k < n_scores; k++)
                gains[k] -= s->scores[k];
        }
        s->choice[block] = STAY;
        link_front(s, block);
    }
}

/* Set `choice` to the options of least cost - multiplier * gain, as many as are allowed. */
static void choose_at(Search *s, double multiplier) {
    int64_t n = 0;
    for (int64_t block = 0; block < s->menus->n_blocks; block++) {
        double least = s->forced[block] ? INFINITY : 0;
        s->choice[block] = STAY;
        for (int64_t at = s->row.start[block]; at < s->row.start[block + 1];
             at = s->next_on_front[at]) {
            double loss = s->row.options[at].cost - multiplier * s->gains[at];
            if (loss < least)
                least = loss, s->choice[block] = at;
        }
        if (s->choice[block] != STAY)
            s->ranked[n++] = (Option){s->forced[block] ? -INFINITY : least, 0, block, 0};
    }
    sort_by_cost(s->ranked, n, s->ranked + n);
    Totals totals = NO_OPTIONS;
    for (const Option *block = s->ranked; block < s->ranked + n; block++) {
        Totals next = with_option(s, totals, s->row.options + s->choice[block->id]);
        if (is_allowed(s, next))
            totals = next;
        else
            s->choice[block->id] = STAY;
    }
}

/* Offer the Lagrangian's own minimum, if there is one score. Where many blocks each move a little,
 * that is nearly the best choice, and branching would never get to it. */
static void relax(Search *s) {
    if (s->scorer.n_scores > 1)
        return;
    double dearest = 0, low = -MULTIPLIER_OCTAVES, high = MULTIPLIER_OCTAVES;
    for (int64_t at = 0; at < s->row.start[s->menus->n_blocks]; at++)
        dearest = higher_of(dearest, s->row.options[at].extra);
    double guess = dearest / fabs(s->scores[0]);
    for (int turn = 0; turn < MULTIPLIER_BISECTIONS; turn++) {
        double middle = (low + high) / 2;
        choose_at(s, guess * exp2(middle));
        Totals totals = apply_others(s, STAY, 1);
        double margin = score(&s->scorer, totals.depth, s->scores + 1);
        offer(s, totals, margin);
        apply_others(s, STAY, 0);
        if (margin >= s->required)
            high = middle;
        else
            low = middle;
    }
    clear_choice(s);
}

/* Returns whether every choice under the limit has been tried or ruled out. */
static int search_row(Search *s, int64_t row) {
    const Menus *m = s->menus;
    s->forced = m->forced + row * m->n_blocks;
    s->n_leading = m->n_leading[row];
    s->required = m->required[row], s->tolerance = m->tolerance[row];
    s->best = s->limit = m->limit[row], s->doubtful_cost = INFINITY;
    s->kept_costs = s->kept->costs + row * s->kept->n_kept;
    s->kept_options = s->kept->options + row * s->kept->n_kept * m->n_blocks;
    if (!list_options(s, row))
        return !s->scorer.out_of_memory;
    begin_row(&s->scorer, row, &s->row, s->limit - s->least_from[0]);
    if (m->seeks_nearest) {
        s->required = INFINITY;
        climb(s, m->budget[row]);
        return 0;
    }
    measure_gains(s);

    int64_t budget = m->budget[row], end = s->scorer.work + budget;
    if (s->scorer.is_linear) {
        if (run_pass(s, LINEAR_PASS, end))
            return 1;
        relax(s);
        climb(s, budget / 4);
        return 0;
    }
    relax(s);
    int64_t early_end = end - 2 * budget / 5; /* the rest is kept for a proof */
    int is_whole = 1;
    for (int pass = 0; pass < N_GUIDED_PASSES && is_whole; pass++)
        is_whole = run_pass(s, GUIDED_PASSES[pass], early_end);
    if (s->limit == INFINITY)
        climb(s, budget / 5);
    if (s->limit < INFINITY && !is_whole)
        return 0; /* the sound pass prunes less, and would get no further */
    if (s->limit < INFINITY && !m->seeks_proof[row])
        end = lesser(early_end, s->scorer.work + budget / 5);
    begin_bounds(&s->scorer, &s->row);
    return run_pass(s, SOUND_PASS, end);
}

/* ---- A batch ---- */

static int open_search(Search *s, const Model *model, const Menus *menus, const KeptChoices *kept) {
    *s = (Search){.menus = menus, .kept = kept};
    if (!open_scorer(&s->scorer, model, menus))
        return 0;
    size_t levels = (size_t)menus->n_blocks + 2, n_scores = (size_t)s->scorer.n_scores;
    s->n_counts = menus->max_changes <= MOST_COUNTED ? menus->max_changes + 1 : 1;
    for (int g = 0; g < N_BOUNDS; g++)
        s->cost_weight[g] = g != 1;
    s->row.start = malloc(levels * sizeof(int64_t));
    s->choice = malloc(levels * sizeof(int64_t));
    s->taken = malloc(levels * sizeof(int64_t));
    s->ranked = malloc(2 * levels * sizeof(Option));
    s->least_from = malloc(levels * sizeof(double));
    s->scores = malloc(levels * n_scores * sizeof(double));
    s->table = malloc(levels * n_scores * (size_t)s->n_counts * N_BOUNDS * sizeof(double));
    s->gain_weights = malloc(n_scores * N_BOUNDS * sizeof(double));
    s->kept_supports = malloc((size_t)kept->n_kept * sizeof(uint64_t));
    for (size_t block = 0; s->choice && block < levels; block++)
        s->choice[block] = STAY;
    return s->taken && s->row.start && s->choice && s->least_from && s->scores && s->table &&
           s->gain_weights && s->kept_supports && s->ranked;
}

static void close_search(Search *s) {
    void *arrays[] = {s->taken,  s->row.start, s->row.options, s->choice,       s->least_from,
                      s->scores, s->table,     s->gains,       s->gain_weights, s->kept_supports};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        free(arrays[i]);
    free(s->ranked), free(s->next_on_front);
    close_scorer(&s->scorer);
}

int VARIANT(exact_search)(const Model *model, const Menus *menus, const KeptChoices *kept,
                          int64_t per_call, int threads) {
    int failed = 0;
    (void)threads;
#ifdef _OPENMP
#pragma omp parallel num_threads(threads) if (threads > 1) reduction(| : failed)
#endif
    {
        Search s;
        int ready = open_search(&s, model, menus, kept);
        int64_t row;
#ifdef _OPENMP
#pragma omp for schedule(dynamic)
#endif
        for (row = 0; row < menus->n_rows; row++) {
            if (!ready || kept->progress[row] != PENDING || s.scorer.work > per_call)
                continue;
            kept->progress[row] = search_row(&s, row) ? EXHAUSTED : SEARCHED;
            if (kept->progress[row] == EXHAUSTED)
                kept->lower_bounds[row] = lower_of(just_under(s.best), s.doubtful_cost);
            ready = !s.scorer.out_of_memory;
        }
        failed |= !ready;
        close_search(&s);
    }
    return !failed;
}
