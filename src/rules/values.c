/* The values that each cell is offered: all its legal ones if they are few, or else a sample. */
#include "roots.h"

/* A number gets a value past each threshold in its window, if there are no more than this many
 * times the values that would be listed. */
#define THRESHOLDS_A_VALUE 4
/* A threshold's key is this many times the best gain over its own. A sample's keys run from 0 to
 * its size, so the thresholds that gain much come before most of them. */
#define BEST_GAIN_KEY 0.25
#define ON_GRID 1e-6      /* of a step */
#define SHORT_OF_END 1e-3 /* of the way there */

typedef struct {
    const MenuRequest *r;
    int64_t row, j, n;
    double own, low, high, centre;
    Value *values;
} Cell;

static inline int64_t length_of(const Lists *lists, int64_t j) {
    return lists->start[j + 1] - lists->start[j];
}

static inline int precedes(Value a, Value b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.code < b.code));
}

void sort_values(Value *values, int64_t n, Value *spare) {
    if (n < 2)
        return;
    int64_t half = n / 2, left = 0, right = half;
    sort_values(values, half, spare);
    sort_values(values + half, n - half, spare);
    if (!precedes(values[half], values[half - 1]))
        return;
    for (int64_t at = 0; at < half; at++)
        spare[at] = values[at];
    for (Value *out = values; left < half; out++) {
        int takes_right = right < n && precedes(values[right], spare[left]);
        *out = *(takes_right ? values + right : spare + left);
        right += takes_right, left += !takes_right;
    }
}

/* The middle of a run comes first, then its quarters, and so on. The ends of a window come last,
 * since they cost too much to join with other moves, unless they are the box's own. */
static double coarse_to_fine(int64_t place, int64_t count) {
    if (place == 0 || place == count - 1)
        return (double)count;
    return (double)count / (double)(place & -place);
}

static void offer(Cell *c, double code, double key) { c->values[c->n++] = (Value){code, key}; }

/* ---- Thresholds ---- */

/* How far past a threshold a continuous value stops, unless the next one is nearer. */
static double gap_of(const Cell *c, int64_t feature) {
    return c->r->gaps[c->row] * c->r->costs.scale[feature];
}

/* Offer a feature's level just past each of its thresholds from `low` to `high`, as seen from
 * `own`, in rising order. Returns whether the cell needs no other values. If it does, and the gains
 * are known, only the thresholds that gain are offered. Until `rank_by_gain`, their keys are minus
 * their gains. */
static int offer_levels(Cell *c, int64_t feature, double own, double low, double high) {
    const MenuRequest *r = c->r;
    const int64_t *start = r->thresholds.start;
    const double *edges = r->thresholds.codes + start[feature];
    int64_t n = length_of(&r->thresholds, feature), first = count_under(edges, n, low);
    int64_t count = count_under(edges, n, high) - first;
    int are_few = count <= THRESHOLDS_A_VALUE * r->most_listed;
    int are_enough = are_few && !r->needs_more[c->j], by_gain = r->rises && !are_enough;
    for (int64_t at = first; (are_few || by_gain) && at < first + count; at++) {
        int way = edges[at] >= own ? 1 : -1; /* a bin includes its high edge */
        double key = coarse_to_fine(at - first, count);
        double gap = is_continuous(&r->legal, feature) ? gap_of(c, feature) : 0;
        if (by_gain) {
            key = -way * r->rises[c->row * start[r->n_features] + start[feature] + at];
            if (!(key < 0))
                continue;
        }
        if (at + way >= 0 && at + way < n)
            gap = fmin(gap, fabs(edges[at + way] - edges[at]) / 2);
        offer(c, way > 0 ? nextafter(edges[at] + gap, INFINITY) : edges[at] - gap, key);
    }
    return are_enough;
}

static void rank_by_gain(Cell *c) {
    double least = 0;
    for (const Value *each = c->values; each < c->values + c->n; each++)
        least = fmin(least, each->key);
    for (Value *each = c->values; each < c->values + c->n; each++)
        if (each->key < 0)
            each->key = BEST_GAIN_KEY * least / each->key;
}

/* The nearest legal value from `code` on, which gets there even if the move falls short. */
static double past(const Cell *c, double code) {
    if (c->r->tolerances[c->j] > 0)
        code = c->own + (code - c->own) / (1 - c->r->tolerances[c->j]);
    return in_box(c->r, c->row, c->j, code, code > c->own ? 1 : -1);
}

/* Turn some levels of a derived feature into the codes at which it reaches them. Each root narrows
 * the brackets of the others. */
static void solve_levels(const Cell *c, const Line *line, const Boundary *derived, Value *levels,
                         int64_t n, Bracket bracket) {
    if (!n)
        return;
    int64_t half = n / 2, feature = derived->gap.column.feature;
    double level = levels[half].code, gap = gap_of(c, feature);
    if (!is_continuous(&c->r->legal, feature))
        level += gap; /* between the legal values on either side, to which the input is rounded */
    Bracket narrow = bracket;
    root_in(line, derived, &narrow, level, gap / 2);
    levels[half].code = past(c, narrow.far.code);
    Bracket nearer = {bracket.near, narrow.far}, further = {narrow.near, bracket.far};
    int rises = bracket.far.value > bracket.near.value;
    solve_levels(c, line, derived, levels, half, rises ? nearer : further);
    solve_levels(c, line, derived, levels + half + 1, n - half - 1, rises ? further : nearer);
}

/* The values that take a derived feature past each of its own thresholds, while its other inputs
 * are at their windows' centres. */
