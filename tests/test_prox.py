"""The Python side of scfe.prox. tests/kernels has its answers."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scfe import prox

Z = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: prox.hard(Z, -1), ValueError, "weight"),
        (lambda: prox.hard(Z, np.nan), ValueError, "weight"),
        (lambda: prox.hard(Z, "1"), TypeError, "weight"),
        (lambda: prox.soft(Z, 1, [0, 2, 0], 1), ValueError, r"above upper at index \[1\]"),
        (lambda: prox.soft(Z, 1, [0, 0]), ValueError, "lower of shape"),
        (lambda: prox.soft(Z, 1, upper=np.nan), ValueError, "upper is NaN"),
        (lambda: prox.soft(Z, 1, lower=np.inf), ValueError, "lower is NaN or inf"),
        (lambda: prox.soft(Z.astype("f4"), 1, lower=1e60), ValueError, "lower.*float32"),
        (lambda: prox.half(Z * 1j, 1), TypeError, "real numbers"),
        (lambda: prox.half(None, 1), TypeError, "real numbers"),
        (lambda: prox.half([[1], [1, 2]], 1), ValueError, "rectangular"),
        (lambda: prox.half(np.ma.masked_equal(Z, 1), 1), ValueError, "masked"),
        (lambda: prox.project_l0(Z, -1), ValueError, "m must"),
        (lambda: prox.project_l0(Z, 1.5), TypeError, "m must"),
        (lambda: prox.project_l0(1.0, 1), ValueError, "dimension"),
        (lambda: prox.project_l0(Z, 1, p=2), ValueError, "p must"),
        (lambda: prox.project_l0(Z, 2, [[0], [1]]), ValueError, "m=2 non-zeros in row 1"),
        (lambda: prox.project_l1(Z, 2, [[0], [1]]), ValueError, "radius=2 in row 1"),
        (lambda: prox.project_l1(Z, np.inf), ValueError, "radius"),
        (lambda: prox.hard(Z, 1, out=Z.tolist()), TypeError, "out must be a NumPy array"),
        (lambda: prox.hard(Z, 1, out=Z.astype("f4")), TypeError, "out must .* float64"),
        (lambda: prox.hard(Z, 1, out=np.ones((3, 2))), ValueError, r"out must .* \(2, 3\)"),
        (lambda: prox.hard(Z, 1, out=np.broadcast_to(Z, Z.shape)), ValueError, "out is read-only"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("z", [[3, 0], np.array([3, 0], np.int8), np.array([3, 0], np.float16)])
def test_other_numbers_give_float64(z):
    assert_array_equal(prox.soft(z, 1), np.array([2.0, 0]), strict=True)


def test_float32_answers_keep_to_float64_bounds():
    z, ends = np.array([5, -5, 5], np.float32), np.array([0.1, 0.1, 0.3])
    lower = np.array([-0.1, -0.1, 0.3])  # no float32 lies in the last box
    for x in prox.hard(z, 0, lower, ends), prox.project_l1(z, 9, lower, ends):
        assert ((lower <= x) & (x <= ends))[:2].all()
        np.testing.assert_allclose(x, [0.1, -0.1, 0.3], rtol=2e-7)


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("SCFE_SIMD", "sse9")
    with pytest.raises(ValueError, match=r"sse9.*base"):
        prox.soft(Z, 1)


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_import_is_light_and_leaves_subnormals_alone():
    run("""
import sys
import scfe.prox

scfe.prox.half([1.0], 0.1)
assert not {"pandas", "torch", "matplotlib", "sklearn", "scipy"} & set(sys.modules)
import scfe._forest

assert (sys.float_info.min / 4).hex() == "0x0.4000000000000p-1022"
assert sys.float_info.min / 4 * 4 == sys.float_info.min
""")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_a_failed_allocation_in_a_kernel_raises_memory_error():
    """The row and its answer fit, but not the kernel's scratch space."""
    run("""
import resource
import numpy as np
from scfe import prox

z = np.ones(2_000_000, np.float32)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 5 * z.nbytes, resource.RLIM_INFINITY))
try:
    prox.project_l1(z, 1)
except MemoryError as error:
    assert "No room" in str(error), error
else:
    raise SystemExit("nothing was raised")
assert prox.soft([3.0], 1) == 2
""")
