/* The bound. The build compiles this once for each instruction set. */
#include "affine.h"
#include "../simd/exponentials.h"
#include "../simd/product.h"

#include <stdlib.h>
#include <string.h>

/* The greatest second derivatives of tanh and of the logistic function. */
#define TANH_BEND 0.7699
#define LOGISTIC_BEND 0.09623

static inline double *row_of(const Affine *a, double *form, int64_t row) {
    return form + row * a->widest;
}

static inline void add_multiple(double *restrict sum, const double *restrict values, double factor,
                                int64_t n) {
    for (int64_t u = 0; u < n; u++)
        sum[u] += factor * values[u];
}

/* The sum of |x| * |y|, or of |x| if `y` is NULL. Partial sums hide the latency of an addition. */
INLINE double total_size(const double *x, const double *y, int64_t n) {
    vec sums = ZERO;
    double total = 0;
    int64_t u = 0;
    for (; u + LANES <= n; u += LANES)
        sums += vabs(y ? load(x + u) * load(y + u) : load(x + u));
    for (; u < n; u++)
        total += fabs(y ? x[u] * y[u] : x[u]);
    for (int lane = 0; lane < LANES; lane++)
        total += LANE(sums, lane);
    return total;
}

/* Add `factor` times a feature's table at `code`. */
static void add_table(const Affine *a, double *sum, int64_t feature, double code, double factor) {
    const FirstLayer *first = a->first;
    const int64_t start = first->knot_start[feature], n = first->knot_start[feature + 1] - start;
    const int64_t units = a->network->layers[0].n_outputs;
    const int64_t above = start + count_under(first->knots + start, n - 1, code);
    double share = 1;
    if (above > start && code < first->knots[above]) {
        share = (code - first->knots[above - 1]) / (first->knots[above] - first->knots[above - 1]);
        add_multiple(sum, first->effects + (above - 1) * units, factor * (1 - share), units);
    }
    add_multiple(sum, first->effects + above * units, factor * share, units);
}

/* A table is straight between two knots. Across several, only its extremes are kept. */
static double enter_table(Affine *a, int64_t i, double low, double high) {
    const int64_t feature = a->features[i], units = a->network->layers[0].n_outputs;
    double *centre = row_of(a, a->form, CENTRE), *at_low = a->weight, *at_high = a->next_weight;
    memset(at_low, 0, (size_t)units * sizeof *at_low);
    memset(at_high, 0, (size_t)units * sizeof *at_high);
    add_table(a, at_low, feature, low, 1);
    add_table(a, at_high, feature, high, 1);
    add_table(a, centre, feature, a->codes[feature], -1);
    int64_t first = 0;
    const int64_t n_inner = inner_knots(a->first, feature, low, high, &first);
    double error = 0;
    for (int64_t u = 0; u < units; u++) {
        double least = at_low[u], most = at_high[u];
        if (n_inner) {
            least = fmin(at_low[u], at_high[u]), most = fmax(at_low[u], at_high[u]);
            for (int64_t knot = first; knot < first + n_inner; knot++) {
                const double effect = a->first->effects[knot * units + u];
                least = effect < least ? effect : least, most = effect > most ? effect : most;
            }
            a->added[u] += (most - least) / 2, error += (most - least) / 2;
        } else {
            row_of(a, a->form, COEFFICIENTS + i)[u] += (most - least) / 2;
        }
        centre[u] += (least + most) / 2;
    }
    return error;
}

static void first_sums(Affine *a, const double *low, const double *high) {
    const int64_t units = a->network->layers[0].n_outputs;
    double *centre = row_of(a, a->form, CENTRE);
    memcpy(centre, a->sums, (size_t)units * sizeof *centre);
    memset(a->added, 0, (size_t)units * sizeof *a->added);
    for (int64_t i = 0; i < a->k; i++) {
        const int64_t feature = a->features[i];
        const double *slopes = a->first->slopes + feature * units, radius = (high[i] - low[i]) / 2;
        double *coefficients = row_of(a, a->form, COEFFICIENTS + i);
        add_multiple(centre, slopes, low[i] + radius - a->codes[feature], units);
        for (int64_t u = 0; u < units; u++)
            coefficients[u] = radius * slopes[u];
        const int has_table = a->first->knot_start[feature] < a->first->knot_start[feature + 1];
        a->influence[i] = has_table ? enter_table(a, i, low[i], high[i]) : 0;
        if (a->network->n_layers > 1)
            a->influence[i] += total_size(coefficients, NULL, units);
    }
    memcpy(row_of(a, a->form, ERROR), a->added, (size_t)units * sizeof *a->added);
}

