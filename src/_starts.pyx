# cython: language_level=3, auto_pickle=False, cdivision=True
"""The bookkeeping around APG's runs: making starts, listing them, and ranking their results.

Starts and results have the axes (starts, rows, features). scfe/_solver/runs.py says what
each array means. A δ is in the precision of the search.
"""

from libc.math cimport INFINITY, fabs, rint
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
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
    CHUNK = 16  # bytes that any processor copies at once


cdef enum:  # the first axis of `RunResults.ranks`
    VALUE, MERIT, SUPPORT, SIZE, N_RANKS

ctypedef fused real:
    float
    double


cdef inline void copy_short(void *out, const void *given, int64_t size) noexcept nogil:
    """A row has so few bytes that a call of memcpy would take longer than the copy."""
    cdef int64_t chunk
    if size < CHUNK:
        memcpy(out, given, size)
        return
    for chunk in range((size - 1) // CHUNK):
        memcpy(<char *>out + chunk * CHUNK, <const char *>given + chunk * CHUNK, CHUNK)
    memcpy(<char *>out + size - CHUNK, <const char *>given + size - CHUNK, CHUNK)


cdef struct Group:
    int64_t count
    View delta, pinned, legal, wanted, gamma


cdef class Run:
    """The wanted starts of some groups, one to a line, and room for the results of them all.

    A line of `lines` holds a tile's fields from `pinned` to `delta`, and one of `ends` those from
    `delta` to `squared_size`. `rows` has each line's row, and `places` its position in the results.
    """

    cdef object rows, places, lines, ends
    cdef readonly object delta, ranks
    cdef int64_t n, d, n_rows, n_places, n_lines
    cdef int itemsize
    cdef bint any_forced

    def __cinit__(self, groups, forced, bint any_forced, int64_t max_changes, precision):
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
        self.n_rows, self.any_forced = len(forced), any_forced
        self.delta, self.ranks = empty((count, n, d), precision), empty((N_RANKS, count, n))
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
        self.ends = empty((self.n_lines, 2 * d + 1 + N_RANKS), precision)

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
        cdef int64_t count = self.n_lines * (2 * self.d + 1 + N_RANKS)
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
    cdef real *delta = <real *>address(run.delta, "fd", sizeof(real), run.n_places * d, True)
    cdef double *ranks = doubles(run.ranks, N_RANKS * run.n_places, True)
    cdef int64_t *line_rows = integers(run.rows, run.n_places, True)
    cdef int64_t *places = integers(run.places, run.n_places, True)
    cdef int64_t n_places = run.n_places, n_lines = run.n_lines
    cdef bint is_legal, is_forced
    cdef real *line
    cdef real *moves
    with nogil:
        for place in range(first, first + group.count * n):
            ranks[VALUE * n_places + place] = ranks[MERIT * n_places + place] = INFINITY
            ranks[SUPPORT * n_places + place], ranks[SIZE * n_places + place] = INFINITY, 0
        for s in range(group.count):
            for i in range(n):
                place = first + s * n + i
                if at(&group.wanted, 0, s, i):
                    line = lines + n_lines * (2 * d + 2)
                    moves = line + d + 2
                    read_row(&group.pinned, s, i, d, line)
                    read_row(&group.delta, s, i, d, moves)
                    is_legal, n_moving = at(&group.legal, 0, s, i) != 0, 0
                    for j in range(d if run.any_forced else 0):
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
    cdef real numbers[2]
    cdef int64_t j
    numbers[0], numbers[1] = 0, 1
    if view.kind:
        row += s * view.strides[0] + i * view.strides[1]
    if view.kind == (c"f" if sizeof(real) == 4 else c"d") and view.strides[2] == sizeof(real):
        copy_short(out, row, d * sizeof(real))
    elif view.kind == c"d" and view.strides[2] == sizeof(double):
        for j in range(d):
            out[j] = <real>(<const double *>row)[j]
    elif view.kind == c"?" and view.strides[2] == 1:
        for j in range(d):
            out[j] = (<real *>numbers)[row[j] != 0]
    elif d and (view.kind == 0 or view.strides[2] == 0):
        value = <real>at(view, s, i, 0)
        for j in range(d):
            out[j] = value
    else:
        for j in range(d):
            out[j] = <real>at(view, s, i, j)


cdef int read_ends(Run run, real *ends, best_array, score_array) except -1:
    cdef int64_t d = run.d, n_rows = run.n_rows, line, row, j
    cdef real *delta = <real *>address(run.delta, "fd", sizeof(real), run.n_places * d, True)
    cdef double *ranks = doubles(run.ranks, N_RANKS * run.n_places, True)
    cdef const int64_t *rows = integers(run.rows, run.n_places, False)
    cdef const int64_t *places = integers(run.places, run.n_places, False)
    cdef double *best = doubles(best_array, n_rows * d, True)
    cdef double *score = doubles(score_array, 2 * n_rows, True)
    cdef real *end
    cdef double below_floor, value
    with nogil:
        for line in range(run.n_lines):
            end, row = ends + line * (2 * d + 1 + N_RANKS), rows[line]
            below_floor, value = end[2 * d], end[2 * d + 1]
            copy_short(delta + places[line] * d, end, d * sizeof(real))
            for j in range(N_RANKS):
                ranks[j * run.n_places + places[line]] = end[2 * d + 1 + j]
            if below_floor < score[2 * row] or (
                below_floor == score[2 * row] and value < score[2 * row + 1]
            ):
                score[2 * row], score[2 * row + 1] = below_floor, value
                for j in range(d):
                    best[row * d + j] = end[d + j]
    return 0


cdef struct Results:
    char *delta
    const double *ranks
    int64_t n_starts, n, d, itemsize


cdef Results results_of(results) except *:
    cdef Results own
    delta, ranks = results
    own.n_starts, own.n, own.d = delta.shape
    own.itemsize = delta.itemsize
    own.delta = <char *>address(delta, "fd", own.itemsize, own.n_starts * own.n * own.d, False)
    own.ranks = doubles(ranks, N_RANKS * own.n_starts * own.n, False)
    return own


cdef inline const double *ranks_of(const Results *results, int rank, int64_t start) noexcept nogil:
    """One for each row."""
    return results.ranks + (rank * results.n_starts + start) * results.n


cdef inline double move_of(
    const Results *results, int64_t start, int64_t row, int64_t feature
) noexcept nogil:
    cdef int64_t cell = (start * results.n + row) * results.d + feature
    if results.itemsize == 4:
        return (<const float *>results.delta)[cell]
    return (<const double *>results.delta)[cell]


cdef inline void copy_delta(
    const Results *results, int64_t start, int64_t row, char *out, int64_t place
) noexcept nogil:
    cdef int64_t size = results.d * results.itemsize
    copy_short(out + place * size, results.delta + (start * results.n + row) * size, size)


cdef inline void store(char *out, int64_t itemsize, int64_t cell, double value) noexcept nogil:
    if itemsize == 4:
        (<float *>out)[cell] = <float>value
    else:
        (<double *>out)[cell] = value


cdef inline double worst_of_use(const Results *results, int64_t row, double gain) noexcept nogil:
    """The merit from which gaining that share of the size of a row's first result would beat it."""
    return ranks_of(results, MERIT, 0)[row] + gain * ranks_of(results, SIZE, 0)[row]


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
        with nogil:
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
    cdef int64_t i, k, g, s, start, n_starts = 0, n_groups = len(groups)
    cdef Results given[MOST_GROUPS]
    cdef int rank
    if not 0 < n_groups <= MOST_GROUPS or not len(groups[0][0]):
        raise ValueError(f"There must be 1 to {MOST_GROUPS} groups, and a result in the first.")
    first = groups[0][0]
    for g, group in enumerate(groups):
        if len(group[0]) and (group[0].shape[1:], group[0].dtype) != (first.shape[1:], first.dtype):
            raise ValueError("The groups must be alike.")
        given[g] = results_of(group)
        n_starts += given[g].n_starts
    cdef int64_t n = given[0].n, d = given[0].d
    count = min(count, n_starts)
    result = empty((count, n, d), first.dtype), empty((N_RANKS, count, n))
    cdef char *out = <char *>address(result[0], "fd", given[0].itemsize, count * n * d, True)
    cdef double *kept = doubles(result[1], N_RANKS * count * n, True)
    # The loops over rows are innermost and have no branch, so that the compiler makes them vectors.
    scratch = empty((n_starts + 1, n))
    cdef double *merits = doubles(scratch, (n_starts + 1) * n, True)
    cdef double *picks = merits + n_starts * n
    cdef double *least
    cdef const double *taken
    with nogil:
        for k in range(count):
            least, taken = kept + (MERIT * count + k) * n, kept + (SUPPORT * count + k - 1) * n
            start = 0
            for i in range(n):
                least[i], picks[i] = INFINITY, 0
            for g in range(n_groups):
                for s in range(given[g].n_starts):
                    if k == 0:
                        for i in range(n):
                            merits[start * n + i] = min(
                                ranks_of(&given[g], MERIT, s)[i], WORST_MERIT
                            )
                    else:
                        rule_out(merits + start * n, ranks_of(&given[g], SUPPORT, s), taken, n)
                    keep_least(merits + start * n, start, least, picks, n)
                    start += 1
            for i in range(n):
                g, s = 0, <int64_t>picks[i]
                merits[s * n + i] = INFINITY
                while s >= given[g].n_starts:
                    g, s = g + 1, s - given[g].n_starts
                copy_delta(&given[g], s, i, out, k * n + i)
                for rank in range(N_RANKS):
                    if rank != MERIT:
                        kept[(rank * count + k) * n + i] = ranks_of(&given[g], rank, s)[i]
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


def promising(given, rows_array, score_array, double gain):
    """Which results would beat their row's `score`, if they gained that share of their size."""
    cdef Results results = results_of(given)
    cdef int64_t n = results.n, s, i
    result = empty((results.n_starts, n), FLAG)
    cdef const int64_t *rows = indices(rows_array, n, len(score_array))
    cdef const double *score = doubles(score_array, 2 * len(score_array), False)
    cdef uint8_t *wanted = flags(result, results.n_starts * n, True)
    cdef double merit
    for s in range(results.n_starts):
        for i in range(n):
            merit = ranks_of(&results, MERIT, s)[i]
            wanted[s * n + i] = (merit < WORST_MERIT) & (
                (score[2 * rows[i]] > 0)
                | (merit - gain * ranks_of(&results, SIZE, s)[i] <= score[2 * rows[i] + 1])
            )
    return result


cdef tuple blank_starts(int64_t count, int64_t n, int64_t d, precision=None):
    """δ, `pinned` and `wanted`."""
    return zeros((count, n, d), precision), zeros((count, n, d), FLAG), zeros((count, n), FLAG)


def without_moves(given, int64_t count, bint and_all):
    """Starts that hold each of the `count` largest moves of each row's first result at 0.

    With `and_all` and a `count` over 1, a last start holds all the moves at 0.
    """
    cdef Results best = results_of(given)
    cdef int64_t n = best.n, d = best.d, i, j, s, n_starts = count + (and_all and count > 1)
    result = blank_starts(n_starts, n, d, given[0].dtype)
    cdef char *delta = <char *>address(result[0], "fd", best.itemsize, n_starts * n * d, True)
    cdef uint8_t *pinned = flags(result[1], n_starts * n * d, True)
    cdef uint8_t *wanted = flags(result[2], n_starts * n, True)
    scratch = empty(d)
    cdef double *sizes = doubles(scratch, d, True)
    with nogil:
        for i in range(n if best.n_starts else 0):
            for j in range(d):
                sizes[j] = fabs(move_of(&best, 0, i, j))
            for s in range(count):
                j = greatest_above(sizes, d, 0)
                if j < 0:
                    break
                copy_delta(&best, 0, i, delta, s * n + i)
                store(delta, best.itemsize, (s * n + i) * d + j, 0)
                sizes[j], pinned[(s * n + i) * d + j], wanted[s * n + i] = 0, True, True
            if n_starts > count and wanted[n + i]:  # with one move, "all" would repeat "each"
                wanted[count * n + i] = True
                for j in range(d):
                    pinned[(count * n + i) * d + j] = move_of(&best, 0, i, j) != 0
    return result


def single_moves(centre_array, steps_array, lower_array, upper_array, slopes_array, int64_t count):
    """δ, `pinned` and `wanted` for the `count` starts of one move that the slopes favour most.

    Each feature whose step is not 0 may move that far to either side of its centre, in its box.
    """
    cdef int64_t n, d, i, j, s, way, best
    n, d = slopes_array.shape
    result = blank_starts(count, n, d)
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
    result = blank_starts(2 * count, n, d)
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
        best += (i - best) * (values[i] > floor)  # a branch would often be mispredicted
        floor = max(floor, values[i])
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


def towards(ends_array, picks_array, rows_array, batch, unit_array, precision):
    """The δ from some rows of a `Batch` to the values of their `picks` among `ends`, in their box.

    `picks` is (rows, starts). A feature that an end lacks stays as it is.
    """
    cdef int64_t n, count, d = ends_array.shape[1], n_rows = len(batch.values), s, i, j
    cdef int64_t itemsize = precision.itemsize
    n, count = picks_array.shape
    result = empty((count, n, d), precision)
    cdef const int64_t *picks = indices(picks_array, n * count, len(ends_array))
    cdef const int64_t *rows = indices(rows_array, n, n_rows)
    cdef View ends = view_of(ends_array, 1, len(ends_array), d)
    cdef View values = view_of(batch.values, 1, n_rows, d)
    cdef const double *lower = doubles(batch.lower, n_rows * d, False)
    cdef const double *upper = doubles(batch.upper, n_rows * d, False)
    cdef const double *unit = doubles(unit_array, d, False)
    cdef char *delta = <char *>address(result, "fd", itemsize, count * n * d, True)
    scratch = empty(2 * d)
    cdef double *own = doubles(scratch, 2 * d, True)
    cdef double *end = own + d
    cdef double move
    with nogil:
        for i in range(n):
            read_row(&values, 0, rows[i], d, own)
            for s in range(count):
                read_row(&ends, 0, picks[i * count + s], d, end)
                for j in range(d):
                    move = (end[j] - own[j]) / unit[j]
                    move = max(move if move == move else 0, lower[rows[i] * d + j])
                    store(delta, itemsize, (s * n + i) * d + j, min(move, upper[rows[i] * d + j]))
    return result


cdef inline uint64_t mark(int64_t feature, double move) noexcept nogil:
    """The sum of these over a δ is equal for two that move the same features the same way."""
    cdef uint64_t bits = <uint64_t>(feature + 1) * 0x9E3779B97F4A7C15ULL
    return (bits ^ (bits >> 31)) * <uint64_t>((move > 0) - (move < 0))


def swapped(given, swaps_array, is_listed_array, double gain, int64_t count):
    """Starts for each row's `count` swaps of least merit that have new supports.

    `swaps` has some of src/apg/swaps.h's `Swap` for each of the results. One is wanted if it would
    beat the row's first result by gaining that share of its size.
    """
    cdef Results results = results_of(given)
    cdef int64_t n_results = results.n_starts, n = results.n, d = results.d, i, j, k, s, pick
    cdef int64_t n_swaps = swaps_array.shape[2] // 4, dropped, added, place
    result = blank_starts(count, n, d, given[0].dtype)
    cdef View swaps = view_of(swaps_array, n_results, n, 4 * n_swaps)
    cdef const uint8_t *is_listed = flags(is_listed_array, d, False)
    cdef char *delta = <char *>address(result[0], "fd", results.itemsize, count * n * d, True)
    cdef uint8_t *pinned = flags(result[1], count * n * d, True)
    cdef uint8_t *wanted = flags(result[2], count * n, True)
    signatures = empty(n_results + count, INTEGER)  # of the results, and then of the swaps
    cdef uint64_t *seen = <uint64_t *>integers(signatures, n_results + count, True)
    scratch = empty(n_results * n_swaps), empty(n_results * n_swaps, INTEGER)
    cdef double *gains = doubles(scratch[0], n_results * n_swaps, True)  # negated merits
    cdef int64_t *places = integers(scratch[1], n_results * n_swaps, True)
    cdef int64_t n_wanted, first
    cdef double move, limit
    with nogil:
        for i in range(n if n_results else 0):
            n_wanted, limit = 0, worst_of_use(&results, i, gain)
            for s in range(n_results):
                for k in range(n_swaps):
                    gains[n_wanted], places[n_wanted] = -at(&swaps, s, i, 4 * k), s * n_swaps + k
                    n_wanted += gains[n_wanted] > -limit
            for s in range(n_results if n_wanted else 0):
                seen[s] = 0
                for j in range(d):
                    seen[s] += mark(j, move_of(&results, s, i, j))
            k = 0
            while k < count:
                pick = greatest_above(gains, n_wanted, -INFINITY)
                if pick < 0:
                    break
                s, first = places[pick] // n_swaps, 4 * (places[pick] % n_swaps)
                dropped = <int64_t>at(&swaps, s, i, first + 1)
                added, move = <int64_t>at(&swaps, s, i, first + 2), at(&swaps, s, i, first + 3)
                if not (0 <= dropped < d and 0 <= added < d):
                    break
                gains[pick] = -INFINITY
                seen[n_results + k] = (
                    seen[s] - mark(dropped, move_of(&results, s, i, dropped)) + mark(added, move)
                )
                for j in range(n_results + k):
                    if seen[j] == seen[n_results + k]:
                        break
                else:
                    place, k = k * n + i, k + 1
                    copy_delta(&results, s, i, delta, place)
                    store(delta, results.itemsize, place * d + dropped, 0)
                    store(delta, results.itemsize, place * d + added, move)
                    for j in range(d):
                        pinned[place * d + j] = (move_of(&results, s, i, j) == 0) | is_listed[j]
                    pinned[place * d + dropped], pinned[place * d + added] = True, False
                    wanted[place] = True
    return result


def newcomers(given, earlier_results, double gain):
    """Which results have taken the places of the earlier best ones.

    One counts only if it would beat its row's first result by gaining that share of its size.
    """
    cdef Results results = results_of(given), earlier = results_of(earlier_results)
    cdef int64_t n = results.n, i, s, k
    if earlier.n != n:
        raise ValueError("The groups must be alike.")
    result = zeros((results.n_starts, n), FLAG)
    cdef uint8_t *is_new = flags(result, results.n_starts * n, True)
    cdef double limit, support
    for s in range(min(results.n_starts, earlier.n_starts)):
        for i in range(n):
            limit = min(worst_of_use(&results, i, gain), WORST_MERIT)
            is_new[s * n + i] = ranks_of(&results, MERIT, s)[i] < limit
            support = ranks_of(&results, SUPPORT, s)[i]
            for k in range(earlier.n_starts):
                is_new[s * n + i] &= ranks_of(&earlier, SUPPORT, k)[i] != support
    return result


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
    with nogil:
        for i in range(n * d):
            count += delta[i] != 0
    result = empty(count, INTEGER), empty(count, INTEGER), empty(count)
    cdef int64_t *rows = integers(result[0], count, True)
    cdef int64_t *features = integers(result[1], count, True)
    cdef double *values = doubles(result[2], count, True)
    cdef double move, low, high
    with nogil:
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
