/* The best legal value in each cell for one row, and what it costs. */
#include "search.h"

typedef struct {
    Axis axis;
    Tariff tariff;
    double own, lower, upper;
} Mover;

static inline double raised(double length, double power) {
    if (power == 0 || power == 1)
        return power == 0 ? 1 : length;
    return power == 0.5 ? sqrt(length) : cbrt(length * length);
}

/* Let `code` stand for its cell, if it is a change and the cheapest so far. */
static inline void quote(Search *s, const Mover *mover, int64_t cell, double code, double extra) {
    const Tariff *tariff = &mover->tariff;
    double move = mover->axis.scale > 0 ? (code - mover->own) / mover->axis.scale : 1;
    double size = raised(fabs(move), s->batch->power);
    double cost = (tariff->square * move + tariff->slope) * move + tariff->weight * size;
    cost += tariff->fee + extra;
    if (code != mover->own && size <= s->batch->radius && cost < s->cost[cell]) {
        s->code[cell] = code;
        s->cost[cell] = cost;
        s->size[cell] = size;
    }
}

static inline double clamp(double value, double low, double high) {
    return lower_of(higher_of(value, low), high);
}

/* The move at which the tariff has its minimum away from 0, or 0 if it has none. */
static double ideal_move(const Tariff *tariff, double power) {
    double pull = fabs(tariff->slope), length = pull / (2 * tariff->square);
    for (int round = 0; round < 8 && power > 0 && length > 0; round++) {
        double drag = tariff->weight * power * raised(length, power) / length;
        length = (pull - drag) / (2 * tariff->square);
    }
    return length > 0 ? copysign(length, -tariff->slope) : 0;
}

/* Dividing last gives the double nearest to the decimal: 0.51, not 51 * 0.01. */
static inline double grid_value(const Axis *axis, double count) {
    return count * axis->numerator / axis->denominator;
}

static void quote_on_grid(Search *s, const Mover *mover, int64_t cell, double ideal) {
    const Axis *axis = &mover->axis;
    double density = axis->denominator / axis->numerator;
    double low = s->forest->cell_low[cell], high = s->forest->cell_high[cell];
    double first = rint(higher_of(low, mover->lower) * density);
    double last = rint(lower_of(high, mover->upper) * density);
    first += grid_value(axis, first) < low;
    last -= grid_value(axis, last) > high;
    if (first > last)
        return;
    double counts[] = {floor(ideal * density), ceil(ideal * density), rint(mover->own * density)};
    for (int i = 0; i < 3; i++) {
        double code = grid_value(axis, clamp(counts[i], first, last));
        quote(s, mover, cell, clamp(code, mover->lower, mover->upper), 0);
    }
}

static void quote_numbers(Search *s, const Mover *mover, int64_t start, int64_t end) {
    double ideal = mover->own + mover->axis.scale * ideal_move(&mover->tariff, s->batch->power);
    for (int64_t cell = start; cell < end; cell++) {
        double low = higher_of(s->forest->cell_low[cell], mover->lower);
        double high = lower_of(s->forest->cell_high[cell], mover->upper);
        if (low > high)
            continue;
        if (mover->axis.numerator > 0) {
            quote_on_grid(s, mover, cell, ideal);
            continue;
        }
        quote(s, mover, cell, clamp(mover->own, low, high), 0);
        if (ideal != mover->own)
            quote(s, mover, cell, clamp(ideal, low, high), 0);
    }
}

static void quote_feature(Search *s, int64_t row, int64_t feature) {
    const Batch *batch = s->batch;
    int64_t d = s->forest->n_features, at = row * d + feature;
    Mover mover = {batch->axes[feature], batch->tariffs[at], batch->codes[at], batch->lower[at],
                   batch->upper[at]};
    int64_t start = batch->choice_start[feature], end = batch->choice_start[feature + 1];
    if (start == end)
        quote_numbers(s, &mover, s->forest->cell_start[feature],
                      s->forest->cell_start[feature + 1]);
    for (int64_t choice = start; choice < end; choice++) {
        double code = batch->choice_code[choice];
        if (code >= mover.lower && code <= mover.upper)
            quote(s, &mover, batch->choice_cell[choice], code,
                  batch->choice_cost[row * batch->choice_start[d] + choice]);
    }
}

/* Fill in the running minima, and return the cheapest cell. */
static int64_t accumulate(Search *s, int64_t start, int64_t end) {
    int64_t cheapest = start;
    double least = INFINITY;
    for (int64_t cell = start; cell < end; cell++) {
        if (s->cost[cell] < least)
            cheapest = cell;
        s->least_to[cell] = least = lower_of(least, s->cost[cell]);
    }
    least = INFINITY;
    for (int64_t cell = end - 1; cell >= start; cell--)
        s->least_from[cell] = least = lower_of(least, s->cost[cell]);
    return cheapest;
}

static void trim(const Search *s, Domain *domain, double limit) {
    while (domain->first <= domain->last && s->cost[domain->first] >= limit)
        domain->first++;
    while (domain->first <= domain->last && s->cost[domain->last] >= limit)
        domain->last--;
}

/* Returns 0 if a feature that must change has nowhere to go. */
int price_row(Search *s, int64_t row) {
    int64_t d = s->forest->n_features;
    s->n_forced = 0;
    for (int64_t feature = 0; feature < d; feature++) {
        int64_t start = s->forest->cell_start[feature], end = s->forest->cell_start[feature + 1];
        Domain *legal = s->legal + feature;
        *legal = (Domain){start, end - 1, INFINITY, s->batch->freedom[row * d + feature]};
        for (int64_t cell = start; cell < end; cell++)
            s->cost[cell] = INFINITY;
        if (legal->state != FIXED) {
            quote_feature(s, row, feature);
            s->best_cell[feature] = accumulate(s, start, end);
            legal->price = s->least_from[start];
        }
        trim(s, legal, INFINITY);
        if (legal->first > legal->last) {
            if (legal->state == MOVED)
                return 0;
            legal->state = FIXED;
        }
        s->n_forced += legal->state == MOVED;
        s->by_price[feature] = (Ranked){legal->price, feature};
    }
    sort_ranked(s->by_price, d);
    s->work += s->forest->cell_start[d];
    return 1;
}

/* Narrow the legal moves to those that could be part of a row under the limit. */
void drop_dear_cells(Search *s) {
    double least = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        const Domain *legal = s->legal + feature;
        if (legal->state == MOVED || (legal->state == FREE && legal->price < 0))
            least += legal->price;
    }
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        Domain *legal = s->legal + feature;
        if (legal->state != FREE || legal->price < 0)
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
        const Domain *legal = s->legal + s->by_price[rank].index;
        if (legal->state == MOVED || (legal->state == FREE && (wanted-- > 0 || legal->price < 0)))
            total += legal->price;
    }
    return wanted > 0 ? INFINITY : total;
}
