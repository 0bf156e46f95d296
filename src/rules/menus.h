/* Each row's menus: the legal joint moves of each block of features, and what they cost.
 *
 * values.c gives each cell the values that it is offered. menus.c joins them one feature at a time,
 * and each relation prunes the moves as soon as it can. */
#ifndef SCFE_MENUS_H
#define SCFE_MENUS_H

#include <stdlib.h>

#include "formula.h"

/* An array that grows. */
typedef struct {
    char *items;
    int64_t n, capacity, item_size;
} Growing;

/* Room for `count` more items, or NULL if memory ran out. The caller then raises `n`. */
static inline void *room_for(Growing *array, int64_t count) {
    if (!array->items || array->n + count > array->capacity) {
        int64_t capacity = 2 * (array->n + count) + 16;
        char *items = realloc(array->items, (size_t)(capacity * array->item_size));
        if (!items)
            return NULL;
        array->items = items, array->capacity = capacity;
    }
    return array->items + array->n * array->item_size;
}

/* As `SeparableCosts` in scfe/_search/separable.py. */
typedef struct {
    int64_t n_features;
    const double *own, *scale; /* the rows' codes, and one for each feature */
    const uint8_t *is_category;
    const double *terms; /* for each cell, the `MoveCost` of src/trees/forest.h */
    Lists choices;
    const double *choice_costs; /* rows x all the choices */
    double power;
} Costs;

/* A change of level counts as 1, and so does filling a cell. */
static inline double delta_of(const Costs *c, int64_t row, int64_t j, double code) {
    double own = c->own[row * c->n_features + j], delta = (code - own) / c->scale[j];
    return c->is_category[j] || isnan(delta) ? codes_differ(own, code) : delta;
}

static inline double size_of(const Costs *c, double delta) {
    return c->power == 0 ? 1 : c->power == 1 ? fabs(delta) : pow(fabs(delta), c->power);
}

static inline double cost_of(const Costs *c, int64_t row, int64_t j, double code) {
    const double *terms = c->terms + 4 * (row * c->n_features + j);
    double delta = delta_of(c, row, j, code);
    if (delta == 0)
        return 0;
    double cost = (terms[0] * delta + terms[1]) * delta + (terms[3] + terms[2] * size_of(c, delta));
    if (c->is_category[j]) {
        int64_t first = c->choices.start[j], n = c->choices.start[j + 1] - first;
        int64_t at = count_under(c->choices.codes + first, n, code);
        cost += at < n ? c->choice_costs[row * c->choices.start[c->n_features] + first + at] : 0;
    }
    return cost;
}

/* Where it is 0, a rule starts or stops holding. The best move often ends there. */
typedef struct {
    Formula gap;
    int is_straight; /* in its step's feature */
    int reads_derived;
} Boundary;

/* One feature of a block, and the relations that are due once it and the earlier ones are set. */
typedef struct {
    int64_t feature, n_due, n_boundaries;
    const Formula *due;
    const Boundary *boundaries;
} BlockStep;

/* Features that relations join. `members` are those that can change, derived or not. */
typedef struct {
    int64_t n_steps, n_members, n_derived, n_always;
    const BlockStep *steps;
    const int64_t *members;
    const Formula *derived, *always; /* the second bind even if the block stays */
} Block;

/* `build_menus` in scfe/_search/exact/menus.py describes these. */
typedef struct {
    int64_t n_rows, n_features, n_related, n_blocks, max_changes, longest_formula;
    const Block *related;
    const int64_t *block_of; /* of a feature that is alone, and otherwise −1 */
    Legal legal;
    Costs costs;
    const double *room; /* for each row, as are the next two */
    const double *gaps; /* past a threshold, in scaled units */
    const uint8_t *is_whole_box;
    const double *lower, *upper, *low, *high, *centre; /* rows x features, as are the next two */
    const uint8_t *movable, *forced;
    Lists lists, thresholds;
    const double *rises; /* rows x thresholds, or NULL */
    const uint8_t *is_number, *needs_more;
    const double *tolerances; /* for each feature */
    int64_t most_listed, per_side, listed_size, sampled_size;
} MenuRequest;

typedef struct {
    Growing rows, blocks, n_entries; /* of each option */
    Growing features, codes;         /* of each entry */
    uint8_t *forced;                 /* rows x blocks, which start at 0, as do the next */
    uint8_t *is_sampled;             /* rows x features */
} MenuResult;

/* A row in which one feature of a block moves. `room` is a formula's scratch. */
typedef struct {
    const Block *block;
    int64_t feature;
    const double *own;
    double *row, *room;
} Line;

/* A cell's value, and a key. A thinned menu keeps the values of low keys. */
typedef struct {
    double code, key;
} Value;

/* As `snap`, in a cell's box. */
static inline double in_box(const MenuRequest *r, int64_t row, int64_t j, double value,
                            double way) {
    int64_t cell = row * r->n_features + j;
    return snap(&r->legal, j, value, r->lower[cell], r->upper[cell], way);
}

/* A stable sort by `key` and then by `code`. `spare` has room for half of them. */
void sort_values(Value *values, int64_t n, Value *spare);

/* Add the values of the line's cell. Without a block, they follow no derived feature. Returns 1 if
 * they are only a sample, and −1 if memory ran out. */
int add_values(const MenuRequest *r, int64_t row, const Line *line, Growing *values);

/* Returns 0 if memory ran out. The caller frees the result's arrays in any case. */
int build_menus(const MenuRequest *request, MenuResult *result);

#endif
