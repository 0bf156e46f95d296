/* The formulas of rules and derived columns, on one row of codes at a time.
 *
 * A condition's value is 1, 0 or `UNDEFINED`, which is what a division by zero leads to. `and` is
 * then the minimum and `or` the maximum, so `b == 0 or a / b < 5` is true where b is 0. A number is
 * NaN where it is undefined. */
#ifndef SCFE_FORMULA_H
#define SCFE_FORMULA_H

#include "legal.h"

#define UNDEFINED 0.5

/* scfe/_rules/program.py has the same list. */
typedef enum {
    /* No operand. */
    OP_CONSTANT, /* numbers[detail] */
    OP_OLD,      /* the cell of feature `size`. It excuses a rule if it is missing and `detail` */
    OP_NEW,
    OP_SEEN, /* whether the formula's features hold one of `size` sorted rows, from numbers[detail]
              */
    /* One operand. */
    OP_NEGATE,
    OP_ABS,
    OP_TRUNC,
    OP_LOG,
    OP_EXP,
    OP_ROUND, /* to `detail` digits */
    OP_MISSING,
    OP_NOT,
    OP_COUNT,  /* a condition as 0 or 1 */
    OP_LOOKUP, /* a level's number, among `size` from numbers[detail] */
    OP_IN,     /* whether it is among those */
    /* Two operands. */
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_POWER,
    OP_MIN,
    OP_MAX,
    OP_LARGER, /* the greater size, or the one that is not NaN */
    /* These leave room for rounding, in proportion to step `detail`'s value unless that is −1. */
    OP_LESS,
    OP_AT_MOST,
    OP_EQUAL,
    N_OPERATIONS
} Operation;

/* `first` and `second` are earlier steps. It `varies` if it depends on some new cell. */
typedef struct {
    int64_t operation, first, second, detail, size, varies;
} Step;

/* What a derived feature's column can hold. */
typedef struct {
    int64_t feature; /* −1 for a formula that derives none */
    int64_t bits, is_whole;
    double least, most;
    const double *levels, *choices;
    int64_t n_levels, n_choices; /* −1 for a number, and for any value */
} Column;

/* Its value is that of its last step. */
typedef struct {
    const Step *steps;
    const double *numbers;
    const int64_t *features; /* that it reads */
    int64_t n_steps, n_features;
    int always; /* as a rule: whether it binds even where none of those changes */
    Column column;
} Formula;

typedef struct {
    double least, most;
    int reads_missing;
} Span;

/* `room` is scratch space, with an entry for each step. */
double evaluate(const Formula *f, const double *old, const double *now, double *room);

/* Whether it reads a missing cell, other than one that it asks about. */
int reads_missing(const Formula *f, const double *old, const double *now);

/* Bounds on its value while each new cell lies between its `low` and its `high`. */
Span span_of(const Formula *f, const double *old, const double *low, const double *high,
             Span *room);

/* Whether a rule passes, given its value. A missing cell may excuse it. */
int passes(const Formula *f, double truth, const double *old, const double *now);

/* Whether a rule binds and fails, or a derived cell is not what `follow` gives. */
int is_broken(const Formula *f, const double *old, const double *now, double *room);

/* A derived value as a code, or NaN if the column cannot hold it. */
double held_in(const Column *column, double value);

/* Set `code` to the derived cell's new one. Returns 0 if it has no legal one, and keeps its own. */
int follow(const Formula *f, const double *old, const double *now, double *room, double *code);

/* Set the derived cell's `low` and `high` to the ends that the other cells allow. */
void enter_span(const Formula *f, const double *old, double *low, double *high, Span *room);

#endif
