"""Makes, reads and writes NumPy arrays from Cython, through NumPy's C API.

A typed memoryview, or even the buffer protocol, costs more than many a small kernel. A pointer or a
view is good for as long as the caller keeps its array alive. A module calls `import_numpy` first.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport strchr


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_Descr:
        char type
    ctypedef struct PyArrayObject
    ctypedef Py_ssize_t npy_intp
    enum: NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_ALIGNED, NPY_ARRAY_WRITEABLE
    int import_numpy "_import_array"() except -1
    bint PyArray_Check(object)
    bint PyArray_CheckExact(object)
    bint PyArray_CHKFLAGS(PyArrayObject *, int)
    bint PyArray_ISNOTSWAPPED(PyArrayObject *)
    PyArray_Descr *PyArray_DESCR(PyArrayObject *)
    void *PyArray_DATA(PyArrayObject *)
    int PyArray_NDIM(PyArrayObject *)
    npy_intp *PyArray_DIMS(PyArrayObject *)
    npy_intp *PyArray_STRIDES(PyArrayObject *)
    npy_intp PyArray_ITEMSIZE(PyArrayObject *)
    npy_intp PyArray_SIZE(PyArrayObject *)
    int PyArray_DescrConverter(object, PyArray_Descr **) except 0
    object PyArray_Empty(int, npy_intp *, PyArray_Descr *, int)
    object PyArray_Zeros(int, npy_intp *, PyArray_Descr *, int)


cdef inline object new_array(shape, dtype, bint is_zeroed):
    cdef npy_intp sizes[4]
    cdef PyArray_Descr *kind
    cdef int axis, n_axes = 1
    if type(shape) is tuple:
        n_axes = len(<tuple>shape)
        if n_axes > 4:
            raise ValueError(f"A kernel makes no array of the shape {shape}.")
        for axis in range(n_axes):
            sizes[axis] = (<tuple>shape)[axis]
    else:
        sizes[0] = shape
    PyArray_DescrConverter(dtype, &kind)  # a new reference, which the array takes over
    if is_zeroed:
        return PyArray_Zeros(n_axes, sizes, kind, False)
    return PyArray_Empty(n_axes, sizes, kind, False)


cdef inline object empty(shape, dtype=None):
    return new_array(shape, dtype, False)


cdef inline object zeros(shape, dtype=None):
    return new_array(shape, dtype, True)


cdef inline char letter_of(array) noexcept:
    """An array's `dtype.char`, or 0 for anything but an array in the machine's byte order."""
    if not PyArray_Check(array) or not PyArray_ISNOTSWAPPED(<PyArrayObject *>array):
        return 0
    return PyArray_DESCR(<PyArrayObject *>array).type


cdef inline bint is_plain(array, bint write) noexcept:
    """Whether an array is aligned and in C order, and can be written to if need be."""
    cdef int needs = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED | write * NPY_ARRAY_WRITEABLE
    return PyArray_CHKFLAGS(<PyArrayObject *>array, needs)


cdef inline object wrong_format(array):
    given = array.dtype if PyArray_Check(array) else type(array).__name__
    return TypeError(f"A kernel was given an array of format {given}.")


cdef inline void *address(
    array, const char *letters, int itemsize, int64_t count, bint write
) except? NULL:
    """The start of a C-ordered array of `count` items, whose dtype is one of `letters`."""
    cdef PyArrayObject *given = <PyArrayObject *>array
    cdef char letter = letter_of(array)
    if not letter or not strchr(letters, letter) or PyArray_ITEMSIZE(given) != itemsize:
        raise wrong_format(array)
    if PyArray_SIZE(given) != count or not is_plain(array, write):
        raise ValueError(f"A kernel needs an aligned, contiguous array of {count} items.")
    return PyArray_DATA(given)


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
    char kind  # the dtype's letter, with "q" for 64-bit integers. 0 for a number
    double number


cdef inline View view_of(array, int64_t n0, int64_t n1, int64_t n2) except *:
    cdef View view
    cdef PyArrayObject *given = <PyArrayObject *>array
    cdef int64_t shape[3]
    cdef int axis, at
    view.data, view.kind, view.number = NULL, 0, 0
    shape[0], shape[1], shape[2] = n0, n1, n2
    view.strides[0] = view.strides[1] = view.strides[2] = 0
    if not PyArray_Check(array):
        view.number = array
        return view
    view.data, view.kind = <const char *>PyArray_DATA(given), letter_of(array)
    if view.kind == c"l" and PyArray_ITEMSIZE(given) == 8:
        view.kind = c"q"
    if not view.kind or not strchr("dfq?", view.kind):
        raise wrong_format(array)
    for axis in range(PyArray_NDIM(given)):
        at = axis + 3 - PyArray_NDIM(given)
        if at < 0 or PyArray_DIMS(given)[axis] not in (1, shape[at]):
            raise ValueError(f"An array does not broadcast to {n0, n1, n2}.")
        if PyArray_DIMS(given)[axis] != 1:
            view.strides[at] = PyArray_STRIDES(given)[axis]
    return view


cdef inline tuple padded(tuple shape, int n_axes):
    """The shape with axes of length 1 before it."""
    if len(shape) > n_axes:
        raise ValueError(f"A kernel takes at most {n_axes} axes, not the shape {shape}.")
    return (1,) * (n_axes - len(shape)) + shape


cdef inline double at(const View *view, int64_t i, int64_t j, int64_t k) noexcept nogil:
    cdef const char *item = (
        view.data + i * view.strides[0] + j * view.strides[1] + k * view.strides[2]
    )
    if view.kind == c"d":
        return (<const double *>item)[0]
    if not view.kind:
        return view.number
    if view.kind == c"?":
        return item[0]
    if view.kind == c"f":
        return (<const float *>item)[0]
    return <double>(<const int64_t *>item)[0]
