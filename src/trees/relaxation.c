#include "relaxation.h"

/* The share of a new subgradient in the direction, and in the averages. */
#define NEW_SHARE 0.15
/* A step is a share of the one that would take the bound a little past 0, if it were straight: by
 * AIM of the weighted limit. That share grows after a step that lowers the bound, or else shrinks.
 */
#define AIM 0.02
#define FIRST_STEP 0.5
#define GROW 1.15
#define SHRINK 0.9
/* How freely the weight on cost moves, beside one tree's prices. */
#define WEIGHT_STEP 0.1

int open_relaxation(Search *s, Relaxation *r) {
    const size_t d = (size_t)s->forest->n_features + 1, n_bins = (size_t)s->n_bins + 1;
    const size_t n_nodes = (size_t)s->forest->n_nodes, n_trees = (size_t)s->forest->n_trees;
    const size_t n_doubles = 5 * n_bins + 2 * d + 2 * n_nodes + n_trees;
    const size_t bytes = n_doubles * sizeof(double) + d * (sizeof(Span) + sizeof(int64_t)) +
                         n_nodes * (sizeof(PricedFork) + 8 * sizeof(float) + 2) + 4 * n_trees;
    if (!reserve(s, &s->relaxation, (int64_t)bytes, 1))
        return 0;
    r->cost = s->relaxation.items;
    r->least_to = r->cost + n_bins, r->least_from = r->least_to + n_bins;
    r->reward = r->least_from + n_bins, r->share = r->reward + n_bins;
    r->best_reward = r->share + n_bins, r->gain = r->best_reward + d;
    r->value = r->gain + d + n_nodes + n_trees;
    r->spans = (Span *)(r->value + n_nodes), r->picked = (int64_t *)(r->spans + d);
    r->forks = (PricedFork *)(r->picked + d), r->price = (float *)(r->forks + n_nodes);
    r->trial = r->price + 2 * n_nodes, r->direction = r->trial + 2 * n_nodes;
    r->kept_price = r->direction + 2 * n_nodes;
    r->roots = (int32_t *)(r->kept_price + 2 * n_nodes);
    r->choice = (uint8_t *)(r->roots + n_trees), r->is_reached = r->choice + n_nodes;
    memset(r->kept_price, 0, 2 * n_nodes * sizeof(float));
    return 1;
}

/* ---- The forks within reach ---- */

static int32_t add_forks(Search *s, Relaxation *r, int64_t at, double room) {
    const Forest *forest = s->forest;
    for (; at >= 0; s->work++) {
        const Node *node = forest->nodes + at;
        const Split *split = forest->splits + node->split;
        Span *span = r->spans + split->feature;
        if (span->first == span->last) {
            at = node->child[side_of(s, node->split, span->first)];
            continue;
        }
        const Span whole = *span, parts[] = {on_side(whole, split, 0), on_side(whole, split, 1)};
        const double least = least_in(r, whole);
        const double rooms[] = {room - higher_of(least_in(r, parts[0]) - least, 0),
                                room - higher_of(least_in(r, parts[1]) - least, 0)};
        if (!(rooms[0] > 0 && rooms[1] > 0)) {
            at = node->child[rooms[1] > 0];
            continue;
        }
        const int is_flipped = split->mask < 0 && split->first[1] < split->first[0];
        PricedFork fork = {(int32_t)at,
                           (int32_t)split->feature,
                           split->mask < 0 ? (int32_t)split->last[is_flipped] : -1,
                           {0},
                           is_flipped};
        for (int side = 0; side < 2; side++) {
            *span = parts[side];
            fork.child[side ^ is_flipped] = add_forks(s, r, node->child[side], rooms[side]);
        }
        *span = whole;
        memcpy(r->price + 2 * r->n_forks, r->kept_price + 2 * at, 2 * sizeof(float));
        r->forks[r->n_forks] = fork;
        return (int32_t)r->n_forks++;
    }
    r->value[~r->n_leaves] = leaf_values(forest, at)[0];
    return (int32_t)~r->n_leaves++;
}

void list_forks(Search *s, Relaxation *r, double room) {
    r->n_forks = r->n_leaves = r->n_roots = 0;
    r->base = s->forest->base[0] - s->required_margin;
    for (int64_t tree = 0; tree < s->forest->n_trees; tree++) {
        const int32_t root = add_forks(s, r, s->forest->trees[tree].root, room);
        if (root >= 0)
            r->roots[r->n_roots++] = root;
        else
            r->base += r->value[root];
    }
}

