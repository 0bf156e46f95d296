"""Every test here runs on each instruction set. The folder also runs under the sanitizers, so it
keeps clear of torch, pandas and the boosters."""

import numpy as np
import pytest

from scfe import _core


@pytest.fixture(autouse=True, scope="module", params=_core.INSTRUCTION_SETS)
def instruction_set(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCFE_SIMD", request.param)
        yield request.param


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def dtype(request):
    return request.param
