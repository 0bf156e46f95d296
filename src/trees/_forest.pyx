# cython: language_level=3, auto_pickle=False, boundscheck=False, wraparound=False
"""Hands arrays to the tree search, the exact search, a forest's scores and the checks of boxes.

The headers named below describe each array.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, malloc
from views cimport doubles, flags, import_numpy, indices, integers

import_numpy()


cdef extern from "forest.h" nogil:
    ctypedef struct Split:
        pass
    ctypedef struct Node:
        pass
    ctypedef struct Tree:
        pass
    ctypedef struct MoveCost:
        pass
    ctypedef struct FeatureGrid:
        pass

    ctypedef struct Forest:
        int64_t n_features, n_splits, n_nodes, n_trees, n_scores, width
        int soft
        double tolerance
        const int64_t *bin_start
        const double *bin_low
        const double *bin_high
        const Split *splits
        const uint8_t *masks
        const Node *nodes
        const Tree *trees
        const double *leaves
        const double *base
        const int64_t *knot_start
        const double *knots

    ctypedef struct Batch:
        int64_t n_rows, n_target_rows, max_changes
        double power, radius
        const FeatureGrid *grids
        const double *required_margin
        const double *ceilings
        const double *codes
        const double *lower
        const double *upper
        const uint8_t *states
        const MoveCost *move_costs
        const int64_t *own
        const int64_t *unbinned_index
        const uint8_t *unbinned_sides
        const int64_t *choice_start
        const int64_t *choice_bin
        const double *choice_code
        const double *choice_cost
        const int64_t *target_bins

    ctypedef struct Budget:
        int64_t exact, proof, improve, many, per_call
        int threads

    ctypedef struct KeptRows:
        int64_t n_kept
        double slack
        double *costs
        int64_t *bins
        double *codes
        uint8_t *progress
        double *lower_bounds

    int forest_search(const Forest *, const Batch *, const Budget *, const KeptRows *)


cdef extern from "../exact/exact.h" nogil:
    ctypedef struct DenseLayer:
        int64_t n_inputs, n_outputs, activation
        double leak
        const double *weights
        const double *biases

    ctypedef struct DenseNetwork:
        int64_t n_layers
        int soft
        const DenseLayer *layers
        const double *sums

    ctypedef struct BinnedRows:
        Forest forest
        const int64_t *own
        const int64_t *unbinned_index
        const uint8_t *unbinned_sides

    ctypedef struct Model:
        const DenseNetwork *network
        const BinnedRows *trees

    ctypedef struct Menus:
        int64_t n_rows, n_blocks, max_changes
        int seeks_nearest, needs_each
        double radius
        const int64_t *first
        const int64_t *count
        const uint8_t *forced
        const int64_t *n_leading
        const double *cost
        const double *ball_use
        const int64_t *changes
        const int64_t *support
        const int64_t *entry_start
        const int64_t *entry_index
        const double *entry_value
        const double *entry_low
        const double *entry_high
        const double *limit
        const double *required
        const double *tolerance
        const int64_t *budget
        const uint8_t *seeks_proof

    ctypedef struct KeptChoices:
        int64_t n_kept
        double slack
        double *costs
        int64_t *options
        uint8_t *progress
        double *lower_bounds

    int exact_search(const Model *, const Menus *, const KeptChoices *, int64_t, int)


cdef extern from "../exact/additive.h" nogil:
    ctypedef struct Piece:
        pass
    ctypedef struct AdditiveFeature:
        pass

    ctypedef struct AdditiveProblem:
        int64_t n_rows, n_features, max_changes, budget
        double price, power
        const AdditiveFeature *features
        const int64_t *piece_start
        const Piece *pieces
        const double *own
        const double *own_effect
        const double *lower
        const double *upper
        const uint8_t *movable
        const uint8_t *forced
        const double *need
        const double *limit

    int additive_bounds(const AdditiveProblem *, double *, double *)


cdef extern from "scores.h" nogil:
    ctypedef struct BinRows:
        int64_t n_rows
        const int64_t *bins
        const int64_t *unbinned_index
        const uint8_t *unbinned_sides

    int forest_scores(const Forest *, const BinRows *, double *)


cdef extern from "rises.h" nogil:
    ctypedef struct Thresholds:
        int64_t n_features
        const uint8_t *may_change
        const int64_t *start

    void forest_rises(const Forest *, const BinRows *, const Thresholds *, double *)


cdef extern from "../boxes/boxes.h" nogil:
    ctypedef struct Boxes:
        int64_t n_rows, n_features, budget
        double *lower
        double *upper
        uint8_t *holds
        const int64_t *end_start
        const int64_t *end_feature
        const double *end_limit
        const double *numerator
        const double *denominator
        const int64_t *choice_start
        const double *choices

    ctypedef struct FirstLayer:
        const double *codes
        const double *slopes
        const int64_t *knot_start
        const double *knots
        const double *effects
        const double *required

    int network_boxes(const DenseNetwork *, const FirstLayer *, const Boxes *)
    int forest_boxes(const BinnedRows *, const double *, double, const Boxes *)


cdef extern from "../planes/planes.h" nogil:
    ctypedef struct PlaneProblem:
        int64_t n_rows, n_features, n_rules, budget
        const double *scale
        const double *numerator
        const double *denominator
        const double *own
        const double *lower
        const double *upper
        const uint8_t *states
        const MoveCost *move_costs
        const int64_t *max_changes
        const double *limits
        const double *weights
        const double *slack
        const uint8_t *reads
        const uint8_t *always

    int search_planes(
        const DenseNetwork *, const FirstLayer *, const PlaneProblem *, double *, uint8_t *
    )


cdef int read_forest(Forest *out, layout, trees) except -1:
    out.n_features = len(layout.bin_start) - 2
    out.n_splits, out.n_nodes = len(layout.splits), len(layout.nodes)
    out.n_trees, out.n_scores = len(trees.trees), len(trees.base)
    out.width, out.soft = trees.leaves.shape[1], trees.soft
    out.tolerance = trees.tolerance
    out.bin_start = integers(layout.bin_start, out.n_features + 2, False)
    out.bin_low = doubles(layout.bin_low, out.bin_start[out.n_features + 1], False)
    out.bin_high = doubles(layout.bin_high, out.bin_start[out.n_features + 1], False)
    out.splits = <const Split *>integers(layout.splits, 6 * out.n_splits, False)
    out.masks = flags(layout.masks, len(layout.masks), False)
    out.nodes = <const Node *>integers(layout.nodes, 3 * out.n_nodes, False)
    out.trees = <const Tree *>integers(trees.trees, 2 * out.n_trees, False)
    out.leaves = doubles(trees.leaves, (out.n_nodes + out.n_trees) * out.width, False)
    out.base = doubles(trees.base, out.n_scores, False)
    out.knot_start, out.knots = NULL, NULL
    if trees.knots is not None:
        out.knot_start = integers(trees.knot_start, out.n_scores, False)
        out.knots = doubles(trees.knots, 2 * out.knot_start[out.n_scores - 1], False)
    return 0


cdef int read_binned_rows(BinnedRows *out, layout, trees, bins, int64_t n_rows) except -1:
    read_forest(&out.forest, layout, trees)
    out.own = integers(bins.own, n_rows * (out.forest.n_features + 1), False)
    out.unbinned_index = integers(bins.unbinned_index, n_rows, False)
    out.unbinned_sides = flags(
        bins.unbinned_sides, len(bins.unbinned_sides) * out.forest.n_splits, False
    )
    return 0


cdef int read_batch(Batch *out, const BinnedRows *binned, rows, costs) except -1:
    cdef int64_t n = len(rows.codes), d = binned.forest.n_features
    out.n_rows, out.max_changes = n, rows.max_changes
    out.n_target_rows = len(rows.target_bins)
    out.power, out.radius = costs.power, costs.radius
    out.grids = <const FeatureGrid *>doubles(rows.grids, 5 * d, False)
    out.required_margin = doubles(rows.required_margin, n, False)
    out.ceilings = doubles(rows.ceilings, n, False)
    out.codes = doubles(rows.codes, n * d, False)
    out.lower = doubles(rows.lower, n * d, False)
    out.upper = doubles(rows.upper, n * d, False)
    out.states = flags(rows.states, n * d, False)
    out.move_costs = <const MoveCost *>doubles(costs.move_costs, 4 * n * d, False)
    out.own = binned.own
    out.unbinned_index, out.unbinned_sides = binned.unbinned_index, binned.unbinned_sides
    out.choice_start = integers(rows.choice_start, d + 1, False)
    out.choice_bin = integers(rows.choice_bin, out.choice_start[d], False)
    out.choice_code = doubles(rows.choice_code, out.choice_start[d], False)
    out.choice_cost = doubles(costs.choice_cost, n * out.choice_start[d], False)
    out.target_bins = integers(rows.target_bins, out.n_target_rows * d, False)
    return 0


def search(layout, trees, rows, costs, budget, kept):
    """Search some of the pending rows, and write into `kept`."""
    cdef BinnedRows binned
    cdef Batch batch
    cdef Budget work
    cdef KeptRows out
    cdef int succeeded
    read_binned_rows(&binned, layout, trees, rows, len(rows.codes))
    read_batch(&batch, &binned, rows, costs)
    work.exact, work.proof, work.improve, work.many, work.per_call, work.threads = budget
    out.n_kept, out.slack = kept.costs.shape[1], kept.slack
    out.costs = doubles(kept.costs, batch.n_rows * out.n_kept, True)
    out.bins = integers(kept.bins, batch.n_rows * out.n_kept * binned.forest.n_features, True)
    out.codes = doubles(kept.codes, batch.n_rows * out.n_kept * binned.forest.n_features, True)
    out.progress = flags(kept.progress, batch.n_rows, True)
    out.lower_bounds = doubles(kept.lower_bounds, batch.n_rows, True)
    with nogil:
        succeeded = forest_search(&binned.forest, &batch, &work, &out)
    if not succeeded:
        raise MemoryError("The tree search ran out of memory.")


cdef int choose(const Model *model, menus, kept, int64_t per_call, int threads) except -1:
    cdef Menus m
    cdef KeptChoices out
    cdef int64_t n = len(menus.first), n_options = len(menus.cost)
    cdef int succeeded
    m.n_rows, m.n_blocks = menus.first.shape
    m.max_changes, m.radius = menus.max_changes, menus.radius
    m.first = integers(menus.first, n * m.n_blocks, False)
    m.count = integers(menus.counts, n * m.n_blocks, False)
    m.forced = flags(menus.forced, n * m.n_blocks, False)
    m.n_leading = integers(menus.n_leading, n, False)
    m.cost = doubles(menus.cost, n_options, False)
    m.ball_use = doubles(menus.ball_use, n_options, False)
    m.changes = integers(menus.changes, n_options, False)
    m.support = integers(menus.support, n_options, False)
    m.entry_start = integers(menus.entry_start, n_options + 1, False)
    m.entry_index = integers(menus.entry_index, m.entry_start[n_options], False)
    m.entry_value = doubles(menus.entry_value, m.entry_start[n_options], False)
    m.seeks_nearest, m.needs_each = menus.seeks_nearest, menus.needs_each
    m.entry_low = m.entry_high = NULL
    if menus.entry_low is not None:
        m.entry_low = doubles(menus.entry_low, m.entry_start[n_options], False)
        m.entry_high = doubles(menus.entry_high, m.entry_start[n_options], False)
    m.limit, m.required = doubles(menus.limit, n, False), doubles(menus.required, n, False)
    m.tolerance, m.budget = doubles(menus.tolerance, n, False), integers(menus.budget, n, False)
    m.seeks_proof = flags(menus.seeks_proof, n, False)
    out.n_kept, out.slack = kept.costs.shape[1], kept.slack
    out.costs = doubles(kept.costs, n * out.n_kept, True)
    out.options = integers(kept.options, n * out.n_kept * m.n_blocks, True)
    out.progress = flags(kept.progress, n, True)
    out.lower_bounds = doubles(kept.lower_bounds, n, True)
    with nogil:
        succeeded = exact_search(model, &m, &out, per_call, threads)
    if not succeeded:
        raise MemoryError("The exact search ran out of memory.")
    return 0


def choose_for_trees(layout, trees, bins, menus, kept, per_call, threads):
    """Run the exact search on some of the pending rows, and write into `kept`."""
    cdef BinnedRows rows
    cdef Model model = Model(NULL, &rows)
    read_binned_rows(&rows, layout, trees, bins, len(menus.first))
    choose(&model, menus, kept, per_call, threads)


@cython.internal
cdef class Layers:
    """Each layer is its weights, its biases, its activation's number and its leak."""

    cdef object arrays
    cdef DenseLayer *dense
    cdef DenseNetwork network

    def __cinit__(self, layers, soft, sums, int64_t n_rows):
        self.arrays = layers, sums
        self.dense = dense = <DenseLayer *>malloc(len(layers) * sizeof(DenseLayer))
        if dense == NULL:
            raise MemoryError("There is no memory for a network's layers.")
        for at, (weights, biases, activation, leak) in enumerate(layers):
            dense[at].n_inputs, dense[at].n_outputs = weights.shape
            dense[at].activation, dense[at].leak = activation, leak
            dense[at].weights = doubles(weights, weights.size, False)
            dense[at].biases = doubles(biases, dense[at].n_outputs, False)
        self.network = DenseNetwork(len(layers), soft, dense, NULL)
        self.network.sums = doubles(sums, n_rows * dense[0].n_outputs, False)

    def __dealloc__(self):
        free(self.dense)


