# cython: language_level=3, auto_pickle=False, cdivision=True
"""Single passes over a matrix of codes: its changes and their sizes, its points and its bins."""

from libc.math cimport NAN, fabs, hypot, isnan, pow
from libc.stdint cimport int64_t, uint8_t
from views cimport (
    View, at, differ, doubles, empty, flags, import_numpy, indices, integers, padded, view_of,
    zeros,
)

cdef object dtype
from numpy import dtype

import_numpy()

cdef object INTEGER = dtype("i8")


def count_changes(old_codes, new_codes, is_left_out):
    """How many cells of each row differ, other than those of some features."""
    cdef int64_t n, d, i, j
    n, d = new_codes.shape
    result = empty(n, INTEGER)
    cdef View old = view_of(old_codes, 1, n, d), new = view_of(new_codes, 1, n, d)
    cdef const uint8_t *left_out = flags(is_left_out, d, False)
    cdef int64_t *counts = integers(result, n, True)
    with nogil:
        for i in range(n):
            counts[i] = 0
            for j in range(d):
                counts[i] += differ(at(&old, 0, i, j), at(&new, 0, i, j)) & (not left_out[j])
    return result


cdef int64_t total_changes(const View *old, const View *new, int64_t n, int64_t d) noexcept:
    cdef int64_t i, j, count = 0
    with nogil:
        for i in range(n):
            for j in range(d):
                count += differ(at(old, 0, i, j), at(new, 0, i, j))
    return count


def changes(old_codes, new_codes):
    """The row, the feature and the new code of each cell that differs."""
    cdef int64_t n, d, i, j
    n, d = new_codes.shape
    cdef View old = view_of(old_codes, 1, n, d), new = view_of(new_codes, 1, n, d)
    cdef int64_t count = total_changes(&old, &new, n, d)
    result = empty(count, INTEGER), empty(count, INTEGER), empty(count)
    cdef int64_t *rows = integers(result[0], count, True)
    cdef int64_t *features = integers(result[1], count, True)
    cdef double *codes = doubles(result[2], count, True)
    cdef int64_t k = 0
    with nogil:
        for i in range(n):
            for j in range(d):
                if k < count:  # every cell is written, since a branch would be mispredicted
                    rows[k], features[k], codes[k] = i, j, at(&new, 0, i, j)
                    k += differ(at(&old, 0, i, j), at(&new, 0, i, j))
    return result


def ranked_changes(old_codes, new_codes, is_left_out):
    """The row, the feature and the place in its row of each change that `count_changes` counts.

    A row of just one is left out.
    """
    cdef int64_t n, d, i, j, k = 0, first, total = 0
    n, d = new_codes.shape
    counted = count_changes(old_codes, new_codes, is_left_out)
    cdef const int64_t *counts = integers(counted, n, False)
    for i in range(n):
        total += counts[i] if counts[i] > 1 else 0
    result = empty(total, INTEGER), empty(total, INTEGER), empty(total, INTEGER)
    cdef View old = view_of(old_codes, 1, n, d), new = view_of(new_codes, 1, n, d)
    cdef const uint8_t *left_out = flags(is_left_out, d, False)
    cdef int64_t *rows = integers(result[0], total, True)
    cdef int64_t *features = integers(result[1], total, True)
    cdef int64_t *places = integers(result[2], total, True)
    with nogil:
        for i in range(n):
            first = k
            for j in range(d if counts[i] > 1 else 0):
                if k < total and differ(at(&old, 0, i, j), at(&new, 0, i, j)) and not left_out[j]:
                    rows[k], features[k], places[k] = i, j, k - first
                    k += 1
    return result


def at_changes(old_codes, new_codes, is_left_out, by_place):
    """For each of the `changes`, its row's entry in `by_place` at the place that `ranked_changes`
    gives it. That is NaN if it is left out, or its place is past the last column."""
    cdef int64_t n, d, i, j, k = 0, place, n_places = by_place.shape[1]
    n, d = new_codes.shape
    cdef View old = view_of(old_codes, 1, n, d), new = view_of(new_codes, 1, n, d)
    cdef View values = view_of(by_place, 1, n, n_places)
    cdef const uint8_t *left_out = flags(is_left_out, d, False)
    cdef int64_t count = total_changes(&old, &new, n, d)
    result = empty(count)
    cdef double *out = doubles(result, count, True)
    with nogil:
        for i in range(n):
            place = 0
            for j in range(d):
                if k < count and differ(at(&old, 0, i, j), at(&new, 0, i, j)):
                    out[k] = NAN if left_out[j] or place >= n_places else at(&values, 0, i, place)
                    k, place = k + 1, place + (not left_out[j])
    return result


def deltas(old_codes, new_codes, scales, categories, medians, tuple shape):
    """As `Embedding.delta`. The arguments broadcast to `shape`, and a median may be NaN."""
    cdef int64_t a, b, c, i, j, k
    a, b, c = padded(shape, 3)
    result = empty(shape)
    cdef View old = view_of(old_codes, a, b, c), new = view_of(new_codes, a, b, c)
    cdef View scale = view_of(scales, a, b, c), is_category = view_of(categories, a, b, c)
    cdef View median = view_of(medians, a, b, c)
    cdef double *out = doubles(result, a * b * c, True)
    with nogil:
        for i in range(a):
            for j in range(b):
                for k in range(c):
                    out[(i * b + j) * c + k] = delta_of(
                        at(&old, i, j, k), at(&new, i, j, k), at(&scale, i, j, k),
                        at(&is_category, i, j, k) != 0, at(&median, i, j, k),
                    )
    return result


