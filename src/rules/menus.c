#include <string.h>

#include "roots.h"

#define THINNING_STEPS 8 /* of bisection. More fills a menu more exactly to its size */
/* A menu may outgrow its size, by values on boundaries, this many times over its count of steps. */
#define MOVES_AND_STEPS 48
#define INSIDE 1e-11 /* as in scfe/_rules/intervals.py */

/* A joint move of the features that have been set so far. */
typedef struct {
    /* The product of its values' places in their runs. A thinned menu keeps the lowest. */
    double rank;
    double cost;
    int64_t n_changes;
    double codes[]; /* of the block's members */
} Move;

typedef struct {
    const MenuRequest *r;
    MenuResult *result;
    int64_t row;
    const double *own;
    double *now, *probe, *room; /* a move as a whole row, another row, and a formula's scratch */
    uint8_t *is_sampled;
    const Block *block;
    Growing values, moves, next;
    int failed;
} Builder;

static inline Move *move_at(const Growing *moves, int64_t at) {
    return (Move *)(moves->items + at * moves->item_size);
}

static void load(const Builder *b, const Move *move, double *row) {
    for (int64_t k = 0; k < b->block->n_members; k++)
        row[b->block->members[k]] = move->codes[k];
}

static void mark_sampled(Builder *b) {
    for (int64_t k = 0; k < b->block->n_steps; k++)
        b->is_sampled[b->block->steps[k].feature] = 1;
}

static int64_t list_values(Builder *b, int64_t j, const Block *block) {
    b->values.n = 0;
    if (b->r->movable[b->row * b->r->n_features + j]) {
        Line line = {block, j, b->own, b->probe, b->room};
        int outcome = add_values(b->r, b->row, &line, &b->values);
        b->failed |= outcome < 0;
        b->is_sampled[j] |= outcome > 0;
    }
    return b->values.n;
}

/* Add an option whose entries are the cells among `features` in which `codes` are not the row's. */
static void add_option(Builder *b, int64_t number, const int64_t *features, const double *codes,
                       int64_t n) {
    MenuResult *out = b->result;
    int64_t *row = room_for(&out->rows, 1), *block = room_for(&out->blocks, 1);
    int64_t *n_entries = room_for(&out->n_entries, 1), *changed = room_for(&out->features, n);
    double *new_codes = room_for(&out->codes, n);
    if ((b->failed |= !(row && block && n_entries && changed && new_codes)))
        return;
    int64_t count = 0;
    for (int64_t k = 0; k < n; k++) {
        changed[count] = features[k], new_codes[count] = codes[k];
        count += codes_differ(b->own[features[k]], codes[k]);
    }
    *row = b->row, *block = number, *n_entries = count;
    out->rows.n++, out->blocks.n++, out->n_entries.n++;
    out->features.n += count, out->codes.n += count;
}

/* ---- One step of a block ---- */

/* Keep `parent`, which is in `now`, with one more cell set, if that is affordable and legal. Place
 * 0 is the cell's own value. */
static void extend(Builder *b, const BlockStep *step, const Move *parent, double code,
                   int64_t place) {
    int64_t j = step->feature;
    double cost = parent->cost + (place ? fmax(cost_of(&b->r->costs, b->row, j, code), 0) : 0);
    int is_useful =
        place ? codes_differ(b->own[j], code) : !b->r->forced[b->row * b->r->n_features + j];
    if (!is_useful || !(cost <= b->r->room[b->row]))
        return;
    b->now[j] = code;
    for (const Formula *due = step->due; due < step->due + step->n_due; due++) {
        int64_t derived = due->column.feature;
        if (derived < 0 ? is_broken(due, b->own, b->now, b->room)
                        : !follow(due, b->own, b->now, b->room, b->now + derived))
            return;
    }
    Move *move = room_for(&b->next, 1);
    if ((b->failed |= !move))
        return;
    move->rank = parent->rank * (double)(place + 1), move->cost = cost;
    move->n_changes = parent->n_changes + (place > 0);
    for (int64_t k = 0; k < b->block->n_members; k++)
        move->codes[k] = b->now[b->block->members[k]];
    b->next.n++;
}

