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
    const ProblemSpec *p;
    const Tile *t;
    int64_t d, density_width;
    natural index_bits;
    int keeps_support;
    int64_t *numbers, n_numbers; /* the numbers that some lane's support holds */
    real damping; /* extra curvature, as a multiple of the bound's own: a shorter step */
    vec required; /* how far the linear margin must rise from δ = 0 */
    vec penalty;  /* the weight on |δ|^p */
    /* A number's move δ costs ½·hessian·δ² − hessian·base_move·δ, and its *effect*, the rise in the
     * linear margin, is slope·δ. Without a box or a penalty, its best move is base_move +
     * γ·move_per_gamma. */
    vec *hessian, *base_move, *slope, *move_per_gamma;
    vec *level_cost, *level_effect; /* a listed feature has a cost and an effect for each level */
    vec *move, *effect, *key;       /* the last prox */
    vec *spare;                     /* 8·d: support 3, ball 1, floor 1, solve_gamma 3 */
} Subproblem;

static Subproblem new_subproblem(const ProblemSpec *p, const Layout *layout, const Tile *t,
                                 vec *scratch) {
    int64_t d = layout->n_features;
    Subproblem s = {.p = p, .t = t, .d = d, .density_width = layout->density_width};
    while (s.index_bits < (natural)d - 1)
        s.index_bits = 2 * s.index_bits + 1;
    vec **arrays[] = {&s.hessian, &s.base_move, &s.slope, &s.move_per_gamma,
                      &s.move,    &s.effect,    &s.key};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++, scratch += d)
        *arrays[i] = scratch;
    s.level_cost = scratch;
    s.level_effect = scratch + p->n_levels;
    s.spare = scratch + 2 * p->n_levels;
    s.numbers = (int64_t *)(((uintptr_t)(s.spare + 8 * d) + 7) & ~(uintptr_t)7);
    return s;
}

/* The smooth terms along one coordinate, as ½·quadratic·x² − linear·x in the move x. */
typedef struct {
    vec quadratic, linear;
} Parabola;

INLINE Parabola parabola(const Subproblem *s, int64_t k, real squared_cost, vec tau) {
    const Tile *t = s->t;
    real density_curvature = k < s->density_width ? at(s->p->curvature, k) : 0;
    real extra = s->damping * (2 * squared_cost + R(s->p->density_weight) * density_curvature);
    vec quadratic = tau * density_curvature + extra + *t->loss_curvature;
    vec linear = quadratic * (t->point[k] - t->origin[k]);
    return (Parabola){quadratic,
                      k < s->density_width ? linear + tau * t->log_density_grad[k] : linear};
}

/* Whether no lane may move feature j. Skipping such a feature changes no result. */
INLINE int is_fixed(const Tile *t, int64_t j) {
    return !any((t->lower[j] != 0) | (t->upper[j] != 0));
}

static void tabulate_levels(Subproblem *s, int64_t j, vec tau) {
    const ProblemSpec *p = s->p;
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
            leaving_cost += (R(0.5) * slot.quadratic * t->origin[k] + slot.linear) * t->origin[k];
            cost[l] = (R(0.5) * slot.quadratic * SLOT - slot.linear) * SLOT;
        }
    }
    for (int64_t l = 0; l < f->n_levels; l++) {
        if (!is_category) {
            Parabola rank = parabola(s, f->coordinate, squared_cost, tau);
            vec move = at(p->positions, f->first_level + l) - t->origin[f->coordinate];
            cost[l] = ((squared_cost + R(0.5) * rank.quadratic) * move - rank.linear) * move +
                      s->penalty * abs_power(move, p->power);
            effect[l] += t->margin_grad[f->coordinate] * move;
        }
        vec delta = R(l) - t->start_level[j];
        mask open = (delta != 0) & (delta >= t->lower[j]) & (delta <= t->upper[j]) &
                    (splat(at(p->allowed, f->first_level + l)) != 0);
        cost[l] = pick(open, cost[l] + leaving_cost, splat(INF));
        effect[l] = only(open, effect[l] + leaving_effect);
    }
}

