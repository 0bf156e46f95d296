/* Branch and bound: first on which features move, then on halves of their spans of bins. Each
 * branch restricts its parent's subforest further. */
#include "search.h"

static void explore(Search *s, int64_t depth, int64_t changes_left);

/* A lower bound on the cost inside the domains. Also marks the moved features in `trial`. */
static double domains_min_cost(Search *s, int64_t changes_left) {
    double total = 0;
    for (int64_t rank = 0; rank < s->forest->n_features; rank++) {
        int64_t feature = s->by_min_cost[rank].index;
        const Domain *domain = s->domains + feature;
        s->trial[feature] = domain->state == MOVED ? domain->first : STAY;
        if (domain->state == MOVED || (domain->state == FREE && changes_left-- > 0))
            total += domain->min_cost;
    }
    s->work += s->forest->n_features / 2;
    return total;
}

/* The legal bin of a domain with the least entry in `table`, or STAY if it has none. */
static int64_t least_bin(Search *s, const Domain *domain, const double *table) {
    int64_t least = STAY;
    for (int64_t bin = domain->first; bin <= domain->last; bin++)
        if (s->cost[bin] < INFINITY && (least == STAY || table[bin] < table[least]))
            least = bin;
    s->work += (domain->last - domain->first) / 4;
    return least;
}

/* Set `trial` to each moved feature's bin with the least entry. Returns 0 if one has no bin. */
static int choose_bins(Search *s, const double *table) {
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        s->trial[feature] = STAY;
        if (s->domains[feature].state == MOVED &&
            (s->trial[feature] = least_bin(s, s->domains + feature, table)) == STAY)
            return 0;
    }
    return 1;
}

/* The feature with most nodes left, and the mean of the bins at which they divide it. */
static int64_t most_split_feature(Search *s, const Subforest *sub, int64_t *middle) {
    int64_t d = s->forest->n_features, most_split = 0;
    memset(s->counts, 0, (size_t)d * sizeof(int64_t));
    memset(s->positions, 0, (size_t)d * sizeof(double));
    for (int64_t at = 0; at < sub->n_nodes; at++) {
        const Split *split = s->forest->splits + sub->nodes[at].split;
        const Domain *domain = s->domains + split->feature;
        int64_t edge = split->mask < 0 ? lesser(split->last[0], split->last[1])
                                       : (domain->first + domain->last) / 2;
        s->positions[split->feature] += (double)edge;
        if (++s->counts[split->feature] > s->counts[most_split])
            most_split = split->feature;
    }
    *middle = (int64_t)(s->positions[most_split] / (double)s->counts[most_split]);
    return most_split;
}

static void bisect(Search *s, int64_t depth) {
    int64_t middle;
    Domain *domain = s->domains + most_split_feature(s, s->subforests + depth, &middle),
           whole = *domain;
    Domain halves[] = {{whole.first, middle, span_min_cost(s, whole.first, middle), MOVED},
                       {middle + 1, whole.last, span_min_cost(s, middle + 1, whole.last), MOVED}};
    int cheaper = halves[1].min_cost < halves[0].min_cost;
    for (int turn = 0; turn < 2; turn++) {
        *domain = halves[cheaper ^ turn];
        explore(s, depth + 1, 0);
    }
    *domain = whole;
}

/* Try the moved features alone, and then with each free feature as the next to join them. */
static void extend(Search *s, int64_t depth, int64_t changes_left, double min_cost) {
    Subforest *sub = s->subforests + depth;
    int is_new = changes_in(s, s->trial) > s->n_searched;
    double margin_without;
    int64_t count = rank_features(s, sub, changes_left, &margin_without);
    if (is_new && may_be_valid(s, margin_without, min_cost))
        explore(s, depth + 1, 0);
    for (int64_t rank = 0; rank < count; rank++) {
        int64_t feature = sub->order[rank].index;
        s->domains[feature] = s->legal[feature];
        s->domains[feature].state = MOVED;
        if (may_be_valid(s, sub->margin_bounds[rank],
                         min_cost + higher_of(s->legal[feature].min_cost, 0)))
            explore(s, depth + 1, changes_left - 1);
        s->domains[feature].state = FIXED;
    }
    for (int64_t rank = 0; rank < count; rank++) {
        Domain *domain = s->domains + sub->order[rank].index;
        domain->state = FREE;
        domain->min_cost = lower_of(domain->min_cost, 0);
    }
}

static void explore(Search *s, int64_t depth, int64_t changes_left) {
    if (depth == MAX_DEPTH || !has_work_left(s)) {
        s->cut_short = 1;
        return;
    }
    double min_cost = domains_min_cost(s, changes_left);
    double limit = changes_left ? s->limit : limit_for(s, s->trial);
    if (!(min_cost < limit))
        return;
    if (s->batch->radius < INFINITY &&
        (!choose_bins(s, s->ball_use) || ball_use_of(s, s->trial) > s->batch->radius))
        return;
    if (!may_be_valid(s, restrict_forest(s, depth, changes_left, limit - min_cost), min_cost))
        return;
    if (changes_left)
        extend(s, depth, changes_left, min_cost);
    else if (s->subforests[depth].n_nodes)
        bisect(s, depth);
    else if (choose_bins(s, s->cost) && cost_of(s, s->trial) < limit)
        keep(s, s->trial); /* the subforest holds only for rows under the limit */
}

/* Search the domains, moving up to `changes_left` free features. Returns 1 if that was finished. */
int branch_and_bound(Search *s, int64_t changes_left) {
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (s->domains[feature].state == FREE)
            s->domains[feature].min_cost = lower_of(s->domains[feature].min_cost, 0);
    s->cut_short = 0;
    explore(s, 0, changes_left);
    return !s->cut_short && !s->out_of_memory;
}
