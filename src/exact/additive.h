/* A lower bound on the cost of making one shortfall negative, where it is a sum over features. */
#ifndef SCFE_ADDITIVE_H
#define SCFE_ADDITIVE_H

#include <stdint.h>

/* From code `low` to code `high`, a feature adds intercept + slope * code to the shortfall. A level
 * is a piece of one code. A feature's pieces cover all its legal values. */
typedef struct {
    double low, high, intercept, slope;
} Piece;

/* A move of δ = (new − own) / scale costs square * δ² + price * |δ|^power. A category has a scale
 * of 0, and its δ is 1. A step of 0 is no grid. */
typedef struct {
    double scale, square, step;
} AdditiveFeature;

typedef struct {
    int64_t n_rows, n_features, max_changes;
    int64_t budget; /* for each row, in pieces looked at */
    double price, power;
    const AdditiveFeature *features;
    const int64_t *piece_start; /* of each feature's, and then their count */
    const Piece *pieces;
    /* These are (rows, features). `own_effect` is what each cell adds to the shortfall now. */
    const double *own, *own_effect, *lower, *upper;
    const uint8_t *movable, *forced;
    const double *need;  /* how far each row's shortfall must fall */
    const double *limit; /* no higher bound is of use */
} AdditiveProblem;

/* `bounds` gets −inf where the budget ran out. `codes` is (rows, features), and is written only for
 * a row that can meet its need under its limit. Returns 0 if memory ran out. */
int additive_bounds(const AdditiveProblem *problem, double *bounds, double *codes);

#endif
