/* Branch and bound on the Lagrangian dual. At a multiplier λ, each feature takes the value of least
 * cost − λ * gain on its own, and the cap keeps the best of those moves. That sum, plus λ * need,
 * is a lower bound for any λ ≥ 0. */
#include "additive.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* After finding a row, look only for one under this share of its cost. */
#define WORTH_FINDING 0.995
/* The best multiplier is known once the bound can rise by no more than this share of the limit. */
#define SETTLED 1e-6
#define MOST_MULTIPLIERS 60
#define MOST_DEPTH 200

typedef struct {
    double low, high;
    int may_stay, may_move;
} Domain;

/* `length` is |δ|. `cost` may be under the true cost, where a chord stands in for the penalty. */
typedef struct {
    double code, length, cost, gain, value;
    int moves;
} Choice;

typedef struct {
    Choice *choices;
    double cost, gain;
} Selection;

typedef struct {
    const AdditiveProblem *problem;
    const double *own, *own_effect;
    double *codes;
    Domain *domains;
    int64_t *optional;
    /* The latest selections that fall short of the need and that meet it, and room for the next. */
    Selection failing, meeting, trial;
    double need, limit;
    int64_t work;
} Proof;

static inline double lesser(double a, double b) { return a < b ? a : b; }
static inline double greater(double a, double b) { return a > b ? a : b; }

static inline double penalty(const AdditiveProblem *p, double length) {
    return p->price * (p->power == 0 ? 1 : p->power == 1 ? length : pow(length, p->power));
}

static inline double true_cost(const AdditiveProblem *p, int64_t j, const Choice *choice) {
    double length = choice->length;
    return choice->moves ? p->features[j].square * length * length + penalty(p, length) : 0;
}

static inline void offer(Choice *best, double code, double length, double cost, double gain,
                         double multiplier) {
    double value = cost - multiplier * gain;
    if (value < best->value)
        *best = (Choice){code, length, cost, gain, value, 1};
}

/* Offer the best codes from `near` to `far`, which lie on one side (`way`) of the cell's own. */
static inline void offer_side(const Proof *s, int64_t j, const Piece *piece, double near,
                              double far, double way, double multiplier, Choice *best) {
    const AdditiveProblem *p = s->problem;
    const AdditiveFeature *f = p->features + j;
    double own = s->own[j], base = s->own_effect[j] - piece->intercept;
    if (s->domains[j].may_stay && base <= lesser(piece->slope * near, piece->slope * far))
        return; /* it gains nothing */
    double shortest = way * (near - own) / f->scale, longest = way * (far - own) / f->scale;
    /* The penalty is concave, so its chord is never above it. For powers 0 and 1 they are equal. */
    double start = penalty(p, shortest), rise = p->power == 1 ? p->price : 0;
    if (p->power > 0 && p->power < 1 && longest > shortest)
        rise = (penalty(p, longest) - start) / (longest - shortest);
    double ideal = (-multiplier * way * piece->slope * f->scale - rise) / (2 * f->square);
    double low = lesser(near, far), high = greater(near, far);
    double code = lesser(greater(own + way * ideal * f->scale, low), high);
    for (int up = 0; up <= (f->step > 0); up++) {
        double at = code;
        if (f->step > 0)
            at = lesser(greater((floor(code / f->step) + up) * f->step, low), high);
        double length = way * (at - own) / f->scale;
        double cost = f->square * length * length + start + rise * (length - shortest);
        offer(best, at, length, cost, base - piece->slope * at, multiplier);
    }
}

/* Its value is infinite if the feature has no move. */
static Choice best_move(const Proof *s, int64_t j, double multiplier) {
    const AdditiveProblem *p = s->problem;
    const AdditiveFeature *f = p->features + j;
    const Domain *domain = s->domains + j;
    Choice best = {.value = INFINITY};
    double own = s->own[j];
    for (int64_t at = p->piece_start[j]; at < p->piece_start[j + 1]; at++) {
        const Piece *piece = p->pieces + at;
        double low = greater(piece->low, domain->low), high = lesser(piece->high, domain->high);
        if (low > high || (low == own && high == own))
            continue;
        if (low == high) {
            double length = f->scale > 0 ? fabs(low - own) / f->scale : 1;
            double gain = s->own_effect[j] - piece->intercept - piece->slope * low;
            double cost = f->square * length * length + penalty(p, length);
            offer(&best, low, length, cost, gain, multiplier);
            continue;
        }
        if (high > own)
            offer_side(s, j, piece, greater(low, own), high, 1, multiplier, &best);
        if (low < own)
            offer_side(s, j, piece, lesser(high, own), low, -1, multiplier, &best);
    }
    return best;
}

