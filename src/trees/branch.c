/* Branch and bound: first on which features move, then on halves of their spans of bins. Each
 * branch takes more leaves out of its parent's set. */
#include "search.h"

/* A branch at this depth with a copy of these leaves, or NULL if the search must stop. */
static Branch *open_branch(Search *s, int64_t depth, const Word *leaves) {
    int64_t d = s->forest->n_features, n_words = s->sets.n_words;
    Branch *branch = s->branches + depth;
    if (depth == MAX_DEPTH || !has_work_left(s) || !reserve_branch(s, branch, d, n_words)) {
        s->cut_short = 1;
        return NULL;
    }
    memcpy(branch->leaves, leaves, (size_t)n_words * sizeof(Word));
    s->work += 2 + s->n_moved;
    return branch;
}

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

/* Set `trial` to the legal bin of each moved feature with the least entry in `table`. */
static void choose_bins(Search *s, const double *table) {
    for (int64_t i = 0; i < s->n_moved; i++) {
        const Domain *domain = s->domains + s->moved[i];
        int64_t least = domain->first;
        for (int64_t bin = least + 1; bin <= domain->last; bin++)
            if (s->cost[bin] < INFINITY && table[bin] < table[least])
                least = bin;
        s->trial[s->moved[i]] = least;
        s->work += (domain->last - domain->first) / 4;
    }
}

/* Narrow the moved features to the bins that cost under `room` more than their least, and the
 * branch's leaves with them. Returns 0 if no legal row is left. `restore` undoes it either way. */
static int tighten(Search *s, Branch *branch, double room) {
    int is_open = 1;
    for (int64_t i = 0; i < s->n_moved; i++) {
        Domain *domain = s->domains + s->moved[i], *before = branch->domains + i;
        *before = *domain;
        trim(s, domain, domain->min_cost + room);
        is_open &= domain->first <= domain->last;
        if (is_open && (domain->first != before->first || domain->last != before->last))
            narrow(s, branch->leaves, s->moved[i], before, domain);
    }
    if (!is_open || s->batch->radius == INFINITY)
        return is_open;
    choose_bins(s, s->ball_use);
    return ball_use_of(s, s->trial) <= s->batch->radius;
}

static void restore(Search *s, const Branch *branch) {
    for (int64_t i = 0; i < s->n_moved; i++)
        s->domains[s->moved[i]] = branch->domains[i];
}

/* ---- The values of the moved features, while all others stay ---- */

/* The moved feature with most splits inside its span, or -1 if none has any. `middle` gets the
 * bin after which half of them lie. */
static int64_t most_split_feature(const Search *s, int64_t *middle) {
    int64_t most_split = -1, most = 0;
    for (int64_t i = 0; i < s->n_moved; i++) {
        int64_t feature = s->moved[i], list = feature_list(s, NEED_SIDE, feature);
        const Domain *domain = s->domains + feature;
        const Group *first = first_group(s, bin_list(s, UP_TO, domain->first));
        int64_t count = first_group(s, bin_list(s, UP_TO, domain->last)) - first;
        int64_t irregular = first_group(s, list + 1) - first_group(s, list);
        if (domain->first < domain->last && count + irregular > most) {
            most = count + irregular;
            most_split = feature;
            *middle = count ? first[count / 2].detail : (domain->first + domain->last) / 2;
        }
    }
    return most_split;
}

static void choose_values(Search *s, int64_t depth, double min_cost);

static void bisect(Search *s, int64_t depth, double min_cost) {
    int64_t middle = 0, feature = most_split_feature(s, &middle);
    if (feature < 0) {
        choose_bins(s, s->cost);
        if (cost_of(s, s->trial) < s->moved_limit) { /* the leaves hold only under the limit */
            keep(s, s->trial);
            s->moved_limit = limit_for(s, s->trial);
        }
        return;
    }
    Domain *domain = s->domains + feature, whole = *domain;
    Domain halves[] = {{whole.first, middle, span_min_cost(s, whole.first, middle), MOVED},
                       {middle + 1, whole.last, span_min_cost(s, middle + 1, whole.last), MOVED}};
    int cheaper = halves[1].min_cost < halves[0].min_cost;
    for (int turn = 0; turn < 2; turn++) {
        *domain = halves[cheaper ^ turn];
        double half_cost = min_cost + (domain->min_cost - whole.min_cost);
        Branch *half;
        if (half_cost < s->moved_limit &&
            (half = open_branch(s, depth + 1, s->branches[depth].leaves))) {
            narrow(s, half->leaves, feature, &whole, domain);
            choose_values(s, depth + 1, half_cost);
        }
    }
    *domain = whole;
}

