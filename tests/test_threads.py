"""Large batches: threads, forks, interrupts and other libraries' pools."""

import multiprocessing
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import sklearn
from support.problems import classifier, table
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import scfe
from scfe._engine.threads import run_blocks, split
from scfe._problem.task import Cancellation
from scfe._process import _resize, one_thread, restoring
from scfe._solver import dispatch

X, y = table()
ROWS = np.random.default_rng(1).uniform(X.min(axis=0), X.max(axis=0), (1200, X.shape[1]))


def fitted(n_threads):
    return scfe.Explainer(classifier("relu"), max_changes=2, n_threads=n_threads).fit(X, y)


@pytest.fixture(scope="module")
def serial():
    return fitted(1).explain(ROWS).counterfactuals


def test_blocks_on_threads_give_the_serial_answers(serial):
    assert len(split(len(ROWS), X.shape[1], 3)) == 3
    np.testing.assert_array_equal(fitted(3).explain(ROWS).counterfactuals, serial)


def test_kernels_under_openmp_give_the_serial_answers(serial, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PARALLEL_WORK", 0)
    np.testing.assert_array_equal(fitted(2).explain(ROWS[:100]).counterfactuals, serial[:100])


@pytest.mark.slow
def test_one_explainer_serves_several_threads_and_restores_their_pools(serial):
    explainer, before = fitted(2), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(explainer.explain, [ROWS] * 3):
            np.testing.assert_array_equal(result.counterfactuals, serial)
    assert threadpool_info() == before


def test_other_pools_are_serial_while_blocks_share_threads():
    def work(block, n_threads):
        return n_threads, {pool["num_threads"] for pool in threadpool_info()}

    with threadpool_limits(2):
        seen = run_blocks(work, [slice(0, 1), slice(1, 2)], 2, True, threading.Event(), False)
    assert seen == [(1, {1})] * 2


def test_the_default_follows_threadpoolctl():
    with threadpool_limits(1):
        assert dispatch.available_threads() == 1
        assert dispatch.available_threads(3) == 3


@pytest.mark.slow
def test_an_interrupt_stops_the_other_blocks():
    cancelled, begun = Cancellation(), []

    def work(block, n_threads):
        begun.append(block)
        if block.start == 0:
            raise KeyboardInterrupt
        deadline = time.monotonic() + 60
        while not cancelled.is_set:
            assert time.monotonic() < deadline
            time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        run_blocks(work, [slice(i, i + 1) for i in range(5000)], 2, True, cancelled, False)
    assert cancelled.is_set and len(begun) < 5000


def test_progress_counts_rows(capsys):
    fitted(1).explain(ROWS[:30], progress=True)
    assert "30/30" in capsys.readouterr().err


def _explain_under_openmp(rows):
    dispatch._LEAST_PARALLEL_WORK = 0
    return fitted(2).explain(rows).counterfactuals


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_openmp_ran(serial, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PARALLEL_WORK", 0)
    fitted(2).explain(ROWS[:100])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        answers = pool.apply_async(_explain_under_openmp, [ROWS[:100]]).get(120)
    np.testing.assert_array_equal(answers, serial[:100])


def overlapping(first, second):
    """Enter two contexts on two threads that both live on, and leave them in the same order."""
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        other.submit(second.__exit__, None, None, None).result()


@pytest.fixture
def two_blas_threads():
    blas = ThreadpoolController().select(user_api="blas")
    sizes = [(pool, pool.num_threads) for pool in blas.lib_controllers]
    _resize([(pool, 2) for pool, _ in sizes])  # `threadpool_limits` would lock other threads out
    yield lambda: {pool.num_threads for pool, _ in sizes}
    _resize(sizes)


def test_the_last_thread_to_leave_restores_blas(two_blas_threads):
    overlapping(one_thread(), one_thread())
    assert two_blas_threads() == {2}


def test_a_models_own_overlapping_changes_are_undone(two_blas_threads):
    @contextmanager
    def like_scikit_learn():
        with restoring(), threadpool_limits(1, "blas"), warnings.catch_warnings():
            warnings.simplefilter("error", BytesWarning)
            yield

    filters = list(warnings.filters)
    overlapping(like_scikit_learn(), like_scikit_learn())
    assert two_blas_threads() == {2} and warnings.filters == filters


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("density", ["kde", "gmm"])
def test_fits_on_several_threads_leave_no_trace(density, two_blas_threads):
    rows = np.random.default_rng(0).integers(0, 3, (2400, 2)) * 1.0  # fewer rows than clusters

    def fit(_):
        scfe.Explainer(lambda X: 1.0 * (X[:, 0] > 0), density=density).fit(rows)

    fit(0)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, range(6)))
    assert two_blas_threads() == {2} and warnings.filters == filters


def test_blocks_get_the_callers_settings():
    def work(block, n_threads):
        return sklearn.get_config()["transform_output"], np.geterr()["under"]

    with sklearn.config_context(transform_output="pandas"), np.errstate(under="raise"):
        seen = run_blocks(work, [slice(0, 1), slice(1, 2)], 2, True, threading.Event(), False)
    assert seen == [("pandas", "raise")] * 2
