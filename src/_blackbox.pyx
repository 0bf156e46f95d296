# cython: language_level=3, auto_pickle=False, cdivision=True
"""The inner loops of the black-box search: its cache of candidates, and its surrogate's minimum."""

from libc.math cimport INFINITY, NAN, exp, isnan
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
from views cimport View, at, doubles, empty, flags, import_numpy, indices, integers, view_of, zeros

import_numpy()


cdef inline uint64_t mixed(uint64_t state, uint64_t bits) noexcept nogil:
    """Round numbers differ in their top bits alone, so those are mixed down."""
    state = (state ^ bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 29)


def keys(rows_array, codes):
    """A 64-bit hash of each row's number and candidate, which is never 0."""
    cdef int64_t n, d, i, j
    n, d = codes.shape
    result = empty(n, "i8")
    cdef View rows = view_of(rows_array, 1, 1, n), given = view_of(codes, 1, n, d)
    cdef int64_t *out = integers(result, n, True)
    cdef uint64_t state, bits = 0
    cdef double code
    with nogil:
        for i in range(n):
            state = mixed(1, <uint64_t><int64_t>at(&rows, 0, 0, i))
            for j in range(d):
                code = at(&given, 0, i, j)
                memcpy(&bits, &code, sizeof(bits))
                state = mixed(state, bits)
            out[i] = <int64_t>(state or 1)
    return result


cdef class HashTable:
    """`width` numbers for each of `keys`, by open addressing. A free slot has the key 0."""

    cdef object arrays
    cdef int64_t *keys
    cdef double *values
    cdef int64_t width, size, count

    def __cinit__(self, int64_t width):
        self.width = width
        self.allocate(1024)

    cdef int allocate(self, int64_t size) except -1:
        self.arrays = zeros(size, "i8"), empty((size, self.width))
        self.keys = integers(self.arrays[0], size, True)
        self.values = doubles(self.arrays[1], size * self.width, True)
        self.size, self.count = size, 0
        return 0

    cdef inline int64_t slot(self, int64_t key) noexcept:
        cdef int64_t place = key & (self.size - 1)
        while self.keys[place] and self.keys[place] != key:
            place = (place + 1) & (self.size - 1)
        return place

    def store(self, keys_array, values_array):
        cdef int64_t n = len(keys_array), size = self.size, i, j, place
        while 2 * (self.count + n) > size:
            size *= 2
        if size > self.size:
            old_keys, old_values = self.arrays
            self.allocate(size)
            self.store(old_keys[old_keys != 0], old_values[old_keys != 0])
        cdef const int64_t *given = integers(keys_array, n, False)
        cdef View values = view_of(values_array, 1, n, self.width)
        for i in range(n):
            place = self.slot(given[i])
            self.count += not self.keys[place]
            self.keys[place] = given[i]
            for j in range(self.width):
                self.values[place * self.width + j] = at(&values, 0, i, j)

    def recall(self, keys_array):
        """The stored values, and NaN for a new key."""
        cdef int64_t n = len(keys_array), i, j, place
        result = empty((n, self.width))
        cdef const int64_t *given = integers(keys_array, n, False)
        cdef double *out = doubles(result, n * self.width, True)
        for i in range(n):
            place = self.slot(given[i])
            for j in range(self.width):
                out[i * self.width + j] = (
                    self.values[place * self.width + j] if self.keys[place] else NAN
                )
        return result

    def unseen(self, keys_array):
        """The first position of each key that is new or has a NaN, in order."""
        cdef int64_t n = len(keys_array), size = 2, count = 0, i, j, place
        cdef HashTable taken = HashTable(0)
        while size < 2 * n:
            size *= 2
        taken.allocate(size)
        result = empty(n, "i8")
        cdef const int64_t *given = integers(keys_array, n, False)
        cdef int64_t *out = integers(result, n, True)
        cdef bint is_known
        for i in range(n):
            place = self.slot(given[i])
            is_known = self.keys[place] != 0
            for j in range(self.width if is_known else 0):
                is_known &= not isnan(self.values[place * self.width + j])
            place = taken.slot(given[i])
            if not is_known and not taken.keys[place]:
                taken.keys[place], out[count] = given[i], i
                count += 1
        return result[:count]