/* Set the subproblem up for a density weight and a penalty weight. */
static void set_weights(Subproblem *s, vec tau, vec penalty) {
    s->penalty = penalty;
    for (int64_t j = 0; j < s->d; j++) {
        const FeatureSpec *f = s->p->features + j;
        if (f->n_levels) {
            tabulate_levels(s, j, tau);
            continue;
        }
        real squared_cost = at(s->p->squared_costs, j);
        Parabola smooth = parabola(s, f->coordinate, squared_cost, tau);
        s->hessian[j] = smooth.quadratic + 2 * squared_cost;
        vec inverse = 1 / s->hessian[j];
        s->base_move[j] = smooth.linear * inverse;
        s->slope[j] =
            only((s->t->lower[j] != 0) | (s->t->upper[j] != 0), s->t->margin_grad[f->coordinate]);
        s->move_per_gamma[j] = s->slope[j] * inverse;
    }
}

/* The entry of `level_cost` or `level_effect` that a listed feature's δ stands for. */
static vec at_level(const Subproblem *s, int64_t j, vec delta, const vec *table) {
    const FeatureSpec *f = s->p->features + j;
    vec entry = ZERO;
    for (int64_t l = 0, n = any(delta != 0) ? f->n_levels : 0; l < n; l++)
        entry = pick(delta == R(l) - s->t->start_level[j], table[f->first_level + l], entry);
    return only(delta != 0, entry);
}

/* A grid's points lie at `grid_offset` plus whole steps. */
INLINE vec grid_point(const Subproblem *s, int64_t j, vec steps) {
    return clip(steps * at(s->p->grids, j) + s->t->grid_offset[j], s->t->lower[j], s->t->upper[j]);
}

INLINE vec grid_steps(const Subproblem *s, int64_t j, vec move) {
    return (move - s->t->grid_offset[j]) * (1 / at(s->p->grids, j));
}

/* Not inlined, so that the loops for p = 0, which never call it, stay short. */
APART vec threshold_apart(vec z, vec weight, vec lower, vec upper, Power power) {
    return threshold(z, weight, lower, upper, power);
}

INLINE vec best_number(Subproblem *s, int64_t j, vec gamma) {
    const Tile *t = s->t;
    vec z = s->base_move[j] + gamma * s->move_per_gamma[j], move;
    if (s->p->power == POWER_ZERO)
        move = clip(z, t->lower[j], t->upper[j]);
    else
        move =
            threshold_apart(z, s->penalty / s->hessian[j], t->lower[j], t->upper[j], s->p->power);
    if (at(s->p->grids, j) > 0)
        move = grid_point(s, j, vround(grid_steps(s, j, move)));
    s->move[j] = move;
    s->effect[j] = s->slope[j] * move;
    return s->hessian[j] * move * (z - R(0.5) * move) - s->penalty * abs_power(move, s->p->power);
}

/* Without `sets_move`, `move` is not set. */
INLINE vec best_level(Subproblem *s, int64_t j, vec gamma, const int sets_move) {
    const FeatureSpec *f = s->p->features + j;
    const vec *cost = s->level_cost + f->first_level, *effect = s->level_effect + f->first_level;
    vec best = splat(-INF), level = s->t->start_level[j], best_effect = ZERO, counter = ZERO;
    for (int64_t l = 0, n = is_fixed(s->t, j) ? 0 : f->n_levels; l < n; l++, counter += 1) {
        vec gain = gamma * effect[l] - cost[l];
        mask better = gain > best;
        level = pick(better, counter, level);
        best_effect = pick(better, effect[l], best_effect);
        best = vmax(gain, best);
    }
    if (sets_move)
        s->move[j] = level - s->t->start_level[j];
    s->effect[j] = best_effect;
    return best;
}

