/* A network on boxes: branch and bound for the refused point that lies nearest along one axis.
 *
 * The parts of the box that are not yet proved wait in a list. Each step bounds the nearest, trims
 * off what the bound proves, and cuts the rest in two if that was little. */
#include <stdlib.h>
#include <string.h>

#include "affine.h"

/* A part that is trimmed to this share of its width, in some feature, is bounded again uncut. */
#define ENOUGH_TRIM 0.5

typedef struct {
    Affine affine;
    const Boxes *boxes;
    double required;
    int64_t axis; /* a position in `affine.features`, or -1 if any refused point ends the search */
    int way;
    double *parts; /* each has its k low ends, and then its k high ones */
    int64_t n_parts, capacity;
    double *kept; /* likewise: the part's unproved share, in [-1, 1] */
} Search;

static inline double *part_at(const Search *s, int64_t at) {
    return s->parts + 2 * s->affine.k * at;
}

/* A part's end along the axis: the near one for a `side` of -1, and the far one for +1. */
static inline double *end_of(const Search *s, double *part, int side) {
    return part + s->axis + (side == s->way ? s->affine.k : 0);
}

typedef struct {
    double most;  /* the margin's negative is nowhere greater */
    double fails; /* in [-1, 1] from near to far, a place with a refused point, or else infinity */
    double error;
} Bound;

/* Read the affine form. A shortfall is proved where it is under twice the required margin's
 * negative, so that the next end of a box starts with some room. */
static Bound read_bound(Search *s) {
    const Affine *a = &s->affine;
    const int64_t k = a->k, n_outputs = a->network->layers[a->network->n_layers - 1].n_outputs;
    Bound bound = {-INFINITY, INFINITY, 0};
    double sum = 0, sum_at_centre = 0;
    for (int64_t i = 0; i < k; i++)
        s->kept[i] = 1, s->kept[k + i] = -1;
    for (int64_t o = 0; o < n_outputs; o++) {
        const double *form = a->form + o, error = form[ERROR * a->widest];
        const double centre = form[CENTRE * a->widest];
        double most = centre + error;
        for (int64_t i = 0; i < k; i++)
            most += fabs(form[(COEFFICIENTS + i) * a->widest]);
        most = isnan(most) ? INFINITY : most;
        bound.most = fmax(bound.most, most);
        sum += a->network->soft ? exp(most) : 0;
        sum_at_centre += a->network->soft ? exp(centre - error) : 0;
        if (most <= -s->required)
            continue;
        bound.error = fmax(bound.error, error);
        for (int64_t i = 0; i < k; i++) {
            const double coefficient = form[(COEFFICIENTS + i) * a->widest];
            const double edge = fmax(1 - (most + 2 * s->required) / fabs(coefficient), -1);
            s->kept[i] = fmin(s->kept[i], coefficient > 0 ? edge : -1);
            s->kept[k + i] = fmax(s->kept[k + i], coefficient < 0 ? -edge : 1);
        }
        const double excess = most - 2 * error + s->required;
        if (excess > 0) {
            const double rise =
                s->axis < 0 ? 0 : s->way * form[(COEFFICIENTS + s->axis) * a->widest];
            bound.fails = fmin(bound.fails, rise > 0 ? fmax(1 - excess / rise, -1) : -1);
        }
    }
    if (a->network->soft) { /* no one shortfall proves anything */
        bound.most = log(sum), bound.error = INFINITY;
        for (int64_t i = 0; i < k; i++)
            s->kept[i] = -1, s->kept[k + i] = 1;
        if (log(sum_at_centre) > -s->required)
            bound.fails = fmin(bound.fails, 0);
    }
    return bound;
}

/* Keep only the unproved share of a part. Says whether that removed much. Its new ends count as
 * proved, so they are rounded outward: a table may jump between two neighbouring floats. */
static int trim(const Search *s, double *part) {
    const int64_t k = s->affine.k;
    int is_enough = 0;
    for (int64_t i = 0; i < k; i++) {
        const double radius = (part[k + i] - part[i]) / 2;
        const double low = part[i] + (s->kept[i] + 1) * radius;
        const double high = part[k + i] - (1 - s->kept[k + i]) * radius;
        part[i] = nextafter(low, part[i]);
        part[k + i] = fmax(nextafter(high, part[k + i]), part[i]);
        is_enough |= s->affine.influence[i] > 0 && s->kept[k + i] - s->kept[i] <= 2 * ENOUGH_TRIM;
    }
    return is_enough;
}

/* Cut a part across the feature that most loosens its bound: at a knot, if it has any inside. */
static int cut(Search *s, double *part) {
    const Affine *a = &s->affine;
    const int64_t k = a->k;
    int64_t widest = 0, knot = 0;
    double most = 0;
    for (int64_t i = 0; i < k; i++) {
        double influence = a->influence[i] * (s->kept[k + i] - s->kept[i]);
        if (a->network->soft && a->network->n_layers == 1)
            influence += fabs(a->form[(COEFFICIENTS + i) * a->widest]) +
                         fabs(a->form[(COEFFICIENTS + i) * a->widest + 1]);
        if (influence > most)
            most = influence, widest = i;
    }
    if (most == 0 || s->n_parts == s->capacity)
        return 0;
    const double low = part[widest], high = part[k + widest];
    const int64_t n_knots = inner_knots(a->first, a->features[widest], low, high, &knot);
    double *other = memcpy(part_at(s, s->n_parts++), part, (size_t)(2 * k) * sizeof *part);
    part[k + widest] = other[widest] =
        n_knots ? a->first->knots[knot + n_knots / 2] : (low + high) / 2;
    return 1;
}