/* How far each of the form's first n units can be from its centre. */
static void radii(const Affine *a, int64_t n, double *restrict radius) {
    memcpy(radius, row_of(a, a->form, ERROR), (size_t)n * sizeof *radius);
    for (int64_t i = 0; i < a->k; i++) {
        const double *restrict coefficients = row_of(a, a->form, COEFFICIENTS + i);
        for (int64_t u = 0; u < n; u++)
            radius[u] += fabs(coefficients[u]);
    }
}

static double smooth(const DenseLayer *layer, double sum) {
    switch (layer->activation) {
    case TANH:
        return tanh(sum);
    case LOGISTIC:
        return 1 / (1 + exp(-sum));
    case GAUSSIAN:
        return exp(fmin(sum, 0));
    default:
        return pow(sum, layer->leak);
    }
}

/* The tangent at the centre, or a level line where that is closer. Returns the line's value there.
 */
static double relax_smooth(const DenseLayer *layer, double centre, double radius, double *slope,
                           double *gap) {
    const double value = smooth(layer, centre), low = centre - radius, high = centre + radius;
    const double at_low = smooth(layer, low), at_high = smooth(layer, high), degree = layer->leak;
    double least = fmin(at_low, at_high), most = fmax(at_low, at_high), bend;
    if (layer->activation == TANH) {
        *slope = 1 - value * value, bend = TANH_BEND;
    } else if (layer->activation == LOGISTIC) {
        *slope = value * (1 - value), bend = LOGISTIC_BEND;
    } else if (layer->activation == GAUSSIAN) {
        *slope = value, bend = most;
    } else {
        *slope = degree * pow(centre, degree - 1);
        bend = degree * (degree - 1) * pow(fabs(centre) + radius, fmax(degree - 2, 0));
        if (low < 0 && high > 0)
            least = fmin(least, 0);
    }
    *gap = bend * radius * radius / 2;
    if (*gap <= (most - least) / 2 && !(layer->activation == GAUSSIAN && centre > 0))
        return value;
    *slope = 0, *gap = (most - least) / 2;
    return (least + most) / 2;
}

static void activate(Affine *a, int64_t l) {
    const DenseLayer *layer = a->network->layers + l;
    const int64_t n = layer->n_outputs;
    double *restrict centre = row_of(a, a->form, CENTRE), *restrict radius = a->weight;
    double *restrict slope = row_of(a, a->slope, l), *restrict gap = row_of(a, a->gap, l);
    radii(a, n, radius);
    if (layer->activation == IDENTITY || layer->activation == RELU) {
        /* It is leak * x + (1 - leak) * relu(x), and the chord bounds relu from above. */
        const double leak = layer->activation == RELU ? layer->leak : 1;
        for (int64_t u = 0; u < n; u++) {
            const double high = centre[u] + radius[u], low = centre[u] - radius[u];
            const double above = high > 0 ? high : 0, below = low < 0 ? -low : 0;
            const double share = above / (above + below + 1e-300), half_gap = share * below / 2;
            slope[u] = leak + (1 - leak) * share, gap[u] = fabs(1 - leak) * half_gap;
            centre[u] = slope[u] * centre[u] + (1 - leak) * half_gap;
        }
    } else if (layer->activation == GAUSSIAN) {
        VARIANT(exponentials)(memcpy(slope, centre, (size_t)n * sizeof *slope), n);
        for (int64_t u = 0; u < n; u++) {
            const double r = radius[u];
            if (r < 0.5) /* there exp(r) - 1 - r is under this cubic */
                centre[u] = slope[u], gap[u] = slope[u] * r * r * (0.5 + 0.2 * r);
            else
                centre[u] = relax_smooth(layer, centre[u], r, slope + u, gap + u);
        }
    } else {
        for (int64_t u = 0; u < n; u++)
            centre[u] = relax_smooth(layer, centre[u], radius[u], slope + u, gap + u);
    }
    double *restrict error = row_of(a, a->form, ERROR);
    for (int64_t u = 0; u < n; u++)
        error[u] = fabs(slope[u]) * error[u] + gap[u];
    for (int64_t i = 0; i < a->k; i++) {
        double *restrict coefficients = row_of(a, a->form, COEFFICIENTS + i);
        for (int64_t u = 0; u < n; u++)
            coefficients[u] *= slope[u];
    }
    memcpy(row_of(a, a->centre, l), centre, (size_t)n * sizeof *centre);
}

/* A Gaussian unit's sum has -|x|^2 too: its tangent at the centre, less up to the squared radius.
 */