def choose_for_network(layers, soft, sums, menus, kept, per_call, threads):
    """Likewise."""
    cdef Layers held = Layers(layers, soft, sums, len(menus.first))
    cdef Model model = Model(&held.network, NULL)
    choose(&model, menus, kept, per_call, threads)


def bound_additive(problem, bounds, codes):
    cdef AdditiveProblem p
    cdef Py_ssize_t n = len(problem.own), d = len(problem.features)
    cdef int succeeded
    p.n_rows, p.n_features, p.max_changes, p.budget = n, d, problem.max_changes, problem.budget
    p.price, p.power = problem.price, problem.power
    p.features = <AdditiveFeature *>doubles(problem.features, 3 * d, False)
    p.piece_start = integers(problem.piece_start, d + 1, False)
    p.pieces = <Piece *>doubles(problem.pieces, 4 * p.piece_start[d], False)
    p.own = doubles(problem.own, n * d, False)
    p.own_effect = doubles(problem.own_effect, n * d, False)
    p.lower, p.upper = doubles(problem.lower, n * d, False), doubles(problem.upper, n * d, False)
    p.movable, p.forced = flags(problem.movable, n * d, False), flags(problem.forced, n * d, False)
    p.need, p.limit = doubles(problem.need, n, False), doubles(problem.limit, n, False)
    cdef double *bounds_out = doubles(bounds, n, True)
    cdef double *codes_out = doubles(codes, n * d, True)
    with nogil:
        succeeded = additive_bounds(&p, bounds_out, codes_out)
    if not succeeded:
        raise MemoryError("The proof of the best answer ran out of memory.")


