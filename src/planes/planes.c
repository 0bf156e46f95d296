#include "planes.h"

#include <stdlib.h>

#include "nearest.h"

#define MOST_TANGENTS 8
/* A tangent is taken over this width, in scaled units. */
#define PROBE 1e-7
/* Each further tangent aims this many times as far past the boundary, which may curve away. */
#define AIM_GROWTH 1.6
/* A valid point is improved again only by a move that costs under this share of it. */
#define WORTHWHILE 0.998
/* Multipliers on the newest tangent, as multiples of the one that suits an unbounded move. */
static const double MULTIPLES[] = {0.5, 1, 1.5, 2.5, 5, 15, 1e2, 1e4};
#define N_MULTIPLES 8

typedef struct {
    double key;
    int64_t at;
} Ranked;

/* The row's k movable features go by their place in `affine.features`. */
typedef struct {
    Affine affine;
    const PlaneProblem *p;
    int64_t row, k, work;
    double *low, *high, *square, *ideal, *price, *step; /* of a move; `ideal` is its cheapest */
    double *tangents, needs[MOST_TANGENTS];             /* tangents[t] . move >= needs[t] */
    int n_tangents, is_complete;
    double *point, *best_move, *ends, limit;

    Ranked *order; /* the free features, most useful first */
    int64_t n_free, support[MOST_DIMENSIONS], most_changes;
    /* For each multiplier: each feature's gain, and the greatest sums of those from a place on. */
    double multipliers[N_MULTIPLES], *gains, *later_gains;
    HalfSpaces spaces;
} Search;

/* Add normal . move >= need on the support, with room for rounding each move to its grid. Returns
 * 0 if no move can meet it. */
static int add_half_space(Search *s, const double *normal, double need) {
    HalfSpaces *h = &s->spaces;
    double *unit = h->normals[h->count];
    for (int i = 0; i < h->m; i++) {
        need += fabs(normal[i]) * s->step[s->support[i]] / 2 - normal[i] * s->ideal[s->support[i]];
        unit[i] = normal[i] / sqrt(s->square[s->support[i]]);
    }
    const double length = sqrt(dot(unit, unit, h->m));
    if (length == 0)
        return need <= 0;
    for (int i = 0; i < h->m; i++)
        unit[i] /= length;
    h->offsets[h->count++] = need / length;
    return 1;
}

static int add_rules(Search *s) {
    const PlaneProblem *p = s->p;
    for (int64_t c = 0; c < p->n_rules; c++) {
        const double slack = p->slack[s->row * p->n_rules + c];
        double normal[MOST_DIMENSIONS];
        int binds = p->always[c];
        for (int i = 0; i < s->spaces.m; i++) {
            const int64_t j = s->affine.features[s->support[i]];
            binds |= p->reads[c * p->n_features + j];
            normal[i] = -p->weights[c * p->n_features + j] * p->scale[j];
        }
        if (!binds || isnan(slack))
            continue;
        s->is_complete &= s->spaces.count < MOST_HALF_SPACES;
        if (s->spaces.count == MOST_HALF_SPACES || !add_half_space(s, normal, -slack))
            return 0;
    }
    return 1;
}

/* Solve the support of m features, in units that make its cost a squared length. */
static void solve_support(Search *s, int m) {
    HalfSpaces *h = &s->spaces;
    double least = 0, normal[MOST_DIMENSIONS], y[MOST_DIMENSIONS];
    h->m = m, h->count = 0, s->work++;
    for (int i = 0; i < m; i++) {
        const int64_t at = s->support[i];
        least += s->price[at] - s->square[at] * s->ideal[at] * s->ideal[at];
        for (int way = -1; way <= 1; way += 2, h->count++) {
            memset(h->normals[h->count], 0, (size_t)m * sizeof(double));
            h->normals[h->count][i] = way;
            const double end = way > 0 ? s->low[at] : s->high[at];
            h->offsets[h->count] = way * (end - s->ideal[at]) * sqrt(s->square[at]);
        }
    }
    for (int t = 0; t < s->n_tangents; t++) {
        for (int i = 0; i < m; i++)
            normal[i] = s->tangents[t * s->k + s->support[i]];
        if (!add_half_space(s, normal, s->needs[t]))
            return;
    }
    const int outcome = add_rules(s) ? find_nearest(h, s->limit - least, y) : NONE_IS_NEARER;
    s->is_complete &= outcome != GAVE_UP;
    if (outcome != FOUND_NEAREST)
        return;
    s->limit = least + dot(y, y, m);
    memset(s->best_move, 0, (size_t)s->k * sizeof *s->best_move);
    for (int i = 0; i < m; i++)
        s->best_move[s->support[i]] =
            s->ideal[s->support[i]] + y[i] / sqrt(s->square[s->support[i]]);
}

static inline double *later_gains(const Search *s, int64_t place, int64_t n_changes) {
    return s->later_gains + (place * (s->most_changes + 1) + n_changes) * N_MULTIPLES;
}

