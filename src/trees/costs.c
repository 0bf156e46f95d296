/* The best legal value in each bin for one row, and what it costs. */
#include "search.h"

/* Iterations for the best length of a move under a density. More is slower and more exact. */
#define FIXED_POINT_ROUNDS 8

typedef struct {
    FeatureGrid grid;
    MoveCost move_cost;
    double own, lower, upper;
} CellLimits;

static inline double power_of(double length, double power) {
    if (power == 0 || power == 1)
        return power == 0 ? 1 : length;
    return power == 0.5 ? sqrt(length) : cbrt(length * length);
}

/* Make `code` its bin's value, if it is a change and the cheapest so far. */
static inline void offer_value(Search *s, const CellLimits *limits, int64_t bin, double code,
                               double extra) {
    const MoveCost *move_cost = &limits->move_cost;
    double move = limits->grid.scale > 0 ? (code - limits->own) / limits->grid.scale : 1;
    double size = power_of(fabs(move), s->batch->power);
    double cost = (move_cost->square * move + move_cost->slope) * move + move_cost->weight * size;
    cost += move_cost->fixed + extra;
    if (code != limits->own && size <= s->batch->radius && cost < s->cost[bin]) {
        s->code[bin] = code;
        s->cost[bin] = cost;
        s->ball_use[bin] = size;
    }
}

static inline double clamp(double value, double low, double high) {
    return lower_of(higher_of(value, low), high);
}

/* The move at which the cost has a local minimum other than 0, or 0 if it has none. It iterates
 * the condition that the cost's derivative is zero. */
static double ideal_move(const MoveCost *move_cost, double power) {
    double steepness = fabs(move_cost->slope), length = steepness / (2 * move_cost->square);
    for (int round = 0; round < FIXED_POINT_ROUNDS && power > 0 && length > 0; round++) {
        double penalty_slope = move_cost->weight * power * power_of(length, power) / length;
        length = (steepness - penalty_slope) / (2 * move_cost->square);
    }
    return length > 0 ? copysign(length, -move_cost->slope) : 0;
}

/* Dividing last gives the double nearest to the decimal: 0.51, not 51 * 0.01. */
static inline double grid_value(const FeatureGrid *grid, double count) {
    return count * grid->numerator / grid->denominator;
}

static void offer_grid_values(Search *s, const CellLimits *limits, int64_t bin, double low,
                              double high, double ideal) {
    const FeatureGrid *grid = &limits->grid;
    double steps_per_unit = grid->denominator / grid->numerator;
    double first = rint(higher_of(low, limits->lower) * steps_per_unit);
    double last = rint(lower_of(high, limits->upper) * steps_per_unit);
    first += grid_value(grid, first) < low;
    last -= grid_value(grid, last) > high;
    if (first > last)
        return;
    double counts[] = {floor(ideal * steps_per_unit), ceil(ideal * steps_per_unit),
                       rint(limits->own * steps_per_unit)};
    for (int i = 0; i < 3; i++) {
        double code = grid_value(grid, clamp(counts[i], first, last));
        offer_value(s, limits, bin, clamp(code, limits->lower, limits->upper), 0);
    }
}

static void offer_numbers(Search *s, const CellLimits *limits, int64_t start, int64_t end) {
    double ideal =
        limits->own + limits->grid.scale * ideal_move(&limits->move_cost, s->batch->power);
    for (int64_t bin = start; bin < end; bin++) {
        double edges[] = {s->forest->bin_low[bin], s->forest->bin_high[bin]};
        for (int side = 0; side < 2 && limits->grid.tolerance > 0; side++)
            edges[side] = stretched_edge(&limits->grid, limits->own, edges[side], 2 * side - 1);
        double low = higher_of(edges[0], limits->lower), high = lower_of(edges[1], limits->upper);
        if (low > high)
            continue;
        if (limits->grid.numerator > 0) {
            offer_grid_values(s, limits, bin, edges[0], edges[1], ideal);
            continue;
        }
        offer_value(s, limits, bin, clamp(limits->own, low, high), 0);
        if (ideal != limits->own)
            offer_value(s, limits, bin, clamp(ideal, low, high), 0);
    }
}

