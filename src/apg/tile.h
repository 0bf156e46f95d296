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
        X(support_hash), X(squared_size), X(swaps)
#define AS_POINTER(field) *field
#define AS_ADDRESS(field) (vec *)base + layout->field

typedef struct {
    vec TILE_FIELDS(AS_POINTER);
} Tile;

INLINE Tile view(const Layout *layout, void *base) { return (Tile){TILE_FIELDS(AS_ADDRESS)}; }

/* Run all the stages on a tile, while it is still in the first-level cache. */
static void run_stages_kernel(const void *spec, int64_t index, void *scratch) {
    const StageJob *job = spec;
    const Layout *layout = job->layout;
    vec *base = job->tiles ? (vec *)job->tiles + index * layout->size : scratch;
    if (!job->tiles)
        scratch = base + layout->size;
    if (job->is_first)
        base[layout->active] = splat(1);
    for (const Stage *stage = job->stages; stage < job->stages + job->n_stages; stage++)
        if (stage->always || any(base[layout->active] != 0))
            stage->function(stage->spec, layout, base, index, scratch);
}

/* The row of the matrix that belongs to a lane, where lanes are counted through all the tiles. */
INLINE real *row_of(const TransferSpec *copy, int64_t lane) {
    int64_t start = copy->starts ? copy->starts[lane] : lane;
    return (real *)copy->rows + (copy->index ? copy->index[start] : start) * copy->count;
}

/* Lanes past the last start repeat it, so they hold ordinary numbers and stop when it does. */
static void scatter_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                          void *scratch) {
    (void)layout, (void)scratch;
    const TransferSpec *copy = spec;
    const real *rows[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        int64_t place = index * LANES + lane;
        rows[lane] = row_of(copy, place < copy->n_starts ? place : copy->n_starts - 1);
    }
    into_lanes((vec *)base + copy->offset, rows, copy->count);
}

static void gather_stage(const void *spec, const Layout *layout, void *base, int64_t index,
                         void *scratch) {
    (void)layout, (void)scratch;
    const TransferSpec *copy = spec;
    real *rows[LANES];
    int n_rows = lanes_in_use(index, copy->n_starts);
    for (int lane = 0; lane < n_rows; lane++)
        rows[lane] = row_of(copy, index * LANES + lane);
    out_of_lanes(rows, n_rows, (const vec *)base + copy->offset, copy->count);
}

#endif
