/* The problem that one step solves: the distance and the penalty as they are, a quadratic bound on
 * the density, and the margin as a linear function with weight γ.
 *
 * It splits by feature. Each has a best move and a gain over staying, and the prox keeps the m
 * largest gains. That holds alike for intervals, grids and lists of levels. */
#ifndef SCFE_SUBPROBLEM_H
#define SCFE_SUBPROBLEM_H

#include "../prox/top_m.h"
#include "iterate.h"

typedef struct {
    const Problem *p;
    const Tile *t;
    int64_t d, density_width;
    natural index_bits;
    int keeps_support;
    int64_t *numbers, n_numbers; /* those in any lane's support */
    real damping; /* extra curvature, as a multiple of the bound's own: a shorter step */
    vec need;     /* the change in the linear margin, from δ = 0, that meets the aim */
    vec penalty;  /* the weight on |δ|^p */
    /* A number costs ½·stiff·δ² − stiff·rest·δ, and γ moves its minimiser by `drift` = slope/stiff.
     */
    vec *stiff, *rest, *slope, *drift;
    vec *level_cost, *level_effect; /* a listed feature has a cost and an effect for each level */
    vec *move, *effect, *key;       /* the last prox */
    vec *spare; /* 8·d: three for a support, one each for a ball and a floor, three for solve_gamma
                 */
} Subproblem;

static Subproblem new_subproblem(const Problem *p, const Layout *layout, const Tile *t,
                                 vec *scratch) {
    int64_t d = layout->n_features;
    Subproblem s = {.p = p, .t = t, .d = d, .density_width = layout->density_width};
    while (s.index_bits < (natural)d - 1)
        s.index_bits = 2 * s.index_bits + 1;
    vec **arrays[] = {&s.stiff, &s.rest, &s.slope, &s.drift, &s.move, &s.effect, &s.key};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++, scratch += d)
        *arrays[i] = scratch;
    s.level_cost = scratch;
    s.level_effect = scratch + p->n_levels;
    s.spare = scratch + 2 * p->n_levels;
    s.numbers = (int64_t *)(((uintptr_t)(s.spare + 8 * d) + 7) & ~(uintptr_t)7);
    return s;
}

/* The smooth terms along one coordinate, as ½·curve·x² − pull·x in the move x from the origin. */
typedef struct {
    vec curve, pull;
} Parabola;

INLINE Parabola parabola(const Subproblem *s, int64_t k, real squared_cost, vec tau) {
    const Tile *t = s->t;
    real bend = k < s->density_width ? at(s->p->curvature, k) : 0;
    real extra = s->damping * (2 * squared_cost + R(s->p->density_weight) * bend);
    vec curve = tau * bend + extra + *t->stiffness;
    vec pull = curve * (t->point[k] - t->origin[k]);
    return (Parabola){curve, k < s->density_width ? pull + tau * t->height_grad[k] : pull};
}

/* Whether no lane may move feature j. Skipping such a feature changes no result. */
INLINE int is_fixed(const Tile *t, int64_t j) {
    return !any((t->lower[j] != 0) | (t->upper[j] != 0));
}

static void price_levels(Subproblem *s, int64_t j, vec tau) {
    const Problem *p = s->p;
    const Tile *t = s->t;
    const FeatureSpec *f = p->features + j;
    real squared_cost = at(p->squared_costs, j);
    int is_category = f->coordinate < 0;
    vec *cost = s->level_cost + f->first_level, *effect = s->level_effect + f->first_level;

    vec leaving_cost = is_category ? squared_cost + s->penalty : ZERO, leaving_effect = ZERO;
    fill(cost, splat(is_fixed(t, j) ? INF : 0), f->n_levels);
    fill(effect, ZERO, f->n_levels);
    if (is_fixed(t, j))
        return;
    for (int64_t l = 0, k = f->first_slot; k >= 0 && l < f->n_levels; l++, k++) {
        leaving_effect -= t->margin_grad[k] * t->origin[k];
        effect[l] = t->margin_grad[k] * SLOT;
        if (is_category) {
            Parabola slot = parabola(s, k, squared_cost, tau);
            leaving_cost += (R(0.5) * slot.curve * t->origin[k] + slot.pull) * t->origin[k];
            cost[l] = (R(0.5) * slot.curve * SLOT - slot.pull) * SLOT;
        }
    }
    for (int64_t l = 0; l < f->n_levels; l++) {
        if (!is_category) {
            Parabola rank = parabola(s, f->coordinate, squared_cost, tau);
            vec move = at(p->positions, f->first_level + l) - t->origin[f->coordinate];
            cost[l] = ((squared_cost + R(0.5) * rank.curve) * move - rank.pull) * move +
                      s->penalty * raised(move, p->power);
            effect[l] += t->margin_grad[f->coordinate] * move;
        }
        vec delta = R(l) - t->anchor[j];
        mask open = (delta != 0) & (delta >= t->lower[j]) & (delta <= t->upper[j]) &
                    (splat(at(p->allowed, f->first_level + l)) != 0);
        cost[l] = pick(open, cost[l] + leaving_cost, splat(INF));
        effect[l] = only(open, effect[l] + leaving_effect);
    }
}

