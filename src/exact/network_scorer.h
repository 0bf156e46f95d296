/* A network's scores as options are chosen, and bounds on them by intervals. */
#ifndef SCFE_NETWORK_SCORER_H
#define SCFE_NETWORK_SCORER_H

#include "../simd/exponentials.h"
#include "../simd/product.h"
#include "scorer_state.h"

static double smooth_activation(const DenseLayer *layer, double sum) {
    if (layer->activation == TANH)
        return tanh(sum);
    if (layer->activation == LOGISTIC)
        return 1 / (1 + exp(-sum));
    double power = sum;
    for (int64_t degree = (int64_t)layer->leak; degree > 1; degree--)
        power *= sum;
    return power;
}

/* `values` may be `sums`. */
INLINE void activate(const DenseLayer *layer, const double *sums, double *values) {
    int64_t n = layer->n_outputs, j = 0;
    if (layer->activation == RELU || layer->activation == IDENTITY) {
        double leak = layer->activation == RELU ? layer->leak : 1;
        for (; j + LANES <= n; j += LANES) {
            vec x = load(sums + j);
            save(values + j, pick(x > 0, x, leak * x));
        }
        for (; j < n; j++)
            values[j] = higher_of(sums[j], 0) + leak * lower_of(sums[j], 0);
    } else if (layer->activation == GAUSSIAN) {
        VARIANT(exponentials)(memmove(values, sums, (size_t)n * sizeof(double)), n);
    } else {
        for (; j < n; j++)
            values[j] = smooth_activation(layer, sums[j]);
    }
}

/* out = in @ weights + biases */
static void layer_sums(Scorer *s, const DenseLayer *layer, const double *in, double *restrict out) {
    int64_t *listed = s->listed, count = 0;
    for (int64_t i = 0; layer->n_outputs > 1 && i < layer->n_inputs; i++)
        listed[count] = i, count += in[i] != 0;
    Product product = {layer->weights, layer->n_inputs, layer->n_outputs, listed, count, 0};
    multiply_row(&product, 0, in, out);
    for (int64_t j = 0; j < layer->n_outputs; j++)
        out[j] += layer->biases[j];
}

/* `count` vectors of the first layer's sums, from output `j` on, with an option's entries added. */
INLINE void add_to_vectors(const Scorer *s, int64_t option, int64_t j, const int count,
                           const double *before, double *after) {
    const Menus *m = s->menus;
    const DenseLayer *first = s->model->network->layers;
    vec sums[4];
    UNROLL for (int v = 0; v < count; v++) sums[v] = load(before + j + v * LANES);
    for (int64_t e = m->entry_start[option]; e < m->entry_start[option + 1]; e++) {
        const double *weights = first->weights + m->entry_index[e] * first->n_outputs + j;
        UNROLL for (int v = 0; v < count; v++) sums[v] +=
            m->entry_value[e] * load(weights + v * LANES);
    }
    UNROLL for (int v = 0; v < count; v++) save(after + j + v * LANES, sums[v]);
}

/* The first layer's sums `after` an option. They may take the place of those `before`. */
static void add_entries(Scorer *s, int64_t option, const double *before, double *after) {
    const Menus *m = s->menus;
    const DenseLayer *first = s->model->network->layers;
    int64_t n = first->n_outputs, start = m->entry_start[option], end = m->entry_start[option + 1];
    s->work += (n + 4) * (end - start);
    int64_t j = 0;
    for (; j + 4 * LANES <= n; j += 4 * LANES)
        add_to_vectors(s, option, j, 4, before, after);
    for (; j + LANES <= n; j += LANES)
        add_to_vectors(s, option, j, 1, before, after);
    for (; j < n; j++) {
        double sum = before[j];
        for (int64_t e = start; e < end; e++)
            sum += m->entry_value[e] * first->weights[m->entry_index[e] * n + j];
        after[j] = sum;
    }
}

static void subtract_squared_norm(const DenseLayer *layer, const double *in, double *sums) {
    double squared_norm = dot(in, in, layer->n_inputs);
    for (int64_t j = 0; j < layer->n_outputs; j++)
        sums[j] -= squared_norm;
}

static double network_score(Scorer *s, int64_t depth, double *scores) {
    const DenseNetwork *network = s->model->network;
    const DenseLayer *layer = network->layers;
    double *in = s->values, *out = in + s->widest;
    activate(layer, s->sums + depth * layer->n_outputs, in);
    for (layer++; layer < network->layers + network->n_layers; layer++) {
        layer_sums(s, layer, in, out);
        if (layer->activation == GAUSSIAN)
            subtract_squared_norm(layer, in, out);
        activate(layer, out, out);
        double *used = in;
        in = out, out = used;
    }
    for (int64_t k = 0; k < s->n_scores; k++)
        scores[k] = -in[k];
    s->work += s->layer_work;
    return least_score(scores, s->n_scores, network->soft);
}