def fill_scores(layout, trees, bins, scores):
    cdef BinnedRows binned
    cdef int64_t n = len(scores)
    cdef int succeeded
    read_binned_rows(&binned, layout, trees, bins, n)
    cdef BinRows rows = BinRows(n, binned.own, binned.unbinned_index, binned.unbinned_sides)
    cdef double *out = doubles(scores, n * binned.forest.n_scores, True)
    with nogil:
        succeeded = forest_scores(&binned.forest, &rows, out)
    if not succeeded:
        raise MemoryError("Scoring the trees ran out of memory.")


def add_rises(layout, trees, bins, may_change, start, rises):
    cdef BinnedRows binned
    cdef int64_t n = len(rises), d = len(may_change), count = rises.shape[1]
    read_binned_rows(&binned, layout, trees, bins, n)
    cdef BinRows rows = BinRows(n, binned.own, binned.unbinned_index, binned.unbinned_sides)
    cdef Thresholds listed = Thresholds(
        d, flags(may_change, d, False), indices(start, d + 1, count + 1)
    )
    cdef double *out = doubles(rises, n * listed.start[d], True)
    with nogil:
        forest_rises(&binned.forest, &rows, &listed, out)


cdef int read_boxes(Boxes *out, boxes, int64_t d, int64_t budget) except -1:
    cdef int64_t n = len(boxes.holds)
    out.n_rows, out.n_features, out.budget, out.end_start = n, d, budget, NULL
    out.lower, out.upper = doubles(boxes.lower, n * d, True), doubles(boxes.upper, n * d, True)
    out.holds = flags(boxes.holds, n, True)
    if boxes.ends is not None:
        start, features, limits, values = boxes.ends
        out.end_start = indices(start, n + 1, len(limits) + 1)
        out.end_feature = indices(features, len(limits), d)
        out.end_limit = doubles(limits, len(limits), False)
        out.numerator = doubles(values.numerator, d, False)
        out.denominator = doubles(values.denominator, d, False)
        out.choice_start = indices(values.choice_start, d + 1, len(values.choices) + 1)
        out.choices = doubles(values.choices, len(values.choices), False)
    return 0


