# cython: language_level=3, auto_pickle=False, cdivision=True
"""The rules on single cells: rounding to legal values, the box, and the check of a move.

scfe/_rules/ states the rules and holds these arrays. A direction is +1 for up, −1 for down, and 0
for the nearest.
"""

from libc.float cimport FLT_MAX
from libc.math cimport (
    INFINITY, NAN, ceil, fabs, floor, fmax, fmin, frexp, isfinite, isinf, isnan, ldexp, log10,
    nextafter, nextafterf, rint,
)
from libc.stdint cimport int8_t, int64_t, uint8_t
from views cimport (
    View, address, at, differ, doubles, empty, flags, import_numpy, indices, integers, padded,
    view_of,
)

cdef object dtype
from numpy import dtype

import_numpy()

cdef object FLAG = dtype(bool)

cdef double HALF_MAX = 65504
cdef double EXACT_POWERS = 22  # of ten, in float64


cdef inline bint falls_short(double near, double value, double direction) noexcept nogil:
    return (direction > 0 and near < value) or (direction < 0 and near > value)


cdef inline double clip(double value, double low, double high) noexcept nogil:
    """It keeps a NaN, and gives `high` if the ends cross."""
    value = low if value < low else value
    return high if value > high else value


cdef double stored(double value, int64_t bits, double direction) noexcept nogil:
    """The nearest float of so many bits."""
    cdef float near
    cdef int exponent
    cdef double unit, count
    if bits == 64 or not isfinite(value):
        return value
    if bits == 32:
        near = <float>(value if fabs(value) < 2.0 * FLT_MAX else value * INFINITY)
        if falls_short(near, value, direction):
            near = nextafterf(near, <float>(direction * INFINITY))
        return near
    frexp(value, &exponent)
    unit = ldexp(1, max(exponent - 11, -24))
    count = value / unit
    count = ceil(count) if direction > 0 else floor(count) if direction < 0 else rint(count)
    if fabs(count * unit) <= HALF_MAX:
        return count * unit
    return clip(value, -HALF_MAX, HALF_MAX) if direction * value < 0 else value * INFINITY


cdef double on_grid(
    double value, double numerator, double denominator, int64_t bits, double direction
) noexcept nogil:
    """The nearest multiple of numerator / denominator, as `stored`. A numerator of 0 is no grid."""
    cdef double count, near
    if numerator != 0:
        count = rint(value * denominator / numerator)
        near = stored(count * numerator / denominator, bits, 0)
        if falls_short(near, value, direction):
            near = stored((count + direction) * numerator / denominator, bits, 0)
        # Far from zero the floats are coarser than the grid, and any of them will do.
        if isfinite(near) and not falls_short(near, value, direction):
            return near + 0.0  # never −0.0
    return stored(value, bits, direction)


cdef double listed(const double *choices, int64_t n, double value, double direction) noexcept nogil:
    """The nearest of the sorted `choices`. It is infinite if none lies in that direction."""
    cdef int64_t low = 0, high = n, middle
    while low < high:  # a NaN sorts last
        middle = (low + high) // 2
        if choices[middle] >= value:
            high = middle
        else:
            low = middle + 1
    cdef double above = choices[low] if low < n else INFINITY
    cdef double below = above if above == value and low < n else (
        choices[low - 1] if low else -INFINITY
    )
    if direction == 0 and (above - value < value - below or isinf(below)):
        return above
    return above if direction > 0 else below


def rounded(values, numerator, denominator, bits, direction):
    """`on_grid` for each value. The other arguments are broadcast to its shape."""
    cdef int64_t n, d, i, j
    n, d = padded(values.shape, 2)
    result = empty(values.shape)
    cdef View value = view_of(values, 1, n, d), way = view_of(direction, 1, n, d)
    cdef View top = view_of(numerator, 1, n, d), bottom = view_of(denominator, 1, n, d)
    cdef View width = view_of(bits, 1, n, d)
    cdef double *out = doubles(result, n * d, True)
    with nogil:
        for i in range(n):
            for j in range(d):
                out[i * d + j] = on_grid(
                    at(&value, 0, i, j), at(&top, 0, i, j), at(&bottom, 0, i, j),
                    <int64_t>at(&width, 0, i, j), at(&way, 0, i, j),
                )
    return result


