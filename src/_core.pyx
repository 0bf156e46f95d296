# cython: language_level=3, auto_pickle=False
"""Hands buffers to the C kernels. Each buffer's type and length is checked first."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython cimport floating
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, fabs, isinf
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport getenv
from libc.string cimport memchr, memset
from views cimport (
    PyArray_CheckExact, PyArray_DATA, PyArray_SIZE, PyArrayObject, address, doubles, empty,
    import_numpy, indices, integers, is_plain, letter_of,
)

cimport kernels as c

import_numpy()

SOURCE_DIGEST = c.SCFE_DIGEST.decode()
KDE_ROWS_PANEL = c.KDE_ROWS_PANEL
SWAPS_DROPPED, SWAPS_KEPT = c.SWAPS_DROPPED, c.SWAPS_KEPT
SWAPS_SIZE = 4 * c.SWAPS_DROPPED * c.SWAPS_KEPT
INSTRUCTION_SETS = tuple(
    [name for name in ("base", "avx2", "avx512") if c.scfe_kernels(name.encode(), 0) != NULL]
)

cdef enum:
    MOST_WAITING = 32  # stages
    # The vector operations on a tile after which a step is run rather than left to wait. More keeps
    # a tile in the cache for longer, and leaves stopped starts in it for longer too.
    LONGEST_WAIT = 60_000
    ALIGNMENT = 64  # of the widest vector
    SWAP_WORK = 6  # vector operations that take as long as swapping one number of two starts
    # From these widths, vectors run along a row, which saves transposing it.
    LONG_L0_ROW = 128
    LONG_BALL_ROW = 64


def max_threads():
    return c.scfe_max_threads()


def chosen_instruction_set():
    """SCFE_SIMD, or "". Looking it up in `os.environ` takes longer than a small kernel does."""
    cdef const char *name = getenv("SCFE_SIMD")
    return "" if name == NULL else name.decode("utf-8", "replace")


cdef struct Span:
    char *start  # NULL if a kernel cannot take the array as it is
    int64_t n_bytes


cdef Span span_of(array, int itemsize, bint write) noexcept:
    """The memory of a plain, aligned, C-ordered NumPy array of floats, which is not empty."""
    cdef PyArrayObject *given = <PyArrayObject *>array
    cdef char letter = c"d" if itemsize == 8 else c"f"
    if not PyArray_CheckExact(array) or letter_of(array) != letter:
        return Span(NULL, 0)
    if not is_plain(array, write) or not PyArray_SIZE(given):
        return Span(NULL, 0)
    return Span(<char *>PyArray_DATA(given), PyArray_SIZE(given) * itemsize)


cdef inline bint overlap(Span a, Span b) noexcept:
    return a.start < b.start + b.n_bytes and b.start < a.start + a.n_bytes


cdef union Number:
    float single
    double double_


cdef class KernelTable:
    """The kernels of one instruction set and precision."""

    cdef const c.Kernels *kernels
    cdef readonly int64_t lanes
    cdef int itemsize

    def __cinit__(self, str instruction_set, int itemsize):
        self.kernels = c.scfe_kernels(instruction_set.encode(), itemsize == 8)
        if self.kernels == NULL or itemsize not in (4, 8):
            raise ValueError(f"There are no {instruction_set} kernels for {itemsize}-byte floats.")
        self.lanes = self.kernels.lanes
        self.itemsize = itemsize

    cdef void *reals(self, array, int64_t count, bint write=False) except? NULL:
        return address(array, "fd", self.itemsize, count, write)

    cdef int64_t tiles_for(self, int64_t n_rows) noexcept:
        return (n_rows + self.lanes - 1) // self.lanes

    cdef int run(
        self, c.Kernel kernel, const void *job, int64_t n_tiles, int64_t scratch, int threads
    ) except -1:
        cdef int status
        with nogil:
            status = c.scfe_run(kernel, job, n_tiles, scratch * self.kernels.vector_bytes, threads)
        if status:
            raise MemoryError(f"No room for {scratch * self.kernels.vector_bytes:,} bytes.")
        return 0

    cdef bint read_bound(
        self, given, double open_end, tuple shape, Span out, Number *number, c.Bound *bound
    ) except -1:
        """Whether `given` is None, a plain number, or an array in the shape of z's last axes."""
        cdef double value = open_end
        cdef Span span
        if isinstance(given, float) or (type(given) is int and abs(given) < 2**53):
            value = given
        elif given is not None:
            span = span_of(given, self.itemsize, False)
            if span.start == NULL or overlap(span, out):
                return False
            bound[0] = c.Bound(span.start, span.n_bytes // self.itemsize)
            return bound.period > 0 and given.shape == shape[len(shape) - given.ndim:]
        if self.itemsize == 8:
            number.double_ = value
        elif fabs(value) <= FLT_MAX or isinf(value):
            number.single = <float>value
        else:
            return False
        bound[0] = c.Bound(number, 1)
        return True

    cdef bint is_open(self, c.Bound bound, double open_end) noexcept:
        if self.itemsize == 8:
            return bound.period == 1 and (<const double *>bound.values)[0] == open_end
        return bound.period == 1 and (<const float *>bound.values)[0] == open_end

    def prox(self, str name not None, z, lower, upper, out, int power, double size,
             int64_t max_changes, double work, double most_work, threads_for):
        """The answer of "threshold", "l0" or "ball", in `out` if that is not None.

        `size` is the weight or the radius. An element takes about `work` operations, and Python
        gets a turn after `most_work` vector ones. The result is None if an argument needs
        converting, and then nothing is written, or if the kernel finds a fault in the values.
        """
        cdef c.ProxJob job
        cdef Number low, high
        cdef Span source = span_of(z, self.itemsize, False), target
        if not 0 <= power <= 3 or max_changes < 0:
            raise ValueError("The kernel's arguments are out of range.")
        if source.start == NULL or (self.itemsize == 4 and size and not FLT_MIN <= size <= FLT_MAX):
            return None
        cdef tuple shape = z.shape
        if out is None:
            out = empty(shape, z.dtype)
        target = span_of(out, self.itemsize, True)
        if (
            target.start == NULL
            or out.shape != shape
            or (target.start != source.start and overlap(source, target))
            or not (shape or name == "threshold")
            or not self.read_bound(lower, -INFINITY, shape, target, &low, &job.lower)
            or not self.read_bound(upper, INFINITY, shape, target, &high, &job.upper)
        ):
            return None

        cdef int64_t count = source.n_bytes // self.itemsize
        cdef int64_t d = 1 if name == "threshold" else shape[len(shape) - 1]
        job.z, job.out, job.n_rows, job.n_columns = source.start, target.start, count // d, d
        job.power, job.weight, job.radius, job.max_changes = power, size, size, min(max_changes, d)
        job.has_box = not (self.is_open(job.lower, -INFINITY) and self.is_open(job.upper, INFINITY))

        cdef c.Kernel kernel
        cdef int64_t n_tiles = self.tiles_for(job.n_rows), scratch = c.PROX_SCRATCH(d)
        if name == "threshold":
            kernel, job.along_rows = self.kernels.threshold, False
            n_tiles = (count + c.PROX_CHUNK - 1) // c.PROX_CHUNK
            scratch = c.PROX_SCRATCH(self.tiles_for(min(count, c.PROX_CHUNK)))
        elif name == "l0":
            kernel = self.kernels.project_l0
            job.along_rows = d >= LONG_L0_ROW or 2 * job.n_rows < self.lanes
            if job.along_rows:
                n_tiles, scratch = job.n_rows, c.L0_ALONG_SCRATCH(d, job.max_changes, self.lanes)
        else:
            # The order of a sum changes its rounding, so the batch's size must have no say here.
            kernel, job.along_rows = self.kernels.project_ball, d >= LONG_BALL_ROW
            job.has_box = True
            if job.along_rows:
                n_tiles, scratch = job.n_rows, c.PROX_SCRATCH(self.tiles_for(d))
        work *= <double>count / n_tiles / self.lanes
        if self.run_in_parts(kernel, &job, n_tiles, scratch, work, most_work, threads_for):
            return out
        return None

    def project_groups(self, z, weights, lower, upper, groups, out, int power,
                       int64_t max_changes, double work, double most_work, threads_for):
        """The weights and the box have z's shape, and their values have been checked."""
        cdef c.ProxJob job
        job.n_rows, job.n_columns = z.shape
        cdef int64_t d = job.n_columns, count = job.n_rows * d
        job.groups, job.n_groups = integers(groups, d, False), groups.max() + 1
        is_sound = groups.min() >= 0 and job.n_groups <= d and 0 <= max_changes <= d
        if not (is_sound and count and 0 <= power <= 3):
            raise ValueError("The kernel's arguments are out of range.")
        job.z, job.out = self.reals(z, count), self.reals(out, count, True)
        job.weights = c.Bound(self.reals(weights, count), count)
        job.lower = c.Bound(self.reals(lower, count), count)
        job.upper = c.Bound(self.reals(upper, count), count)
        job.power, job.max_changes, job.has_box = power, max_changes, True
        self.run_in_parts(
            self.kernels.project_groups, &job, self.tiles_for(job.n_rows), c.GROUPS_SCRATCH(d),
            work * d, most_work, threads_for
        )

    cdef bint run_in_parts(
        self, c.Kernel kernel, c.ProxJob *job, int64_t n_tiles, int64_t scratch, double tile_work,
        double most_work, threads_for
    ) except -1:
        """Whether every tile was sound."""
        cdef int64_t n = <int64_t>min(most_work / tile_work + 1, <double>n_tiles)
        job.first_tile, job.faults = 0, <char *>PyMem_Malloc(n)
        if job.faults == NULL:
            raise MemoryError
        try:
            memset(job.faults, 0, n)
            while n:
                self.run(kernel, job, n, scratch, threads_for(n * tile_work))
                if memchr(job.faults, 1, n) != NULL:
                    return False
                PyErr_CheckSignals()
                job.first_tile += n
                n = min(n, n_tiles - job.first_tile)
            return True
        finally:
            PyMem_Free(job.faults)

    def nearest(self, queries, transposed, biases, out, int threads):
        cdef c.NearestJob job
        job.n_queries, job.width = queries.shape
        job.n_centres, job.k = len(biases), out.shape[1]
        if not 1 <= job.k <= job.n_centres:
            raise ValueError("There must be at least as many centres as neighbours.")
        job.queries = self.reals(queries, job.n_queries * job.width)
        job.transposed = self.reals(transposed, job.n_centres * job.width)
        job.biases = self.reals(biases, job.n_centres)
        job.out = integers(out, job.n_queries * job.k, True)
        scratch = c.NEAREST_SCRATCH(job.width, job.k)
        self.run(self.kernels.nearest, &job, self.tiles_for(job.n_queries), scratch, threads)

    def fma_peak(self, int64_t repeats):
        """Run multiply-adds alone, and return how many scalar ones that was."""
        self.run(self.kernels.fma_peak, NULL, repeats, 12, 1)
        return repeats * c.FMA_PEAK_OPERATIONS * self.lanes


cdef class KdeRows:
    """A KDE for the points of real rows. `KdeRowsJob` in kernels.h describes the arrays."""

    cdef c.KdeRowsJob job
    cdef KernelTable table
    cdef object arrays
    cdef int64_t n_slots

    def __cinit__(self, KernelTable table not None, numbers, slots, norms, first_slot,
                  double precision):
        cdef int64_t n = len(norms), n_categories = len(first_slot) - 1
        self.n_slots = first_slot[n_categories]
        if not n or n % (c.KDE_ROWS_PANEL * table.lanes):
            raise ValueError("The centres must fill whole panels.")
        if first_slot[0] or (first_slot[1:] < first_slot[:n_categories]).any():
            raise ValueError("The categories' slots must follow one another.")
        if not ((slots >= 0) & (slots <= self.n_slots)).all():
            raise ValueError("A centre names a slot that is not there.")
        self.job.n_vectors, self.job.n_numbers = n // table.lanes, numbers.shape[1]
        self.job.n_categories, self.job.precision = n_categories, precision
        self.job.numbers = table.reals(numbers, n * self.job.n_numbers)
        self.job.slots = table.reals(slots, n * n_categories)
        self.job.norms = table.reals(norms, n)
        self.job.first_slot = integers(first_slot, n_categories + 1, False)
        self.table, self.arrays = table, (numbers, slots, norms, first_slot)

    def evaluate(self, points, values, shares, probed, double probe):
        """Fill in each point's log sum of kernels, and `shares` and `probed` unless None."""
        cdef c.KdeRowsJob job = self.job
        cdef int64_t n = len(points)
        job.n_points, job.points = n, doubles(points, n * (job.n_numbers + self.n_slots), False)
        job.values = doubles(values, n, True)
        job.shares = NULL if shares is None else doubles(shares, n * (self.n_slots + 1), True)
        job.probed = NULL if probed is None else doubles(probed, 2 * n * job.n_numbers, True)
        job.probe = probe
        scratch = 2 * job.n_vectors + self.table.tiles_for(job.n_numbers + job.n_categories)
        scratch *= c.KDE_ROWS_GROUP
        n_tiles = (n + c.KDE_ROWS_TILE - 1) // c.KDE_ROWS_TILE
        self.table.run(self.table.kernels.kde_rows, &job, n_tiles, scratch, 1)


cdef class CompiledStage:
    """One piece of work on each tile. It keeps alive the arrays that its C struct points to."""

    cdef c.StageCall call
    cdef KernelTable table
    cdef object arrays
    cdef int64_t scratch
    # What the tiles must have, or -1 for anything.
    cdef int64_t n_features, width, density_width, n_offsets, n_centre

    def __cinit__(self):
        self.n_features = self.width = self.density_width = self.n_offsets = self.n_centre = -1


cdef class NetworkStage(CompiledStage):
    cdef c.NetworkSpec spec

    def __init__(self, KernelTable table not None, tuple layers not None, bint soft,
                 bint has_offsets, tuple curves not None=()):
        """A layer is (weights, their transpose, biases, activation, leak).

        A curve is (coordinate, knots, pieces).
        """
        cdef c.Layer *layer = <c.Layer *>PyMem_Malloc(len(layers) * sizeof(c.Layer))
        if layer == NULL:
            raise MemoryError
        self.spec.layers, self.spec.n_layers = layer, len(layers)
        self.spec.soft, self.spec.has_offsets = soft, has_offsets
        n_in = self.width = len(layers[0][0])
        for weights, transposed, biases, activation, leak in layers:
            layer.n_in, layer.n_out = n_in, len(biases)
            if layer.n_out == 0:
                raise ValueError("A layer needs an output.")
            if layer == self.spec.layers and activation == c.ACT_GAUSSIAN:
                raise ValueError("The first layer cannot be Gaussian.")
            layer.weights = table.reals(weights, layer.n_in * layer.n_out)
            layer.transposed = table.reals(transposed, layer.n_in * layer.n_out)
            layer.biases = table.reals(biases, layer.n_out)
            layer.activation, layer.leak = activation, leak
            self.scratch += 2 * layer.n_out
            n_in = layer.n_out
            layer += 1
        self.n_offsets = self.spec.layers.n_out if has_offsets else -1
        self.call = c.StageCall(table.kernels.network, &self.spec, False)
        self.table, self.arrays = table, (layers, curves)
        if curves:
            self.add_curves(curves)

    def margins(self, points, offsets, outputs=None):
        """Each point's margin, and the size of its first layer's largest sum.

        It fills in any `outputs` with those of the last layer.
        """
        cdef c.MarginsJob job
        if self.table is None or self.spec.n_curves:
            raise ValueError("Only a network without curves scores plain arrays.")
        cdef int64_t n = len(points), n_sums = self.spec.layers.n_out
        result = empty(n, points.dtype), empty(n, points.dtype)
        job.network, job.n_rows = &self.spec, n
        job.points = self.table.reals(points, n * self.width)
        job.offsets = self.table.reals(offsets, n * n_sums) if self.spec.has_offsets else NULL
        job.margins = self.table.reals(result[0], n, True)
        job.sizes = self.table.reals(result[1], n, True)
        cdef int64_t n_outputs = self.spec.layers[self.spec.n_layers - 1].n_out
        job.outputs = NULL if outputs is None else self.table.reals(outputs, n * n_outputs, True)
        scratch = self.width + n_sums + self.scratch
        self.table.run(self.table.kernels.margins, &job, self.table.tiles_for(n), scratch, 1)
        return result

    cdef int add_curves(self, tuple curves) except -1:
        cdef c.CurveSpec *curve = <c.CurveSpec *>PyMem_Malloc(len(curves) * sizeof(c.CurveSpec))
        if curve == NULL:
            raise MemoryError
        self.spec.curves, self.spec.n_curves = curve, len(curves)
        self.scratch += 2 * self.width
        self.width -= sum([pieces.shape[1] // 2 for _, _, pieces in curves])
        for coordinate, knots, pieces in curves:
            curve.coordinate, curve.n_knots = coordinate, len(knots)
            curve.n_outputs = pieces.shape[1] // 2
            if curve.n_knots < 2 or not 0 <= curve.coordinate < self.width:
                raise ValueError("A curve needs two knots, and a coordinate of the point.")
            curve.knots = self.table.reals(knots, curve.n_knots)
            curve.pieces = self.table.reals(pieces, 2 * curve.n_outputs * (curve.n_knots - 1))
            curve += 1
        return 0

    def __dealloc__(self):
        PyMem_Free(<void *>self.spec.layers)
        PyMem_Free(<void *>self.spec.curves)


cdef class MixtureStage(CompiledStage):
    cdef c.MixtureSpec spec

    def __init__(self, KernelTable table not None, str form, centres, biases, precisions,
                 transposed, int64_t n_dense, slots, pairs, int64_t first_self):
        """`form` is "kde", "diagonal" or "full". src/density/ gives the arrays of each."""
        cdef int64_t n = centres.shape[0], width = centres.shape[1]
        self.spec.n_centres, self.spec.first_self = n, first_self
        self.spec.centres = table.reals(centres, n * width)
        self.spec.biases = table.reals(biases, n)
        if form == "kde":
            if not 0 <= n_dense <= width:
                raise ValueError("The dense coordinates must be among the centres'.")
            self.spec.n_dense, self.spec.n_filled = n_dense, slots.shape[1]
            self.spec.n_pairs = len(pairs)
            self.spec.slots = indices(slots, n * self.spec.n_filled, width + 1 + len(pairs))
            self.spec.pairs = indices(pairs, 2 * len(pairs), width + 1 + len(pairs))
            self.spec.precision = precisions
            self.spec.transposed = table.reals(transposed, n * width)
            self.call = c.StageCall(table.kernels.kde, &self.spec, False)
        elif form == "diagonal":
            self.spec.precision_stride = 0 if len(precisions) == 1 else width
            count = n * width if self.spec.precision_stride else width
            self.spec.precisions = table.reals(precisions, count)
            self.call = c.StageCall(table.kernels.diagonal_gmm, &self.spec, False)
        else:
            self.spec.precisions = table.reals(precisions, n * width * width)
            self.spec.transposed = table.reals(transposed, n * width * width)
            self.call = c.StageCall(table.kernels.full_gmm, &self.spec, False)
        self.density_width, self.scratch = width, c.MIXTURE_SCRATCH(width, self.spec.n_pairs)
        self.table, self.arrays = table, (centres, biases, precisions, transposed, slots, pairs)


cdef class GravityStage(CompiledStage):
    def __init__(self, KernelTable table not None, int64_t width):
        self.density_width = self.n_centre = width
        self.call = c.StageCall(table.kernels.gravity, NULL, False)
        self.table = table


cdef class ProblemData:
    """What all the starts of a search share. See scfe/_solver/problem.py."""

    cdef c.ProblemSpec spec
    cdef KernelTable table
    cdef object arrays
    cdef int64_t n_features, width, density_width

    def __init__(self, KernelTable table not None, *, features, squared_costs, grids, hash_weights,
                 positions, allowed, curvature, int64_t width, int64_t max_changes, int power,
                 double penalty, radius, double density_weight, floor, double floor_clearance,
                 double unit):
        cdef int64_t d = len(features), n_levels = len(positions), j
        cdef int64_t *feature = integers(features, 4 * d, False)
        self.spec.features = <c.FeatureSpec *>feature
        for j in range(d):
            if not is_sound(feature + 4 * j, width, len(curvature), n_levels):
                raise ValueError(f"Feature {j} points outside the problem's arrays.")
        if d < 1 or not 0 <= power <= 3:
            raise ValueError("The kernel's arguments are out of range.")
        self.spec.squared_costs = table.reals(squared_costs, d)
        self.spec.grids = table.reals(grids, d)
        self.spec.hash_weights = table.reals(hash_weights, d)
        self.spec.positions = table.reals(positions, n_levels)
        self.spec.allowed = table.reals(allowed, n_levels)
        self.spec.curvature = table.reals(curvature, len(curvature))
        self.spec.n_levels, self.spec.max_changes = n_levels, max_changes
        self.spec.has_grids, self.spec.power, self.spec.penalty = grids.any(), power, penalty
        self.spec.has_ball, self.spec.radius = radius is not None, radius or 0
        self.spec.has_floor, self.spec.floor = floor is not None, floor or 0
        self.spec.density_weight, self.spec.floor_clearance = density_weight, floor_clearance
        self.spec.unit = unit
        self.n_features, self.width, self.density_width = d, width, len(curvature)
        self.table = table
        self.arrays = features, squared_costs, grids, hash_weights, positions, allowed, curvature


cdef bint is_sound(
    const int64_t *feature, int64_t width, int64_t density_width, int64_t all_levels
) noexcept:
    cdef int64_t coordinate = feature[0], slot = feature[1], first = feature[2], n = feature[3]
    if coordinate >= density_width or n < 0 or first < 0 or first + n > all_levels:
        return False
    if coordinate < 0:
        return n > 0 and 0 <= slot <= density_width - n
    return slot < 0 or slot + n <= width


cdef class ProblemStage(CompiledStage):
    cdef c.StepSpec spec

    def __init__(self, ProblemData problem not None, str name, int kind=0, double length=1,
                 double overshoot=0, double momentum=0, double memory=0, double growth=1,
                 double tolerance=0, bint keeps_bound=False):
        """`name` is "initialise", "embed", "collect" or "step". Only the last takes the rest."""
        cdef const c.Kernels *kernels = problem.table.kernels
        self.spec.problem, self.spec.kind, self.spec.length = &problem.spec, kind, length
        self.spec.overshoot, self.spec.momentum, self.spec.memory = overshoot, momentum, memory
        self.spec.growth, self.spec.tolerance = growth, tolerance
        self.spec.keeps_bound = keeps_bound
        if name == "initialise":
            self.call = c.StageCall(kernels.initialise, &problem.spec, False)
        elif name == "embed":
            self.call = c.StageCall(kernels.embed, &problem.spec, False)
        elif name == "collect":
            self.call = c.StageCall(kernels.collect, &problem.spec, True)
        else:
            self.call = c.StageCall(kernels.step, &self.spec, False)
            self.scratch = c.STEP_SCRATCH(problem.n_features, problem.spec.n_levels)
        self.n_features, self.width = problem.n_features, problem.width
        self.density_width = problem.density_width
        self.table, self.arrays = problem.table, problem


cdef class SwapsStage(CompiledStage):
    cdef c.SwapsSpec spec

    def __init__(self, ProblemData problem not None, NetworkStage network not None):
        if network.table is None or problem.table is None or network.spec.n_curves:
            raise ValueError("Swaps need a problem, and a network without curves.")
        if network.table.kernels != problem.table.kernels or network.width != problem.width:
            raise ValueError("The network was made for another problem.")
        self.spec.problem, self.spec.network = &problem.spec, &network.spec
        self.call = c.StageCall(problem.table.kernels.swaps, &self.spec, False)
        self.scratch = network.width + network.spec.layers.n_out + network.scratch
        self.n_features, self.width = problem.n_features, problem.width
        self.density_width, self.n_offsets = problem.density_width, network.n_offsets
        self.table, self.arrays = problem.table, (problem, network)


cdef inline bint fits(int64_t needed, int64_t present) noexcept:
    return needed < 0 or needed == present


cdef class TileLayout:
    """Where each field starts inside a tile, the shape that it has, and its size in vectors."""

    cdef c.Layout layout
    cdef dict fields

    def __cinit__(self, dict fields):
        self.layout, self.fields = fields, fields


cdef inline void swap_every(floating *a, floating *b, int64_t end, int64_t step) noexcept nogil:
    cdef int64_t at = 0
    while at < end:
        a[at], b[at] = b[at], a[at]
        at += step


cdef class Tiles:
    """The memory of some starts, and the stages that wait to run on it.

    Stages wait until a field is read, so that each tile goes through many while it is in the cache,
    and in one call without the GIL. See scfe/_solver/tiles.py.
    """

    cdef KernelTable table
    cdef c.Layout layout
    cdef dict fields
    cdef void *memory
    cdef void *tiles  # NULL until some stages have run
    cdef int64_t n_tiles
    cdef int64_t *starts  # the start in each lane, once `pack` has moved any
    cdef readonly int64_t n_starts
    cdef readonly object format, threads
    cdef c.StageCall waiting[MOST_WAITING]
    cdef c.TransferSpec copies[MOST_WAITING]  # in the place of each stage that is a copy
    cdef list kept_alive  # one object for each stage that waits
    cdef int64_t scratch
    cdef double work
    cdef bint was_read, is_spent

    def __cinit__(self, format, int64_t n_starts, threads):
        """Unless `threads` is 1, the format's `threads_for` gives those for some work."""
        cdef TileLayout layout = format.layout
        self.table = format.table
        if self.table is None or layout is None or n_starts < 0:
            raise ValueError("Tiles need a table, a layout and some number of starts.")
        self.layout, self.fields, self.kept_alive = layout.layout, layout.fields, []
        self.n_starts, self.n_tiles = n_starts, self.table.tiles_for(n_starts)
        self.format, self.threads = format, threads

    def __dealloc__(self):
        PyMem_Free(self.memory)
        PyMem_Free(self.starts)

    def add(self, CompiledStage stage not None, double work):
        """Let a stage wait its turn. It takes about `work` vector operations on a tile."""
        if not self.suits(stage):
            raise ValueError("The stage was made for other tiles.")
        cdef int64_t place = self.next_place(stage)
        self.waiting[place] = stage.call
        self.scratch, self.work = max(self.scratch, stage.scratch), self.work + work

    def scatter(self, str field, rows, index=None):
        """Fill a field from a matrix, and the fields after it if the matrix is wider.

        A start has its own row, or the one that `index` names. The copy waits as a stage does.
        """
        self.add_copy(field, rows, index, False)

    def gather(self, str field, rows, index=None, bint is_last=False):
        """The reverse of `scatter`, at once. After the last use of the tiles, none is kept."""
        self.add_copy(field, rows, index, True)
        self.run_waiting(is_last)
        self.was_read = True

    def have_stopped(self):
        """Whether all starts are known to have. Between steps, it runs those that waited enough."""
        if self.was_read or self.work >= LONGEST_WAIT:
            self.run_waiting(False)
        if self.tiles == NULL:
            return False
        cdef int64_t lane
        for lane in range(self.n_starts):
            if self.is_active(lane):
                return False
        return True

    cdef int64_t next_place(self, owner) except -1:
        if self.is_spent:
            raise ValueError("The tiles have had their last use.")
        if len(self.kept_alive) == MOST_WAITING:
            self.run_waiting(False)
        self.kept_alive.append(owner)
        return len(self.kept_alive) - 1

    cdef int add_copy(self, str field, rows, index, bint outward) except -1:
        cdef c.TransferSpec copy
        cdef int64_t n_rows = len(rows)
        copy.n_starts, copy.offset, copy.count = self.n_starts, self.fields[field], rows.shape[1]
        if copy.offset + copy.count > self.layout.size:
            raise ValueError("The field lies outside the tile.")
        if index is None and n_rows != self.n_starts:
            raise ValueError("There must be one row for each start.")
        copy.rows = self.table.reals(rows, n_rows * copy.count, outward)
        copy.index = NULL
        if index is not None:
            copy.index = indices(index, self.n_starts, n_rows)
        cdef int64_t place = self.next_place((rows, index))
        self.copies[place] = copy
        self.waiting[place] = c.StageCall(self.table.kernels.scatter, &self.copies[place], True)
        if outward:
            self.waiting[place].function = self.table.kernels.gather
        return 0

    cdef int run_waiting(self, bint is_last) except -1:
        cdef c.StageJob job
        cdef int64_t place, scratch = self.scratch
        cdef int n_threads = 1
        job.is_first = self.tiles == NULL
        if not job.is_first:
            self.pack(self.work)
        elif is_last:
            scratch += self.layout.size
        else:
            self.allocate()
        job.layout, job.tiles = &self.layout, self.tiles
        job.stages, job.n_stages = self.waiting, len(self.kept_alive)
        for place in range(job.n_stages):
            self.copies[place].starts = self.starts
        if self.n_tiles > 1 and self.threads != 1:
            n_threads = self.format.threads_for(self.work * self.n_tiles, self.threads)
        self.table.run(self.table.kernels.run_stages, &job, self.n_tiles, scratch, n_threads)
        self.kept_alive, self.scratch, self.work, self.is_spent = [], 0, 0, is_last
        return 0

    cdef int allocate(self) except -1:
        tile_bytes = self.layout.size * self.table.kernels.vector_bytes
        self.memory = PyMem_Malloc(<object>self.n_tiles * tile_bytes + ALIGNMENT)
        if self.memory == NULL:
            raise MemoryError
        self.tiles = <char *>self.memory + ALIGNMENT - <uintptr_t>self.memory % ALIGNMENT
        return 0

    cdef inline char *field_of(self, int64_t lane, int64_t field) noexcept nogil:
        """Lanes are counted through all the tiles."""
        cdef int64_t lanes = self.table.lanes, in_tile = lane & (lanes - 1)
        return <char *>self.tiles + self.table.itemsize * (
            (lane - in_tile) * self.layout.size + field * lanes + in_tile
        )

    cdef inline bint is_active(self, int64_t lane) noexcept nogil:
        cdef char *active = self.field_of(lane, self.layout.active)
        return (<float *>active)[0] != 0 if self.table.itemsize == 4 else (<double *>active)[0] != 0

    cdef int pack(self, double work) except -1:
        """Move the active starts into fewer tiles, if `work` on each tile saved repays that."""
        cdef int64_t lanes = self.table.lanes, lane, n_active = 0, n_busy = 0, busy_up_to = 0
        if not work:
            return 0
        for lane in range(self.n_starts):
            if self.is_active(lane):
                n_active += 1
                if lane >= busy_up_to:
                    n_busy, busy_up_to = n_busy + 1, (lane | (lanes - 1)) + 1
        cdef int64_t n_needed = self.table.tiles_for(n_active), n_moved = 0, vacant = 0
        if n_busy == n_needed:
            return 0
        for lane in range(n_needed * lanes, self.n_starts):
            n_moved += self.is_active(lane)
        if (n_busy - n_needed) * work <= n_moved * self.layout.size * SWAP_WORK:
            return 0
        if self.starts == NULL:
            self.starts = <int64_t *>PyMem_Malloc(self.n_starts * sizeof(int64_t))
            if self.starts == NULL:
                raise MemoryError
            for lane in range(self.n_starts):
                self.starts[lane] = lane
        with nogil:
            for lane in range(n_needed * lanes, self.n_starts):
                if self.is_active(lane):
                    while self.is_active(vacant):
                        vacant += 1
                    self.swap(lane, vacant)
            for lane in range(self.n_starts, self.n_tiles * lanes):  # copies of the last start
                memset(self.field_of(lane, self.layout.active), 0, self.table.itemsize)
        return 0

    cdef void swap(self, int64_t one, int64_t other) noexcept nogil:
        cdef int64_t lanes = self.table.lanes, count = self.layout.size * lanes
        cdef char *a = self.field_of(one, 0)
        cdef char *b = self.field_of(other, 0)
        self.starts[one], self.starts[other] = self.starts[other], self.starts[one]
        if self.table.itemsize == 4:
            swap_every(<float *>a, <float *>b, count, lanes)
        else:
            swap_every(<double *>a, <double *>b, count, lanes)

    cdef bint suits(self, CompiledStage stage) noexcept:
        return (
            stage.table is not None
            and stage.table.kernels == self.table.kernels
            and fits(stage.n_features, self.layout.n_features)
            and fits(stage.width, self.layout.width)
            and fits(stage.density_width, self.layout.density_width)
            and fits(stage.n_centre, self.layout.offsets - self.layout.centre)
            and fits(stage.n_offsets, self.layout.pinned - self.layout.offsets)
        )
