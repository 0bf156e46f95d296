/* The margin of a linear model, a perceptron or a kernel machine, and its gradient.
 * The last layer's outputs are shortfalls, so the margin is −max or −logsumexp of them.
 * Scratch space holds each layer's outputs, and as much again for their gradients. With
 * curves, the first layer's inputs and their slopes come before those. */
#ifndef SCFE_NETWORK_H
#define SCFE_NETWORK_H

#include "../apg/tile.h"
#include "../simd/functions.h"
#include "../simd/matrix.h"
#include "curves.h"

INLINE vec whole_power(vec x, int64_t degree) {
    vec result = splat(1);
    for (; degree > 0; degree--)
        result *= x;
    return result;
}

/* A plain ReLU is only a floor on the sums, which can be applied while they are in registers. */
INLINE int is_plain_relu(const Layer *layer) {
    return layer->activation == ACT_RELU && layer->leak == 0;
}

INLINE vec least_output(const Layer *layer) { return splat(is_plain_relu(layer) ? 0 : -INF); }

/* Apply the activation to the sums `x` of the inputs `in`, and return the layer's outputs. */
static const vec *activate(const Layer *layer, const vec *in, vec *x) {
    int64_t n = layer->n_out;
    real leak = R(layer->leak);
    if (is_plain_relu(layer))
        for (int64_t i = 0; i < n; i++)
            x[i] = vmax(ZERO, x[i]);
    else if (layer->activation == ACT_RELU)
        for (int64_t i = 0; i < n; i++)
            x[i] = pick(x[i] > 0, x[i], x[i] * leak);
    else if (layer->activation == ACT_TANH)
        for (int64_t i = 0; i < n; i++)
            x[i] = 2 * logistic(2 * x[i]) - 1;
    else if (layer->activation == ACT_LOGISTIC)
        for (int64_t i = 0; i < n; i++)
            x[i] = logistic(x[i]);
    else if (layer->activation == ACT_GAUSSIAN) {
        vec squared_norm = ZERO;
        for (int64_t j = 0; j < layer->n_in; j++)
            squared_norm += in[j] * in[j];
        for (int64_t i = 0; i < n; i++)
            x[i] = decay2(vmin(x[i] - squared_norm, ZERO) * R(LOG2E));
    } else if (layer->activation == ACT_POWER) {
        /* Its slope needs the sums, so its outputs borrow the place of their gradients. */
        for (int64_t i = 0; i < n; i++)
            x[n + i] = whole_power(x[i], (int64_t)layer->leak);
        return x + n;
    }
    return x;
}

/* Multiply `grad` by the activation's slope, given the `y` that `activate` left in its sums. */
static void differentiate(const Layer *layer, const vec *y, vec *grad) {
    int64_t n = layer->n_out;
    real leak = R(layer->leak);
    if (layer->activation == ACT_RELU)
        for (int64_t i = 0; i < n; i++)
            grad[i] = pick(y[i] > 0, grad[i], grad[i] * leak);
    else if (layer->activation == ACT_TANH)
        for (int64_t i = 0; i < n; i++)
            grad[i] *= 1 - y[i] * y[i];
    else if (layer->activation == ACT_LOGISTIC)
        for (int64_t i = 0; i < n; i++)
            grad[i] *= y[i] * (1 - y[i]);
    else if (layer->activation == ACT_GAUSSIAN)
        for (int64_t i = 0; i < n; i++)
            grad[i] *= y[i];
    else if (layer->activation == ACT_POWER)
        for (int64_t i = 0; i < n; i++)
            grad[i] *= leak * whole_power(y[i], (int64_t)layer->leak - 1);
}

/* A Gaussian unit also depends on its inputs through −‖in‖². */
static void add_slope_of_norm(const Layer *layer, const vec *in, const vec *grad, vec *below) {
    vec total = ZERO;
    for (int64_t i = 0; i < layer->n_out; i++)
        total += grad[i];
    for (int64_t j = 0; j < layer->n_in; j++)
        below[j] -= 2 * total * in[j];
}

