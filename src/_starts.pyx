# cython: language_level=3, auto_pickle=False, cdivision=True
"""The bookkeeping around APG's runs: making starts, listing them, and ranking their results.

Starts and results have the axes (starts, rows, features). scfe/_solver/runs.py says what
each array means.
"""

from libc.math cimport INFINITY, fabs, rint
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy
from views cimport (
    View, address, at, doubles, empty, flags, import_numpy, indices, integers, view_of, zeros,
)

cdef object dtype
from numpy import dtype

import_numpy()

cdef object INTEGER = dtype("i8"), FLAG = dtype(bool)

# Stands in for an infinite merit, so that a start which failed still ranks before none at all.
cdef double WORST_MERIT = 1e300

cdef enum:
    MOST_GROUPS = 8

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

    cdef object rows, places, lines, ends
    cdef readonly object delta, ranks
    cdef int64_t n, d, n_rows, n_places, n_lines
    cdef int itemsize

    def __cinit__(self, groups, forced, int64_t max_changes, precision):
        cdef Group group
        cdef int64_t first = 0, count = 0
        given = groups[0].rows
        for each in groups:  # a group without starts need not name the rows
            count += len(each.delta)
            given = each.rows if len(each.delta) else given
        cdef int64_t n = len(given), d = forced.shape[1]
        cdef const int64_t *rows = indices(given, n, len(forced))
        cdef const uint8_t *must_move = flags(forced, len(forced) * d, False)
        self.n, self.d, self.n_places, self.itemsize = n, d, count * n, precision.itemsize
        self.n_rows = len(forced)
        self.delta, self.ranks = empty((count, n, d)), empty((3, count, n))
        self.rows, self.places = empty(count * n, INTEGER), empty(count * n, INTEGER)
        self.lines = empty((count * n, 2 * d + 2), precision)
        cdef void *lines = address(self.lines, "fd", self.itemsize, count * n * (2 * d + 2), True)
        for _, delta, pinned, legal, wanted, gamma in groups:
            group.count = count = len(delta)
            if not count:
                continue
            group.delta, group.pinned = view_of(delta, count, n, d), view_of(pinned, count, n, d)
            group.legal, group.wanted = view_of(legal, 1, count, n), view_of(wanted, 1, count, n)
            group.gamma = view_of(gamma, 1, count, n)
            if self.itemsize == 4:
                add_lines(self, <float *>lines, &group, first, rows, must_move, max_changes)
            else:
                add_lines(self, <double *>lines, &group, first, rows, must_move, max_changes)
            first += count * n
        self.ends = empty((self.n_lines, 2 * d + 4), precision)

    def parts(self, int64_t size):
        """`rows`, `lines`, `ends` and `places` for each part of at most `size` starts."""
        if 0 < self.n_lines == self.n_places <= size:
            return [(self.rows, self.lines, self.ends, self.places)]
        parts = []
        for first in range(0, self.n_lines, size):
            part = slice(first, min(first + size, self.n_lines))
            parts.append((self.rows[part], self.lines[part], self.ends[part], self.places[part]))
        return parts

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
    const uint8_t *forced, int64_t max_changes
) except -1:
    cdef int64_t n = run.n, d = run.d, s, i, j, place, n_moving
    cdef double *delta = doubles(run.delta, run.n_places * d, True)
    cdef double *ranks = doubles(run.ranks, 3 * run.n_places, True)
    cdef int64_t *line_rows = integers(run.rows, run.n_places, True)
    cdef int64_t *places = integers(run.places, run.n_places, True)
    cdef int64_t n_places = run.n_places, n_lines = run.n_lines
    cdef bint is_legal, is_forced, any_forced
    cdef real *line
    cdef real *moves
    with nogil:
        for place in range(first, first + group.count * n):
            ranks[place] = ranks[n_places + place] = ranks[2 * n_places + place] = INFINITY
        for s in range(group.count):
            for i in range(n):
                place = first + s * n + i
                if at(&group.wanted, 0, s, i):
                    line = lines + n_lines * (2 * d + 2)
                    moves = line + d + 2
                    read_row(&group.pinned, s, i, d, line)
                    read_row(&group.delta, s, i, d, moves)
                    is_legal, n_moving = at(&group.legal, 0, s, i) != 0, 0
                    any_forced = memchr(forced + rows[i] * d, 1, d) != NULL
                    for j in range(d if any_forced else 0):
                        is_forced = forced[rows[i] * d + j]
                        is_legal &= not (is_forced and moves[j] == 0)
                        n_moving += is_forced or (line[j] != 0 and moves[j] != 0)
                    line[d], line[d + 1] = is_legal, <real>at(&group.gamma, 0, s, i)
                    if n_moving <= max_changes:
                        line_rows[n_lines], places[n_lines] = rows[i], place
                        n_lines += 1
                        continue
                read_row(&group.delta, s, i, d, delta + place * d)  # it ends where it starts
    run.n_lines = n_lines
    return 0


