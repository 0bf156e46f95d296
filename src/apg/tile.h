/* A tile holds the whole state of LANES starts, field after field. scfe/_solver/tiles.py says
 * what each field means. */
#ifndef SCFE_TILE_H
#define SCFE_TILE_H

#include "../kernels.h"
#include "../simd/transpose.h"

#define SLOT R(0.70710678118654752440) /* a one-hot coordinate that is on: 1/√2 */

#define TILE_FIELDS(X)                                                                             \
    X(origin), X(start_level), X(grid_offset), X(clearance), X(lower), X(upper), X(forced),        \
        X(centre), X(offsets), X(delta), X(pinned), X(previous), X(kept), X(best), X(point),       \
        X(margin_grad), X(log_density_grad), X(margin), X(log_density), X(extra_penalty),          \
        X(legal), X(active), X(best_value), X(best_below_floor), X(merit), X(kept_value),          \
        X(gamma), X(floor_weight), X(ball_weight), X(loss_curvature), X(momentum_age),             \
        X(support_hash), X(swaps)
#define AS_POINTER(field) *field
#define AS_ADDRESS(field) (vec *)base + layout->field

typedef struct {
    vec TILE_FIELDS(AS_POINTER);
} Tile;

INLINE Tile view(const Layout *layout, void *base) { return (Tile){TILE_FIELDS(AS_ADDRESS)}; }

/* Run all the stages of one step on a tile, while it is still in the first-level cache. */
static void run_stages_kernel(const void *spec, int64_t index, void *scratch) {
    const StageJob *job = spec;
    vec *base = (vec *)job->tiles + index * job->layout->size;
    if (job->only_active && !any(base[job->layout->active] != 0))
        return;
    for (int64_t i = 0; i < job->n_stages; i++)
        job->stages[i].function(job->stages[i].spec, job->layout, base, index, scratch);
}

/* The row of the matrix that belongs to a lane, where lanes are counted through all the tiles. */
INLINE real *row_of(const TransferJob *job, int64_t lane) {
    int64_t start = job->starts ? job->starts[lane] : lane;
    return (real *)job->rows + (job->index ? job->index[start] : start) * job->count;
}

/* Lanes past the last start repeat it, so they hold ordinary numbers and stop when it does. */
static void scatter_kernel(const void *spec, int64_t tile, void *scratch) {
    (void)scratch;
    const TransferJob *job = spec;
    vec *out = (vec *)job->tiles + tile * job->tile_size + job->offset;
    const real *rows[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        int64_t place = tile * LANES + lane;
        rows[lane] = row_of(job, place < job->n_starts ? place : job->n_starts - 1);
    }
    into_lanes(out, rows, job->count);
}

static void gather_kernel(const void *spec, int64_t tile, void *scratch) {
    (void)scratch;
    const TransferJob *job = spec;
    const vec *in = (const vec *)job->tiles + tile * job->tile_size + job->offset;
    real *rows[LANES];
    int n_rows = lanes_in_use(tile, job->n_starts);
    for (int lane = 0; lane < n_rows; lane++)
        rows[lane] = row_of(job, tile * LANES + lane);
    out_of_lanes(rows, n_rows, in, job->count);
}

#endif
