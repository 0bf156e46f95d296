/* The values that each cell is offered: all its legal ones if they are few, or else a sample. */
#include "menus.h"

/* A number gets a value past each threshold in its window, if there are no more than this many
 * times the values that would be listed. */
#define THRESHOLDS_A_VALUE 4
#define ON_GRID 1e-6 /* of a step */

typedef struct {
    const MenuRequest *r;
    int64_t row, j, n;
    double own, low, high, centre;
    Value *values;
} Cell;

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

/* The middle of a run comes first, then its quarters, and so on. The ends of a whole box come
 * before those, since a row that has no answer yet may need them. The ends of a narrower window
 * cost too much to join with other moves. */
static double coarse_to_fine(const Cell *c, int64_t place, int64_t count) {
    if (place == 0 || place == count - 1)
        return c->r->is_whole_box[c->row] ? 0 : (double)count;
    return (double)count / (double)(place & -place);
}

/* The fields change places until the repeats are gone, so that one sort serves both. */
static void offer(Cell *c, double code, double key) { c->values[c->n++] = (Value){key, code}; }

/* The nearest legal value on the far side of a threshold. A bin includes its high edge. */
static double past(const Cell *c, const double *edges, int64_t n_edges, int64_t at) {
    const MenuRequest *r = c->r;
    int way = edges[at] >= c->own ? 1 : -1;
    double gap = is_continuous(&r->legal, c->j) ? r->gaps[c->row] * r->costs.scale[c->j] : 0;
    if (at + way >= 0 && at + way < n_edges)
        gap = fmin(gap, fabs(edges[at + way] - edges[at]) / 2);
    double value = way > 0 ? nextafter(edges[at] + gap, INFINITY) : edges[at] - gap;
    if (r->tolerances[c->j] > 0) /* past it even if the move falls short */
        value = c->own + (value - c->own) / (1 - r->tolerances[c->j]);
    return in_box(r, c->row, c->j, value, way);
}

/* Each of the next three returns whether the cell needs no other values. */
static int offer_list(Cell *c) {
    const Lists *lists = &c->r->lists;
    const double *codes = lists->codes + lists->start[c->j];
    int64_t n = lists->start[c->j + 1] - lists->start[c->j], first = count_under(codes, n, c->low);
    int64_t count = count_under(codes, n, nextafter(c->high, INFINITY)) - first;
    if (count > c->r->most_listed && c->r->is_number[c->j])
        return 0;
    for (int64_t place = 0; place < count; place++)
        offer(c, codes[first + place], coarse_to_fine(c, place, count));
    return 1;
}

static int offer_thresholds(Cell *c) {
    const Lists *lists = &c->r->thresholds;
    const double *edges = lists->codes + lists->start[c->j];
    int64_t n = lists->start[c->j + 1] - lists->start[c->j], first = count_under(edges, n, c->low);
    int64_t count = count_under(edges, n, c->high) - first;
    int are_few = count <= THRESHOLDS_A_VALUE * c->r->most_listed;
    for (int64_t place = 0; are_few && place < count; place++)
        offer(c, past(c, edges, n, first + place), coarse_to_fine(c, place, count));
    offer(c, in_box(c->r, c->row, c->j, c->centre, 0), 0);
    return are_few && !c->r->needs_more[c->j];
}

static int offer_grid(Cell *c) {
    double step = c->r->legal.numerator[c->j] / c->r->legal.denominator[c->j];
    double least = ceil(c->low / step - ON_GRID), most = floor(c->high / step + ON_GRID);
    if (!(step > 0 && most - least < (double)c->r->most_listed))
        return 0;
    for (int64_t place = 0, count = (int64_t)fmax(most - least + 1, 0); place < count; place++)
        offer(c, in_box(c->r, c->row, c->j, (least + (double)place) * step, 0),
              coarse_to_fine(c, place, count));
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
              step ? coarse_to_fine(c, place, per_side + 1) : 0);
    }
}

int add_values(const MenuRequest *r, int64_t row, int64_t j, Growing *values) {
    int64_t cell = row * r->n_features + j, n_kept = 0;
    int64_t most = r->lists.start[j + 1] - r->lists.start[j] + r->most_listed + 2 * r->per_side +
                   2 + r->thresholds.start[j + 1] - r->thresholds.start[j];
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