static void offer_feature(Search *s, int64_t row, int64_t feature) {
    const Batch *batch = s->batch;
    int64_t d = s->forest->n_features, at = row * d + feature;
    CellLimits limits = {batch->grids[feature], batch->move_costs[at], batch->codes[at],
                         batch->lower[at], batch->upper[at]};
    int64_t start = batch->choice_start[feature], end = batch->choice_start[feature + 1];
    if (start == end)
        offer_numbers(s, &limits, s->forest->bin_start[feature], s->forest->bin_start[feature + 1]);
    for (int64_t choice = start; choice < end; choice++) {
        double code = batch->choice_code[choice];
        int64_t bin = limits.grid.tolerance > 0 ? short_bin(s, feature, limits.own, code)
                                                : batch->choice_bin[choice];
        if (code >= limits.lower && code <= limits.upper)
            offer_value(s, &limits, bin, code,
                        batch->choice_cost[row * batch->choice_start[d] + choice]);
    }
}

int64_t running_minima(const double *cost, int64_t start, int64_t end, double *up_to,
                       double *from) {
    int64_t cheapest = start;
    double least = INFINITY;
    for (int64_t bin = start; bin < end; bin++) {
        if (cost[bin] < least)
            cheapest = bin;
        up_to[bin] = least = lower_of(least, cost[bin]);
    }
    least = INFINITY;
    for (int64_t bin = end - 1; bin >= start; bin--)
        from[bin] = least = lower_of(least, cost[bin]);
    return cheapest;
}

/* Returns 0 if a feature that must change has nowhere to go. */
int set_bin_costs(Search *s, int64_t row) {
    int64_t d = s->forest->n_features;
    s->n_forced = 0;
    for (int64_t feature = 0; feature < d; feature++) {
        int64_t start = s->forest->bin_start[feature], end = s->forest->bin_start[feature + 1];
        Domain *legal = s->legal + feature;
        *legal = (Domain){start, end - 1, INFINITY, s->batch->states[row * d + feature]};
        for (int64_t bin = start; bin < end; bin++)
            s->cost[bin] = INFINITY;
        if (legal->state != FIXED) {
            offer_feature(s, row, feature);
            s->best_bin[feature] = running_minima(s->cost, start, end, s->least_to, s->least_from);
            legal->min_cost = s->least_from[start];
        }
        trim(s, legal, INFINITY);
        if (legal->first > legal->last) {
            if (legal->state == MOVED)
                return 0;
            legal->state = FIXED;
        }
        s->n_forced += legal->state == MOVED;
        s->by_min_cost[feature] = (Ranked){legal->min_cost, feature};
    }
    sort_ranked(s->by_min_cost, d);
    s->work += s->forest->bin_start[d];
    return 1;
}

/* Narrow the legal moves to those that could be part of a row under the limit. */
void drop_costly_bins(Search *s) {
    double least = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        const Domain *legal = s->legal + feature;
        if (legal->state == MOVED || (legal->state == FREE && legal->min_cost < 0))
            least += legal->min_cost;
    }
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        Domain *legal = s->legal + feature;
        if (legal->state != FREE || legal->min_cost < 0)
            continue;
        trim(s, legal, s->limit - least);
        if (legal->first > legal->last)
            legal->state = FIXED;
    }
}

/* A lower bound on the cost of any row with `n_changes` changes or more. */
double least_cost(const Search *s, int64_t n_changes) {
    int64_t wanted = n_changes - s->n_forced;
    double total = 0;
    for (int64_t rank = 0; rank < s->forest->n_features; rank++) {
        const Domain *legal = s->legal + s->by_min_cost[rank].index;
        if (legal->state == MOVED ||
            (legal->state == FREE && (wanted-- > 0 || legal->min_cost < 0)))
            total += legal->min_cost;
    }
    return wanted > 0 ? INFINITY : total;
}