/* Try the support, and each one that adds free features from `place` on. `gains` are its own. */
static void extend(Search *s, int m, int64_t place, const double *gains) {
    const double need = s->needs[s->n_tangents - 1];
    int may_suffice = 1;
    for (int l = 0; l < N_MULTIPLES; l++)
        may_suffice &= s->multipliers[l] * need - gains[l] < s->limit;
    if (may_suffice && m)
        solve_support(s, m);
    for (; m < s->most_changes && place < s->n_free; place++) {
        const int64_t at = s->order[place].at;
        const double *later = later_gains(s, place + 1, s->most_changes - m - 1);
        double sums[N_MULTIPLES];
        int is_open = 1;
        for (int l = 0; l < N_MULTIPLES; l++) {
            sums[l] = gains[l] + s->gains[at * N_MULTIPLES + l];
            is_open &= s->multipliers[l] * need - sums[l] - later[l] < s->limit;
        }
        s->is_complete &= s->work < s->p->budget;
        if (s->work >= s->p->budget)
            return;
        s->support[m] = at, s->work += is_open;
        if (is_open)
            extend(s, m + 1, place + 1, sums);
    }
}

static int by_falling_key(const void *first, const void *second) {
    const Ranked *a = first, *b = second;
    return a->key != b->key ? (a->key < b->key) - (a->key > b->key)
                            : (a->at > b->at) - (a->at < b->at);
}

/* Without the rules, the newest tangent's Lagrangian is a sum over features, and bounds the cost.
 */
static void search_supports(Search *s) {
    const double *tangent = s->tangents + (s->n_tangents - 1) * s->k;
    const uint8_t *states = s->p->states + s->row * s->p->n_features;
    double steepest = 1e-300, gains[N_MULTIPLES] = {0};
    for (int64_t at = 0; at < s->k; at++)
        steepest = fmax(steepest, tangent[at] * tangent[at] / s->square[at]);
    for (int l = 0; l < N_MULTIPLES; l++)
        s->multipliers[l] = MULTIPLES[l] * fmax(s->needs[s->n_tangents - 1], 0) / steepest;
    int m = 0;
    s->n_free = 0;
    for (int64_t at = 0; at < s->k; at++) {
        for (int l = 0; l < N_MULTIPLES; l++) {
            const double pull = s->multipliers[l] * tangent[at] + 2 * s->square[at] * s->ideal[at];
            const double move = fmin(fmax(pull / (2 * s->square[at]), s->low[at]), s->high[at]);
            s->gains[at * N_MULTIPLES + l] = (pull - s->square[at] * move) * move - s->price[at];
        }
        if (states[s->affine.features[at]] == FREE) {
            s->order[s->n_free++] = (Ranked){s->gains[at * N_MULTIPLES + 1], at};
        } else if (m == s->most_changes) {
            return;
        } else {
            s->support[m++] = at;
            for (int l = 0; l < N_MULTIPLES; l++)
                gains[l] += s->gains[at * N_MULTIPLES + l];
        }
    }
    qsort(s->order, (size_t)s->n_free, sizeof *s->order, by_falling_key);
    for (int64_t place = s->n_free; s->n_free && place >= 0; place--)
        for (int64_t n = 0; n <= s->most_changes; n++)
            for (int l = 0; l < N_MULTIPLES; l++)
                later_gains(s, place, n)[l] =
                    place == s->n_free || n == 0
                        ? 0
                        : fmax(later_gains(s, place + 1, n)[l],
                               later_gains(s, place + 1, n - 1)[l] +
                                   s->gains[s->order[place].at * N_MULTIPLES + l]);
    s->work = 0;
    extend(s, m, 0, gains);
}

/* The margin at `point`. It adds the tangent there, on which a move must reach `aim`. */
static double add_tangent(Search *s, double aim) {
    Affine *a = &s->affine;
    const double *own = s->p->own + s->row * s->p->n_features;
    for (int64_t at = 0; at < s->k; at++) {
        const double width = PROBE * s->p->scale[a->features[at]];
        s->ends[at] = s->point[at] - width, s->ends[s->k + at] = s->point[at] + width;
    }
    bound_affine(a, s->ends, s->ends + s->k);
    const double *centre = a->form + CENTRE * a->widest;
    const int64_t n_outputs = a->network->layers[a->network->n_layers - 1].n_outputs;
    int64_t worst = 0;
    for (int64_t o = 1; o < n_outputs; o++)
        worst = centre[o] > centre[worst] ? o : worst;
    double *tangent = memset(s->tangents + s->n_tangents * s->k, 0, (size_t)s->k * sizeof(double));
    double total = 0;
    for (int64_t o = 0; o < n_outputs; o++) {
        const double share = o == worst ? 1 : a->network->soft ? exp(centre[o] - centre[worst]) : 0;
        total += share;
        for (int64_t at = 0; at < s->k; at++)
            tangent[at] -= share * a->form[(COEFFICIENTS + at) * a->widest + o] / PROBE;
    }
    const double margin = -centre[worst] - log(total);
    double need = aim - margin;
    for (int64_t at = 0; at < s->k; at++) {
        tangent[at] /= total;
        need += tangent[at] * (s->point[at] - own[a->features[at]]) / s->p->scale[a->features[at]];
    }
    s->needs[s->n_tangents++] = need;
    return margin;
}

