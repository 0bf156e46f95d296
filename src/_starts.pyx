# cython: language_level=3, auto_pickle=False
"""The bookkeeping around APG's runs: making starts, listing them, and ranking their results.

Starts and results have the axes (starts, rows, features). scfe/_search/gradient/solver.py says what
each array means.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy
from views cimport View, address, at, doubles, flags, integers, positions, view_of

cdef object empty, zeros
from numpy import empty, zeros

# Stands in for an infinite merit, so that a start which failed still ranks before none at all.
cdef double WORST_MERIT = 1e300

ctypedef fused real:
    float
    double


cdef struct Group:
    int64_t count
    View delta, pinned, legal, wanted, gamma


cdef class Run:
    """The wanted starts of some groups, one to a line, and room for the results of them all.

    A line of `lines` holds a tile's fields from `pinned` to `delta`, and one of `ends` those from
    `delta` to `support_hash`. `rows` has each line's row, and `places` its position in the results.
    """

    cdef readonly object rows, places, lines, ends, delta, ranks
    cdef int64_t n, d, n_places, n_lines
    cdef int itemsize

    def __cinit__(self, groups, forced, int64_t max_changes, dtype):
        cdef Group group
        cdef int64_t first = 0, count = sum([len(each.delta) for each in groups])
        cdef int64_t n = len(groups[0].rows), d = forced.shape[1]
        cdef const int64_t *rows = positions(groups[0].rows, n, len(forced))
        cdef View must_move = view_of(forced, 1, len(forced), d)
        self.n, self.d, self.n_places, self.itemsize = n, d, count * n, dtype.itemsize
        self.delta, self.ranks = empty((count, n, d)), empty((3, count, n))
        self.rows, self.places = empty(count * n, "i8"), empty(count * n, "i8")
        self.lines = empty((count * n, 2 * d + 2), dtype)
        cdef void *lines = address(self.lines, "fd", self.itemsize, count * n * (2 * d + 2), True)
        for each in groups:
            group.count = count = len(each.delta)
            group.delta = view_of(each.delta, count, n, d)
            group.pinned = view_of(each.pinned, count, n, d)
            group.legal = view_of(each.legal, 1, count, n)
            group.wanted = view_of(each.wanted, 1, count, n)
            group.gamma = view_of(each.gamma, 1, count, n)
            if self.itemsize == 4:
                add_lines(self, <float *>lines, &group, first, rows, &must_move, max_changes)
            else:
                add_lines(self, <double *>lines, &group, first, rows, &must_move, max_changes)
            first += count * n
        self.rows, self.lines = self.rows[:self.n_lines], self.lines[:self.n_lines]
        self.places = self.places[:self.n_lines]
        self.ends = empty((self.n_lines, 2 * d + 4), dtype)

    def finish(self, best, score):
        """Fill in `delta` and `ranks` from `ends`, and improve each row's `best` and `score`."""
        cdef int64_t count = self.n_lines * (2 * self.d + 4)
        cdef void *ends = address(self.ends, "fd", self.itemsize, count, False)
        if self.itemsize == 4:
            read_ends(self, <float *>ends, best, score)
        else:
            read_ends(self, <double *>ends, best, score)


cdef int add_lines(
    Run run, real *lines, const Group *group, int64_t first, const int64_t *rows,
    const View *forced, int64_t max_changes
) except -1:
    cdef int64_t n = run.n, d = run.d, s, i, j, place, n_moving
    cdef double *delta = doubles(run.delta, run.n_places * d, True)
    cdef double *ranks = doubles(run.ranks, 3 * run.n_places, True)
    cdef int64_t *line_rows = integers(run.rows, run.n_places, True)
    cdef int64_t *places = integers(run.places, run.n_places, True)
    cdef bint is_legal, is_pinned, is_forced, any_forced
    cdef real *line
    cdef double move
    with nogil:
        for s in range(group.count):
            for i in range(n):
                place = first + s * n + i
                ranks[place] = ranks[run.n_places + place] = INFINITY
                ranks[2 * run.n_places + place] = INFINITY
                for j in range(d):
                    delta[place * d + j] = at(&group.delta, s, i, j)
                if not at(&group.wanted, 0, s, i):
                    continue
                line = lines + run.n_lines * (2 * d + 2)
                is_legal, any_forced, n_moving = at(&group.legal, 0, s, i) != 0, False, 0
                for j in range(d):
                    move = delta[place * d + j]
                    is_pinned = at(&group.pinned, s, i, j) != 0
                    is_forced = at(forced, 0, rows[i], j) != 0
                    line[j], line[d + 2 + j] = is_pinned, <real>move
                    is_legal &= not (is_forced & (move == 0))
                    any_forced |= is_forced
                    n_moving += is_forced | (is_pinned & (move != 0))
                line[d], line[d + 1] = is_legal, <real>at(&group.gamma, 0, s, i)
                if not any_forced or n_moving <= max_changes:
                    line_rows[run.n_lines], places[run.n_lines] = rows[i], place
                    run.n_lines += 1
    return 0