cdef inline void read_row(
    const View *view, int64_t s, int64_t i, int64_t d, real *out
) noexcept nogil:
    """`at` along the last axis, with a loop of its own for each of the usual layouts."""
    cdef const char *row = view.data
    cdef real value
    cdef int64_t j
    if view.kind:
        row += s * view.strides[0] + i * view.strides[1]
    if view.kind == c"d" and view.strides[2] == sizeof(double):
        for j in range(d):
            out[j] = <real>(<const double *>row)[j]
    elif view.kind == c"?" and view.strides[2] == 1:
        for j in range(d):
            out[j] = row[j]
    elif d and (view.kind == 0 or view.strides[2] == 0):
        value = <real>at(view, s, i, 0)
        for j in range(d):
            out[j] = value
    else:
        for j in range(d):
            out[j] = <real>at(view, s, i, j)


cdef int read_ends(Run run, real *ends, best_array, score_array) except -1:
    cdef int64_t d = run.d, n_rows = run.n_rows, line, row, j
    cdef double *delta = doubles(run.delta, run.n_places * d, True)
    cdef double *ranks = doubles(run.ranks, 3 * run.n_places, True)
    cdef const int64_t *rows = integers(run.rows, run.n_places, False)
    cdef const int64_t *places = integers(run.places, run.n_places, False)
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


cdef struct Results:
    const double *delta
    const double *ranks
    int64_t n_starts


def side_by_side(matrices, precision):
    """The matrices' columns as one matrix. float32 may overflow to infinity."""
    cdef int64_t n = len(matrices[0]), width = 0, first = 0, d, i
    cdef int itemsize = precision.itemsize
    cdef View view
    for matrix in matrices:
        width += matrix.shape[1]
    result = empty((n, width), precision)
    cdef void *out = address(result, "fd", itemsize, n * width, True)
    for matrix in matrices:
        d = matrix.shape[1]
        view = view_of(matrix, 1, n, d)
        for i in range(n):
            if itemsize == 4:
                read_row(&view, 0, i, d, <float *>out + i * width + first)
            else:
                read_row(&view, 0, i, d, <double *>out + i * width + first)
        first += d
    return result


def are_within(own_array, lower_array, upper_array, forced_array, centres, reaches, double share):
    """The rows whose cells are all within reach of the centre, after any forced move.

    That move must be within reach too, and so must this `share` of the box's width.
    """
    cdef int64_t n = len(own_array), d = len(centres), i, j
    result = empty(n, FLAG)
    cdef View own = view_of(own_array, 1, n, d), forced = view_of(forced_array, 1, n, d)
    cdef View lower = view_of(lower_array, 1, n, d), upper = view_of(upper_array, 1, n, d)
    cdef const double *centre = doubles(centres, d, False)
    cdef const double *reach = doubles(reaches, d, False)
    cdef uint8_t *is_within = flags(result, n, True)
    cdef double code, low, high, end
    with nogil:
        for i in range(n):
            is_within[i] = True
            for j in range(d):
                code, low, high = at(&own, 0, i, j), at(&lower, 0, i, j), at(&upper, 0, i, j)
                end = min(max(code, low), high) if at(&forced, 0, i, j) else code
                is_within[i] &= (
                    share * (high - low) < reach[j]
                    and fabs(code - end) < reach[j]
                    and fabs(end - centre[j]) < reach[j]
                )
    return result