/* Reorder the `n` features so that the first `kept` have the least values (Hoare's selection). */
static void select_least(int64_t *features, int64_t n, int64_t kept, const Choice *choices) {
    for (int64_t first = 0, last = n - 1; first < last;) {
        double pivot = choices[features[kept]].value;
        int64_t i = first, k = last;
        while (i <= k) {
            while (choices[features[i]].value < pivot)
                i++;
            while (choices[features[k]].value > pivot)
                k--;
            if (i <= k) {
                int64_t swapped = features[i];
                features[i++] = features[k];
                features[k--] = swapped;
            }
        }
        first = k < kept ? i : first;
        last = kept < i ? k : last;
    }
}

/* Fill in `trial`, and return the bound at this multiplier. */
static double dual_bound(Proof *s, double multiplier) {
    const AdditiveProblem *p = s->problem;
    Choice *choices = s->trial.choices;
    int64_t room = p->max_changes, n = 0;
    s->work += p->piece_start[p->n_features] + 1;
    for (int64_t j = 0; j < p->n_features; j++) {
        const Domain *domain = s->domains + j;
        Choice move = domain->may_move ? best_move(s, j, multiplier) : (Choice){.value = INFINITY};
        choices[j] = domain->may_stay && move.value >= 0 ? (Choice){.code = s->own[j]} : move;
        if (!domain->may_stay && (move.value == INFINITY || --room < 0))
            return INFINITY;
        if (domain->may_stay && choices[j].moves)
            s->optional[n++] = j;
    }
    if (n > room)
        select_least(s->optional, n, room, choices);
    for (int64_t at = room; at < n; at++)
        choices[s->optional[at]] = (Choice){.code = s->own[s->optional[at]]};
    s->trial.cost = s->trial.gain = 0;
    for (int64_t j = 0; j < p->n_features; j++) {
        s->trial.cost += choices[j].cost;
        s->trial.gain += choices[j].gain;
    }
    return s->trial.cost + multiplier * (s->need - s->trial.gain);
}

/* Make `trial` the latest of its kind, and keep its codes if it is the best row so far. */
static int keep_trial(Proof *s) {
    const AdditiveProblem *p = s->problem;
    int meets = s->trial.gain >= s->need;
    Selection *kind = meets ? &s->meeting : &s->failing, older = *kind;
    *kind = s->trial;
    s->trial = older;
    if (!meets || kind->cost >= s->limit)
        return meets;
    double cost = 0;
    for (int64_t j = 0; j < p->n_features; j++)
        cost += true_cost(p, j, kind->choices + j);
    if (cost < s->limit) {
        s->limit = WORTH_FINDING * cost;
        for (int64_t j = 0; j < p->n_features; j++)
            s->codes[j] = kind->choices[j].code;
    }
    return meets;
}

typedef enum { PRUNED, MUST_BRANCH, UNSETTLED } Outcome;

/* Raise the bound by cutting planes, from a first guess at the multiplier. */
static Outcome maximise_bound(Proof *s, double *multiplier) {
    int has_failing = 0, has_meeting = 0;
    double bound = -INFINITY;
    for (int round = 0; round < MOST_MULTIPLIERS && s->work < s->problem->budget; round++) {
        bound = greater(bound, dual_bound(s, *multiplier));
        if (bound < s->limit)
            *(keep_trial(s) ? &has_meeting : &has_failing) = 1;
        if (bound >= s->limit)
            return PRUNED;
        if (!has_meeting) {
            *multiplier =
                *multiplier > 0 ? 2 * *multiplier : s->limit / (s->need - s->failing.gain);
        } else if (has_failing) {
            const Selection *a = &s->failing, *b = &s->meeting;
            *multiplier = greater((b->cost - a->cost) / (b->gain - a->gain), 0);
            if (a->cost + *multiplier * (s->need - a->gain) - bound < SETTLED * s->limit)
                return MUST_BRANCH;
        } else if (*multiplier > 0) {
            *multiplier = round < 2 ? *multiplier / 2 : 0;
        } else { /* the cheapest selection meets the need, and only a chord keeps the bound low */
            memcpy(s->failing.choices, s->meeting.choices, s->problem->n_features * sizeof(Choice));
            return MUST_BRANCH;
        }
    }
    return UNSETTLED;
}