/* ---- One bound ---- */

static inline int side_taken(const Search *s, const PricedFork *fork, int64_t bin) {
    if (fork->last_low >= 0)
        return bin > fork->last_low;
    return side_of_bin(s->forest, s->forest->nodes[fork->node].split, bin);
}

/* The sum of the trees' best ways. `reward` gets the prices as differences between bins. */
static double choose_leaves(const Search *s, Relaxation *r, const float *prices) {
    double total = r->base;
    for (int64_t j = 0; j < s->forest->n_features; j++)
        for (int64_t bin = r->spans[j].first; bin <= r->spans[j].last && bin >= 0; bin++)
            r->reward[bin] = 0;
    for (int64_t f = 0; f < r->n_forks; f++) {
        const PricedFork *fork = r->forks + f;
        const float *price = prices + 2 * f;
        const double low = r->value[fork->child[0]] - price[0];
        const double high = r->value[fork->child[1]] - price[1];
        r->choice[f] = high > low, r->value[f] = higher_of(low, high);
        const double rise = (double)price[1] - price[0];
        total += price[0];
        if (fork->last_low >= 0) {
            r->reward[fork->last_low + 1] += rise;
            continue;
        }
        int before = 0;
        for (int64_t bin = r->spans[fork->feature].first; bin <= r->spans[fork->feature].last;
             bin++) {
            const int side = side_taken(s, fork, bin);
            r->reward[bin] += (side - before) * rise;
            before = side;
        }
    }
    for (int64_t tree = 0; tree < r->n_roots; tree++)
        total += r->value[r->roots[tree]];
    return total;
}

static inline int may_stay(const Search *s, const Relaxation *r, int64_t j) {
    return s->legal[j].state != MOVED && r->spans[j].first <= s->own[j] &&
           s->own[j] <= r->spans[j].last;
}

/* If more features would move than may, charge each move the gain of the first too many. */
static double charge_for_changes(const Search *s, Relaxation *r) {
    const int64_t d = s->forest->n_features;
    int64_t n_left = s->batch->max_changes, n_gaining = 0;
    for (int64_t j = 0; j < d; j++) {
        r->gain[j] = 0;
        if (!may_stay(s, r, j))
            n_left--;
        else if (r->picked[j] != s->own[j])
            r->gain[j] = r->best_reward[j] - r->reward[s->own[j]], n_gaining++;
    }
    if (n_left < 0)
        return -INFINITY;
    double lost = 0, charge = 0;
    for (; n_gaining > n_left; n_gaining--) {
        int64_t least = -1;
        for (int64_t j = 0; j < d; j++)
            if (may_stay(s, r, j) && r->picked[j] != s->own[j] &&
                (least < 0 || r->gain[j] < r->gain[least]))
                least = j;
        r->picked[least] = s->own[least], lost += charge = r->gain[least];
    }
    for (int64_t j = 0; charge > 0 && j < d; j++) {
        if (r->spans[j].first < r->spans[j].last && may_stay(s, r, j)) {
            r->reward[s->own[j]] += charge;
            r->best_reward[j] = higher_of(r->best_reward[j], r->reward[s->own[j]]);
        }
    }
    return -lost;
}

/* The sum of the features' best rewards, once `choose_leaves` has paid them. */
static double choose_bins(const Search *s, Relaxation *r, double weight) {
    double total = 0;
    for (int64_t j = 0; j < s->forest->n_features; j++) {
        double paid = 0, best = -INFINITY;
        r->picked[j] = r->spans[j].first;
        if (r->picked[j] < 0)
            continue;
        for (int64_t bin = r->spans[j].first; bin <= r->spans[j].last; bin++) {
            paid += r->reward[bin];
            r->reward[bin] = paid - weight * r->cost[bin];
            r->picked[j] = r->reward[bin] > best ? bin : r->picked[j];
            best = higher_of(best, r->reward[bin]);
        }
        total += r->best_reward[j] = best;
    }
    return s->batch->max_changes < s->forest->n_features ? total + charge_for_changes(s, r) : total;
}

static double bound_at(Search *s, Relaxation *r, const float *prices, double weight, double limit) {
    const double of_trees = choose_leaves(s, r, prices);
    s->work += 2 * r->n_forks + s->forest->n_features;
    return of_trees + choose_bins(s, r, weight) + weight * limit;
}

