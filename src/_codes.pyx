# cython: language_level=3, auto_pickle=False, cdivision=True
"""Single passes over a matrix of codes: its changes and their sizes, its points and its bins."""

from libc.math cimport NAN, hypot, isnan
from libc.stdint cimport int64_t, uint8_t
from rules cimport count_under, differ
from views cimport (
    View, at, doubles, empty, flags, import_numpy, indices, integers, padded, view_of, zeros,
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


def bins(features_array, codes, start_array, low_array, high_array):
    """As `Layout.bins_of`."""
    cdef int64_t n, d, i, j, feature, first, stop, n_features = len(start_array) - 1
    n, d = padded(codes.shape, 2)
    result = empty(codes.shape, INTEGER)
    cdef View given = view_of(codes, 1, n, d), features = view_of(features_array, 1, n, d)
    cdef const int64_t *start = indices(start_array, n_features + 1, len(low_array) + 1)
    cdef const double *low = doubles(low_array, len(low_array), False)
    cdef const double *high = doubles(high_array, len(low_array), False)
    cdef int64_t *out = integers(result, n * d, True)
    cdef double code
    with nogil:
        for i in range(n):
            for j in range(d):
                feature, code = <int64_t>at(&features, 0, i, j), at(&given, 0, i, j)
                if not 0 <= feature < n_features or start[feature] >= start[feature + 1]:
                    raise IndexError(f"Feature {feature} has no bins.")
                first, stop = start[feature], start[feature + 1] - 1
                out[i * d + j] = -1
                if isnan(high[stop]) or code >= low[first]:
                    out[i * d + j] = first + count_under(high + first, stop - first, code)
    return result
