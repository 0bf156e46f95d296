/* The best valid rows met so far, one for each set of changed features. */
#include "search.h"

static double total_of(const Search *s, const double *table, const int64_t *point) {
    double total = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (point[feature] != STAY)
            total += table[point[feature]];
    return total;
}

double cost_of(const Search *s, const int64_t *point) { return total_of(s, s->cost, point); }

double size_of(const Search *s, const int64_t *point) { return total_of(s, s->size, point); }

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

/* The place that `point` competes for: that of its own features, or else the dearest. */
static int64_t place_for(const Search *s, const int64_t *point) {
    int64_t d = s->forest->n_features, dearest = 0;
    for (int64_t place = 0; place < s->answers->n_kept; place++) {
        if (s->kept_costs[place] < INFINITY && same_features(point, s->kept_cells + place * d, d))
            return place;
        if (s->kept_costs[place] > s->kept_costs[dearest])
            dearest = place;
    }
    return dearest;
}

/* Just under a cost, so that rounding cannot make a tie look like a gain. */
static double just_under(double cost) { return cost < INFINITY ? cost - 1e-9 * fabs(cost) : cost; }

/* The cost to beat for rows that change the same features as `point`. */
double limit_for(const Search *s, const int64_t *point) {
    return lower_of(s->limit, just_under(s->kept_costs[place_for(s, point)]));
}

/* Offer a point that the model accepts. */
void keep(Search *s, const int64_t *point) {
    int64_t d = s->forest->n_features, place = place_for(s, point);
    double cost = cost_of(s, point);
    s->work += d;
    if (!(cost < s->kept_costs[place]) || changes_in(s, point) > s->batch->max_changes ||
        size_of(s, point) > s->batch->radius)
        return;
    s->kept_costs[place] = cost;
    memcpy(s->kept_cells + place * d, point, (size_t)d * sizeof(int64_t));
    s->best = lower_of(s->best, cost);
    s->limit = just_under(s->best + s->answers->slack);
}

const int64_t *best_kept(const Search *s) {
    int64_t place = 0;
    while (s->kept_costs[place] != s->best)
        place++;
    return s->kept_cells + place * s->forest->n_features;
}
