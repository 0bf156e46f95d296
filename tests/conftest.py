"""Keeps the run's time for the tests: not for idle threads, the compiler or the collector."""

import gc
import os
import sys
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import pytest

# On tiny inputs, idle workers that spin cost more than the work. Libraries read these on import.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_configure(config):
    """Where libraries have no bytecode and get none, each child process would compile them anew."""
    if sys.dont_write_bytecode and not os.path.exists(find_spec("sklearn").cached):
        folder = TemporaryDirectory(prefix="bytecode-")
        config.add_cleanup(folder.cleanup)
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = folder.name
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of lasting objects, which each full collection would walk again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="module")
def shared_forms():
    """A scikit-learn model is compiled once for a table, however many explainers a file fits.

    Probing a pipeline is most of a small fit. Use this where tests vary other options, and fit no
    explainer to a model that they have changed.
    """
    # Imported late, so that the settings above come first.
    import joblib
    from sklearn.base import BaseEstimator

    from scfe._models.compile import compile_model

    known = {}

    def compile_once(model, oracle, space, train, threshold):
        if not isinstance(model, BaseEstimator):
            return compile_model(model, oracle, space, train, threshold)
        key = model, threshold, joblib.hash((space.features, space.sentinels, train.native))
        if key not in known:
            known[key] = compile_model(model, oracle, space, train, threshold)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        for module in ("fitted", "robust"):
            patch.setattr(f"scfe._engine.{module}.compile_model", compile_once)
        yield