static void subtract_squares(Affine *a, const DenseLayer *layer, double *added) {
    const double *centre = row_of(a, a->form, CENTRE);
    double *radius = a->weight, squared_radius = 0;
    radii(a, layer->n_inputs, radius);
    for (int64_t j = 0; j < layer->n_inputs; j++)
        squared_radius += radius[j] * radius[j];
    for (int64_t r = CENTRE; r < COEFFICIENTS + a->k; r++) {
        double product = 0;
        for (int64_t j = 0; j < layer->n_inputs; j++)
            product += centre[j] * row_of(a, a->form, r)[j];
        const double change = r == CENTRE ? -product - squared_radius / 2 : -2 * product;
        for (int64_t u = 0; u < layer->n_outputs; u++)
            row_of(a, a->spare, r)[u] += change;
    }
    double *error = row_of(a, a->spare, ERROR);
    for (int64_t u = 0; u < layer->n_outputs; u++)
        error[u] = added[u] = squared_radius / 2;
    for (int64_t j = 0; j < layer->n_inputs; j++) {
        const double *weights = layer->weights + j * layer->n_outputs;
        const double own = row_of(a, a->form, ERROR)[j];
        for (int64_t u = 0; own != 0 && u < layer->n_outputs; u++)
            error[u] += own * fabs(weights[u] - 2 * centre[j]);
    }
}

/* Most units of a ReLU network are off, and few have an error. */
static inline int64_t list_nonzero(int64_t *restrict inputs, const double *first,
                                   const double *second, int64_t n) {
    int64_t count = 0;
    for (int64_t j = 0; j < n; j++)
        inputs[count] = j, count += !(fabs(first[j]) + fabs(second[j]) <= 0); /* a NaN too */
    return count;
}

static void next_sums(Affine *a, int64_t l) {
    const DenseLayer *layer = a->network->layers + l;
    const double *centre = row_of(a, a->form, CENTRE), *error = row_of(a, a->form, ERROR);
    double *added = memset(row_of(a, a->added, l), 0, (size_t)layer->n_outputs * sizeof *added);
    Product product = {layer->weights, layer->n_inputs, layer->n_outputs, a->inputs, 0, a->widest};
    product.n_listed = list_nonzero(a->inputs, error, error, layer->n_inputs);
    multiply_row(&product, 1, error, row_of(a, a->spare, ERROR));
    product.n_listed = list_nonzero(a->inputs, centre, row_of(a, a->slope, l - 1), layer->n_inputs);
    multiply_rows(&product, 1 + a->k, centre, row_of(a, a->spare, CENTRE));
    add_multiple(row_of(a, a->spare, CENTRE), layer->biases, 1, layer->n_outputs);
    if (layer->activation == GAUSSIAN)
        subtract_squares(a, layer, added);
    double *form = a->form;
    a->form = a->spare, a->spare = form;
}

/* One shortfall's error: each unit's own, times its weight on that shortfall along the lines. */
static double backward_error(Affine *a, int64_t output) {
    const DenseNetwork *network = a->network;
    double *weight = a->weight, *next = a->next_weight, error = 0;
    memset(weight, 0, (size_t)a->widest * sizeof *weight);
    weight[output] = 1;
    for (int64_t l = network->n_layers - 1;; l--) {
        const DenseLayer *layer = network->layers + l;
        const int64_t n = layer->n_outputs;
        const double *own_slope = row_of(a, a->slope, l);
        error += total_size(weight, row_of(a, a->gap, l), n);
        for (int64_t u = 0; u < n; u++)
            weight[u] *= own_slope[u];
        error += total_size(weight, row_of(a, a->added, l), n);
        if (l == 0)
            return error;
        const double *centre = row_of(a, a->centre, l - 1), *gap = row_of(a, a->gap, l - 1);
        const double *slope = row_of(a, a->slope, l - 1), *added = row_of(a, a->added, l - 1);
        const int is_gaussian = layer->activation == GAUSSIAN;
        double total = 0;
        for (int64_t u = 0; is_gaussian && u < n; u++)
            total += weight[u];
        int64_t *restrict with_error = a->inputs, count = 0;
        for (int64_t j = 0; j < layer->n_inputs; j++) {
            next[j] = is_gaussian ? -2 * centre[j] * total : 0;
            with_error[count] = j;
            count += (gap[j] != 0) | ((slope[j] != 0) & ((l > 1) | (added[j] != 0)));
        }
        for (const int64_t *j = with_error; j < with_error + count; j++)
            next[*j] += dot(layer->weights + *j * n, weight, n);
        double *spent = weight;
        weight = next, next = spent;
    }
}

void VARIANT(bound)(Affine *a, const double *low, const double *high) {
    const int64_t n_layers = a->network->n_layers;
    first_sums(a, low, high);
    activate(a, 0);
    for (int64_t l = 1; l < n_layers; l++) {
        next_sums(a, l);
        activate(a, l);
    }
    double *error = row_of(a, a->form, ERROR);
    for (int64_t o = 0; n_layers > 1 && o < a->network->layers[n_layers - 1].n_outputs; o++)
        if (error[o] != 0)
            error[o] = backward_error(a, o);
}