def check_forest_boxes(layout, trees, bins, codes, double required, boxes, int64_t budget):
    cdef BinnedRows binned
    cdef Boxes b
    cdef int succeeded
    read_binned_rows(&binned, layout, trees, bins, len(boxes.holds))
    read_boxes(&b, boxes, binned.forest.n_features, budget)
    cdef const double *own = doubles(codes, b.n_rows * b.n_features, False)
    with nogil:
        succeeded = forest_boxes(&binned, own, required, &b)
    if not succeeded:
        raise MemoryError("Bounding the trees ran out of memory.")


cdef int read_first_layer(FirstLayer *out, Layers held, effects, codes, required) except -1:
    cdef int64_t n = len(required), d = len(effects.slopes), units = held.dense[0].n_outputs
    out.codes, out.required = doubles(codes, n * d, False), doubles(required, n, False)
    out.slopes = doubles(effects.slopes, d * units, False)
    out.knot_start = indices(effects.knot_start, d + 1, len(effects.knots) + 1)
    out.knots = doubles(effects.knots, len(effects.knots), False)
    out.effects = doubles(effects.at_knots, len(effects.knots) * units, False)
    return 0


def check_network_boxes(layers, soft, effects, codes, sums, required, boxes, int64_t budget):
    cdef Layers held = Layers(layers, soft, sums, len(boxes.holds))
    cdef Boxes b
    cdef FirstLayer first
    cdef int succeeded
    read_boxes(&b, boxes, len(effects.slopes), budget)
    read_first_layer(&first, held, effects, codes, required)
    with nogil:
        succeeded = network_boxes(&held.network, &first, &b)
    if not succeeded:
        raise MemoryError("Bounding the network ran out of memory.")