static void begin_row(Search *s) {
    const PlaneProblem *p = s->p;
    s->k = s->n_tangents = 0;
    for (int64_t j = 0, cell = s->row * p->n_features; j < p->n_features; j++, cell++) {
        if (p->states[cell] == FIXED)
            continue;
        const int64_t at = s->k++;
        const MoveCost *cost = p->move_costs + cell;
        s->affine.features[at] = j, s->point[at] = s->affine.codes[j];
        s->low[at] = (p->lower[cell] - p->own[cell]) / p->scale[j];
        s->high[at] = (p->upper[cell] - p->own[cell]) / p->scale[j];
        s->square[at] = cost->square, s->ideal[at] = -cost->slope / (2 * cost->square);
        s->price[at] = cost->weight,
        s->step[at] = p->numerator[j] / p->denominator[j] / p->scale[j];
    }
    s->affine.k = s->k;
    s->most_changes = p->max_changes[s->row] < s->k ? p->max_changes[s->row] : s->k;
    s->is_complete = s->most_changes <= MOST_DIMENSIONS;
    s->most_changes = s->is_complete ? s->most_changes : MOST_DIMENSIONS;
}

static void go_to_best_move(Search *s) {
    const PlaneProblem *p = s->p;
    for (int64_t at = 0; at < s->k; at++) {
        const int64_t j = s->affine.features[at], cell = s->row * p->n_features + j;
        double code = p->own[cell] + s->best_move[at] * p->scale[j];
        if (p->numerator[j] != 0)
            code = rint(code * p->denominator[j] / p->numerator[j]) * p->numerator[j] /
                   p->denominator[j];
        code = fmin(fmax(code, p->lower[cell]), p->upper[cell]);
        s->point[at] = fabs(s->best_move[at]) > NEAREST_ROUNDING ? code : p->own[cell];
        s->point[at] = s->low[at] > 0 || s->high[at] < 0 ? code : s->point[at];
    }
}

static int search_row(Search *s, double required, double *codes) {
    double limit = s->p->limits[s->row], aim = required;
    int outcome = NOT_FOUND;
    begin_row(s);
    add_tangent(s, aim);
    for (int turn = 0; turn < MOST_TANGENTS - 1; turn++) {
        s->limit = limit;
        search_supports(s);
        if (s->limit == limit)
            return turn == 0 && s->is_complete ? NONE_EXISTS : outcome;
        go_to_best_move(s);
        aim *= AIM_GROWTH;
        const int n_before = s->n_tangents;
        if (!(add_tangent(s, aim) > required / 2))
            continue;
        for (int64_t at = 0; at < s->k; at++)
            codes[s->affine.features[at]] = s->point[at];
        if (n_before > 1 || s->affine.network->n_layers == 1)
            return IMPROVED;
        /* The boundary may bend toward the row, so start afresh from here. */
        outcome = IMPROVED, limit = s->limit - (1 - WORTHWHILE) * fabs(s->limit);
        memcpy(s->tangents, s->tangents + s->k, (size_t)s->k * sizeof *s->tangents);
        s->needs[0] = s->needs[1], s->n_tangents = 1;
    }
    return outcome;
}

int search_planes(const DenseNetwork *network, const FirstLayer *first, const PlaneProblem *problem,
                  double *codes, uint8_t *outcomes) {
    const int64_t d = problem->n_features;
    const int64_t each = 10 + MOST_TANGENTS + N_MULTIPLES * (MOST_DIMENSIONS + 2);
    Search *s = malloc(sizeof *s);
    double *memory = malloc((size_t)((d + 1) * each) * sizeof *memory);
    Ranked *order = malloc((size_t)(d + 1) * sizeof *order);
    const int has_memory = s && open_affine(&s->affine, network, first, d) && memory && order;
    for (int64_t row = 0; has_memory && row < problem->n_rows; row++) {
        double **lists[] = {&s->low,  &s->high,  &s->square,    &s->ideal, &s->price,
                            &s->step, &s->point, &s->best_move, &s->ends};
        for (int i = 0; i < 9; i++)
            *lists[i] = memory + i * d;
        s->tangents = s->ends + 2 * d, s->gains = s->tangents + MOST_TANGENTS * d;
        s->later_gains = s->gains + N_MULTIPLES * d;
        s->p = problem, s->row = row, s->order = order;
        s->affine.sums = network->sums + row * network->layers[0].n_outputs;
        s->affine.codes = first->codes + row * d;
        outcomes[row] = (uint8_t)search_row(s, first->required[row], codes + row * d);
    }
    if (s)
        close_affine(&s->affine);
    free(s);
    free(memory);
    free(order);
    return has_memory;
}