/* Which side of a boundary is legal depends on the rule around it, so both are offered. */
static void extend_to_boundaries(Builder *b, const BlockStep *step, const Move *parent) {
    const MenuRequest *r = b->r;
    int64_t j = step->feature, cell = b->row * r->n_features + j;
    int takes_any = is_continuous(&r->legal, j);
    double centre = r->centre[cell], ends[] = {r->low[cell], r->high[cell]};
    Line line = {b->block, j, b->own, b->probe, b->room};
    load(b, parent, b->probe);
    for (int64_t k = 0; k < step->n_boundaries; k++) {
        const Boundary *boundary = step->boundaries + k;
        Point start = point_at(&line, boundary, centre);
        for (int side = 0; side < 2; side++) {
            Bracket bracket = {start, point_at(&line, boundary, ends[side])};
            if (!have_opposite_signs(start.value, bracket.far.value))
                continue;
            double root = without_noise(root_in(&line, boundary, &bracket, 0, 0), 0);
            double inset = takes_any ? INSIDE * (fabs(root) + r->costs.scale[j]) : 0;
            for (int way = -1; way <= 1; way += takes_any ? 1 : 2)
                extend(b, step, parent, in_box(r, b->row, j, root + way * inset, way), 1);
        }
    }
}

/* How many of `n_values` a move takes, where no rank may pass `limit`. */
static inline int64_t count_taken(const Builder *b, const Move *move, int64_t n_values,
                                  double limit) {
    if (move->n_changes >= b->r->max_changes)
        return 0;
    double places = limit / move->rank - 1;
    return places >= (double)n_values ? n_values : places > 0 ? (int64_t)places : 0;
}

static int64_t total_taken(const Builder *b, int64_t n_values, double limit) {
    int64_t total = 0;
    for (int64_t at = 0; at < b->moves.n; at++)
        total += count_taken(b, move_at(&b->moves, at), n_values, limit);
    return total;
}

/* The limit on ranks that leaves at most `most` new moves. That is a sparse grid: a feature is
 * sampled finely where the others stay, or take one of their first values. */
static double rank_limit(Builder *b, int64_t n_values, int64_t most) {
    if (total_taken(b, n_values, INFINITY) <= most)
        return INFINITY;
    mark_sampled(b);
    double low = 1, high = log2((double)most) + 4;
    for (int turn = 0; turn < THINNING_STEPS; turn++) {
        double middle = (low + high) / 2;
        *(total_taken(b, n_values, exp2(middle)) <= most ? &low : &high) = middle;
    }
    return exp2(low);
}

/* Keep the `most` moves of lowest rank, and then cost. */
static void cut_down(Builder *b, int64_t most) {
    int64_t n = b->moves.n, n_kept = 0, n_ties = 0;
    b->values.n = 0;
    Value *keys = room_for(&b->values, 2 * n);
    if ((b->failed |= !keys))
        return;
    for (int64_t at = 0; at < n; at++)
        keys[at] = (Value){move_at(&b->moves, at)->cost, move_at(&b->moves, at)->rank};
    sort_values(keys, n, keys + n);
    Value last = keys[most - 1];
    while (n_ties < most && keys[most - 1 - n_ties].key == last.key &&
           keys[most - 1 - n_ties].code == last.code)
        n_ties++;
    for (int64_t at = 0; at < n; at++) {
        const Move *move = move_at(&b->moves, at);
        int is_tied = move->rank == last.key && move->cost == last.code;
        if (move->rank < last.key || (move->rank == last.key && move->cost < last.code) ||
            (is_tied && n_ties-- > 0))
            memmove(move_at(&b->moves, n_kept++), move, (size_t)b->moves.item_size);
    }
    b->moves.n = n_kept;
    mark_sampled(b);
}