cdef int read_ends(Run run, real *ends, best_array, score_array) except -1:
    cdef int64_t d = run.d, n_rows = len(best_array), line, row, j
    cdef double *delta = doubles(run.delta, run.n_places * d, True)
    cdef double *ranks = doubles(run.ranks, 3 * run.n_places, True)
    cdef const int64_t *rows = positions(run.rows, run.n_lines, n_rows)
    cdef const int64_t *places = positions(run.places, run.n_lines, run.n_places)
    cdef double *best = doubles(best_array, n_rows * d, True)
    cdef double *score = doubles(score_array, 2 * n_rows, True)
    cdef real *end
    cdef double below_floor, value
    with nogil:
        for line in range(run.n_lines):
            end, row = ends + line * (2 * d + 4), rows[line]
            below_floor, value = end[2 * d], end[2 * d + 1]
            for j in range(d):
                delta[places[line] * d + j] = end[j]
            for j in range(3):
                ranks[j * run.n_places + places[line]] = end[2 * d + 1 + j]
            if below_floor < score[2 * row] or (
                below_floor == score[2 * row] and value < score[2 * row + 1]
            ):
                score[2 * row], score[2 * row + 1] = below_floor, value
                for j in range(d):
                    best[row * d + j] = end[d + j]
    return 0


def best_results(delta_array, ranks_array, int64_t count):
    """The δ and ranks of each row's `count` results of least merit that differ in support."""
    cdef int64_t n_starts, n, d, i, k, s, pick, taken
    n_starts, n, d = delta_array.shape
    count = min(count, n_starts)
    best_delta, best_ranks = empty((count, n, d)), empty((3, count, n))
    cdef const double *delta = doubles(delta_array, n_starts * n * d, False)
    cdef const double *value = doubles(ranks_array, 3 * n_starts * n, False)
    cdef const double *merit = value + n_starts * n
    cdef const double *support = merit + n_starts * n
    cdef double *out = doubles(best_delta, count * n * d, True)
    cdef double *ranks = doubles(best_ranks, 3 * count * n, True)
    cdef double least
    with nogil:
        for i in range(n):
            for k in range(count):
                pick, least = i, INFINITY
                for s in range(n_starts):
                    if not min(merit[s * n + i], WORST_MERIT) < least:
                        continue
                    for taken in range(k):
                        if ranks[(2 * count + taken) * n + i] == support[s * n + i]:
                            break
                    else:
                        pick, least = s * n + i, min(merit[s * n + i], WORST_MERIT)
                memcpy(out + (k * n + i) * d, delta + pick * d, d * sizeof(double))
                ranks[k * n + i], ranks[(count + k) * n + i] = value[pick], least
                ranks[(2 * count + k) * n + i] = support[pick]
    return best_delta, best_ranks


def promising(delta_array, merit_array, rows_array, score_array, weights_array, is_listed_array):
    """Which results would beat their row's `score`, if they gained Σ `weights`·δ² in merit.

    Any change of a listed feature counts as a δ of 1.
    """
    cdef int64_t n_starts, n, d, s, i, j
    n_starts, n, d = delta_array.shape
    result = empty((n_starts, n), bool)
    cdef const double *delta = doubles(delta_array, n_starts * n * d, False)
    cdef const double *merit = doubles(merit_array, n_starts * n, False)
    cdef const int64_t *rows = positions(rows_array, n, len(score_array))
    cdef const double *score = doubles(score_array, 2 * len(score_array), False)
    cdef const double *weights = doubles(weights_array, d, False)
    cdef const uint8_t *is_listed = flags(is_listed_array, d, False)
    cdef uint8_t *wanted = flags(result, n_starts * n, True)
    cdef double gain, move
    with nogil:
        for s in range(n_starts):
            for i in range(n):
                gain = 0
                for j in range(d):
                    move = delta[(s * n + i) * d + j]
                    gain += weights[j] * (<double>(move != 0) if is_listed[j] else move * move)
                wanted[s * n + i] = merit[s * n + i] < WORST_MERIT and (
                    score[2 * rows[i]] > 0 or merit[s * n + i] - gain <= score[2 * rows[i] + 1]
                )
    return result