/* Set the subproblem up for a density weight and a penalty weight. */
static void pose(Subproblem *s, vec tau, vec penalty) {
    s->penalty = penalty;
    for (int64_t j = 0; j < s->d; j++) {
        const FeatureSpec *f = s->p->features + j;
        if (f->n_levels) {
            price_levels(s, j, tau);
            continue;
        }
        real squared_cost = at(s->p->squared_costs, j);
        Parabola smooth = parabola(s, f->coordinate, squared_cost, tau);
        s->stiff[j] = smooth.curve + 2 * squared_cost;
        vec give = 1 / s->stiff[j];
        s->rest[j] = smooth.pull * give;
        s->slope[j] =
            only((s->t->lower[j] != 0) | (s->t->upper[j] != 0), s->t->margin_grad[f->coordinate]);
        s->drift[j] = s->slope[j] * give;
    }
}

/* The entry of `level_cost` or `level_effect` that a listed feature's δ stands for. */
static vec at_level(const Subproblem *s, int64_t j, vec delta, const vec *table) {
    const FeatureSpec *f = s->p->features + j;
    vec entry = ZERO;
    for (int64_t l = 0, n = any(delta != 0) ? f->n_levels : 0; l < n; l++)
        entry = pick(delta == R(l) - s->t->anchor[j], table[f->first_level + l], entry);
    return only(delta != 0, entry);
}

/* A grid's points lie `anchor` + whole steps from the origin. */
INLINE vec grid_point(const Subproblem *s, int64_t j, vec steps) {
    return clip(steps * at(s->p->grids, j) + s->t->anchor[j], s->t->lower[j], s->t->upper[j]);
}

INLINE vec grid_steps(const Subproblem *s, int64_t j, vec move) {
    return (move - s->t->anchor[j]) * (1 / at(s->p->grids, j));
}

/* One copy, out of line, keeps the common loops short. */
APART vec threshold_apart(vec z, vec weight, vec lower, vec upper, Power power) {
    return threshold(z, weight, lower, upper, power);
}

INLINE vec best_number(Subproblem *s, int64_t j, vec gamma) {
    const Tile *t = s->t;
    vec z = s->rest[j] + gamma * s->drift[j], move;
    if (s->p->power == POWER_ZERO)
        move = clip(z, t->lower[j], t->upper[j]);
    else
        move = threshold_apart(z, s->penalty / s->stiff[j], t->lower[j], t->upper[j], s->p->power);
    if (at(s->p->grids, j) > 0)
        move = grid_point(s, j, vround(grid_steps(s, j, move)));
    s->move[j] = move;
    s->effect[j] = s->slope[j] * move;
    return s->stiff[j] * move * (z - R(0.5) * move) - s->penalty * raised(move, s->p->power);
}

/* Without `names_level`, `move` is not set. */
INLINE vec best_level(Subproblem *s, int64_t j, vec gamma, const int names_level) {
    const FeatureSpec *f = s->p->features + j;
    const vec *cost = s->level_cost + f->first_level, *effect = s->level_effect + f->first_level;
    vec best = splat(-INF), level = s->t->anchor[j], best_effect = ZERO, counter = ZERO;
    for (int64_t l = 0, n = is_fixed(s->t, j) ? 0 : f->n_levels; l < n; l++, counter += 1) {
        vec gain = gamma * effect[l] - cost[l];
        mask better = gain > best;
        level = pick(better, counter, level);
        best_effect = pick(better, effect[l], best_effect);
        best = vmax(gain, best);
    }
    if (names_level)
        s->move[j] = level - s->t->anchor[j];
    s->effect[j] = best_effect;
    return best;
}

