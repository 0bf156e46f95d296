#include "formula.h"

/* Fractions compare with this share of room, since 0.1 + 0.2 <= 0.3 is false in floats. */
#define ROUNDING 1e-12
/* A derived cell may be this share off, for answers from tools that round another way. */
#define OTHER_ROUNDING 1e-9

/* Both give NaN if either is. */
static inline double lesser(double a, double b) { return a < b || a != a ? a : b; }
static inline double greater(double a, double b) { return a > b || a != a ? a : b; }

static inline double if_finite(double value) { return isfinite(value) ? value : NAN; }

/* ---- Values ---- */

static double compare(int64_t operation, double left, double right, double size) {
    double gap = left - right, room = ROUNDING * size;
    if (!isfinite(gap))
        return UNDEFINED;
    return operation == OP_EQUAL  ? fabs(gap) <= room
           : operation == OP_LESS ? gap < -room
                                  : gap <= room;
}

static double rounded(double value, int64_t digits) {
    double power = power_of_ten((int)(digits < 0 ? -digits : digits));
    return (digits < 0 ? rint(value / power) * power : rint(value * power) / power) + 0.0;
}

/* A missing cell matches a missing cell, which the rows hold as infinity. */
static int is_seen(const Formula *f, const Step *step, const double *now) {
    int64_t low = 0, high = step->size;
    while (low < high) {
        int64_t middle = (low + high) / 2, order = 0;
        const double *row = f->numbers + step->detail + middle * f->n_features;
        for (int64_t k = 0; k < f->n_features && !order; k++) {
            double code = isnan(now[f->features[k]]) ? INFINITY : now[f->features[k]];
            order = (code > row[k]) - (code < row[k]);
        }
        if (!order)
            return 1;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return 0;
}

static int lists_any(const Formula *f, const Step *step, double low, double high) {
    int found = 0;
    for (const double *value = f->numbers + step->detail, *end = value + step->size; value < end;
         value++)
        found |= low <= *value && *value <= high;
    return found;
}

/* Of a step with operands. `scale` is the value of a comparison's step `detail`. */
static inline double apply(const Formula *f, const Step *step, double a, double b, double scale) {
    switch (step->operation) {
    case OP_NEGATE:
        return -a;
    case OP_ABS:
        return fabs(a);
    case OP_TRUNC:
        return trunc(a);
    case OP_LOG:
        return if_finite(log(a));
    case OP_EXP:
        return if_finite(exp(a));
    case OP_ROUND:
        return rounded(a, step->detail);
    case OP_MISSING:
        return isnan(a) != 0;
    case OP_NOT:
        return 1 - a;
    case OP_COUNT:
        return a == UNDEFINED ? NAN : a;
    case OP_LOOKUP:
        return a >= 0 && a < (double)step->size ? f->numbers[step->detail + (int64_t)a] : NAN;
    case OP_IN:
        return isnan(a) ? UNDEFINED : lists_any(f, step, a, a);
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return if_finite(a / b);
    case OP_POWER:
        return isnan(a + b) ? NAN : if_finite(pow(a, b)); /* pow(NaN, 0) is 1 */
    case OP_MIN:
        return lesser(a, b);
    case OP_MAX:
        return greater(a, b);
    case OP_LARGER:
        return fmax(fabs(a), fabs(b));
    default:
        scale =
            step->detail < 0 ? 0 : greater(greater(fabs(a), fabs(b)), scale == scale ? scale : 0);
        return compare(step->operation, a, b, scale);
    }
}

static inline double leaf(const Formula *f, const Step *step, const double *old,
                          const double *now) {
    if (step->operation == OP_SEEN)
        return is_seen(f, step, now);
    if (step->operation == OP_CONSTANT)
        return f->numbers[step->detail];
    return (step->operation == OP_OLD ? old : now)[step->size];
}

static inline int has_scale(const Step *step) {
    return step->operation >= OP_LESS && step->detail >= 0;
}

double evaluate(const Formula *f, const double *old, const double *now, double *room) {
    for (int64_t at = 0; at < f->n_steps; at++) {
        const Step *step = f->steps + at;
        room[at] = step->operation <= OP_SEEN
                       ? leaf(f, step, old, now)
                       : apply(f, step, room[step->first], room[step->second],
                               has_scale(step) ? fabs(room[step->detail]) : 0);
    }
    return room[f->n_steps - 1];
}

int reads_missing(const Formula *f, const double *old, const double *now) {
    for (const Step *step = f->steps; step < f->steps + f->n_steps; step++)
        if ((step->operation == OP_OLD || step->operation == OP_NEW) && step->detail &&
            isnan(leaf(f, step, old, now)))
            return 1;
    return 0;
}

/* ---- Bounds ---- */

static Span seen_span(const Formula *f, const Step *step, const double *low, const double *high) {
    for (int64_t k = 0; k < f->n_features; k++)
        if (codes_differ(low[f->features[k]], high[f->features[k]]))
            return (Span){0, 1, 0};
    return (Span){is_seen(f, step, low), is_seen(f, step, low), 0};
}

/* Where a comparison is surely true, and where it may be. */
static Span truth_span(const Formula *f, const Step *step, Span a, Span b, double scale) {
    if (a.reads_missing || b.reads_missing)
        return (Span){UNDEFINED, UNDEFINED, 0};
    if (step->operation == OP_IN) {
        int may_hold = lists_any(f, step, a.least, a.most);
        return (Span){may_hold && a.least == a.most, may_hold, 0};
    }
    if (step->operation != OP_EQUAL)
        return (Span){apply(f, step, a.most, b.least, 0) == 1,
                      apply(f, step, a.least, b.most, 0) != 0, 0};
    int is_equal = apply(f, step, a.least, b.least, scale) == 1;
    return (Span){is_equal && a.least == a.most && b.least == b.most,
                  is_equal || (a.least <= b.most && b.least <= a.most), 0};
}

/* The extremes lie at the corners, unless a divisor or the base of a power passes 0. */
static Span corner_span(const Formula *f, const Step *step, Span a, Span b) {
    if (step->operation == OP_DIVIDE ? b.least <= 0 && b.most >= 0
                                     : step->operation == OP_POWER && a.least < 0)
        return (Span){NAN, NAN, 0};
    Span span = {INFINITY, -INFINITY, 0};
    for (int corner = 0; corner < 4; corner++) {
        double value =
            apply(f, step, corner & 1 ? a.most : a.least, corner & 2 ? b.most : b.least, 0);
        span = (Span){lesser(span.least, value), greater(span.most, value), 0};
    }
    return span;
}

/* An end is NaN where nothing is known of it. */
static Span number_span(const Formula *f, const Step *step, Span a, Span b) {
    Span span = {NAN, NAN, 0};
    switch (step->operation) {
    case OP_NEGATE:
    case OP_NOT:
        return (Span){apply(f, step, a.most, 0, 0), apply(f, step, a.least, 0, 0), 0};
    case OP_ABS:
        return (Span){greater(greater(a.least, -a.most), 0), greater(-a.least, a.most), 0};
    case OP_COUNT:
        return (Span){floor(a.least), ceil(a.most), 0};
    case OP_SUBTRACT:
        return (Span){a.least - b.most, a.most - b.least, 0};
    case OP_LOOKUP:
        for (int64_t code = 0; code < step->size; code++)
            if (a.least <= (double)code && (double)code <= a.most) {
                double number = f->numbers[step->detail + code];
                span = (Span){fmin(span.least, number), fmax(span.most, number), 0};
            }
        return span;
    case OP_MULTIPLY:
    case OP_DIVIDE:
    case OP_POWER:
        return corner_span(f, step, a, b);
    default: /* the others rise with each operand */
        return (Span){apply(f, step, a.least, b.least, 0), apply(f, step, a.most, b.most, 0), 0};
    }
}

Span span_of(const Formula *f, const double *old, const double *low, const double *high,
             Span *room) {
    for (int64_t at = 0; at < f->n_steps; at++) {
        const Step *step = f->steps + at;
        int64_t operation = step->operation;
        Span *span = room + at;
        if (operation == OP_SEEN) {
            *span = seen_span(f, step, low, high);
            continue;
        }
        if (operation < OP_SEEN) {
            *span = (Span){leaf(f, step, old, low), leaf(f, step, old, high), 0};
            span->reads_missing = isnan(span->least) != 0;
            continue;
        }
        Span a = room[step->first], b = room[step->second];
        double scale = has_scale(step) ? fabs(room[step->detail].least) : 0;
        if (!step->varies || operation == OP_MISSING || operation == OP_LARGER) {
            span->least = span->most = apply(f, step, a.least, b.least, scale);
        } else if (operation >= OP_LESS || operation == OP_IN) {
            *span = truth_span(f, step, a, b, scale);
        } else {
            *span = number_span(f, step, a, b);
            span->least = isnan(span->least) ? -INFINITY : span->least;
            span->most = isnan(span->most) ? INFINITY : span->most;
        }
        span->reads_missing = operation != OP_MISSING && (a.reads_missing || b.reads_missing);
    }
    return room[f->n_steps - 1];
}

/* ---- Rules and derived features ---- */

static int is_touched(const Formula *f, const double *old, const double *now) {
    int touched = 0;
    for (const int64_t *at = f->features; at < f->features + f->n_features; at++)
        touched |= codes_differ(old[*at], now[*at]) & (*at != f->column.feature);
    return touched;
}

int passes(const Formula *f, double truth, const double *old, const double *now) {
    if (truth == 1)
        return 1;
    /* In a decision, a missing cell excuses its own part and no other. */
    return (!f->always || truth > 0) && reads_missing(f, old, now);
}

double held_in(const Column *column, double value) {
    double code = NAN;
    if (column->n_levels < 0) {
        code = stored(without_noise(value, 0), column->bits, 0) + 0.0;
        if (!(column->least <= code && code <= column->most) ||
            (column->is_whole && code != rint(code)))
            return NAN;
    }
    for (int64_t level = column->n_levels - 1; level >= 0; level--)
        code = column->levels[level] == value ? (double)level : code;
    if (column->n_choices >= 0 && listed(column->choices, column->n_choices, code, 1) != code)
        return NAN;
    return code;
}

/* A present cell stays present. A missing one gets a value only if an input has been filled. */
int follow(const Formula *f, const double *old, const double *now, double *room, double *code) {
    *code = old[f->column.feature];
    if (!is_touched(f, old, now))
        return 1;
    if (isnan(*code)) {
        int is_unknown = reads_missing(f, old, now);
        if (is_unknown || !reads_missing(f, old, old))
            return is_unknown;
    }
    double value = held_in(&f->column, evaluate(f, old, now, room));
    if (!isnan(value))
        *code = value;
    return !isnan(value);
}

void enter_span(const Formula *f, const double *old, double *low, double *high, Span *room) {
    const Column *column = &f->column;
    int may_stay = 1, may_move = 0;
    for (const int64_t *at = f->features; at < f->features + f->n_features; at++)
        if (*at != column->feature) {
            may_stay &= !(old[*at] < low[*at] || old[*at] > high[*at]);
            may_move |= low[*at] < old[*at] || high[*at] > old[*at];
        }
    double own = old[column->feature];
    Span span = {own, own, 0};
    if (may_move && !isnan(own)) {
        span = (Span){0, (double)column->n_levels - 1, 0};
        if (column->n_levels < 0) { /* as the column rounds them, where it can hold them */
            span = span_of(f, old, low, high, room);
            double least = held_in(column, span.least), most = held_in(column, span.most);
            span = (Span){isnan(least) ? span.least : least, isnan(most) ? span.most : most, 0};
        }
        if (may_stay)
            span = (Span){lesser(span.least, own), greater(span.most, own), 0};
    }
    low[column->feature] = span.least, high[column->feature] = span.most;
}

int is_broken(const Formula *f, const double *old, const double *now, double *room) {
    if (f->column.feature < 0)
        return (f->always || is_touched(f, old, now)) &&
               !passes(f, evaluate(f, old, now, room), old, now);
    double code, actual = now[f->column.feature];
    if (!follow(f, old, now, room, &code))
        return 1;
    return codes_differ(code, actual) &&
           !(isfinite(actual) && fabs(code - actual) <= OTHER_ROUNDING * fabs(actual));
}
