"""What src/rules/ declares, and its structs from the arrays that Python holds."""

from libc.stdint cimport int64_t, uint8_t
from views cimport doubles, flags, indices, integers


cdef extern from "rules/legal.h" nogil:
    const int EXACT_POWERS

    ctypedef struct Lists:
        const uint8_t *is_listed
        const int64_t *start
        const double *codes

    ctypedef struct Legal:
        const double *numerator
        const double *denominator
        const int64_t *bits
        Lists choices

    double power_of_ten(int)
    double decimal_exponent(double)
    bint differ "codes_differ"(double, double)
    bint is_continuous(const Legal *, int64_t)
    double clip(double, double, double)
    double stored(double, int64_t, double)
    double on_grid(double, double, double, int64_t, double)
    int64_t count_under(const double *, int64_t, double)
    double listed(const double *, int64_t, double, double)
    double nearest_legal(const Legal *, int64_t, double, double)
    double snap(const Legal *, int64_t, double, double, double, double)
    double without_noise(double, double)


cdef inline Lists lists_of(choice_list, int64_t d) except *:
    """From a `ChoiceList` of `d` features."""
    cdef Lists lists
    cdef int64_t j
    is_listed, start, codes = choice_list[:3]
    lists.is_listed, lists.codes = flags(is_listed, d, False), doubles(codes, len(codes), False)
    lists.start = indices(start, d + 1, len(codes) + 1)
    for j in range(d):
        if lists.start[j] > lists.start[j + 1]:
            raise ValueError("The features' lists must follow one another.")
    return lists


cdef inline Legal legal_of(grid, choice_list) except *:
    """From a `Grid` and a `ChoiceList`."""
    numerator, denominator, bits = grid
    cdef int64_t d = len(bits)
    cdef Legal legal
    legal.numerator = doubles(numerator, d, False)
    legal.denominator = doubles(denominator, d, False)
    legal.bits, legal.choices = integers(bits, d, False), lists_of(choice_list, d)
    return legal
