/* The log density of a Gaussian mixture and its gradient, one component at a time.
 *
 * centres:    (n, width)
 * biases:     each component's log weight and normalising constant, times log2(e)
 * precisions: diagonal, one row a component, `precision_stride` apart;
 *             or full, factors P with P·Pᵀ the precision, and Pᵀ in `transposed`
 */
#ifndef SCFE_GMM_H
#define SCFE_GMM_H

#include "../apg/tile.h"
#include "../simd/functions.h"
#include "../simd/matrix.h"

/* A running log-sum-exp, relative to its largest exponent so far. */
typedef struct {
    vec top, total;
} Softmax;

static Softmax begin_mixture(const Tile *t, int64_t width) {
    fill(t->log_density_grad, ZERO, width);
    return (Softmax){splat(-LARGEST / 2), ZERO};
}

INLINE void add_component(Softmax *sum, const Tile *t, int64_t width, vec score,
                          const vec *gradient) {
    vec top = vmax(score, sum->top), rescale = decay2(sum->top - top), weight = decay2(score - top);
    for (int64_t j = 0; j < width; j++)
        t->log_density_grad[j] = t->log_density_grad[j] * rescale + weight * gradient[j];
    *sum = (Softmax){top, sum->total * rescale + weight};
}

static void end_mixture(Softmax sum, const Tile *t, int64_t width) {
    vec share = 1 / sum.total;
    for (int64_t j = 0; j < width; j++)
        t->log_density_grad[j] *= share;
    *t->log_density = (sum.top + vlog2(sum.total)) * R(LN2);
}

static void diagonal_gmm_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                               void *scratch) {
    const MixtureSpec *gmm = spec;
    Tile t = view(layout, base);
    int64_t width = layout->density_width;
    vec *gradient = scratch;
    Softmax sum = begin_mixture(&t, width);
    for (int64_t k = 0; k < gmm->n_centres; k++) {
        const real *centre = (const real *)gmm->centres + k * width;
        const real *precision = (const real *)gmm->precisions + k * gmm->precision_stride;
        vec form = ZERO;
        for (int64_t j = 0; j < width; j++) {
            vec gap = centre[j] - t.point[j];
            gradient[j] = gap * precision[j];
            form += gap * gradient[j];
        }
        vec score = ((const real *)gmm->biases)[k] - R(0.5 * LOG2E) * form;
        int64_t own_lane = k - gmm->first_self - index * LANES;
        if (gmm->first_self >= 0 && own_lane >= 0 && own_lane < LANES)
            LANE(score, own_lane) = -LARGEST;
        add_component(&sum, &t, width, score, gradient);
    }
    end_mixture(sum, &t, width);
}

static void full_gmm_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                           void *scratch) {
    (void)index;
    const MixtureSpec *gmm = spec;
    Tile t = view(layout, base);
    int64_t width = layout->density_width;
    vec *gap = scratch, *white = gap + width, *gradient = white + width;
    Softmax sum = begin_mixture(&t, width);
    for (int64_t k = 0; k < gmm->n_centres; k++) {
        int64_t factor = k * width * width;
        for (int64_t j = 0; j < width; j++)
            gap[j] = ((const real *)gmm->centres)[k * width + j] - t.point[j];
        multiply(white, width, gap, width, (const real *)gmm->precisions + factor, width, NULL);
        multiply(gradient, width, white, width, (const real *)gmm->transposed + factor, width,
                 NULL);
        vec form = ZERO;
        for (int64_t j = 0; j < width; j++)
            form += white[j] * white[j];
        add_component(&sum, &t, width, ((const real *)gmm->biases)[k] - R(0.5 * LOG2E) * form,
                      gradient);
    }
    end_mixture(sum, &t, width);
}

#endif
