/* The kernels as Cython sees them: plain structs, and one table of functions for each instruction
 * set and precision. Every `void *` array holds the table's own floating type. */
#ifndef SCFE_KERNELS_H
#define SCFE_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* A kernel does one tile of a job: `lanes` rows, one in each lane of a vector. */
typedef void (*Kernel)(const void *job, int64_t tile, void *scratch);

typedef enum { POWER_ZERO, POWER_HALF, POWER_TWO_THIRDS, POWER_ONE } Power;

/* One side of a box. Element i of a row-major array has the bound `values[i % period]`. */
typedef struct {
    const void *values;
    int64_t period;
} Bound;

/* Proximal operators on row-major arrays. `out` may be `z`. A tile whose input is not finite, or
 * whose box is empty or forces over `max_changes` features, sets its fault and writes nothing. */
typedef struct {
    const void *z;
    Bound lower, upper;
    void *out;
    char *faults; /* one for each tile from `first_tile` */
    int64_t n_rows, n_columns, max_changes, first_tile;
    int has_box;    /* without one, the bounds are not read */
    int along_rows; /* a tile is one row, which fills the lanes */
    Power power;
    double weight, radius;
    Bound weights; /* these three are for `project_groups`, which has no faults */
    const int64_t *groups;
    int64_t n_groups;
} ProxJob;

#define PROX_CHUNK 512 /* elements of a flat array or a long row that are held at a time */

/* Where each field starts inside a tile of the search, in vectors. See scfe/_solver/tiles.py. */
typedef struct {
    int64_t n_features, width, density_width, size;
    int64_t origin, start_level, grid_offset, lower, upper, forced, clearance, centre, offsets;
    int64_t delta, pinned, previous, kept, best, point, margin_grad, log_density_grad;
    int64_t margin, log_density, extra_penalty, legal, active, best_value, best_below_floor, merit,
        kept_value;
    int64_t gamma, floor_weight, ball_weight, loss_curvature, momentum_age, support_hash, swaps;
    int64_t squared_size;
} Layout;

/* A stage reads and writes the fields of one tile. `index` counts the tiles of one call. */
typedef void (*StageFunction)(const void *spec, const Layout *, void *tile, int64_t index,
                              void *scratch);

typedef struct {
    StageFunction function;
    const void *spec;
    int always; /* otherwise it skips a tile whose starts have all stopped */
} Stage;

typedef struct {
    const Layout *layout;
    void *tiles; /* NULL to keep each only while its stages run, at the start of scratch space */
    const Stage *stages;
    int64_t n_stages;
    int is_first; /* the tiles are new, and all their starts active */
} StageJob;

/* A copy between a row-major array and `count` vectors of each tile. `starts` has the start in
 * each lane, and `index` each start's row. Either may be NULL, for 0, 1, 2 and so on. */
typedef struct {
    void *rows;
    const int64_t *starts, *index;
    int64_t n_starts, offset, count;
} TransferSpec;

/* See `Layer` in scfe/_models/head.py. */
typedef enum { ACT_IDENTITY, ACT_RELU, ACT_TANH, ACT_LOGISTIC, ACT_GAUSSIAN, ACT_POWER } Activation;

typedef struct {
    const void *weights, *transposed, *biases;
    int64_t n_in, n_out;
    Activation activation;
    double leak;
} Layer;

/* `pieces` has, for each knot but the last, the outputs' values there and then their slopes. */
typedef struct {
    const void *knots, *pieces;
    int64_t coordinate, n_knots, n_outputs;
} CurveSpec;

/* The first layer takes the point, and then the outputs of the curves. */
typedef struct {
    const Layer *layers;
    const CurveSpec *curves;
    int64_t n_layers, n_curves;
    int soft, has_offsets;
} NetworkSpec;

/* A network without curves, on row-major arrays. `offsets` is read if the network has any. */
typedef struct {
    const NetworkSpec *network;
    const void *points, *offsets;
    void *margins, *sizes; /* a row's size is that of the first layer's largest sum */
    void *outputs;         /* NULL, or where to put the last layer's */
    int64_t n_rows;
} MarginsJob;

#define CENTRE_CHUNK 252 /* centres scored at a time: a multiple of the matrix panel */

/* A Gaussian mixture, in base-2 logarithms. See the files in density/ for each form's arrays. */
typedef struct {
    const void *centres, *transposed, *precisions, *biases;
    int64_t n_centres, precision_stride;
    double precision;
    /* A KDE whose last coordinates are one-hot: each centre's `n_filled` slots, or else `width`. */
    const int64_t *slots, *pairs;
    int64_t n_filled, n_dense, n_pairs;
    int64_t first_self; /* the centre that the first start leaves out, or -1 */
} MixtureSpec;