/* Whether every feature is a free number, and a change has at most a fixed price. */
INLINE int is_plain(const Problem *p) {
    return !p->n_levels && !p->has_grids && p->power == POWER_ZERO;
}

/* A gain that ranks forced features first, with the feature's index in its low bits against ties.
 */
INLINE vec as_key(vec gain, vec forced, natural index_bits, int64_t j) {
    gain = vmin(vmax(gain, splat(-1)), splat(LARGEST / 4)) + forced * (LARGEST / 2);
    return from_bits((to_bits(gain) | index_bits) - (natural)j);
}

/* The prox at `gamma`, into `move`. Returns the change in the linear margin. */
static vec prox(Subproblem *s, vec gamma) {
    const Subproblem c = *s; /* a copy, which no store can alias, stays in registers */
    const vec *lower = c.t->lower, *upper = c.t->upper, *forced = c.t->forced;
    if (is_plain(c.p))
        for (int64_t j = 0; j < c.d; j++) {
            vec z = c.rest[j] + gamma * c.drift[j], move = clip(z, lower[j], upper[j]);
            vec gain = c.stiff[j] * move * (z - R(0.5) * move) - c.penalty;
            c.key[j] = as_key(gain, forced[j], c.index_bits, j);
            c.effect[j] = c.slope[j] * move;
            c.move[j] = move;
        }
    else
        for (int64_t j = 0; j < c.d; j++) {
            vec gain =
                c.p->features[j].n_levels ? best_level(s, j, gamma, 1) : best_number(s, j, gamma);
            c.key[j] = as_key(gain, forced[j], c.index_bits, j);
        }
    vec cut = c.p->max_changes < c.d ? mth_largest(c.key, c.d, c.p->max_changes) : ZERO;
    vec reach = ZERO;
    cut = vmax(cut, splat(SMALLEST));
    for (int64_t j = 0; j < c.d; j++) {
        mask chosen = c.key[j] >= cut;
        c.move[j] = only(chosen, c.move[j]);
        reach += only(chosen, c.effect[j]);
    }
    return reach;
}

/* The largest gains so far, and their effects on the margin. */
typedef struct {
    vec gains[3], effects[3];
} Podium;

INLINE void enter(Podium *top, const int m, vec gain, vec effect) {
    UNROLL for (int i = 0; i < m; i++) {
        mask beats = gain > top->gains[i];
        vec beaten_gain = vmin(gain, top->gains[i]);
        vec beaten_effect = pick(beats, top->effects[i], effect);
        top->gains[i] = vmax(gain, top->gains[i]);
        top->effects[i] = pick(beats, effect, top->effects[i]);
        gain = beaten_gain, effect = beaten_effect;
    }
}

INLINE vec reach_of_few(Subproblem *s, vec gamma, const int m) {
    const vec *lower = s->t->lower, *upper = s->t->upper, *forced = s->t->forced;
    Podium top = {{ZERO, ZERO, ZERO}, {ZERO, ZERO, ZERO}};
    if (is_plain(s->p)) {
        fill(top.gains, s->penalty, 3);
        for (int64_t j = 0; j < s->d; j++) {
            vec z = s->rest[j] + gamma * s->drift[j], move = clip(z, lower[j], upper[j]);
            vec gain = s->stiff[j] * move * (z - R(0.5) * move);
            enter(&top, m, gain + forced[j] * (LARGEST / 2), s->slope[j] * move);
        }
    } else {
        for (int64_t j = 0; j < s->d; j++) {
            int listed = s->p->features[j].n_levels != 0;
            vec gain = listed ? best_level(s, j, gamma, 0) : best_number(s, j, gamma);
            enter(&top, m, gain + forced[j] * (LARGEST / 2), s->effect[j]);
        }
    }
    return top.effects[0] + top.effects[1] + top.effects[2];
}

/* What `prox` returns, where the moves themselves are not needed. A few changes take one pass. */
static vec reach_at(Subproblem *s, vec gamma) {
    int64_t m = s->p->power == POWER_ZERO ? s->p->max_changes : 0;
    if (m == 1)
        return reach_of_few(s, gamma, 1);
    if (m == 2)
        return reach_of_few(s, gamma, 2);
    return m == 3 ? reach_of_few(s, gamma, 3) : prox(s, gamma);
}

#endif