def without_moves(best_array, int64_t count):
    """δ, `pinned` and `wanted` for starts that hold each of the `count` largest moves at 0.

    With a `count` over 1, a last start holds all the moves at 0.
    """
    cdef int64_t n, d, i, j, s, largest, n_starts = count + (count > 1)
    n, d = best_array.shape
    result = zeros((n_starts, n, d)), zeros((n_starts, n, d), bool), zeros((n_starts, n), bool)
    cdef const double *best = doubles(best_array, n * d, False)
    cdef double *delta = doubles(result[0], n_starts * n * d, True)
    cdef uint8_t *pinned = flags(result[1], n_starts * n * d, True)
    cdef uint8_t *wanted = flags(result[2], n_starts * n, True)
    cdef double size, last_size
    cdef int64_t last
    with nogil:
        for i in range(n):
            last_size, last = INFINITY, -1
            for s in range(count):
                size, largest = 0, -1
                for j in range(d):
                    if fabs(best[i * d + j]) > size and (
                        fabs(best[i * d + j]) < last_size
                        or (fabs(best[i * d + j]) == last_size and j > last)
                    ):
                        size, largest = fabs(best[i * d + j]), j
                if largest < 0:
                    break
                memcpy(delta + (s * n + i) * d, best + i * d, d * sizeof(double))
                delta[(s * n + i) * d + largest], pinned[(s * n + i) * d + largest] = 0, True
                wanted[s * n + i], last_size, last = True, size, largest
            if count > 1 and wanted[n + i]:  # with one move, "all" would repeat "each"
                wanted[count * n + i] = True
                for j in range(d):
                    pinned[(count * n + i) * d + j] = best[i * d + j] != 0
    return result


def towards(ends_array, picks_array, own_array, lower_array, upper_array):
    """The δ from each row's `own` position to those of its `picks` among `ends`, in its box.

    `picks` is (rows, starts). A feature that an end lacks stays as it is.
    """
    cdef int64_t n, count, d = ends_array.shape[1], s, i, j
    n, count = picks_array.shape
    result = empty((count, n, d))
    cdef const int64_t *picks = positions(picks_array, n * count, len(ends_array))
    cdef View ends = view_of(ends_array, 1, len(ends_array), d), own = view_of(own_array, 1, n, d)
    cdef View lower = view_of(lower_array, 1, n, d), upper = view_of(upper_array, 1, n, d)
    cdef double *delta = doubles(result, count * n * d, True)
    cdef double move
    with nogil:
        for s in range(count):
            for i in range(n):
                for j in range(d):
                    move = at(&ends, 0, picks[i * count + s], j) - at(&own, 0, i, j)
                    move = max(move if move == move else 0, at(&lower, 0, i, j))
                    delta[(s * n + i) * d + j] = min(move, at(&upper, 0, i, j))
    return result


cdef inline bint same_signs(const double *first, const double *second, int64_t d) noexcept nogil:
    cdef int64_t j
    for j in range(d):
        if (first[j] > 0) != (second[j] > 0) or (first[j] < 0) != (second[j] < 0):
            return False
    return True


def swapped(delta_array, swaps_array, limits, int64_t count):
    """δ and `wanted` for each row's `count` swaps of least merit that have new supports.

    `swaps` has, for each of the results in `delta`, some of src/apg/swaps.h's `Swap`. Only those
    whose merit is under their row's limit are wanted.
    """
    cdef int64_t n_results, n, d, n_swaps = swaps_array.shape[2] // 4, i, k, s, m, pick, source = 0
    n_results, n, d = delta_array.shape
    result = zeros((count, n, d)), zeros((count, n), bool)
    swaps_array = swaps_array.astype(float)
    cdef double *swaps = doubles(swaps_array, 4 * n_swaps * n_results * n, True)
    cdef const double *bases = doubles(delta_array, n_results * n * d, False)
    cdef const double *limit = doubles(limits, n, False)
    cdef double *delta = doubles(result[0], count * n * d, True)
    cdef uint8_t *wanted = flags(result[1], count * n, True)
    cdef double *out
    cdef double least
    with nogil:
        for i in range(n):
            k = 0
            while k < count:
                pick, least, out = -1, limit[i], delta + (k * n + i) * d
                for s in range(n_results):
                    for m in range((s * n + i) * n_swaps, (s * n + i + 1) * n_swaps):
                        if swaps[4 * m] < least:
                            pick, least, source = 4 * m, swaps[4 * m], s * n + i
                if pick < 0 or not (0 <= swaps[pick + 1] < d and 0 <= swaps[pick + 2] < d):
                    break
                swaps[pick] = INFINITY
                memcpy(out, bases + source * d, d * sizeof(double))
                out[<int64_t>swaps[pick + 1]], out[<int64_t>swaps[pick + 2]] = 0, swaps[pick + 3]
                wanted[k * n + i] = True
                for s in range(n_results):
                    wanted[k * n + i] &= not same_signs(out, bases + (s * n + i) * d, d)
                for s in range(k):
                    wanted[k * n + i] &= not same_signs(out, delta + (s * n + i) * d, d)
                k += wanted[k * n + i]
    return result