def nearest_listed(choices, values, direction=0):
    """The nearest of the sorted `choices`. It is infinite if none lies in that direction."""
    cdef int64_t n, d, i, j, count = len(choices)
    n, d = padded(values.shape, 2)
    result = empty(values.shape)
    cdef const double *sorted_ = doubles(choices, count, False)
    cdef View value = view_of(values, 1, n, d), way = view_of(direction, 1, n, d)
    cdef double *out = doubles(result, n * d, True)
    with nogil:
        for i in range(n):
            for j in range(d):
                out[i * d + j] = listed(sorted_, count, at(&value, 0, i, j), at(&way, 0, i, j))
    return result


cdef class LegalValues:
    """Each feature's grid, or its run of `choices` if it `is_listed`."""

    cdef tuple arrays
    cdef int64_t d
    cdef const double *numerator
    cdef const double *denominator
    cdef const int64_t *bits
    cdef const uint8_t *is_listed
    cdef const int64_t *start
    cdef const double *choices

    def __cinit__(self, numerator, denominator, bits, is_listed, start, choices):
        self.arrays, self.d = (numerator, denominator, bits, is_listed, start, choices), len(bits)
        self.numerator = doubles(numerator, self.d, False)
        self.denominator = doubles(denominator, self.d, False)
        self.bits, self.is_listed = integers(bits, self.d, False), flags(is_listed, self.d, False)
        self.start = indices(start, self.d + 1, len(choices) + 1)
        self.choices = doubles(choices, len(choices), False)

    def __reduce__(self):
        return LegalValues, self.arrays

    cdef inline double nearest(self, int64_t j, double value, double direction) noexcept nogil:
        cdef int64_t first = self.start[j]
        if self.is_listed[j]:
            return listed(self.choices + first, self.start[j + 1] - first, value, direction)
        return on_grid(value, self.numerator[j], self.denominator[j], self.bits[j], direction)

    def snap(self, lower_array, upper_array, features_array, rows_array, values, direction):
        """As `Box.snap`."""
        cdef int64_t n = len(lower_array), count = len(values), k, j
        result = empty(count)
        cdef View lower = view_of(lower_array, 1, n, self.d)
        cdef View upper = view_of(upper_array, 1, n, self.d)
        cdef View given = view_of(values, 1, 1, count), way = view_of(direction, 1, 1, count)
        cdef const int64_t *features = indices(features_array, count, self.d)
        cdef const int64_t *rows = indices(rows_array, count, n)
        cdef double *out = doubles(result, count, True)
        cdef double low, high, value, sign
        with nogil:
            for k in range(count):
                j, sign = features[k], at(&way, 0, 0, k)
                low, high = at(&lower, 0, rows[k], j), at(&upper, 0, rows[k], j)
                value = clip(at(&given, 0, 0, k), low, high)
                if self.start[j] < self.start[j + 1]:
                    value = clip(
                        value, self.choices[self.start[j]], self.choices[self.start[j + 1] - 1]
                    )
                if self.start[j] < self.start[j + 1] or not self.is_listed[j]:
                    value = self.nearest(j, value, (sign > 0) - (sign < 0))
                out[k] = clip(value, low, high)
        return result

    def with_short_decimals(self, old_codes, new_codes, lower_array, upper_array, precision_array,
                            double most_growth):
        """Each continuous move, lengthened by up to `most_growth` to end on a short decimal.

        It gets no more decimals than a `precision` that is not negative, even if the box then
        makes it shorter.
        """
        cdef int64_t n = len(old_codes), d = self.d, i, j
        result = empty((n, d))
        cdef View old = view_of(old_codes, 1, n, d), new = view_of(new_codes, 1, n, d)
        cdef View lower = view_of(lower_array, 1, n, d), upper = view_of(upper_array, 1, n, d)
        cdef const int64_t *precision = integers(precision_array, d, False)
        cdef double *out = doubles(result, n * d, True)
        cdef double move
        with nogil:
            for i in range(n):
                for j in range(d):
                    out[i * d + j] = at(&new, 0, i, j)
                    move = out[i * d + j] - at(&old, 0, i, j)
                    if fabs(move) > 0 and self.numerator[j] == 0 and not self.is_listed[j]:
                        out[i * d + j] = short_decimal(
                            out[i * d + j], move * most_growth, at(&lower, 0, i, j),
                            at(&upper, 0, i, j), precision[j], self.bits[j],
                        )
        return result


cdef double[23] POWERS_OF_TEN = [float(10**digits) for digits in range(23)]


