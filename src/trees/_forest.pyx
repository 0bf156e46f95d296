# cython: language_level=3, boundscheck=False, wraparound=False
"""Hands arrays to the tree search, the exact search and the scoring of swaps.

The headers named below describe each array.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, malloc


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
        int64_t exact, proof, improve, per_call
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
        int seeks_nearest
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

    ctypedef struct KeptChoices:
        int64_t n_kept
        double slack
        double *costs
        int64_t *options
        uint8_t *progress
        double *lower_bounds
        double *margins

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


cdef extern from "swaps.h" nogil:
    ctypedef struct SwappedSplit:
        pass

    ctypedef struct Swaps:
        int64_t n_rows, n_donors, n_splits, n_trees, n_scores, width
        const Node *nodes
        const Tree *trees
        const double *leaves
        const SwappedSplit *splits
        const uint8_t *own_sides
        const uint8_t *sides
        const int64_t *bins

    int add_swapped_leaves(const Swaps *, double *)


cdef object flat(array, Py_ssize_t size):
    """A flat view. The caller's array keeps its memory alive, so a copy would not do."""
    if not array.flags.c_contiguous or array.size != size:
        raise ValueError(f"The search needs {size} contiguous items, not {array.shape}.")
    return array.reshape(-1)


cdef double *reals(array, Py_ssize_t size) except? NULL:
    cdef const double[::1] view = flat(array, size)
    return <double *>&view[0]


cdef int64_t *integers(array, Py_ssize_t size) except? NULL:
    cdef const int64_t[::1] view = flat(array, size)
    return <int64_t *>&view[0]


cdef uint8_t *flags(array, Py_ssize_t size) except? NULL:
    cdef const uint8_t[::1] view = flat(array, size)
    return <uint8_t *>&view[0]


cdef int read_forest(Forest *out, layout, trees) except -1:
    out.n_features = len(layout.bin_start) - 2
    out.n_splits, out.n_nodes = len(layout.splits), len(layout.nodes)
    out.n_trees, out.n_scores = len(trees.trees), len(trees.base)
    out.width, out.soft = trees.leaves.shape[1], trees.soft
    out.tolerance = trees.tolerance
    out.bin_start = integers(layout.bin_start, out.n_features + 2)
    out.bin_low = reals(layout.bin_low, out.bin_start[out.n_features + 1])
    out.bin_high = reals(layout.bin_high, out.bin_start[out.n_features + 1])
    out.splits = <const Split *>integers(layout.splits, 6 * out.n_splits)
    out.masks = flags(layout.masks, len(layout.masks))
    out.nodes = <const Node *>integers(layout.nodes, 3 * out.n_nodes)
    out.trees = <const Tree *>integers(trees.trees, 2 * out.n_trees)
    out.leaves = reals(trees.leaves, (out.n_nodes + out.n_trees) * out.width)
    out.base = reals(trees.base, out.n_scores)
    out.knot_start, out.knots = NULL, NULL
    if trees.knots is not None:
        out.knot_start = integers(trees.knot_start, out.n_scores)
        out.knots = reals(trees.knots, 2 * out.knot_start[out.n_scores - 1])
    return 0


cdef int read_binned_rows(BinnedRows *out, layout, trees, bins, int64_t n_rows) except -1:
    read_forest(&out.forest, layout, trees)
    out.own = integers(bins.own, n_rows * (out.forest.n_features + 1))
    out.unbinned_index = integers(bins.unbinned_index, n_rows)
    out.unbinned_sides = flags(bins.unbinned_sides, len(bins.unbinned_sides) * out.forest.n_splits)
    return 0