/* Blend the subgradient into `direction`, and return that one's squared length. */
static double blend_direction(const Search *s, Relaxation *r, float new_share) {
    float *restrict direction = r->direction;
    const float *restrict price = r->price;
    uint8_t *restrict is_reached = r->is_reached;
    memset(is_reached, 0, (size_t)r->n_forks);
    for (int64_t tree = 0; tree < r->n_roots; tree++)
        for (int32_t f = r->roots[tree]; f >= 0; f = r->forks[f].child[r->choice[f]])
            is_reached[f] = (uint8_t)(1 + r->choice[f]);
    float squares[2] = {0, 0};
    for (int64_t f = 0; f < r->n_forks; f++) {
        const int taken = side_taken(s, r->forks + f, r->picked[r->forks[f].feature]);
        for (int side = 0; side < 2; side++) {
            const float excess = (float)((is_reached[f] == 1 + side) - (taken == side));
            const float way = direction[2 * f + side] +=
                new_share * (excess - direction[2 * f + side]);
            squares[side] += (float)((way > 0) | (price[2 * f + side] > 0)) * way * way;
        }
    }
    return squares[0] + squares[1];
}

/* Note the features' choice in their averages, keep it if it is valid, and return its cost. */
static double note_choice(Search *s, Relaxation *r, double new_share) {
    double cost = 0, margin = r->base;
    for (int64_t j = 0; j < s->forest->n_features; j++) {
        if (r->picked[j] < 0)
            continue;
        for (int64_t bin = r->spans[j].first; bin <= r->spans[j].last; bin++)
            r->share[bin] = new_share < 1 ? (1 - new_share) * r->share[bin] : 0;
        r->share[r->picked[j]] += new_share;
        cost += r->cost[r->picked[j]];
    }
    for (int64_t tree = 0; cost < s->limit && tree < r->n_roots; tree++) {
        int32_t f = r->roots[tree];
        while (f >= 0)
            f = r->forks[f].child[side_taken(s, r->forks + f, r->picked[r->forks[f].feature])];
        margin += r->value[f];
    }
    if (cost < s->limit && margin >= 0) {
        for (int64_t j = 0; j < s->forest->n_features; j++)
            s->point[j] = r->picked[j] == s->own[j] && may_stay(s, r, j) ? STAY : r->picked[j];
        descend(s);
    }
    return cost;
}

void lower_margin(Search *s, Relaxation *r, double limit, int n_steps) {
    const int64_t n = 2 * r->n_forks;
    const double refused = -s->forest->tolerance;
    r->margin = bound_at(s, r, r->price, r->weight, limit);
    if (r->margin < refused)
        return;
    memset(r->direction, 0, (size_t)n * sizeof(float));
    double squares = blend_direction(s, r, 1), cost = note_choice(s, r, 1), pace = FIRST_STEP;
    int is_current = 1;
    for (int step = 0; step < n_steps && has_work_left(s); step++) {
        /* The weight moves as one more price, in units that suit its size. */
        const double unit = WEIGHT_STEP * sqrt((double)r->n_roots + 1) / limit;
        const double excess = unit * (cost - limit);
        const double gap = r->margin + AIM * r->weight * limit - refused;
        const double length = pace * gap / (squares + excess * excess + 1e-9);
        const double weight = higher_of(r->weight + length * excess * unit, r->weight / 2);
        for (int64_t at = 0; at < n; at++) {
            const float price = r->price[at] + (float)length * r->direction[at];
            r->trial[at] = price > 0 ? price : 0;
        }
        const double margin = bound_at(s, r, r->trial, weight, limit);
        is_current = margin < r->margin;
        pace *= is_current ? GROW : SHRINK;
        if (is_current) {
            float *old = r->price;
            r->price = r->trial, r->trial = old;
            r->margin = margin, r->weight = weight;
        }
        if (r->margin < refused)
            break;
        squares = blend_direction(s, r, (float)NEW_SHARE);
        cost += NEW_SHARE * (note_choice(s, r, NEW_SHARE) - cost);
    }
    if (!is_current)
        bound_at(s, r, r->price, r->weight, limit);
    for (int64_t f = 0; f < r->n_forks; f++)
        memcpy(r->kept_price + 2 * r->forks[f].node, r->price + 2 * f, 2 * sizeof(float));
}