def best_results(groups, int64_t count):
    """The δ and ranks of each row's `count` results of least merit that differ in support.

    A group is the δ and ranks of some results, and all are for the same rows.
    """
    cdef int64_t n, d, i, k, g, s, size, start, n_starts = 0, n_groups = len(groups)
    cdef Results given[MOST_GROUPS]
    if not 0 < n_groups <= MOST_GROUPS or not len(groups[0][0]):
        raise ValueError(f"There must be 1 to {MOST_GROUPS} groups, and a result in the first.")
    _, n, d = groups[0][0].shape
    for g, (delta, ranks) in enumerate(groups):
        size = len(delta)
        given[g].delta = doubles(delta, size * n * d, False)
        given[g].ranks, given[g].n_starts = doubles(ranks, 3 * size * n, False), size
        n_starts += size
    count = min(count, n_starts)
    result = empty((count, n, d)), empty((3, count, n))
    cdef double *out = doubles(result[0], count * n * d, True)
    cdef double *kept = doubles(result[1], 3 * count * n, True)
    # The loops over rows are innermost and have no branch, so that the compiler makes them vectors.
    scratch = empty((n_starts + 1, n))
    cdef double *merits = doubles(scratch, (n_starts + 1) * n, True)
    cdef double *picks = merits + n_starts * n
    cdef double *least
    cdef const double *rank
    cdef const double *taken
    with nogil:
        for k in range(count):
            least, taken, start = kept + (count + k) * n, kept + (2 * count + k - 1) * n, 0
            for i in range(n):
                least[i], picks[i] = INFINITY, 0
            for g in range(n_groups):
                size = given[g].n_starts
                for s in range(size):
                    rank = given[g].ranks + s * n
                    if k == 0:
                        for i in range(n):
                            merits[start * n + i] = min(rank[size * n + i], WORST_MERIT)
                    else:
                        rule_out(merits + start * n, rank + 2 * size * n, taken, n)
                    keep_least(merits + start * n, start, least, picks, n)
                    start += 1
            for i in range(n):
                g, s = 0, <int64_t>picks[i]
                merits[s * n + i] = INFINITY
                while s >= given[g].n_starts:
                    g, s = g + 1, s - given[g].n_starts
                rank, size = given[g].ranks + s * n + i, given[g].n_starts
                memcpy(out + (k * n + i) * d, given[g].delta + (s * n + i) * d, d * sizeof(double))
                kept[k * n + i], kept[(2 * count + k) * n + i] = rank[0], rank[2 * size * n]
    return result


cdef inline void rule_out(
    double *merits, const double *supports, const double *taken, int64_t n
) noexcept nogil:
    cdef int64_t i
    cdef double merit
    for i in range(n):
        merit = merits[i]
        merits[i] = INFINITY if supports[i] == taken[i] else merit


cdef inline void keep_least(
    const double *merits, double start, double *least, double *picks, int64_t n
) noexcept nogil:
    cdef int64_t i
    cdef double merit, so_far, pick
    for i in range(n):
        merit, so_far, pick = merits[i], least[i], picks[i]
        picks[i] = start if merit < so_far else pick
        least[i] = merit if merit < so_far else so_far