/* Each move, with each value of one more feature. */
static void take_step(Builder *b, const BlockStep *step, int64_t most) {
    int64_t j = step->feature, n_values = list_values(b, j, b->block);
    double limit = rank_limit(b, n_values, most);
    int has_gaps =
        b->is_sampled[j] && b->r->is_number[j] && b->r->movable[b->row * b->r->n_features + j];
    const Value *values = (const Value *)b->values.items;
    b->next.n = 0;
    for (int64_t at = 0; at < b->moves.n && !b->failed; at++) {
        const Move *parent = move_at(&b->moves, at);
        load(b, parent, b->now);
        extend(b, step, parent, b->own[j], 0);
        for (int64_t k = 0, n = count_taken(b, parent, n_values, limit); k < n; k++)
            extend(b, step, parent, values[k].code, k + 1);
        if (has_gaps && parent->n_changes < b->r->max_changes)
            extend_to_boundaries(b, step, parent);
    }
    Growing done = b->next;
    b->next = b->moves, b->moves = done;
    int64_t growth = MOVES_AND_STEPS / b->block->n_steps,
            most_kept = most * (growth > 2 ? growth : 2);
    if (b->moves.n > most_kept)
        cut_down(b, most_kept);
}

/* ---- One row ---- */

static int breaks_decision(Builder *b, const double *now) {
    for (int64_t k = 0; k < b->block->n_always; k++)
        if (is_broken(b->block->always + k, b->own, now, b->room))
            return 1;
    return 0;
}

static void add_block(Builder *b, int64_t number) {
    const MenuRequest *r = b->r;
    const Block *block = b->block = r->related + number;
    int is_forced = breaks_decision(b, b->own), may_move = 0, is_sampled = 0;
    for (int64_t k = 0; k < block->n_steps; k++) {
        int64_t j = block->steps[k].feature;
        is_forced |= r->forced[b->row * r->n_features + j];
        may_move |= r->movable[b->row * r->n_features + j];
        list_values(b, j, NULL);
        is_sampled |= b->is_sampled[j];
    }
    b->result->forced[b->row * r->n_blocks + number] = (uint8_t)is_forced;
    b->moves.n = 0;
    Move *still = room_for(&b->moves, 1);
    if (!may_move || (b->failed |= !still))
        return;
    still->rank = 1, still->cost = 0, still->n_changes = 0, b->moves.n = 1;
    for (int64_t k = 0; k < block->n_members; k++)
        still->codes[k] = b->own[block->members[k]];
    memcpy(b->now, b->own, (size_t)r->n_features * sizeof(double));
    memcpy(b->probe, b->own, (size_t)r->n_features * sizeof(double));
    for (int64_t k = 0; k < block->n_steps; k++)
        take_step(b, block->steps + k, is_sampled ? r->sampled_size : r->listed_size);
    for (int64_t at = 0; at < b->moves.n; at++) {
        const Move *move = move_at(&b->moves, at);
        load(b, move, b->now);
        if (move->n_changes && !breaks_decision(b, b->now))
            add_option(b, number, block->members, move->codes, block->n_members);
    }
}

static void add_row(Builder *b) {
    const MenuRequest *r = b->r;
    b->own = r->costs.own + b->row * r->n_features;
    b->is_sampled = b->result->is_sampled + b->row * r->n_features;
    for (int64_t j = 0; j < r->n_features; j++) {
        if (r->block_of[j] < 0)
            continue;
        b->result->forced[b->row * r->n_blocks + r->block_of[j]] =
            r->forced[b->row * r->n_features + j];
        for (int64_t k = 0, n = list_values(b, j, NULL); k < n; k++)
            add_option(b, r->block_of[j], &j, &((const Value *)b->values.items)[k].code, 1);
    }
    for (int64_t number = 0; number < r->n_related; number++)
        add_block(b, number);
}

int build_menus(const MenuRequest *r, MenuResult *result) {
    int64_t widest = 0;
    for (const Block *block = r->related; block < r->related + r->n_related; block++)
        widest = block->n_members > widest ? block->n_members : widest;
    Builder b = {.r = r, .result = result, .values.item_size = sizeof(Value)};
    b.moves.item_size = b.next.item_size = (int64_t)sizeof(Move) + widest * (int64_t)sizeof(double);
    b.now = malloc((size_t)(2 * r->n_features + r->longest_formula + 1) * sizeof(double));
    if (!b.now)
        return 0;
    b.probe = b.now + r->n_features, b.room = b.probe + r->n_features;
    for (; b.row < r->n_rows && !b.failed; b.row++)
        add_row(&b);
    free(b.now), free(b.values.items), free(b.moves.items), free(b.next.items);
    return !b.failed;
}