static void choose_values(Search *s, int64_t depth, double min_cost) {
    Branch *branch = s->branches + depth;
    if (tighten(s, branch, s->moved_limit - min_cost) &&
        may_be_valid(s, bound_margin(s, branch->leaves), min_cost))
        bisect(s, depth, min_cost);
    restore(s, branch);
}

/* ---- Which features move ---- */

static void explore(Search *s, int64_t depth, int64_t changes_left);

/* Make a free feature one of the moved ones, inside its domain. */
static void start_moving(Search *s, Word *leaves, int64_t feature) {
    s->moved[s->n_moved++] = feature;
    remove_needing(s, leaves, NEED_STAY, feature);
    narrow(s, leaves, feature, s->listed + feature, s->domains + feature);
}

/* Search the rows in which `feature` is the next to move. */
static void add_feature(Search *s, int64_t depth, int64_t changes_left, int64_t feature) {
    const Branch *parent = s->branches + depth;
    Branch *branch = open_branch(s, depth + 1, changes_left ? parent->leaves : parent->needing[0]);
    if (!branch)
        return;
    if (!changes_left) {
        int64_t list = feature_list(s, NEED_MOVE, feature);
        for (const Group *at = first_group(s, list), *end = first_group(s, list + 1); at < end;
             at++)
            branch->leaves[at->word] |= at->leaves & parent->needing[1][at->word];
    }
    s->domains[feature] = s->legal[feature];
    s->domains[feature].state = MOVED;
    start_moving(s, branch->leaves, feature);
    explore(s, depth + 1, changes_left);
    s->n_moved--;
}

/* Put in the branch's `order` the free features that have a move of under `room`. */
static void list_free_features(Search *s, Branch *branch, double room) {
    branch->n_free = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        if (s->domains[feature].state != FREE)
            continue;
        if (s->legal[feature].min_cost < room)
            branch->order[branch->n_free++].index = feature;
        else
            remove_needing(s, branch->leaves, NEED_MOVE, feature);
    }
}

/* Try the moved features alone, and then with each free feature as the next to join them. */
static void extend(Search *s, int64_t depth, int64_t changes_left, double min_cost) {
    Branch *branch = s->branches + depth;
    list_free_features(s, branch, s->limit - min_cost);
    double margin_without = rank_features(s, branch, changes_left);
    if (s->n_moved > s->n_searched && may_be_valid(s, margin_without, min_cost) &&
        open_branch(s, depth + 1, branch->needing[0]))
        explore(s, depth + 1, 0);
    for (int64_t rank = 0; rank < branch->n_free; rank++) {
        int64_t feature = branch->order[rank].index;
        double moved_cost = min_cost + higher_of(s->legal[feature].min_cost, 0);
        if (moved_cost < s->limit && may_be_valid(s, branch->margin_bounds[rank], moved_cost))
            add_feature(s, depth, changes_left - 1, feature);
        s->domains[feature].state = FIXED;
        if (changes_left > 1)
            remove_needing(s, branch->leaves, NEED_MOVE, feature);
    }
    for (int64_t rank = 0; rank < branch->n_free; rank++) {
        Domain *domain = s->domains + branch->order[rank].index;
        domain->state = FREE;
        domain->min_cost = lower_of(domain->min_cost, 0);
    }
}

static void explore(Search *s, int64_t depth, int64_t changes_left) {
    double min_cost = domains_min_cost(s, changes_left);
    if (!changes_left) {
        s->moved_limit = limit_for(s, s->trial);
        if (min_cost < s->moved_limit)
            choose_values(s, depth, min_cost);
    } else if (min_cost < s->limit) {
        Branch *branch = s->branches + depth;
        if (tighten(s, branch, s->limit - min_cost) &&
            may_be_valid(s, bound_margin(s, branch->leaves), min_cost))
            extend(s, depth, changes_left, min_cost);
        restore(s, branch);
    }
}

/* List the leaves for a search of the domains that moves up to `changes_left` free features.
 * Returns 0 if work or memory ran out. */
int prepare_leaves(Search *s, int64_t changes_left) {
    return list_leaves(s, changes_left, s->limit - domains_min_cost(s, changes_left));
}

/* Search the domains, moving up to `changes_left` free features. The listed leaves must cover
 * those rows. Returns 1 if the search was finished. */
int branch_and_bound(Search *s, int64_t changes_left) {
    s->cut_short = s->n_moved = 0;
    Branch *root = open_branch(s, 0, s->sets.all.items);
    if (!root)
        return 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        int state = s->domains[feature].state;
        if (state == MOVED)
            start_moving(s, root->leaves, feature);
        else if (state == FIXED || !changes_left)
            remove_needing(s, root->leaves, NEED_MOVE, feature);
    }
    explore(s, 0, changes_left);
    return !s->cut_short && !s->out_of_memory;
}