cdef inline double squared_size(
    const double *delta, const double *squared_costs, const uint8_t *is_listed, int64_t d
) noexcept nogil:
    """Roughly the squared distance: any change of a listed feature counts as a δ of 1."""
    cdef double total = 0
    cdef int64_t j
    for j in range(d):
        total += squared_costs[j] * (<double>(delta[j] != 0) if is_listed[j] else delta[j] ** 2)
    return total


def promising(results, rows_array, score_array, squared_costs, is_listed_array, double gain):
    """Which results would beat their row's `score`, if they gained that share of their size."""
    cdef int64_t n_starts, n, d, k, row
    n_starts, n, d = results[0].shape
    result = empty((n_starts, n), FLAG)
    cdef const double *delta = doubles(results[0], n_starts * n * d, False)
    cdef const double *merit = doubles(results[1], 3 * n_starts * n, False) + n_starts * n
    cdef const int64_t *rows = indices(rows_array, n, len(score_array))
    cdef const double *score = doubles(score_array, 2 * len(score_array), False)
    cdef const double *costs = doubles(squared_costs, d, False)
    cdef const uint8_t *is_listed = flags(is_listed_array, d, False)
    cdef uint8_t *wanted = flags(result, n_starts * n, True)
    with nogil:
        for k in range(n_starts * n):
            row = rows[k % n]
            wanted[k] = merit[k] < WORST_MERIT and (
                score[2 * row] > 0
                or merit[k] - gain * squared_size(delta + k * d, costs, is_listed, d)
                <= score[2 * row + 1]
            )
    return result


def without_moves(best_array, int64_t count, bint and_all):
    """δ, `pinned` and `wanted` for starts that hold each of the `count` largest moves at 0.

    With `and_all` and a `count` over 1, a last start holds all the moves at 0.
    """
    cdef int64_t n, d, i, j, s, largest, n_starts = count + (and_all and count > 1)
    n, d = best_array.shape
    result = zeros((n_starts, n, d)), zeros((n_starts, n, d), FLAG), zeros((n_starts, n), FLAG)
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
            if n_starts > count and wanted[n + i]:  # with one move, "all" would repeat "each"
                wanted[count * n + i] = True
                for j in range(d):
                    pinned[(count * n + i) * d + j] = best[i * d + j] != 0
    return result


def single_moves(centre_array, steps_array, lower_array, upper_array, slopes_array, int64_t count):
    """δ, `pinned` and `wanted` for the `count` starts of one move that the slopes favour most.

    Each feature whose step is not 0 may move that far to either side of its centre, in its box.
    """
    cdef int64_t n, d, i, j, s, way, best
    n, d = slopes_array.shape
    result = zeros((count, n, d)), zeros((count, n, d), FLAG), zeros((count, n), FLAG)
    cdef const double *centre = doubles(centre_array, n * d, False)
    cdef const double *steps = doubles(steps_array, d, False)
    cdef const double *lower = doubles(lower_array, n * d, False)
    cdef const double *upper = doubles(upper_array, n * d, False)
    cdef const double *slopes = doubles(slopes_array, n * d, False)
    cdef double *delta = doubles(result[0], count * n * d, True)
    cdef uint8_t *pinned = flags(result[1], count * n * d, True)
    cdef uint8_t *wanted = flags(result[2], count * n, True)
    scratch = empty(4 * d)
    cdef double *moves = doubles(scratch, 4 * d, True)
    cdef double *effects = moves + 2 * d
    cdef double move
    with nogil:
        for i in range(n):
            for way in range(2):
                for j in range(d):
                    move = centre[i * d + j] + (2 * way - 1) * steps[j]
                    move = min(max(move, lower[i * d + j]), upper[i * d + j]) if steps[j] else 0
                    moves[way * d + j] = move
                    effects[way * d + j] = move * slopes[i * d + j] if move else -INFINITY
            for s in range(count):
                best = greatest_above(effects, 2 * d, -INFINITY)
                if best < 0:
                    break
                j, effects[best] = (s * n + i) * d + best % d, -INFINITY
                delta[j], pinned[j], wanted[s * n + i] = moves[best], True, True
    return result


