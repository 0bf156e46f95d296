/* Probes swaps: an iterate with one of its largest moves given to another feature instead.
 *
 * A tangent misjudges so long a move, so the network itself scores each swap. That takes no
 * gradient, and only one row of its first layer. The density enters by its quadratic bound. */
#ifndef SCFE_SWAPS_H
#define SCFE_SWAPS_H

#include "../model/network.h"
#include "subproblem.h"

/* The order of these fields is read by `swapped` in src/_starts.pyx. */
typedef struct {
    vec merit, dropped, added, move;
} Swap;

static void keep_swap(Swap *kept, Swap swap) {
    for (int k = 0; k < SWAPS_KEPT; k++) {
        mask better = swap.merit < kept[k].merit;
        Swap beaten = kept[k];
        copy_where(better, &kept[k].merit, &swap.merit, 4);
        copy_where(better, &swap.merit, &beaten.merit, 4);
    }
}

/* The objective's slope along δ over the margin's, which is γ at a minimum. */
static vec estimate_gamma(const ProblemSpec *p, const Tile *t, int64_t d) {
    vec cost = ZERO, effect = ZERO;
    for (int64_t j = 0; j < d; j++) {
        int64_t k = p->features[j].coordinate;
        if (p->features[j].n_levels)
            continue;
        vec pull = R(p->density_weight) * t->log_density_grad[k];
        cost += (2 * at(p->squared_costs, j) * t->delta[j] - pull) * t->delta[j];
        effect += t->margin_grad[k] * t->delta[j];
    }
    return only(effect != 0, vabs(cost / effect));
}

/* Among the numbers that may stay as they were, the dearest move that costs under `limit`. */
static vec dearest_move(const ProblemSpec *p, const Tile *t, int64_t d, vec *limit) {
    vec which = splat(-1), most = ZERO;
    for (int64_t j = 0; j < d; j++) {
        vec cost = at(p->squared_costs, j) * t->delta[j] * t->delta[j];
        mask dearer = (cost > most) & (cost < *limit) & (t->forced[j] == 0);
        if (!p->features[j].n_levels)
            which = pick(dearer, splat(R(j)), which), most = pick(dearer, cost, most);
    }
    *limit = most;
    return which;
}

/* It follows the stages of the network and the density, and fills the field `swaps`. */
static void swaps_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                        void *scratch) {
    (void)index;
    const ProblemSpec *p = ((const SwapsSpec *)spec)->problem;
    const NetworkSpec *network = ((const SwapsSpec *)spec)->network;
    const Layer *first = network->layers;
    Tile t = view(layout, base);
    int64_t d = layout->n_features, n_sums = first->n_out;
    vec *point = scratch, *sums = point + layout->width, *out = sums + n_sums;
    vec gamma = estimate_gamma(p, &t, d), cost = splat(INF), value = assess(p, &t, d).value;
    real tau = R(p->density_weight);
    vec least = least_output(first);
    /* A density makes a move against its own slope and the margin's too dear to try. */
    int n_ways = tau > 0 ? 1 : 2;

    for (int rank = 0; rank < SWAPS_DROPPED; rank++) {
        Swap *kept = (Swap *)t.swaps + rank * SWAPS_KEPT;
        fill(&kept->merit, splat(INF), 4 * SWAPS_KEPT);
        vec dropped = dearest_move(p, &t, d, &cost), rest = value - cost;
        if (!any(dropped >= 0))
            continue;
        memcpy(point, t.point, (size_t)layout->width * sizeof(vec));
        for (int64_t j = 0; j < d; j++) {
            int64_t k = p->features[j].coordinate;
            if (p->features[j].n_levels)
                continue;
            point[k] = pick(dropped == R(j), t.origin[k], point[k]);
            rest += only(dropped == R(j), tau * t.log_density_grad[k] * t.delta[j]);
        }
        first_sums(network, point, t.offsets, sums);

        for (int64_t j = 0; j < d; j++) {
            if (p->features[j].n_levels)
                continue;
            int64_t k = p->features[j].coordinate;
            const real *weights = (const real *)first->weights + k * n_sums;
            real square = at(p->squared_costs, j) + R(0.5) * tau * at(p->curvature, k);
            vec length = vsqrt(cost / at(p->squared_costs, j));
            Swap best = {splat(INF), dropped, splat(R(j)), ZERO};
            vec ahead = with_sign(length, gamma * t.margin_grad[k] + tau * t.log_density_grad[k]);
            for (int way = 0; way < n_ways; way++, ahead = -ahead) {
                vec move = clip(ahead, t.lower[j], t.upper[j]);
                mask is_open = (dropped >= 0) & (t.delta[j] == 0) & (ahead * move > 0);
                if (!any(is_open))
                    continue;
                for (int64_t i = 0; i < n_sums; i++)
                    out[i] = vmax(least, sums[i] + move * weights[i]);
                const vec *hidden = is_plain_relu(first) ? out : activate(first, NULL, out);
                vec surplus = later_layers(network, hidden, out) - *t.clearance;
                vec merit = rest + move * (square * move - tau * t.log_density_grad[k]);
                merit -= gamma * surplus;
                mask better = is_open & (merit < best.merit);
                best.merit = pick(better, merit, best.merit);
                best.move = pick(better, move, best.move);
            }
            keep_swap(kept, best);
        }
    }
}

#endif