cdef int read_batch(Batch *out, const BinnedRows *binned, rows, costs) except -1:
    cdef int64_t n = len(rows.codes), d = binned.forest.n_features
    out.n_rows, out.max_changes = n, rows.max_changes
    out.n_target_rows = len(rows.target_bins)
    out.power, out.radius = costs.power, costs.radius
    out.grids = <const FeatureGrid *>reals(rows.grids, 3 * d)
    out.required_margin = reals(rows.required_margin, n)
    out.codes = reals(rows.codes, n * d)
    out.lower = reals(rows.lower, n * d)
    out.upper = reals(rows.upper, n * d)
    out.states = flags(rows.states, n * d)
    out.move_costs = <const MoveCost *>reals(costs.move_costs, 4 * n * d)
    out.own = binned.own
    out.unbinned_index, out.unbinned_sides = binned.unbinned_index, binned.unbinned_sides
    out.choice_start = integers(rows.choice_start, d + 1)
    out.choice_bin = integers(rows.choice_bin, out.choice_start[d])
    out.choice_code = reals(rows.choice_code, out.choice_start[d])
    out.choice_cost = reals(costs.choice_cost, n * out.choice_start[d])
    out.target_bins = integers(rows.target_bins, out.n_target_rows * d)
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
    work.exact, work.proof, work.improve, work.per_call, work.threads = budget
    out.n_kept, out.slack = kept.costs.shape[1], kept.slack
    out.costs = reals(kept.costs, batch.n_rows * out.n_kept)
    out.bins = integers(kept.bins, batch.n_rows * out.n_kept * binned.forest.n_features)
    out.codes = reals(kept.codes, batch.n_rows * out.n_kept * binned.forest.n_features)
    out.progress = flags(kept.progress, batch.n_rows)
    out.lower_bounds = reals(kept.lower_bounds, batch.n_rows)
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
    m.first = integers(menus.first, n * m.n_blocks)
    m.count = integers(menus.counts, n * m.n_blocks)
    m.forced = flags(menus.forced, n * m.n_blocks)
    m.n_leading = integers(menus.n_leading, n)
    m.cost, m.ball_use = reals(menus.cost, n_options), reals(menus.ball_use, n_options)
    m.changes, m.support = integers(menus.changes, n_options), integers(menus.support, n_options)
    m.entry_start = integers(menus.entry_start, n_options + 1)
    m.entry_index = integers(menus.entry_index, m.entry_start[n_options])
    m.entry_value = reals(menus.entry_value, m.entry_start[n_options])
    m.seeks_nearest, m.entry_low, m.entry_high = menus.seeks_nearest, NULL, NULL
    if menus.entry_low is not None:
        m.entry_low = reals(menus.entry_low, m.entry_start[n_options])
        m.entry_high = reals(menus.entry_high, m.entry_start[n_options])
    m.limit, m.required = reals(menus.limit, n), reals(menus.required, n)
    m.tolerance, m.budget = reals(menus.tolerance, n), integers(menus.budget, n)
    out.n_kept, out.slack = kept.costs.shape[1], kept.slack
    out.costs = reals(kept.costs, n * out.n_kept)
    out.options = integers(kept.options, n * out.n_kept * m.n_blocks)
    out.progress, out.lower_bounds = flags(kept.progress, n), reals(kept.lower_bounds, n)
    out.margins = NULL if kept.margins is None else reals(kept.margins, n_options)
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


def choose_for_network(layers, soft, sums, menus, kept, per_call, threads):
    """Likewise. Each layer is its weights, its biases, its activation's number and its leak."""
    cdef DenseLayer *dense = <DenseLayer *>malloc(len(layers) * sizeof(DenseLayer))
    cdef DenseNetwork network = DenseNetwork(len(layers), soft, dense, NULL)
    cdef Model model = Model(&network, NULL)
    if dense == NULL:
        raise MemoryError("The exact search ran out of memory.")
    try:
        for at, (weights, biases, activation, leak) in enumerate(layers):
            dense[at].n_inputs, dense[at].n_outputs = weights.shape
            dense[at].activation, dense[at].leak = activation, leak
            dense[at].weights = reals(weights, weights.size)
            dense[at].biases = reals(biases, dense[at].n_outputs)
        network.sums = reals(sums, len(menus.first) * dense[0].n_outputs)
        choose(&model, menus, kept, per_call, threads)
    finally:
        free(dense)


def bound_additive(problem, bounds, codes):
    cdef AdditiveProblem p
    cdef Py_ssize_t n = len(problem.own), d = len(problem.features)
    cdef int succeeded
    p.n_rows, p.n_features, p.max_changes, p.budget = n, d, problem.max_changes, problem.budget
    p.price, p.power = problem.price, problem.power
    p.features = <AdditiveFeature *>reals(problem.features, 3 * d)
    p.piece_start = integers(problem.piece_start, d + 1)
    p.pieces = <Piece *>reals(problem.pieces, 4 * p.piece_start[d])
    p.own, p.own_effect = reals(problem.own, n * d), reals(problem.own_effect, n * d)
    p.lower, p.upper = reals(problem.lower, n * d), reals(problem.upper, n * d)
    p.movable, p.forced = flags(problem.movable, n * d), flags(problem.forced, n * d)
    p.need, p.limit = reals(problem.need, n), reals(problem.limit, n)
    cdef double *bounds_out = reals(bounds, n)
    cdef double *codes_out = reals(codes, n * d)
    with nogil:
        succeeded = additive_bounds(&p, bounds_out, codes_out)
    if not succeeded:
        raise MemoryError("The proof of the best answer ran out of memory.")


def score_swaps(nodes, trees, leaves, splits, own_sides, sides, bins, scores):
    """Add the leaves of each row and donor to `scores`. swaps.h describes the arrays."""
    cdef Swaps s
    cdef int succeeded
    s.n_rows, s.n_donors, s.n_scores = scores.shape
    s.n_splits, s.n_trees, s.width = len(splits), len(trees), leaves.shape[1]
    s.nodes = <const Node *>integers(nodes, 3 * len(nodes))
    s.trees = <const Tree *>integers(trees, 2 * s.n_trees)
    s.leaves = reals(leaves, (len(nodes) + s.n_trees) * s.width)
    s.splits = <const SwappedSplit *>integers(splits, 2 * s.n_splits)
    s.own_sides, s.sides = flags(own_sides, s.n_rows * s.n_splits), flags(sides, len(sides))
    s.bins = integers(bins, len(bins) * s.n_rows * s.n_donors)
    cdef double *out = reals(scores, s.n_rows * s.n_donors * s.n_scores)
    with nogil:
        succeeded = add_swapped_leaves(&s, out)
    if not succeeded:
        raise MemoryError("Scoring the trees ran out of memory.")