cdef double short_decimal(
    double value, double growth, double low, double high, int64_t precision, int64_t bits
) noexcept nogil:
    cdef double digits = -floor(log10(fabs(growth) + 1e-300)), way = -1 if growth < 0 else 1
    cdef bint is_inside = low < value < high
    if precision >= 0:
        digits = min(digits, <double>precision) if is_inside else precision
    if not (is_inside or precision >= 0) or not fabs(digits) <= EXACT_POWERS:
        return value
    cdef double numerator = POWERS_OF_TEN[<int>max(-digits, 0)]
    cdef double denominator = POWERS_OF_TEN[<int>max(digits, 0)]
    cdef double longer = on_grid(value, numerator, denominator, bits, way)
    cdef double shorter = on_grid(value, numerator, denominator, bits, -way)
    if precision >= 0 and not low <= longer <= high and low <= shorter <= high:
        return shorter
    return clip(longer, low, high)


# One feature's line of the matrix that `CellRules` takes.
cdef struct Limits:
    double stay_low, stay_high, hard_low, hard_high  # as in `FeatureBounds`
    double default_low, default_high, soft_low, soft_high
    double max_step, increase_only, decrease_only
    double is_fixed, is_derived, is_fillable, is_whole, is_decimal
    double n_categories  # its count of levels if it is a category, and otherwise −1