/* Move a domain's ends inward to its grid. An end that is on it but for rounding stays. */
static Domain on_grid(Domain domain, double step) {
    if (step > 0) {
        double noise = 1e-9 + 1e-15 * greater(fabs(domain.low), fabs(domain.high)) / step;
        domain.low = ceil(domain.low / step - noise) * step;
        domain.high = floor(domain.high / step + noise) * step;
    }
    return domain;
}

/* Whether it was shown that no row within the domains costs less than the limit. */
static int exhaust(Proof *s, double multiplier, int depth) {
    const AdditiveProblem *p = s->problem;
    Outcome outcome = maximise_bound(s, &multiplier);
    if (outcome != MUST_BRANCH || depth == MOST_DEPTH)
        return outcome == PRUNED;
    /* Branch on the feature whose choice flips most at this multiplier, or whose chord errs most.
     */
    int64_t chosen = -1;
    double most = 0, cut = 0;
    int splits_values = 0;
    for (int64_t j = 0; j < p->n_features; j++) {
        const Choice *a = s->failing.choices + j, *b = s->meeting.choices + j;
        double flip = multiplier * fabs(b->gain - a->gain), error = true_cost(p, j, b) - b->cost;
        if (greater(flip, error) > most) {
            most = greater(flip, error);
            chosen = j;
            cut = error > flip ? b->code : a->code + (b->code - a->code) / 2;
            splits_values = error > flip || (a->moves && b->moves);
        }
    }
    if (chosen < 0)
        return 0;
    Domain whole = s->domains[chosen], parts[2] = {whole, whole};
    parts[0].may_stay = 0;
    if (splits_values)
        parts[0].low = parts[1].high = cut;
    else
        parts[1].may_move = 0;
    int finished = 1;
    for (int i = 0; i < 2 && finished; i++) {
        s->domains[chosen] = on_grid(parts[i], p->features[chosen].step);
        finished = exhaust(s, multiplier, depth + 1);
    }
    s->domains[chosen] = whole;
    return finished;
}

static double bound_of_row(Proof *s, int64_t row, double *codes) {
    const AdditiveProblem *p = s->problem;
    int64_t first = row * p->n_features;
    s->own = p->own + first;
    s->own_effect = p->own_effect + first;
    s->codes = codes + first;
    s->need = p->need[row];
    s->limit = p->limit[row];
    s->work = 0;
    if (!isfinite(s->need) || !isfinite(s->limit))
        return -INFINITY;
    for (int64_t j = 0, at = first; j < p->n_features; j++, at++) {
        const AdditiveFeature *f = p->features + j;
        double reach = f->scale > 0 ? sqrt(s->limit / f->square) * f->scale : INFINITY;
        Domain domain = {greater(p->lower[at], s->own[j] - reach),
                         lesser(p->upper[at], s->own[j] + reach), !p->forced[at], p->movable[at]};
        domain.may_move &= f->scale > 0 || f->square + penalty(p, 1) < s->limit;
        s->domains[j] = on_grid(domain, f->step);
    }
    /* This is the best multiplier if the limit is the least cost, and all of it is squares. */
    double guess = s->need > 0 ? 2 * s->limit / s->need : 0;
    return exhaust(s, guess, 0) ? s->limit : -INFINITY;
}

int additive_bounds(const AdditiveProblem *problem, double *bounds, double *codes) {
    size_t d = (size_t)problem->n_features;
    Choice *choices = malloc(3 * d * sizeof(Choice));
    Proof s = {.problem = problem,
               .domains = malloc(d * sizeof(Domain)),
               .optional = malloc(d * sizeof(int64_t))};
    int ready = choices && s.domains && s.optional;
    if (ready) {
        s.failing.choices = choices;
        s.meeting.choices = choices + d;
        s.trial.choices = choices + 2 * d;
        for (int64_t row = 0; row < problem->n_rows; row++)
            bounds[row] = bound_of_row(&s, row, codes);
    }
    free(choices);
    free(s.domains);
    free(s.optional);
    return ready;
}