# One row's surrogate. `_Lagrangian` in scfe/_search/blackbox/effects.py explains it. A segment has
# its cost and gain at its start, their rises along it, and the cost's curvature.
cdef struct Segment:
    double cost, cost_rise, gain, gain_rise, curvature

cdef struct Surrogate:
    const Segment *segments
    const uint8_t *forced
    const int64_t *starts  # of each feature's segments, and then their count
    int64_t n_features, cap
    bint interpolate
    double *losses
    int64_t *order
    int64_t *columns  # the best segment of each feature, or −1 if it stays
    double *shares


cdef double minimise(const Surrogate *s, double multiplier) noexcept nogil:
    """Fill in `columns` and `shares`, and return the total gain."""
    cdef int64_t f, m, k, n_kept = 0
    cdef const Segment *each
    cdef double least, rise, share, loss, total = 0
    for f in range(s.n_features):
        least = INFINITY
        for m in range(s.starts[f], s.starts[f + 1]):
            each, share = s.segments + m, 1
            rise = each.cost_rise - multiplier * each.gain_rise
            if s.interpolate and each.curvature > 0:  # the parabola's minimum, from 0 to 1
                share = min(max(each.curvature - rise, 0) / (2 * each.curvature), 1)
            loss = each.cost - multiplier * each.gain
            loss += share * (rise + (share - 1) * each.curvature)
            if loss <= least:
                least, s.columns[f], s.shares[f] = loss, m, share
        if not least < 0:
            s.columns[f] = -1
        s.losses[f] = -INFINITY if s.forced[f] else least
        if s.cap < s.n_features and s.losses[f] < 0:  # keep the `cap` lowest, in order
            k = n_kept
            while k and s.losses[f] < s.losses[s.order[k - 1]]:
                s.order[k] = s.order[k - 1]
                k -= 1
            s.order[k] = f
            if n_kept < s.cap:
                n_kept += 1
            else:
                s.columns[s.order[n_kept]] = -1
    for f in range(s.n_features):
        if s.columns[f] >= 0:
            each = s.segments + s.columns[f]
            total += each.gain + s.shares[f] * each.gain_rise
    return total


def cheapest_moves(segments_array, starts, forced_array, needs, low_logs, high_logs, int64_t cap,
                   bint interpolate, int n_bisections):
    """For each aim and row, each feature's segment or −1, and how far along it to go.

    The log of the multiplier is bisected until the gains add up to more than the aim's `needs`.
    """
    cdef Surrogate s
    cdef int64_t n_aims, n, n_segments = segments_array.shape[1], aim, i, _turn
    cdef int64_t size = len(starts) - 1
    n_aims, n = needs.shape
    result = empty((n_aims, n, size), "i8"), zeros((n_aims, n, size))
    scratch = empty(size), empty(size + 1, "i8")
    cdef const Segment *segments = <Segment *>doubles(segments_array, 5 * n * n_segments, False)
    cdef const uint8_t *forced = flags(forced_array, n * size, False)
    cdef const double *need = doubles(needs, n_aims * n, False)
    cdef const double *lows = doubles(low_logs, n, False)
    cdef const double *highs = doubles(high_logs, n, False)
    cdef int64_t *columns = integers(result[0], n_aims * n * size, True)
    cdef double *shares = doubles(result[1], n_aims * n * size, True)
    cdef double low, high, middle
    s.starts = indices(starts, size + 1, n_segments + 1)
    s.n_features, s.cap, s.interpolate = size, max(cap, 0), interpolate
    s.losses, s.order = doubles(scratch[0], size, True), integers(scratch[1], size + 1, True)
    with nogil:
        for i in range(n):
            s.segments, s.forced = segments + i * n_segments, forced + i * size
            for aim in range(n_aims):
                s.columns, s.shares = columns + (aim * n + i) * size, shares + (aim * n + i) * size
                low, high = lows[i], highs[i]
                for _turn in range(n_bisections):
                    middle = (low + high) / 2
                    if minimise(&s, exp(middle)) > need[aim * n + i]:
                        high = middle
                    else:
                        low = middle
                minimise(&s, exp(high))
    return result