cdef class CellRules:
    """`steps` has a line for each `multiple_of` that a feature must keep to, with 0 for none."""

    cdef tuple arrays
    cdef LegalValues values
    cdef const Limits *limits
    cdef const double *steps
    cdef int64_t d, n_steps

    def __cinit__(self, LegalValues values not None, limits, steps):
        self.arrays, self.values, self.d = (values, limits, steps), values, values.d
        self.limits = <Limits *>doubles(limits, self.d * sizeof(Limits) // sizeof(double), False)
        self.n_steps, self.steps = len(steps), doubles(steps, len(steps) * self.d, False)

    def __reduce__(self):
        return CellRules, self.arrays

    cdef inline double noise(self, int64_t j, double size) noexcept nogil:
        """A few rounding errors at this size, in the feature's dtype."""
        cdef int64_t bits = self.values.bits[j]
        return ldexp(size, -50 if bits == 64 else -22 if bits == 32 else -9)

    cdef inline double longest_move(self, int64_t j, double own) noexcept nogil:
        """`max_step`, with room for rounding between decimals: 0.8 − 0.7 is above 0.1."""
        cdef double step = self.limits[j].max_step
        if not self.limits[j].is_decimal:
            return step
        return step + min(self.noise(j, fabs(own) + step), 1e-3 * step)

    cdef inline double furthest(self, int64_t j, double own, double way) noexcept nogil:
        cdef double reach = self.longest_move(j, own), end = own + way * reach
        if fabs(end - own) > reach:
            end = nextafter(end, own)
        return stored(end, self.values.bits[j], -way)

    cdef inline void inward(self, int64_t j, double *low, double *high) noexcept nogil:
        cdef int64_t first = self.values.start[j], stop = self.values.start[j + 1]
        if self.limits[j].n_categories >= 0:  # it has no order, so any choice is within reach
            low[0] = self.values.choices[first] if first < stop else 1
            high[0] = self.values.choices[stop - 1] if first < stop else 0
        elif self.values.is_listed[j] or self.values.numerator[j] != 0:
            low[0], high[0] = self.values.nearest(j, low[0], 1), self.values.nearest(j, high[0], -1)

    def widest(self):
        """The least and the greatest legal value of each feature: (2, d)."""
        result = empty((2, self.d))
        cdef double *ends = doubles(result, 2 * self.d, True)
        cdef int64_t j
        for j in range(self.d):
            ends[j], ends[self.d + j] = self.limits[j].soft_low, self.limits[j].soft_high
            self.inward(j, ends + j, ends + self.d + j)
        return result

    def ends(self, codes):
        """The least and the greatest legal value that each cell can reach. They may cross."""
        cdef int64_t n = len(codes), d = self.d, i, j
        result = empty((n, d)), empty((n, d))
        cdef View given = view_of(codes, 1, n, d)
        cdef double *lower = doubles(result[0], n * d, True)
        cdef double *upper = doubles(result[1], n * d, True)
        cdef const Limits *limits
        cdef double own, low, high
        with nogil:
            for i in range(n):
                for j in range(d):
                    own, limits = at(&given, 0, i, j), self.limits + j
                    low = max(min(own, limits.soft_low), limits.hard_low)
                    high = min(max(own, limits.soft_high), limits.hard_high)
                    low = max(low, own) if limits.increase_only else low
                    high = min(high, own) if limits.decrease_only else high
                    if limits.max_step < INFINITY:
                        low = max(low, self.furthest(j, own, -1))
                        high = min(high, self.furthest(j, own, 1))
                    self.inward(j, &low, &high)
                    lower[i * d + j] = NAN if isnan(own) else low
                    upper[i * d + j] = NAN if isnan(own) else high
        return result

    def close(self, codes, lower_array, upper_array):
        """Make `ends` those of a `Box`, and return its `movable`, `forced` and `own`."""
        cdef int64_t n = len(codes), d = self.d, i, j, k
        result = empty((n, d), FLAG), empty((n, d), FLAG), empty((n, d))
        cdef View given = view_of(codes, 1, n, d)
        cdef double *lower = doubles(lower_array, n * d, True)
        cdef double *upper = doubles(upper_array, n * d, True)
        cdef uint8_t *movable = flags(result[0], n * d, True)
        cdef uint8_t *forced = flags(result[1], n * d, True)
        cdef double *own = doubles(result[2], n * d, True)
        cdef double code
        with nogil:
            for i in range(n):
                for j in range(d):
                    k, code = i * d + j, at(&given, 0, i, j)
                    own[k] = 0 if isnan(code) else code
                    forced[k] = code < self.limits[j].stay_low or code > self.limits[j].stay_high
                    movable[k] = not (isnan(code) or self.limits[j].is_fixed) and (
                        lower[k] < upper[k] or lower[k] == upper[k] != code
                    )
                    if not movable[k]:
                        lower[k] = upper[k] = own[k]
                    elif self.limits[j].n_categories >= 0:
                        lower[k], upper[k] = 0, self.limits[j].n_categories - 1
        return result

    cdef bint may_move(self, int64_t j, double old, double new) noexcept nogil:
        cdef const Limits *limits = self.limits + j
        cdef int64_t k
        cdef double step
        if not isfinite(new) or limits.is_fixed:
            return False
        if isnan(old):
            if not limits.is_fillable:
                return False
        elif limits.decrease_only if new > old else limits.increase_only:
            return False
        elif not fabs(new - old) <= self.longest_move(j, old):
            return False
        if not (
            limits.hard_low <= new <= limits.hard_high
            and fmin(old, limits.default_low) <= new <= fmax(old, limits.default_high)
            and stored(new, self.values.bits[j], 0) == new
            and (not limits.is_whole or new == rint(new))
            and (not self.values.is_listed[j] or self.values.nearest(j, new, 1) == new)
        ):
            return False
        for k in range(self.n_steps):
            step = self.steps[k * self.d + j]
            if step and not fabs(new - rint(new / step) * step) <= self.noise(j, fabs(new)):
                return False
        return True

    def check(self, old_codes, new_codes):
        """Which cells break a rule, and how many do in each row."""
        cdef int64_t n = len(new_codes), d = self.d, i, j
        result = empty((n, d), FLAG), empty(n)
        cdef View before = view_of(old_codes, 1, n, d), after = view_of(new_codes, 1, n, d)
        cdef uint8_t *broken = flags(result[0], n * d, True)
        cdef double *n_broken = doubles(result[1], n, True)
        cdef const Limits *limits
        cdef double old, new
        with nogil:
            for i in range(n):
                n_broken[i] = 0
                for j in range(d):
                    old, new, limits = at(&before, 0, i, j), at(&after, 0, i, j), self.limits + j
                    if differ(old, new) and not limits.is_derived:
                        broken[i * d + j] = not self.may_move(j, old, new)
                    else:
                        broken[i * d + j] = old < limits.stay_low or old > limits.stay_high
                    n_broken[i] += broken[i * d + j]
        return result


def obstacles(movable_array, forced_array, fillable_array, int64_t max_changes, labels):
    """For each row of a box, the int8 label of the last of these that holds.

    It may have an answer. No cell may change. Too many are forced to. A forced cell cannot move.
    """
    cdef int64_t n, d, i, j, n_forced
    n, d = movable_array.shape
    result = empty(n, labels.dtype)
    cdef View movable = view_of(movable_array, 1, n, d), forced = view_of(forced_array, 1, n, d)
    cdef View fillable = view_of(fillable_array, 1, n, d)
    cdef const int8_t *label = <int8_t *>address(labels, "b", 1, 4, False)
    cdef int8_t *out = <int8_t *>address(result, "b", 1, n, True)
    cdef bint may_change, is_stuck
    with nogil:
        for i in range(n):
            may_change, is_stuck, n_forced = False, False, 0
            for j in range(d):
                may_change |= at(&movable, 0, i, j) != 0 or at(&fillable, 0, i, j) != 0
                if at(&forced, 0, i, j):
                    n_forced, is_stuck = n_forced + 1, is_stuck or not at(&movable, 0, i, j)
            j = not (may_change and max_changes)
            out[i] = label[3 if is_stuck else 2 if n_forced > max_changes else j]
    return result
