/* Where a formula reaches a level, as one feature of a row moves. */
#ifndef SCFE_ROOTS_H
#define SCFE_ROOTS_H

#include "menus.h"

/* Of regula falsi. A smooth formula needs few of them, and one that is rounded needs them all. */
#define ROOT_STEPS 16

typedef struct {
    double code, value;
} Point;

/* Two points whose values lie on either side of a level. */
typedef struct {
    Point near, far;
} Bracket;

static inline Point point_at(const Line *line, const Boundary *boundary, double code) {
    line->row[line->feature] = code;
    for (int64_t k = 0; boundary->reads_derived && k < line->block->n_derived; k++) {
        const Formula *derived = line->block->derived + k;
        line->row[derived->column.feature] = evaluate(derived, line->own, line->row, line->room);
    }
    return (Point){code, evaluate(&boundary->gap, line->own, line->row, line->room)};
}

static inline int have_opposite_signs(double a, double b) {
    return (a < 0 && b > 0) || (a > 0 && b < 0);
}

/* The code whose value is `level`, to within `error`. The bracket closes in on it. */
static inline double root_in(const Line *line, const Boundary *boundary, Bracket *bracket,
                             double level, double error) {
    Point *ends[] = {&bracket->near, &bracket->far};
    double gaps[] = {bracket->near.value - level, bracket->far.value - level};
    for (int left = boundary->is_straight && !boundary->reads_derived ? 1 : ROOT_STEPS;;) {
        double near = bracket->near.code, far = bracket->far.code;
        double root = far - gaps[1] * (far - near) / (gaps[1] - gaps[0]);
        root = isfinite(root) ? root : far;
        if (!--left || root == near || root == far)
            return root;
        Point point = point_at(line, boundary, root);
        double gap = point.value - level;
        if (fabs(gap) <= error) {
            bracket->near = bracket->far = point;
            return root;
        }
        /* Anderson and Björck's rule shrinks the gap of the end that stays, so that it does not
         * stall. For a ratio the next step is then exact. */
        int moved = !have_opposite_signs(gap, gaps[1]);
        double factor = 1 - gap / gaps[moved];
        gaps[!moved] *= factor > 0 ? factor : 0.5;
        gaps[moved] = gap, *ends[moved] = point;
    }
}

#endif
