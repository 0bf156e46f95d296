"""Reads and writes NumPy arrays from Cython, for less than a typed memoryview costs to make.

A pointer or a view is good for as long as the caller keeps its array alive.
"""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.stdint cimport int64_t, uint8_t, uintptr_t
from libc.string cimport strchr


cdef inline void *address(
    array, const char *codes, int itemsize, int64_t count, bint write
) except? NULL:
    """The start of a C-ordered array of `count` items, whose format is one of `codes`."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | write * PyBUF_WRITABLE)
    try:
        if view.itemsize != itemsize or view.format[1] or not strchr(codes, view.format[0]):
            raise TypeError(f"A kernel was given an array of format {view.format.decode()}.")
        if view.len != count * itemsize or (count and <uintptr_t>view.buf % itemsize):
            raise ValueError(f"A kernel needs an aligned array of {count} items.")
        return view.buf
    finally:
        PyBuffer_Release(&view)


cdef inline int64_t *integers(array, int64_t count, bint write) except? NULL:
    return <int64_t *>address(array, "lq", 8, count, write)


cdef inline double *doubles(array, int64_t count, bint write) except? NULL:
    return <double *>address(array, "d", 8, count, write)


cdef inline uint8_t *flags(array, int64_t count, bint write) except? NULL:
    return <uint8_t *>address(array, "?B", 1, count, write)


cdef inline const int64_t *indices(array, int64_t count, int64_t limit) except? NULL:
    """`integers`, each of which must be from 0 to just under `limit`."""
    cdef const int64_t *values = integers(array, count, False)
    cdef int64_t i
    for i in range(count):
        if not 0 <= values[i] < limit:
            raise IndexError(f"Position {values[i]} is not among {limit}.")
    return values


# A number, or an array of any strides that is broadcast to three axes. It is read as doubles.
cdef struct View:
    const char *data
    Py_ssize_t strides[3]
    char kind  # the buffer protocol's letter, with "q" for 64-bit integers. 0 for a number
    double number


cdef inline View view_of(array, int64_t n0, int64_t n1, int64_t n2) except *:
    cdef View view
    cdef Py_buffer buffer
    cdef int64_t shape[3]
    cdef int axis, at
    view.data, view.kind, view.number = NULL, 0, 0
    shape[0], shape[1], shape[2] = n0, n1, n2
    view.strides[0] = view.strides[1] = view.strides[2] = 0
    if isinstance(array, (int, float)):
        view.number = array
        return view
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES | PyBUF_FORMAT)
    try:
        view.data, view.kind = <const char *>buffer.buf, buffer.format[0]
        if view.kind == c"l" and buffer.itemsize == 8:
            view.kind = c"q"
        if buffer.format[1] or not strchr("dfq?", view.kind) or buffer.ndim > 3:
            raise TypeError(f"A kernel was given an array of format {buffer.format.decode()}.")
        for axis in range(buffer.ndim):
            at = axis + 3 - buffer.ndim
            if buffer.shape[axis] != 1:
                if buffer.shape[axis] != shape[at]:
                    raise ValueError(f"An array does not broadcast to {n0, n1, n2}.")
                view.strides[at] = buffer.strides[axis]
        return view
    finally:
        PyBuffer_Release(&buffer)


cdef inline tuple padded(tuple shape, int n_axes):
    """The shape with axes of length 1 before it."""
    if len(shape) > n_axes:
        raise ValueError(f"A kernel takes at most {n_axes} axes, not the shape {shape}.")
    return (1,) * (n_axes - len(shape)) + shape


cdef inline double at(const View *view, int64_t i, int64_t j, int64_t k) noexcept nogil:
    if not view.kind:
        return view.number
    cdef const char *item = (
        view.data + i * view.strides[0] + j * view.strides[1] + k * view.strides[2]
    )
    if view.kind == c"d":
        return (<const double *>item)[0]
    if view.kind == c"?":
        return item[0]
    if view.kind == c"f":
        return (<const float *>item)[0]
    return <double>(<const int64_t *>item)[0]


cdef inline bint differ(double old, double new) noexcept nogil:
    """Whether two codes do. A cell that stays missing has not changed."""
    return old != new and (old == old or new == new)