def squared_distances(old_codes, new_codes, scales, categories, medians, costs_array):
    """‖costs·δ‖² for each row. A feature that costs 0 adds nothing, even if it has no δ."""
    cdef int64_t n, d, i, j
    n, d = new_codes.shape
    result = zeros(n)
    cdef View old = view_of(old_codes, 1, n, d), new = view_of(new_codes, 1, n, d)
    cdef const double *scale = doubles(scales, d, False)
    cdef const uint8_t *is_category = flags(categories, d, False)
    cdef const double *median = doubles(medians, d, False)
    cdef const double *costs = doubles(costs_array, d, False)
    cdef double *out = doubles(result, n, True)
    cdef double before, after, move
    with nogil:
        for i in range(n):
            for j in range(d):
                before, after = at(&old, 0, i, j), at(&new, 0, i, j)
                if before != after and costs[j] != 0:
                    move = costs[j] * delta_of(before, after, scale[j], is_category[j], median[j])
                    out[i] += move * move
    return result


cdef inline double delta_of(
    double old, double new, double scale, bint is_category, double median
) noexcept nogil:
    if is_category or not differ(old, new):
        return differ(old, new)
    cdef double move = (new - old) / scale
    return hypot(1, (new - median) / scale) if isnan(move) else move


def move_costs(old_codes, cells, scales, categories, medians, terms_array, double power):
    """The cost of each of some `Changes`, whose features may be one number for all.

    `terms` is (n, d, 4): for each cell, the `MoveCost` of src/trees/forest.h.
    """
    rows_array, features, new_codes = cells
    cdef int64_t n, d, count = len(rows_array), k, j
    n, d = old_codes.shape
    result = empty(count)
    cdef const int64_t *rows = indices(rows_array, count, n)
    cdef View old = view_of(old_codes, 1, n, d), new = view_of(new_codes, 1, 1, count)
    cdef View feature = view_of(features, 1, 1, count), median = view_of(medians, 1, 1, d)
    cdef const double *scale = doubles(scales, d, False)
    cdef const uint8_t *is_category = flags(categories, d, False)
    cdef const double *all_terms = doubles(terms_array, 4 * n * d, False)
    cdef const double *terms
    cdef double *out = doubles(result, count, True)
    cdef double delta, size
    with nogil:
        for k in range(count):
            if not 0 <= at(&feature, 0, 0, k) < d:
                raise IndexError(f"A cell's feature is not among {d}.")
            j = <int64_t>at(&feature, 0, 0, k)
            delta = delta_of(
                at(&old, 0, rows[k], j), at(&new, 0, 0, k), scale[j], is_category[j],
                at(&median, 0, 0, j),
            )
            terms, size = all_terms + 4 * (rows[k] * d + j), pow(fabs(delta), power) if power else 1
            out[k] = (terms[0] * delta + terms[1]) * delta + (terms[3] + terms[2] * size)
            out[k] = out[k] if delta != 0 else 0
    return result


def points(codes, centre_array, scale_array, coordinates, first_slots, int64_t width, double slot):
    """As `Embedding.points`."""
    cdef int64_t n = len(codes), d = len(centre_array), i, j
    result = zeros((n, width))
    cdef View given = view_of(codes, 1, n, d)
    cdef const double *centre = doubles(centre_array, d, False)
    cdef const double *scale = doubles(scale_array, d, False)
    cdef const int64_t *coordinate = integers(coordinates, d, False)
    cdef const int64_t *first = integers(first_slots, d, False)
    cdef double *out = doubles(result, n * width, True)
    cdef double code
    with nogil:
        for i in range(n):
            for j in range(d):
                code = at(&given, 0, i, j)
                if 0 <= coordinate[j] < width and not isnan(code):
                    out[i * width + coordinate[j]] = (code - centre[j]) / scale[j]
                if first[j] >= 0 and 0 <= code < width - first[j]:
                    out[i * width + first[j] + <int64_t>code] = slot
    return result


def bins(codes, start_array, low_array, high_array):
    """As `Layout.bins_of`, for every cell."""
    cdef int64_t n, d, i, j, first, stop, middle, n_bins = len(low_array)
    n, d = codes.shape
    result = empty((n, d), INTEGER)
    cdef View given = view_of(codes, 1, n, d)
    cdef const int64_t *start = indices(start_array[:d + 1], d + 1, n_bins)
    cdef const double *low = doubles(low_array, n_bins, False)
    cdef const double *high = doubles(high_array, n_bins, False)
    cdef int64_t *out = integers(result, n * d, True)
    cdef double code
    with nogil:
        for i in range(n):
            for j in range(d):
                code, first, stop = at(&given, 0, i, j), start[j], start[j + 1] - 1
                while first < stop:
                    middle = (first + stop) // 2
                    first, stop = (middle + 1, stop) if high[middle] < code else (first, middle)
                out[i * d + j] = first if code >= low[start[j]] else -1
    return result