#define KDE_ROWS_PANEL 4 /* vectors of centres whose sums are held in registers at once */
#define KDE_ROWS_GROUP 4 /* the most points that share those vectors */
#define KDE_ROWS_TILE 32 /* points in a tile */

/* Equal Gaussian kernels, at points whose numbers come first and whose one-hot slots follow. */
typedef struct {
    const void *numbers;       /* the centres': (panels, n_numbers, KDE_ROWS_PANEL) vectors */
    const void *slots;         /* (n_categories, n_vectors): the slot that each fills, or n_slots */
    const void *norms;         /* (n_vectors): the squared length of each centre's slots */
    const int64_t *first_slot; /* of each category, and then n_slots */
    int64_t n_vectors, n_numbers, n_categories, n_points;
    double precision;
    const double *points;
    double *values, *shares; /* `shares` is NULL, or (n_points, n_slots + 1) zeros to add to */
    /* NULL, or (n_points, n_numbers, 2). Where the first of a pair is not 0, they get the
     * value if that number alone moves `probe` down, and up. */
    double *probed, probe;
} KdeRowsJob;

typedef struct {
    const void *queries, *transposed, *biases;
    int64_t *out;
    int64_t n_queries, n_centres, width, k;
} NearestJob;

/* One feature of the search. A number has no levels, or levels that list its allowed values. */
typedef struct {
    int64_t coordinate, first_slot; /* -1 where it has none */
    int64_t first_level, n_levels;
} FeatureSpec;

typedef struct {
    const FeatureSpec *features;
    const void *squared_costs, *grids, *hash_weights; /* one a feature */
    const void *positions, *allowed;                  /* one a level */
    const void *curvature;                            /* one a density coordinate */
    int64_t n_levels, max_changes;
    Power power;
    int has_grids, has_floor, has_ball;
    double penalty, radius, density_weight, floor, floor_clearance, unit;
} ProblemSpec;

typedef enum {
    STEP_EVALUATE,
    STEP_SOLVE_GAMMA,
    STEP_LOGISTIC,
    STEP_HINGE,
    STEP_ADAPTIVE_GAMMA,
    STEP_FIXED_SUPPORT
} StepKind;

/* One step of a schedule. See scfe/_solver/steps.py. */
typedef struct {
    const ProblemSpec *problem;
    StepKind kind;
    double length, overshoot, momentum, memory, growth, tolerance;
    int keeps_bound;
} StepSpec;

#define SWAPS_DROPPED 3 /* an iterate's largest moves, each of which is given to other features */
#define SWAPS_KEPT 2    /* the best of those features, for each move */

typedef struct {
    const ProblemSpec *problem;
    const NetworkSpec *network; /* without curves */
} SwapsSpec;

typedef struct {
    int64_t lanes, vector_bytes;
    Kernel threshold, project_l0, project_groups, project_ball, nearest, kde_rows, margins,
        run_stages, fma_peak;
    StageFunction scatter, gather, network, kde, diagonal_gmm, full_gmm, gravity, initialise, embed,
        step, collect, swaps;
} Kernels;

/* Scratch space, in vectors. */
#define PROX_SCRATCH(d) (6 * (d))
#define GROUPS_SCRATCH(d) (7 * (d))
#define MOST_CANDIDATES(m) (2 * (m) + 128)
#define CANDIDATE_VECTORS(d, m, lanes)                                                             \
    (((d) < MOST_CANDIDATES(m) ? (d) : MOST_CANDIDATES(m)) / (lanes) + 3)
#define L0_ALONG_SCRATCH(d, m, lanes)                                                              \
    (4 * CANDIDATE_VECTORS(d, m, lanes) + PROX_SCRATCH(PROX_CHUNK / (lanes)))
#define MIXTURE_SCRATCH(width, pairs) (CENTRE_CHUNK + 3 * (width) + 2 * (pairs) + 2)
#define NEAREST_SCRATCH(width, k) (CENTRE_CHUNK + (width) + 2 * (k))
#define STEP_SCRATCH(d, levels) (19 * (d) + 2 * (levels) + 2)
#define FMA_PEAK_OPERATIONS (12 * 100000) /* vector multiply-adds in one tile of `fma_peak` */

/* The table for an instruction set, or NULL if this build or this processor lacks it. */
const Kernels *scfe_kernels(const char *instruction_set, int is_double);

/* Run `kernel` on every tile. Returns -1 if scratch space could not be had. */
int scfe_run(Kernel kernel, const void *job, int64_t n_tiles, size_t scratch_bytes, int threads);

/* OpenMP's limit for the calling thread, or 0 in a build without OpenMP. */
int scfe_max_threads(void);

#endif