static void activate_interval(const DenseLayer *layer, double *low, double *high) {
    /* Every activation rises, except for two that are least at 0: an even power, */
    int is_even = layer->activation == POWER && (int64_t)layer->leak % 2 == 0;
    for (int64_t j = 0; is_even && j < layer->n_outputs; j++) {
        double nearest = higher_of(higher_of(low[j], -high[j]), 0);
        high[j] = higher_of(high[j], -low[j]);
        low[j] = nearest;
    }
    /* and a relu with a negative leak. */
    for (int64_t j = 0; layer->activation == RELU && layer->leak < 0 && j < layer->n_outputs; j++) {
        high[j] = higher_of(high[j], layer->leak * low[j]);
        low[j] = 0;
    }
    activate(layer, low, low);
    activate(layer, high, high);
}

/* Minus the squared distances from each Gaussian unit's centre to the furthest and the nearest
 * point of a box. The high ends of both intervals are `w` places after the low. */
static void distance_interval(const DenseLayer *layer, const double *in, double *out, int64_t w) {
    int64_t n = layer->n_outputs;
    for (int64_t j = 0; j < n; j++)
        out[j] = out[w + j] = 0;
    for (int64_t i = 0; i < layer->n_inputs; i++)
        for (int64_t j = 0; j < n; j++) {
            double centre = layer->weights[i * n + j] / 2;
            double under = in[i] - centre, over = centre - in[w + i];
            double nearest = higher_of(higher_of(under, over), 0), furthest = lower_of(under, over);
            out[j] -= furthest * furthest;
            out[w + j] -= nearest * nearest;
        }
}

/* Interval bound propagation. */
static double network_bound(Scorer *s, int64_t depth, int64_t block) {
    const DenseNetwork *network = s->model->network;
    const DenseLayer *layer = network->layers;
    int64_t n = layer->n_outputs, w = s->widest;
    double *in = s->values, *out = in + 2 * w; /* each holds the low ends, then the high ends */
    for (int64_t j = 0; j < n; j++) {
        in[j] = s->sums[depth * n + j] + s->least[block * n + j];
        in[w + j] = s->sums[depth * n + j] + s->most[block * n + j];
    }
    activate_interval(layer, in, in + w);
    for (layer++; layer < network->layers + network->n_layers; layer++) {
        n = layer->n_outputs;
        for (int64_t j = 0; j < n; j++)
            out[j] = out[w + j] = layer->biases[j];
        if (layer->activation == GAUSSIAN)
            distance_interval(layer, in, out, w);
        for (int64_t i = 0; layer->activation != GAUSSIAN && i < layer->n_inputs; i++)
            for (int64_t j = 0; j < n; j++) {
                double a = in[i] * layer->weights[i * n + j],
                       b = in[w + i] * layer->weights[i * n + j];
                out[j] += lower_of(a, b);
                out[w + j] += higher_of(a, b);
            }
        activate_interval(layer, out, out + w);
        double *used = in;
        in = out, out = used;
    }
    for (int64_t k = 0; k < s->n_scores; k++)
        in[k] = -in[k];
    s->work += 3 * s->layer_work;
    return least_score(in, s->n_scores, network->soft);
}

static void begin_bounds(Scorer *s, const RowMenus *menus) {
    if (!s->model->network)
        return;
    int64_t n = s->model->network->layers->n_outputs, n_blocks = s->menus->n_blocks;
    memset(s->least, 0, (size_t)((n_blocks + 1) * n) * sizeof(double));
    memset(s->most, 0, (size_t)((n_blocks + 1) * n) * sizeof(double));
    for (int64_t block = n_blocks - 1; block >= 0; block--) {
        double *least = s->least + block * n, *most = s->most + block * n;
        for (int64_t at = menus->start[block]; at < menus->start[block + 1]; at++) {
            memset(s->values, 0, (size_t)n * sizeof(double));
            add_entries(s, menus->options[at].id, s->values, s->values);
            for (int64_t j = 0; j < n; j++) {
                least[j] = lower_of(least[j], s->values[j]);
                most[j] = higher_of(most[j], s->values[j]);
            }
        }
        add_scaled(least, least + n, 1, n);
        add_scaled(most, most + n, 1, n);
    }
}

#endif
