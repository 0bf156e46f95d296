"""The Python side of the compiled kernels. It needs NumPy alone."""
