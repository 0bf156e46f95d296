"""Awkward arrays, and the settings that make Hypothesis repeatable and quick."""

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

seeded = settings(max_examples=20, derandomize=True, deadline=None, phases=[Phase.generate])

# Each gives an array's values in another layout.
LAYOUTS = [
    np.asfortranarray,
    lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    lambda a: a[::-1].copy()[::-1],
    lambda a: np.broadcast_to(a, a.shape),  # read-only
    lambda a: a.astype(a.dtype.newbyteorder()),
    lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),  # unaligned
]


def finite(dtype, shape):
    width = 8 * np.dtype(dtype).itemsize
    numbers = st.floats(width=width, allow_nan=False, allow_infinity=False)
    return arrays(dtype, shape, elements=numbers | st.floats(-4, 4, width=width))