def shifted_on_grids(
    best_array, steps_array, lower_array, upper_array, held_array, int64_t count, double share,
    double on_grid
):
    """δ, `pinned` and `wanted` for starts that shift one of the `count` largest moves on grids.

    It is shifted down in the first starts and up in the rest, by whole steps that make about this
    `share` of it. Under `on_grid` steps is no move. The `held` features are pinned too.
    """
    cdef int64_t n, d, i, j, s, way, start
    n, d = best_array.shape
    shape = 2 * count, n, d
    result = zeros(shape), zeros(shape, FLAG), zeros((2 * count, n), FLAG)
    cdef const double *best = doubles(best_array, n * d, False)
    cdef const double *steps = doubles(steps_array, d, False)
    cdef const double *lower = doubles(lower_array, n * d, False)
    cdef const double *upper = doubles(upper_array, n * d, False)
    cdef const uint8_t *held = flags(held_array, d, False)
    cdef double *delta = doubles(result[0], 2 * count * n * d, True)
    cdef uint8_t *pinned = flags(result[1], 2 * count * n * d, True)
    cdef uint8_t *wanted = flags(result[2], 2 * count * n, True)
    scratch = empty(d)
    cdef double *sizes = doubles(scratch, d, True)
    cdef double shift, move
    with nogil:
        for i in range(n):
            for j in range(d):
                sizes[j] = fabs(best[i * d + j]) if steps[j] else 0
            for s in range(count):
                j = greatest_above(sizes, d, 0)
                if j < 0:
                    break
                shift, sizes[j] = steps[j] * max(rint(share * sizes[j] / steps[j]), 1.0), 0
                for way in range(2):
                    start = (way * count + s) * n + i
                    move = best[i * d + j] + (2 * way - 1) * shift
                    move = min(max(move, lower[i * d + j]), upper[i * d + j])
                    memcpy(delta + start * d, best + i * d, d * sizeof(double))
                    memcpy(pinned + start * d, held, d)
                    delta[start * d + j] = move if fabs(move) >= on_grid * steps[j] else 0
                    pinned[start * d + j] = True
                    wanted[start] = delta[start * d + j] != best[i * d + j]
    return result


cdef inline int64_t greatest_above(const double *values, int64_t n, double floor) noexcept nogil:
    """The first place of the greatest value, or −1 if none is above the floor."""
    cdef int64_t i, best = -1
    for i in range(n):
        if values[i] > floor:
            best, floor = i, values[i]
    return best


def in_deltas(own_array, lower_array, upper_array, unit_array, step_array, listed, double on_grid):
    """`lower`, `upper` and `anchors` of a `Batch`, given levels in place of listed codes."""
    cdef int64_t n, d, i, j, k
    n, d = own_array.shape
    result = empty((n, d)), empty((n, d)), zeros((n, d))
    cdef View own = view_of(own_array, 1, n, d)
    cdef View lower = view_of(lower_array, 1, n, d), upper = view_of(upper_array, 1, n, d)
    cdef const double *unit = doubles(unit_array, d, False)
    cdef const double *step = doubles(step_array, d, False)
    cdef const uint8_t *is_listed = flags(listed, d, False)
    cdef double *low = doubles(result[0], n * d, True)
    cdef double *high = doubles(result[1], n * d, True)
    cdef double *start = doubles(result[2], n * d, True)
    cdef double code, offset
    with nogil:
        for i in range(n):
            for j in range(d):
                k, code = i * d + j, at(&own, 0, i, j)
                low[k] = (at(&lower, 0, i, j) - code) / unit[j]
                high[k] = (at(&upper, 0, i, j) - code) / unit[j]
                if is_listed[j]:
                    start[k] = code
                elif step[j]:
                    offset = rint(code / step[j]) * step[j] - code
                    start[k] = offset / unit[j] if fabs(offset) >= on_grid * step[j] else 0
    return result