def search_by_planes(layers, soft, effects, starts, sums, required, problem, codes, outcomes):
    cdef int64_t n = len(required), d = len(effects.slopes), c = len(problem.always)
    cdef Layers held = Layers(layers, soft, sums, n)
    cdef FirstLayer first
    cdef PlaneProblem p
    cdef int succeeded
    read_first_layer(&first, held, effects, starts, required)
    p.n_rows, p.n_features, p.n_rules, p.budget = n, d, c, problem.budget
    p.scale = doubles(problem.scale, d, False)
    p.numerator = doubles(problem.numerator, d, False)
    p.denominator = doubles(problem.denominator, d, False)
    p.own, p.states = doubles(problem.own, n * d, False), flags(problem.states, n * d, False)
    p.lower, p.upper = doubles(problem.lower, n * d, False), doubles(problem.upper, n * d, False)
    p.move_costs = <const MoveCost *>doubles(problem.move_costs, 4 * n * d, False)
    p.max_changes = integers(problem.max_changes, n, False)
    p.limits = doubles(problem.limits, n, False)
    p.weights = doubles(problem.weights, c * d, False)
    p.slack = doubles(problem.slack, n * c, False)
    p.reads, p.always = flags(problem.reads, c * d, False), flags(problem.always, c, False)
    cdef double *out = doubles(codes, n * d, True)
    cdef uint8_t *endings = flags(outcomes, n, True)
    with nogil:
        succeeded = search_planes(&held.network, &first, &p, out, endings)
    if not succeeded:
        raise MemoryError("The search by tangent planes ran out of memory.")
