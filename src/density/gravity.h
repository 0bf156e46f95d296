/* Density gravity, −‖x − G‖², and the search for nearest rows that places G. */
#ifndef SCFE_GRAVITY_H
#define SCFE_GRAVITY_H

#include "../apg/tile.h"
#include "../simd/matrix.h"

static void gravity_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                          void *scratch) {
    (void)spec, (void)index, (void)scratch;
    Tile t = view(layout, base);
    vec sum = ZERO;
    for (int64_t j = 0; j < layout->density_width; j++) {
        vec gap = t.centre[j] - t.point[j];
        t.log_density_grad[j] = 2 * gap;
        sum += gap * gap;
    }
    *t.log_density = -sum;
}

/* The k centres of highest x·c − ½‖c‖², nearest first. `biases` holds −½‖c‖². */
static void nearest_kernel(const void *spec, int64_t tile, void *scratch) {
    const NearestJob *job = spec;
    int64_t k = job->k;
    vec *scores = scratch, *x = scores + CENTRE_CHUNK, *top = x + job->width, *which = top + k;
    load_rows(x, job->queries, job->width, job->width, tile, job->n_queries);
    fill(top, splat(-INF), k);
    fill(which, ZERO, k);

    for (int64_t first = 0; first < job->n_centres; first += CENTRE_CHUNK) {
        int64_t n = job->n_centres - first < CENTRE_CHUNK ? job->n_centres - first : CENTRE_CHUNK;
        multiply(scores, n, x, job->width, (const real *)job->transposed + first, job->n_centres,
                 (const real *)job->biases + first);
        for (int64_t c = 0; c < n; c++) {
            if (!any(scores[c] > top[k - 1]))
                continue;
            vec score = scores[c], position = splat(R(first + c));
            for (int64_t i = k - 1; i >= 0; i--) { /* insertion into a sorted list */
                mask beats = score > top[i], beats_next = score > (i ? top[i - 1] : splat(INF));
                which[i] = pick(beats, pick(beats_next, which[i ? i - 1 : 0], position), which[i]);
                top[i] = pick(beats, pick(beats_next, top[i ? i - 1 : 0], score), top[i]);
            }
        }
    }
    for (int lane = 0; lane < LANES && tile * LANES + lane < job->n_queries; lane++)
        for (int64_t i = 0; i < k; i++)
            job->out[(tile * LANES + lane) * k + i] = (int64_t)LANE(which[i], lane);
}

#endif
