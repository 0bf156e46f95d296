/* Branch and bound: first on which features move, then on halves of their spans of cells. Each
 * branch works on what its parent left of the forest. */
#include "search.h"

static void explore(Search *s, int64_t depth, int64_t changes_left);

/* A lower bound on the cost inside the domains. Also marks the moved features in `trial`. */
static double price_domains(Search *s, int64_t changes_left) {
    double total = 0;
    for (int64_t rank = 0; rank < s->forest->n_features; rank++) {
        int64_t feature = s->by_price[rank].index;
        const Domain *domain = s->domains + feature;
        s->trial[feature] = domain->state == MOVED ? domain->first : STAY;
        if (domain->state == MOVED || (domain->state == FREE && changes_left-- > 0))
            total += domain->price;
    }
    s->work += s->forest->n_features / 2;
    return total;
}

/* The legal cell of a domain with the least entry in `table`, or STAY if it has none. */
static int64_t least_cell(Search *s, const Domain *domain, const double *table) {
    int64_t least = STAY;
    for (int64_t cell = domain->first; cell <= domain->last; cell++)
        if (s->cost[cell] < INFINITY && (least == STAY || table[cell] < table[least]))
            least = cell;
    s->work += (domain->last - domain->first) / 4;
    return least;
}

/* Set `trial` to each moved feature's least cell. Returns 0 if one has none. */
static int choose_cells(Search *s, const double *table) {
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        s->trial[feature] = STAY;
        if (s->domains[feature].state == MOVED &&
            (s->trial[feature] = least_cell(s, s->domains + feature, table)) == STAY)
            return 0;
    }
    return 1;
}

/* The feature with most nodes left, and the mean of the cells at which they divide it. */
static int64_t busiest_feature(Search *s, const Cut *cut, int64_t *middle) {
    int64_t d = s->forest->n_features, busiest = 0;
    memset(s->counts, 0, (size_t)d * sizeof(int64_t));
    memset(s->positions, 0, (size_t)d * sizeof(double));
    for (int64_t at = 0; at < cut->n_nodes; at++) {
        const Split *split = s->forest->splits + cut->nodes[at].split;
        const Domain *domain = s->domains + split->feature;
        int64_t edge = split->mask < 0 ? lesser(split->last[0], split->last[1])
                                       : (domain->first + domain->last) / 2;
        s->positions[split->feature] += (double)edge;
        if (++s->counts[split->feature] > s->counts[busiest])
            busiest = split->feature;
    }
    *middle = (int64_t)(s->positions[busiest] / (double)s->counts[busiest]);
    return busiest;
}

static void halve(Search *s, int64_t depth) {
    int64_t middle;
    Domain *domain = s->domains + busiest_feature(s, s->cuts + depth, &middle), whole = *domain;
    Domain halves[] = {{whole.first, middle, span_price(s, whole.first, middle), MOVED},
                       {middle + 1, whole.last, span_price(s, middle + 1, whole.last), MOVED}};
    int cheaper = halves[1].price < halves[0].price;
    for (int turn = 0; turn < 2; turn++) {
        *domain = halves[cheaper ^ turn];
        explore(s, depth + 1, 0);
    }
    *domain = whole;
}

/* Try the moved features alone, and then with each free feature as the next to join them. */
static void extend(Search *s, int64_t depth, int64_t changes_left) {
    Cut *cut = s->cuts + depth;
    int is_new = changes_in(s, s->trial) > s->settled;
    double margin_without;
    int64_t count = rank_features(s, cut, changes_left, &margin_without);
    if (is_new && margin_without >= 0)
        explore(s, depth + 1, 0);
    for (int64_t rank = 0; rank < count; rank++) {
        int64_t feature = cut->order[rank].index;
        s->domains[feature] = s->legal[feature];
        s->domains[feature].state = MOVED;
        if (cut->hopes[rank] >= 0)
            explore(s, depth + 1, changes_left - 1);
        s->domains[feature].state = FIXED;
    }
    for (int64_t rank = 0; rank < count; rank++) {
        Domain *domain = s->domains + cut->order[rank].index;
        domain->state = FREE;
        domain->price = lower_of(domain->price, 0);
    }
}

static void explore(Search *s, int64_t depth, int64_t changes_left) {
    if (depth == MAX_DEPTH || !has_work_left(s)) {
        s->cut_short = 1;
        return;
    }
    double price = price_domains(s, changes_left);
    double limit = changes_left ? s->limit : limit_for(s, s->trial);
    if (!(price < limit))
        return;
    if (s->batch->radius < INFINITY &&
        (!choose_cells(s, s->size) || size_of(s, s->trial) > s->batch->radius))
        return;
    if (!cut_forest(s, depth, changes_left, limit - price))
        return;
    if (changes_left)
        extend(s, depth, changes_left);
    else if (s->cuts[depth].n_nodes)
        halve(s, depth);
    else if (choose_cells(s, s->cost) && cost_of(s, s->trial) < limit)
        keep(s, s->trial); /* the cut speaks only for rows under the limit */
}

/* Search the domains, moving up to `changes_left` free features. Returns 1 if that was finished. */
int branch_and_bound(Search *s, int64_t changes_left) {
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (s->domains[feature].state == FREE)
            s->domains[feature].price = lower_of(s->domains[feature].price, 0);
    s->cut_short = 0;
    explore(s, 0, changes_left);
    return !s->cut_short && !s->out_of_memory;
}