/* Whether every feature is a continuous number, and the penalty is ℓ0 or none. */
INLINE int is_continuous_l0(const ProblemSpec *p) {
    return !p->n_levels && !p->has_grids && p->power == POWER_ZERO;
}

/* The key by which the prox ranks a feature: its gain, or more than any gain if it is forced. The
 * low bits hold its index, so that no two keys tie. */
INLINE vec as_key(vec gain, vec forced, natural index_bits, int64_t j) {
    gain = vmin(vmax(gain, splat(-1)), splat(LARGEST / 4)) + forced * (LARGEST / 2);
    return from_bits((to_bits(gain) | index_bits) - (natural)j);
}

/* The prox at `gamma`, into `move`. Returns the change in the linear margin. */
static vec prox(Subproblem *s, vec gamma) {
    const Subproblem c = *s; /* a copy, which no store can alias, stays in registers */
    const vec *lower = c.t->lower, *upper = c.t->upper, *forced = c.t->forced;
    if (is_continuous_l0(c.p))
        for (int64_t j = 0; j < c.d; j++) {
            vec z = c.base_move[j] + gamma * c.move_per_gamma[j],
                move = clip(z, lower[j], upper[j]);
            vec gain = c.hessian[j] * move * (z - R(0.5) * move) - c.penalty;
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
    vec total_effect = ZERO;
    cut = vmax(cut, splat(SMALLEST));
    for (int64_t j = 0; j < c.d; j++) {
        mask chosen = c.key[j] >= cut;
        c.move[j] = only(chosen, c.move[j]);
        total_effect += only(chosen, c.effect[j]);
    }
    return total_effect;
}

/* The largest gains so far, and their effects on the margin. */
typedef struct {
    vec gains[3], effects[3];
} Top3;

INLINE void insert(Top3 *top, const int m, vec gain, vec effect) {
    UNROLL for (int i = 0; i < m; i++) {
        mask beats = gain > top->gains[i];
        vec beaten_gain = vmin(gain, top->gains[i]);
        vec beaten_effect = pick(beats, top->effects[i], effect);
        top->gains[i] = vmax(gain, top->gains[i]);
        top->effects[i] = pick(beats, effect, top->effects[i]);
        gain = beaten_gain, effect = beaten_effect;
    }
}

INLINE vec total_effect_of_few(Subproblem *s, vec gamma, const int m) {
    const vec *lower = s->t->lower, *upper = s->t->upper, *forced = s->t->forced;
    Top3 top = {{ZERO, ZERO, ZERO}, {ZERO, ZERO, ZERO}};
    if (is_continuous_l0(s->p)) {
        fill(top.gains, s->penalty, 3);
        for (int64_t j = 0; j < s->d; j++) {
            vec z = s->base_move[j] + gamma * s->move_per_gamma[j],
                move = clip(z, lower[j], upper[j]);
            vec gain = s->hessian[j] * move * (z - R(0.5) * move);
            insert(&top, m, gain + forced[j] * (LARGEST / 2), s->slope[j] * move);
        }
    } else {
        for (int64_t j = 0; j < s->d; j++) {
            int listed = s->p->features[j].n_levels != 0;
            vec gain = listed ? best_level(s, j, gamma, 0) : best_number(s, j, gamma);
            insert(&top, m, gain + forced[j] * (LARGEST / 2), s->effect[j]);
        }
    }
    return top.effects[0] + top.effects[1] + top.effects[2];
}

/* What `prox` returns, where the moves themselves are not needed. A few changes take one pass. */
static vec total_effect_at(Subproblem *s, vec gamma) {
    int64_t m = s->p->power == POWER_ZERO ? s->p->max_changes : 0;
    if (m == 1)
        return total_effect_of_few(s, gamma, 1);
    if (m == 2)
        return total_effect_of_few(s, gamma, 2);
    return m == 3 ? total_effect_of_few(s, gamma, 3) : prox(s, gamma);
}

#endif