static double *nearest_part(const Search *s) {
    double *nearest = part_at(s, s->n_parts - 1);
    for (int64_t at = 0; s->axis >= 0 && at < s->n_parts - 1; at++)
        if (s->way * (*end_of(s, part_at(s, at), -1) - *end_of(s, nearest, -1)) < 0)
            nearest = part_at(s, at);
    return nearest;
}

static void drop(Search *s, double *part) {
    memmove(part, part_at(s, --s->n_parts), (size_t)(2 * s->affine.k) * sizeof *part);
}

static int holds(Search *s) {
    for (int64_t step = 0; s->n_parts && step < s->boxes->budget; step++) {
        double *part = nearest_part(s);
        bound_affine(&s->affine, part, part + s->affine.k);
        const Bound bound = read_bound(s);
        if (bound.most <= -s->required)
            drop(s, part);
        else if (bound.fails < INFINITY || !(trim(s, part) || cut(s, part)))
            return 0;
    }
    return !s->n_parts;
}

/* How far along the axis all of the first part is proved. */
static double reach(Search *s) {
    const int64_t feature = s->affine.features[s->axis];
    double stop = *end_of(s, s->parts, 1); /* its far end, or the nearest refused point so far */
    int has_failed = 0;
    for (int64_t step = 0; s->n_parts; step++) {
        double *part = nearest_part(s), *near = end_of(s, part, -1), *far = end_of(s, part, 1);
        if (has_failed && s->way * (*near - stop) >= 0)
            return stop;
        const int is_settled = has_failed && last_legal(s->boxes, feature, *near, s->way) ==
                                                 last_legal(s->boxes, feature, stop, s->way);
        if (is_settled || step == s->boxes->budget)
            return *near;
        *far = s->way * (*far - stop) > 0 ? stop : *far;
        bound_affine(&s->affine, part, part + s->affine.k);
        const Bound bound = read_bound(s);
        if (bound.most <= -s->required) {
            drop(s, part);
            continue;
        }
        const int is_nearer = bound.fails < 1 - 2 * ENOUGH_TRIM;
        if (bound.fails < INFINITY)
            stop = *near + (bound.fails + 1) / 2 * (*far - *near), has_failed = 1;
        const int is_trimmed = trim(s, part);
        if (bound.error <= s->required || !(is_trimmed || is_nearer || cut(s, part))) {
            stop = s->way * (*near - stop) < 0 ? *near : stop, has_failed = 1;
            drop(s, part);
        }
    }
    return stop;
}

/* List the features that vary, with `moving` among them, and make the row's box the only part. */
static void begin(Search *s, int64_t row, int64_t moving) {
    const int64_t d = s->boxes->n_features;
    const double *lower = s->boxes->lower + row * d, *upper = s->boxes->upper + row * d;
    Affine *a = &s->affine;
    a->k = 0, s->axis = -1, s->n_parts = 1;
    for (int64_t j = 0; j < d; j++) {
        s->axis = j == moving ? a->k : s->axis;
        if (j == moving || lower[j] < a->codes[j] || upper[j] > a->codes[j])
            a->features[a->k++] = j;
    }
    for (int64_t i = 0; i < a->k; i++)
        s->parts[i] = lower[a->features[i]], s->parts[a->k + i] = upper[a->features[i]];
}

static void grow_row(Search *s, int64_t row) {
    const Boxes *boxes = s->boxes;
    /* The model has passed the row at `codes`, however near the boundary that is. */
    s->affine.k = 0, s->axis = -1;
    bound_affine(&s->affine, NULL, NULL);
    const double margin = -read_bound(s).most;
    s->required = fmin(s->required, margin / 4);
    boxes->holds[row] = margin > 0;
    for (int64_t end = boxes->end_start[row]; margin > 0 && end < boxes->end_start[row + 1];
         end++) {
        double *value = moving_end(boxes, row, end, &s->way);
        if (!s->way)
            continue;
        begin(s, row, boxes->end_feature[end]);
        *end_of(s, s->parts, -1) = *value, *end_of(s, s->parts, 1) = boxes->end_limit[end];
        move_end(boxes, end, value, s->way, reach(s));
    }
}

int network_boxes(const DenseNetwork *network, const FirstLayer *first, const Boxes *boxes) {
    const int64_t d = boxes->n_features;
    Search s = {.boxes = boxes, .capacity = boxes->budget + 1};
    s.kept = malloc((size_t)(2 * d * (s.capacity + 1)) * sizeof *s.kept);
    const int has_memory = open_affine(&s.affine, network, first, d) && s.kept;
    for (int64_t row = 0; has_memory && row < boxes->n_rows; row++) {
        if (!boxes->holds[row])
            continue;
        s.parts = s.kept + 2 * d, s.required = first->required[row];
        s.affine.sums = network->sums + row * network->layers[0].n_outputs;
        s.affine.codes = first->codes + row * d;
        if (boxes->end_start) {
            grow_row(&s, row);
        } else {
            begin(&s, row, -1);
            boxes->holds[row] = (uint8_t)holds(&s);
        }
    }
    close_affine(&s.affine);
    free(s.kept);
    return has_memory;
}
