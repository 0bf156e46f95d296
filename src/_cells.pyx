# cython: language_level=3, auto_pickle=False, cdivision=True
"""The rules on single cells: rounding to legal values, the box, and the check of a move.

scfe/_rules/ states the rules and holds these arrays. A direction is +1 for up, −1 for down, and 0
for the nearest.
"""

from libc.math cimport INFINITY, NAN, fabs, fmax, fmin, isfinite, isnan, ldexp, nextafter, rint
from libc.stdint cimport int8_t, int64_t, uint8_t
from rules cimport (
    EXACT_POWERS, Legal, clip, decimal_exponent, differ, is_continuous, legal_of, listed,
    nearest_legal, on_grid, power_of_ten, snap, stored, without_noise,
)
from views cimport (
    View, address, at, doubles, empty, flags, import_numpy, indices, integers, padded, view_of,
)

cdef object dtype
from numpy import dtype

import_numpy()

cdef object FLAG = dtype(bool)


def short(values, error=0.0):
    """Values without rounding noise: 13 digits, less any that `error` puts in doubt."""
    cdef int64_t n, d, i, j
    n, d = padded(values.shape, 2)
    result = empty(values.shape)
    cdef View value = view_of(values, 1, n, d), doubt = view_of(error, 1, n, d)
    cdef double *out = doubles(result, n * d, True)
    for i in range(n):
        for j in range(d):
            out[i * d + j] = without_noise(at(&value, 0, i, j), at(&doubt, 0, i, j))
    return result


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
    """Each feature's values, from a `Grid` and a `ChoiceList`."""

    cdef tuple arrays
    cdef int64_t d
    cdef Legal legal

    def __cinit__(self, grid, choice_list):
        self.arrays, self.d = (grid, choice_list), len(grid.bits)
        self.legal = legal_of(grid, choice_list)

    def __reduce__(self):
        return LegalValues, self.arrays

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
        cdef double low, high
        with nogil:
            for k in range(count):
                j = features[k]
                low, high = at(&lower, 0, rows[k], j), at(&upper, 0, rows[k], j)
                out[k] = snap(&self.legal, j, at(&given, 0, 0, k), low, high, at(&way, 0, 0, k))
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
                    if fabs(move) > 0 and is_continuous(&self.legal, j):
                        out[i * d + j] = short_decimal(
                            out[i * d + j], move * most_growth, at(&lower, 0, i, j),
                            at(&upper, 0, i, j), precision[j], self.legal.bits[j],
                        )
        return result


cdef double short_decimal(
    double value, double growth, double low, double high, int64_t precision, int64_t bits
) noexcept nogil:
    cdef double digits = -decimal_exponent(fabs(growth) + 1e-300), way = -1 if growth < 0 else 1
    cdef bint is_inside = low < value < high
    if precision >= 0:
        digits = min(digits, <double>precision) if is_inside else precision
    if not (is_inside or precision >= 0) or not fabs(digits) <= EXACT_POWERS:
        return value
    cdef double numerator = power_of_ten(<int>max(-digits, 0))
    cdef double denominator = power_of_ten(<int>max(digits, 0))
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
        cdef int64_t bits = self.values.legal.bits[j]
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
        return stored(end, self.values.legal.bits[j], -way)

    cdef inline void inward(self, int64_t j, double *low, double *high) noexcept nogil:
        cdef const Legal *legal = &self.values.legal
        cdef int64_t first = legal.choices.start[j], stop = legal.choices.start[j + 1]
        if self.limits[j].n_categories >= 0:  # it has no order, so any choice is within reach
            low[0] = legal.choices.codes[first] if first < stop else 1
            high[0] = legal.choices.codes[stop - 1] if first < stop else 0
        elif not is_continuous(&self.values.legal, j):
            low[0] = nearest_legal(legal, j, low[0], 1)
            high[0] = nearest_legal(legal, j, high[0], -1)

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
        cdef const Legal *legal = &self.values.legal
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
            and stored(new, self.values.legal.bits[j], 0) == new
            and (not limits.is_whole or new == rint(new))
            and (not legal.choices.is_listed[j] or nearest_legal(legal, j, new, 1) == new)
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