static vec margin_of(const vec *shortfalls, vec *grad, int64_t n, int soft) {
    vec top = shortfalls[0], total = ZERO;
    for (int64_t i = 1; i < n; i++)
        top = vmax(shortfalls[i], top);
    if (!soft || n == 1) {
        for (int64_t i = 0; i < n; i++)
            total += grad[i] = -as_number((shortfalls[i] == top) & (total == 0));
        return -top;
    }
    for (int64_t i = 0; i < n; i++)
        total += grad[i] = decay2((shortfalls[i] - top) * R(LOG2E));
    for (int64_t i = 0; i < n; i++)
        grad[i] /= -total;
    return -(top + vlog2(total) * R(LN2));
}

/* The first layer's sums, before its activation. */
static void first_sums(const NetworkSpec *network, const vec *in, const vec *offsets, vec *sums) {
    const Layer *first = network->layers;
    multiply(sums, first->n_out, in, first->n_in, first->weights, first->n_out, first->biases);
    for (int64_t i = 0; network->has_offsets && i < first->n_out; i++)
        sums[i] += offsets[i];
}

/* The margin, given the first layer's outputs `in`. `out` starts the layers' scratch space. */
INLINE vec later_layers(const NetworkSpec *network, const vec *in, vec *out) {
    const Layer *layer = network->layers, *last = layer + network->n_layers - 1;
    while (layer != last) {
        out += 2 * layer++->n_out;
        multiply_above(out, layer->n_out, in, layer->n_in, layer->weights, layer->n_out,
                       layer->biases, least_output(layer));
        in = is_plain_relu(layer) ? out : activate(layer, in, out);
    }
    return margin_of(out, out + last->n_out, last->n_out, network->soft);
}

/* The margin, given the first layer's sums there. No first layer is Gaussian. */
static vec finish_forward(const NetworkSpec *network, vec *out) {
    return later_layers(network, activate(network->layers, NULL, out), out);
}

static void margins_kernel(const void *spec, int64_t tile, void *scratch) {
    const MarginsJob *job = spec;
    int64_t n_in = job->network->layers->n_in, n_sums = job->network->layers->n_out;
    vec *in = scratch, *offsets = in + n_in, *sums = offsets + n_sums, size = ZERO;
    load_rows(in, job->points, n_in, n_in, tile, job->n_rows);
    if (job->network->has_offsets)
        load_rows(offsets, job->offsets, n_sums, n_sums, tile, job->n_rows);
    first_sums(job->network, in, offsets, sums);
    for (int64_t i = 0; i < n_sums; i++)
        size = vmax(vabs(sums[i]), size);
    vec margin = finish_forward(job->network, sums);
    store_rows(job->margins, &margin, 1, tile, job->n_rows);
    store_rows(job->sizes, &size, 1, tile, job->n_rows);
    const Layer *layer = job->network->layers;
    for (int64_t i = 1; i < job->network->n_layers; i++)
        sums += 2 * layer++->n_out;
    if (job->outputs)
        store_rows(job->outputs, sums, layer->n_out, tile, job->n_rows);
}

static void network_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                          void *scratch) {
    (void)index;
    const NetworkSpec *network = spec;
    const Layer *first = network->layers, *last = first + network->n_layers - 1;
    Tile t = view(layout, base);

    const vec *in = t.point;
    vec *out = scratch, *by_input = t.margin_grad, *slopes = NULL;
    if (network->n_curves) {
        in = by_input = out, slopes = out + first->n_in, out += 2 * first->n_in;
        follow_curves(network, t.point, layout->width, by_input, slopes);
    }
    first_sums(network, in, t.offsets, out);
    *t.margin = finish_forward(network, out);
    for (const Layer *layer = first; layer != last; layer++)
        out += 2 * layer->n_out;
    for (const Layer *layer = last;; layer--) {
        vec *grad = out + layer->n_out;
        differentiate(layer, out, grad);
        vec *below = layer == first ? by_input : out - layer->n_in;
        multiply(below, layer->n_in, grad, layer->n_out, layer->transposed, layer->n_in, NULL);
        if (layer == first)
            break;
        out -= 2 * layer->n_in;
        if (layer->activation == ACT_GAUSSIAN)
            add_slope_of_norm(layer, out, grad, below);
    }
    if (network->n_curves)
        chain_curves(network, by_input, slopes, layout->width, t.margin_grad);
}

#endif