static void offer_crossings(Cell *c, const Line *line, const Formula *formula) {
    const MenuRequest *r = c->r;
    const Block *block = line->block;
    const Boundary derived = {*formula, .reads_derived = formula > block->derived};
    for (const int64_t *j = block->members; j < block->members + block->n_members; j++) {
        int64_t cell = c->row * r->n_features + *j;
        line->row[*j] = r->movable[cell] ? r->centre[cell] : line->own[*j];
    }
    Point start = point_at(line, &derived, clip(c->own, c->low, c->high));
    for (int side = 0; side < 2; side++) {
        Point end = point_at(line, &derived, side ? c->high : c->low);
        if (!isfinite(end.value)) /* as where it divides by a number whose box ends at 0 */
            end = point_at(line, &derived, end.code + SHORT_OF_END * (start.code - end.code));
        if (!isfinite(start.value + end.value))
            continue;
        int64_t first = c->n;
        offer_levels(c, formula->column.feature, start.value, fmin(start.value, end.value),
                     fmax(start.value, end.value));
        solve_levels(c, line, &derived, c->values + first, c->n - first, (Bracket){start, end});
    }
}

/* ---- A cell's values ---- */

/* Each of the next three returns whether the cell needs no other values. */
static int offer_list(Cell *c) {
    const Lists *lists = &c->r->lists;
    const double *codes = lists->codes + lists->start[c->j];
    int64_t n = lists->start[c->j + 1] - lists->start[c->j], first = count_under(codes, n, c->low);
    int64_t count = count_under(codes, n, nextafter(c->high, INFINITY)) - first;
    if (count > c->r->most_listed && c->r->is_number[c->j])
        return 0;
    for (int64_t place = 0; place < count; place++)
        offer(c, codes[first + place], coarse_to_fine(place, count));
    return 1;
}

static int offer_thresholds(Cell *c) {
    int are_enough = offer_levels(c, c->j, c->own, c->low, c->high);
    for (Value *level = c->values; level < c->values + c->n; level++)
        level->code = past(c, level->code);
    offer(c, in_box(c->r, c->row, c->j, c->centre, 0), 0);
    return are_enough;
}

static int offer_grid(Cell *c) {
    double step = c->r->legal.numerator[c->j] / c->r->legal.denominator[c->j];
    double least = ceil(c->low / step - ON_GRID), most = floor(c->high / step + ON_GRID);
    if (!(step > 0 && most - least < (double)c->r->most_listed))
        return 0;
    for (int64_t place = 0, count = (int64_t)fmax(most - least + 1, 0); place < count; place++)
        offer(c, in_box(c->r, c->row, c->j, (least + (double)place) * step, 0),
              coarse_to_fine(place, count));
    return 1;
}

/* So wide a window as the whole box is sampled most densely near its centre. */
static void offer_sample(Cell *c) {
    int64_t per_side = c->r->per_side;
    for (int64_t step = -per_side; step <= per_side; step++) {
        int64_t place = step < 0 ? -step : step;
        double share = (double)place / (double)per_side, end = step < 0 ? c->low : c->high;
        share *= c->r->is_whole_box[c->row] ? share : 1;
        double value = place == per_side ? end : c->centre + share * (end - c->centre);
        offer(c, in_box(c->r, c->row, c->j, value, 0),
              step ? coarse_to_fine(place, per_side + 1) : 0);
    }
}

/* A move that gains much for its cost goes as far as it may. */
static void rank_ends_first(Cell *c) {
    int64_t cell = c->row * c->r->n_features + c->j;
    for (Value *each = c->values; each < c->values + c->n; each++)
        if (each->code == c->r->lower[cell] || each->code == c->r->upper[cell])
            each->key = 0;
}

int add_values(const MenuRequest *r, int64_t row, const Line *line, Growing *values) {
    int64_t j = line->feature, cell = row * r->n_features + j, n_kept = 0;
    int64_t n_derived = line->block ? line->block->n_derived : 0;
    int64_t most = length_of(&r->lists, j) + length_of(&r->thresholds, j) + r->most_listed +
                   2 * r->per_side + 2;
    for (int64_t k = 0; k < n_derived; k++)
        most += 2 * length_of(&r->thresholds, line->block->derived[k].column.feature);
    Cell c = {r,
              row,
              j,
              0,
              r->costs.own[cell],
              r->low[cell],
              r->high[cell],
              r->centre[cell],
              room_for(values, 2 * most)};
    if (!c.values)
        return -1;
    int is_whole = (r->lists.is_listed[j] && offer_list(&c)) ||
                   (r->thresholds.is_listed[j] && offer_thresholds(&c)) || offer_grid(&c);
    if (!is_whole)
        offer_sample(&c);
    for (int64_t k = 0; !is_whole && k < n_derived; k++)
        if (length_of(&r->thresholds, line->block->derived[k].column.feature))
            offer_crossings(&c, line, line->block->derived + k);
    if (r->rises)
        rank_by_gain(&c);
    else
        rank_ends_first(&c);
    /* The fields change places until the repeats are gone, so that one sort serves both. */
    for (int64_t at = 0; at < c.n; at++)
        c.values[at] = (Value){c.values[at].key, c.values[at].code};
    sort_values(c.values, c.n, c.values + most);
    double last = NAN;
    for (int64_t at = 0; at < c.n; at++) {
        Value value = {c.values[at].key, c.values[at].code};
        if (value.code != last && value.code != c.own)
            c.values[n_kept++] = value;
        last = value.code;
    }
    sort_values(c.values, n_kept, c.values + most);
    values->n += n_kept;
    return !is_whole;
}