def towards(ends_array, picks_array, rows_array, own_array, unit_array, lower_array, upper_array):
    """The δ from some rows' `own` codes to those of their `picks` among `ends`, in their box.

    `picks` is (rows, starts). A feature that an end lacks stays as it is.
    """
    cdef int64_t n, count, d = ends_array.shape[1], n_rows = len(own_array), s, i, j
    n, count = picks_array.shape
    result = empty((count, n, d))
    cdef const int64_t *picks = indices(picks_array, n * count, len(ends_array))
    cdef const int64_t *rows = indices(rows_array, n, n_rows)
    cdef View ends = view_of(ends_array, 1, len(ends_array), d)
    cdef View own = view_of(own_array, 1, n_rows, d)
    cdef View lower = view_of(lower_array, 1, n_rows, d), upper = view_of(upper_array, 1, n_rows, d)
    cdef const double *unit = doubles(unit_array, d, False)
    cdef double *delta = doubles(result, count * n * d, True)
    cdef double move
    with nogil:
        for s in range(count):
            for i in range(n):
                for j in range(d):
                    move = at(&ends, 0, picks[i * count + s], j) - at(&own, 0, rows[i], j)
                    move = max(move / unit[j] if move == move else 0, at(&lower, 0, rows[i], j))
                    delta[(s * n + i) * d + j] = min(move, at(&upper, 0, rows[i], j))
    return result


cdef inline uint64_t mark(int64_t feature, double move) noexcept nogil:
    """The sum of these over a δ is equal for two that move the same features the same way."""
    cdef uint64_t bits = <uint64_t>(feature + 1) * 0x9E3779B97F4A7C15ULL
    return (bits ^ (bits >> 31)) * <uint64_t>((move > 0) - (move < 0))


def swapped(results, swaps_array, squared_costs, is_listed_array, double gain, int64_t count):
    """δ, `pinned` and `wanted` for each row's `count` swaps of least merit that have new supports.

    `swaps` has some of src/apg/swaps.h's `Swap` for each of the results, and is used up. One is
    wanted if it would beat the row's first result by gaining that share of its size.
    """
    cdef int64_t n_results, n, d, n_swaps = swaps_array.shape[2] // 4, i, j, k, s, m, pick
    cdef int64_t source = 0
    n_results, n, d = results[0].shape
    result = zeros((count, n, d)), zeros((count, n, d), FLAG), zeros((count, n), FLAG)
    cdef double *swaps = doubles(swaps_array, 4 * n_swaps * n_results * n, True)
    cdef const double *bases = doubles(results[0], n_results * n * d, False)
    cdef const double *merit = doubles(results[1], 3 * n_results * n, False) + n_results * n
    cdef const double *costs = doubles(squared_costs, d, False)
    cdef const uint8_t *is_listed = flags(is_listed_array, d, False)
    cdef double *delta = doubles(result[0], count * n * d, True)
    cdef uint8_t *pinned = flags(result[1], count * n * d, True)
    cdef uint8_t *wanted = flags(result[2], count * n, True)
    signatures = empty(n_results + count, INTEGER)  # of the results, and then of the swaps
    cdef uint64_t *seen = <uint64_t *>integers(signatures, n_results + count, True)
    cdef const double *base
    cdef double *out
    cdef double least, limit
    cdef int64_t dropped, added
    with nogil:
        for i in range(n if n_results else 0):
            k, limit = 0, merit[i] + gain * squared_size(bases + i * d, costs, is_listed, d)
            for s in range(n_results):
                seen[s] = 0
                for j in range(d):
                    seen[s] += mark(j, bases[(s * n + i) * d + j])
            while k < count:
                pick, least = -1, limit
                for s in range(n_results):
                    for m in range((s * n + i) * n_swaps, (s * n + i + 1) * n_swaps):
                        if swaps[4 * m] < least:
                            pick, least, source = 4 * m, swaps[4 * m], s
                if pick < 0 or not (0 <= swaps[pick + 1] < d and 0 <= swaps[pick + 2] < d):
                    break
                dropped, added = <int64_t>swaps[pick + 1], <int64_t>swaps[pick + 2]
                swaps[pick], base = INFINITY, bases + (source * n + i) * d
                seen[n_results + k] = (
                    seen[source] - mark(dropped, base[dropped]) + mark(added, swaps[pick + 3])
                )
                for s in range(n_results + k):
                    if seen[s] == seen[n_results + k]:
                        break
                else:
                    out = delta + (k * n + i) * d
                    memcpy(out, base, d * sizeof(double))
                    out[dropped], out[added], wanted[k * n + i] = 0, swaps[pick + 3], True
                    for j in range(d):
                        pinned[(k * n + i) * d + j] = (out[j] == 0) | is_listed[j]
                    k += 1
    return result


