from libc.stdint cimport int64_t


cdef extern from "digest.h":
    const char *SCFE_DIGEST


cdef extern from "kernels.h" nogil:
    ctypedef void (*Kernel)(const void *, int64_t, void *) noexcept nogil
    ctypedef int Power
    ctypedef int Activation
    ctypedef int StepKind
    const int ACT_GAUSSIAN

    ctypedef struct Bound:
        const void *values
        int64_t period

    ctypedef struct ProxJob:
        const void *z
        Bound lower, upper
        void *out
        char *faults
        int64_t n_rows, n_columns, max_changes, first_tile
        int has_box, along_rows
        Power power
        double weight, radius
        Bound weights
        const int64_t *groups
        int64_t n_groups

    ctypedef struct Layout:
        int64_t n_features, width, density_width, size
        int64_t origin, start_level, grid_offset, lower, upper, forced, clearance, centre, offsets
        int64_t delta, pinned, previous, kept, best, point, margin_grad, log_density_grad
        int64_t margin, log_density, extra_penalty, legal, active, best_value, best_below_floor
        int64_t merit, kept_value
        int64_t gamma, floor_weight, ball_weight, loss_curvature, momentum_age, support_hash, swaps
        int64_t squared_size

    ctypedef void (*StageFunction)(const void *, const Layout *, void *, int64_t, void *) noexcept

    ctypedef struct StageCall "Stage":
        StageFunction function
        const void *spec
        int always

    ctypedef struct StageJob:
        const Layout *layout
        void *tiles
        const StageCall *stages
        int64_t n_stages
        int is_first

    ctypedef struct TransferSpec:
        void *rows
        const int64_t *starts
        const int64_t *index
        int64_t n_starts, offset, count

    ctypedef struct Layer:
        const void *weights
        const void *transposed
        const void *biases
        int64_t n_in, n_out
        Activation activation
        double leak

    ctypedef struct CurveSpec:
        const void *knots
        const void *pieces
        int64_t coordinate, n_knots, n_outputs

    ctypedef struct NetworkSpec:
        const Layer *layers
        const CurveSpec *curves
        int64_t n_layers, n_curves
        int soft, has_offsets

    ctypedef struct MarginsJob:
        const NetworkSpec *network
        const void *points
        const void *offsets
        void *margins
        void *sizes
        void *outputs
        int64_t n_rows

    ctypedef struct MixtureSpec:
        const void *centres
        const void *transposed
        const void *precisions
        const void *biases
        const int64_t *slots
        const int64_t *pairs
        int64_t n_centres, precision_stride, first_self, n_filled, n_dense, n_pairs
        double precision

    ctypedef struct KdeRowsJob:
        const void *numbers
        const void *slots
        const void *norms
        const int64_t *first_slot
        int64_t n_vectors, n_numbers, n_categories, n_points
        double precision
        const double *points
        double *values
        double *shares
        double *probed
        double probe

    ctypedef struct NearestJob:
        const void *queries
        const void *transposed
        const void *biases
        int64_t *out
        int64_t n_queries, n_centres, width, k

    ctypedef struct FeatureSpec:
        pass

    ctypedef struct ProblemSpec:
        const FeatureSpec *features
        const void *squared_costs
        const void *grids
        const void *hash_weights
        const void *positions
        const void *allowed
        const void *curvature
        int64_t n_levels, max_changes
        Power power
        int has_grids, has_floor, has_ball
        double penalty, radius, density_weight, floor, floor_clearance, unit

    ctypedef struct StepSpec:
        const ProblemSpec *problem
        StepKind kind
        double length, overshoot, momentum, memory, growth, tolerance
        int keeps_bound

    ctypedef struct SwapsSpec:
        const ProblemSpec *problem
        const NetworkSpec *network

    ctypedef struct Kernels:
        int64_t lanes, vector_bytes
        Kernel threshold, project_l0, project_groups, project_ball
        Kernel nearest, kde_rows, run_stages
        Kernel margins, fma_peak
        StageFunction network, kde, diagonal_gmm, full_gmm, gravity, initialise, embed, step
        StageFunction collect, swaps, scatter, gather

    int64_t PROX_CHUNK, KDE_ROWS_PANEL, KDE_ROWS_GROUP, KDE_ROWS_TILE, FMA_PEAK_OPERATIONS
    int64_t SWAPS_DROPPED, SWAPS_KEPT
    int64_t PROX_SCRATCH(int64_t)
    int64_t GROUPS_SCRATCH(int64_t)
    int64_t L0_ALONG_SCRATCH(int64_t, int64_t, int64_t)
    int64_t MIXTURE_SCRATCH(int64_t, int64_t)
    int64_t NEAREST_SCRATCH(int64_t, int64_t)
    int64_t STEP_SCRATCH(int64_t, int64_t)

    const Kernels *scfe_kernels(const char *, int)
    int scfe_run(Kernel, const void *, int64_t, size_t, int)
    int scfe_max_threads()
