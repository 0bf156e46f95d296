/* Whether a model meets its goal all over a box of rows, and how far such a box can grow. */
#ifndef SCFE_BOXES_H
#define SCFE_BOXES_H

#include <math.h>

#include "../exact/exact.h"

/* With `end_start`, each row's box is known to hold, and its ends move in turn as far toward their
 * limits as it still does. Without, `holds` is filled in. Either way, a row whose `holds` is 0 at
 * the start is left alone. */
typedef struct {
    int64_t n_rows, n_features, budget; /* the parts into which one box may be cut */
    double *lower, *upper;              /* n_rows x n_features */
    uint8_t *holds;
    const int64_t *end_start, *end_feature;
    const double *end_limit;
    /* An end stops at its limit, or on a feature's choices if it has any, or else on its grid. */
    const double *numerator, *denominator;
    const int64_t *choice_start;
    const double *choices;
} Boxes;

/* How each feature moves a network's first sums: along a slope, and along a table that is straight
 * between its knots and level beyond them. */
typedef struct {
    const double *codes;  /* n_rows x n_features: where the network's `sums` are taken */
    const double *slopes; /* n_features x units */
    const int64_t *knot_start;
    const double *knots, *effects; /* one effect on each unit for each knot */
    const double *required;        /* n_rows: the least margin that counts */
} FirstLayer;

/* Both return 0 if memory ran out. `codes` are those of the rows whose bins are `own`. */
int network_boxes(const DenseNetwork *network, const FirstLayer *first, const Boxes *boxes);
int forest_boxes(const BinnedRows *rows, const double *codes, double required, const Boxes *boxes);

/* How many of the rising `values` are under `value`. */
static inline int64_t count_under(const double *values, int64_t n, double value) {
    int64_t low = 0;
    while (low < n) {
        const int64_t middle = (low + n) / 2;
        if (values[middle] < value)
            low = middle + 1;
        else
            n = middle;
    }
    return low;
}

/* The last legal value that an end meets as it moves `way`, +1 or -1, up to `value`. */
static inline double last_legal(const Boxes *boxes, int64_t feature, double value, int way) {
    const double *choices = boxes->choices + boxes->choice_start[feature];
    const int64_t n = boxes->choice_start[feature + 1] - boxes->choice_start[feature];
    if (n) {
        const int64_t at = count_under(choices, n, value);
        if (at < n && (way < 0 || choices[at] == value))
            return choices[at];
        return way > 0 && at ? choices[at - 1] : -way * INFINITY;
    }
    const double numerator = boxes->numerator[feature], denominator = boxes->denominator[feature];
    if (numerator == 0)
        return value;
    double count = rint(value * denominator / numerator);
    if (way * (count * numerator / denominator - value) > 0)
        count -= way;
    return count * numerator / denominator;
}

/* The end that moves toward `limit`, and in `way` its direction, which is 0 if it is there. */
static inline double *moving_end(const Boxes *boxes, int64_t row, int64_t end, int *way) {
    const int64_t cell = row * boxes->n_features + boxes->end_feature[end];
    const double limit = boxes->end_limit[end];
    *way = limit > boxes->upper[cell] ? 1 : limit < boxes->lower[cell] ? -1 : 0;
    return (*way > 0 ? boxes->upper : boxes->lower) + cell;
}

/* Move an end, given that its box holds as far as `reach`. */
static inline void move_end(const Boxes *boxes, int64_t end, double *value, int way, double reach) {
    if (way * (reach - boxes->end_limit[end]) >= 0)
        reach = boxes->end_limit[end];
    else
        reach = last_legal(boxes, boxes->end_feature[end], reach, way);
    if (way * (reach - *value) > 0)
        *value = reach;
}

#endif