def newcomers(results, earlier, squared_costs, is_listed_array, double gain):
    """Which `results` have taken the places of the `earlier` best ones, or None if none has.

    One counts only if it would beat its row's first result by gaining that share of its size.
    """
    cdef int64_t n_results, n, d, n_earlier = len(earlier[0]), i, s, k
    n_results, n, d = results[0].shape
    result = zeros((n_results, n), FLAG)
    cdef const double *delta = doubles(results[0], n_results * n * d, False)
    cdef const double *merit = doubles(results[1], 3 * n_results * n, False) + n_results * n
    cdef const double *old = doubles(earlier[1], 3 * n_earlier * n, False) + 2 * n_earlier * n
    cdef const double *costs = doubles(squared_costs, d, False)
    cdef const uint8_t *is_listed = flags(is_listed_array, d, False)
    cdef uint8_t *is_new = flags(result, n_results * n, True)
    cdef bint has_any = False
    cdef double limit
    for i in range(n if n_results else 0):
        limit = min(merit[i] + gain * squared_size(delta + i * d, costs, is_listed, d), WORST_MERIT)
        for s in range(min(n_results, n_earlier)):
            is_new[s * n + i] = merit[s * n + i] < limit
            for k in range(n_earlier):
                is_new[s * n + i] &= old[k * n + i] != merit[(n_results + s) * n + i]
            has_any |= is_new[s * n + i]
    return result if has_any else None


def moves(delta_array, own_array, unit_array, lower_array, upper_array, bint is_single):
    """The row, the feature and the new value of each move in δ, whose box is given in δ too.

    A move that the box stopped gets an infinite value, so that it ends exactly on its bound.
    """
    cdef int64_t n, d, i, j, count = 0
    n, d = delta_array.shape
    cdef const double *delta = doubles(delta_array, n * d, False)
    cdef const double *unit = doubles(unit_array, d, False)
    cdef View own = view_of(own_array, 1, n, d)
    cdef View lower = view_of(lower_array, 1, n, d), upper = view_of(upper_array, 1, n, d)
    for i in range(n * d):
        count += delta[i] != 0
    result = empty(count, INTEGER), empty(count, INTEGER), empty(count)
    cdef int64_t *rows = integers(result[0], count, True)
    cdef int64_t *features = integers(result[1], count, True)
    cdef double *values = doubles(result[2], count, True)
    cdef double move, low, high
    for i in range(n):
        for j in range(d):
            move = delta[i * d + j]
            if move == 0:
                continue
            low, high = at(&lower, 0, i, j), at(&upper, 0, i, j)
            if is_single:
                low, high = <float>low, <float>high
            rows[0], features[0], values[0] = i, j, at(&own, 0, i, j) + move * unit[j]
            values[0] = -INFINITY if move <= low else INFINITY if move >= high else values[0]
            rows, features, values = rows + 1, features + 1, values + 1
    return result
