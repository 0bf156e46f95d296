# cython: language_level=3, boundscheck=False, wraparound=False
"""Hands arrays to the tree search. forest.h says what each one holds."""

from libc.stdint cimport int64_t, uint8_t


cdef extern from "forest.h" nogil:
    ctypedef struct Split:
        pass
    ctypedef struct Node:
        pass
    ctypedef struct Tree:
        pass
    ctypedef struct Tariff:
        pass
    ctypedef struct Axis:
        pass

    ctypedef struct Forest:
        int64_t n_features, n_splits, n_nodes, n_trees, n_scores, width
        int soft
        const int64_t *cell_start
        const double *cell_low
        const double *cell_high
        const Split *splits
        const uint8_t *masks
        const Node *nodes
        const Tree *trees
        const double *leaves
        const double *base

    ctypedef struct Batch:
        int64_t n_rows, n_anchors, max_changes
        double power, radius
        const Axis *axes
        const double *codes
        const double *lower
        const double *upper
        const uint8_t *freedom
        const Tariff *tariffs
        const int64_t *own
        const int64_t *odd_line
        const uint8_t *odd_sides
        const int64_t *choice_start
        const int64_t *choice_cell
        const double *choice_code
        const double *choice_cost
        const int64_t *anchors

    ctypedef struct Effort:
        int64_t exact, improve, slice
        int threads

    ctypedef struct Answers:
        int64_t n_kept
        double slack
        double *costs
        int64_t *cells
        double *codes
        uint8_t *progress

    int forest_search(const Forest *, const Batch *, const Effort *, const Answers *)


cdef object flat(array, Py_ssize_t size):
    """A flat view. The caller's array keeps its memory alive, so a copy would not do."""
    if not array.flags.c_contiguous or array.size != size:
        raise ValueError(f"The tree search needs {size} contiguous items, not {array.shape}.")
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


cdef int read_forest(Forest *out, layout, scores) except -1:
    out.n_features = len(layout.cell_start) - 2
    out.n_splits, out.n_nodes = len(layout.splits), len(layout.nodes)
    out.n_trees, out.n_scores = len(scores.trees), len(scores.base)
    out.width, out.soft = scores.leaves.shape[1], scores.soft
    out.cell_start = integers(layout.cell_start, out.n_features + 2)
    out.cell_low = reals(layout.cell_low, out.cell_start[out.n_features + 1])
    out.cell_high = reals(layout.cell_high, out.cell_start[out.n_features + 1])
    out.splits = <const Split *>integers(layout.splits, 6 * out.n_splits)
    out.masks = flags(layout.masks, len(layout.masks))
    out.nodes = <const Node *>integers(layout.nodes, 3 * out.n_nodes)
    out.trees = <const Tree *>integers(scores.trees, 2 * out.n_trees)
    out.leaves = reals(scores.leaves, (out.n_nodes + out.n_trees) * out.width)
    out.base = reals(scores.base, out.n_scores)
    return 0


cdef int read_batch(Batch *out, const Forest *forest, moves, prices) except -1:
    cdef int64_t n = len(moves.codes), d = forest.n_features
    out.n_rows, out.n_anchors, out.max_changes = n, len(moves.anchors), moves.max_changes
    out.power, out.radius = prices.power, prices.radius
    out.axes = <const Axis *>reals(moves.axes, 3 * d)
    out.codes = reals(moves.codes, n * d)
    out.lower = reals(moves.lower, n * d)
    out.upper = reals(moves.upper, n * d)
    out.freedom = flags(moves.freedom, n * d)
    out.tariffs = <const Tariff *>reals(prices.tariffs, 4 * n * d)
    out.own = integers(moves.own, n * (d + 1))
    out.odd_line = integers(moves.odd_line, n)
    out.odd_sides = flags(moves.odd_sides, len(moves.odd_sides) * forest.n_splits)
    out.choice_start = integers(moves.choice_start, d + 1)
    out.choice_cell = integers(moves.choice_cell, out.choice_start[d])
    out.choice_code = reals(moves.choice_code, out.choice_start[d])
    out.choice_cost = reals(prices.choice_cost, n * out.choice_start[d])
    out.anchors = integers(moves.anchors, out.n_anchors * d)
    return 0


def search(layout, scores, moves, prices, effort, answers):
    """Search some of the pending rows, and write into `answers`."""
    cdef Forest forest
    cdef Batch batch
    cdef Effort work
    cdef Answers out
    cdef int succeeded
    read_forest(&forest, layout, scores)
    read_batch(&batch, &forest, moves, prices)
    work.exact, work.improve, work.slice, work.threads = effort
    out.n_kept, out.slack = answers.costs.shape[1], answers.slack
    out.costs = reals(answers.costs, batch.n_rows * out.n_kept)
    out.cells = integers(answers.cells, batch.n_rows * out.n_kept * forest.n_features)
    out.codes = reals(answers.codes, batch.n_rows * out.n_kept * forest.n_features)
    out.progress = flags(answers.progress, batch.n_rows)
    with nogil:
        succeeded = forest_search(&forest, &batch, &work, &out)
    if not succeeded:
        raise MemoryError("The tree search ran out of memory.")
