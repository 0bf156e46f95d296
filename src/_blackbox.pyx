# cython: language_level=3, auto_pickle=False
"""The black-box search's cache of candidates."""

from libc.math cimport NAN, isnan
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from views cimport View, at, doubles, empty, import_numpy, integers, view_of, zeros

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
