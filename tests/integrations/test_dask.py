import os
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import scfe
from scfe.integrations.dask import explain

dd = pytest.importorskip("dask.dataframe")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "income": rng.normal(size=96),
        "age": rng.integers(20, 70, 96),
        "job": pd.array(np.repeat(["cook", "clerk", "nurse"], 32), dtype="string"),
    },
    index=pd.RangeIndex(100, 196, name="applicant"),
)
POINTS = rng.normal(size=(40, 3))


def fitted(model, X):
    return scfe.Explainer(model, max_changes=2, max_model_calls=60, n_threads=1).fit(X)


@pytest.fixture(scope="module")
def lender():
    return fitted(lambda X: ((X.income > 0.5) & (X.job == "nurse")).to_numpy(float), TABLE)


@pytest.fixture(scope="module")
def linear():
    return fitted(LogisticRegression().fit(POINTS, np.where(POINTS[:, 0] > 0, "yes", "no")), POINTS)


def assert_same(lazy, local):
    computed = lazy.compute(scheduler="sync")
    pd.testing.assert_frame_equal(computed, local, check_dtype=False, check_exact=True)
    assert [dtype.kind for dtype in lazy.dtypes] == [dtype.kind for dtype in computed.dtypes]


@pytest.mark.slow
def test_a_frame_gives_the_local_table(lender):
    options = {"constraints": scfe.Constraints(immutable=["age"]), "n_counterfactuals": 2}
    lazy = explain(lender, dd.from_pandas(TABLE, npartitions=3), 1, **options)
    assert_same(lazy, lender.explain(TABLE, 1, **options).to_frame())
    assert lazy.known_divisions


@pytest.mark.slow
def test_codes_filled_cells_and_fragile_rows_are_as_in_a_local_run():
    X = TABLE[["income", "age"]].round(2)
    X = X.assign(age=X.age.mask(X.index % 4 == 0, -9))
    model, other = (LogisticRegression().fit(X, X.income + X.age / 20 > cut) for cut in (2, 2.3))
    explainer = scfe.Explainer(
        model,
        constraints=scfe.Constraints(fillable=["age"], max_step={"income": 0.5, "age": 15}),
        sentinels=[-9],
        robust=scfe.Robust(probability=0.7, tolerance=0.1, models=[other]),
        n_threads=1,
    ).fit(X)
    local = explainer.explain(X, True).to_frame()
    assert {"found", "fragile"} <= set(local.status) and (local.age != -9)[X.age == -9].any()
    assert_same(explain(explainer, dd.from_pandas(X, npartitions=3), True), local)


@pytest.mark.slow
def test_targets_by_row_and_empty_partitions(lender):
    rows = dd.from_pandas(TABLE, npartitions=3)
    rows, local = rows[rows["job"] != "clerk"], TABLE[TABLE["job"] != "clerk"]
    expected = lender.explain(local, local["age"] % 2).to_frame()
    assert_same(explain(lender, rows, rows["age"] % 2), expected)


@pytest.mark.slow
def test_a_partition_can_use_a_category_that_only_another_holds(lender):
    rows = dd.from_pandas(TABLE, npartitions=3).astype({"job": "category"})
    local = lender.explain(rows.compute(), 1)
    assert local.valid.all()
    assert_same(explain(lender, rows, 1), local.to_frame())


@pytest.mark.slow
@pytest.mark.parametrize("target", ["yes", None, np.resize(["yes", "no"], 40)])
def test_an_array_is_explained_in_whole_rows(linear, target):
    lazy_target = da.from_array(target, chunks=7) if np.ndim(target) else target
    lazy = explain(linear, da.from_array(POINTS, chunks=((15, 0, 25), (2, 1))), lazy_target)
    assert_same(lazy, pd.DataFrame(linear.explain(POINTS, target).to_frame()))


def test_a_regressor_takes_a_range():
    explainer, goal = fitted(LinearRegression().fit(POINTS, POINTS[:, 0]), POINTS), scfe.Range(0, 1)
    lazy = explain(explainer, da.from_array(POINTS, chunks=20), goal)
    assert_same(lazy, pd.DataFrame(explainer.explain(POINTS, goal).to_frame()))


def test_nothing_is_read_before_compute(lender):
    def unreadable(rows):
        raise OSError("read")

    rows = dd.from_pandas(TABLE, npartitions=2).astype({"job": "category"})
    lazy = explain(lender, rows.map_partitions(unreadable, meta=rows._meta), 1)
    assert "status" in lazy.columns
    with pytest.raises(OSError, match="read"):
        lazy.compute(scheduler="sync")


def test_bad_input_is_refused_at_the_call(lender, linear):
    rows, points = dd.from_pandas(TABLE, npartitions=2), da.from_array(POINTS, chunks=20)
    for call, error, words in [
        (lambda: explain(lender, TABLE, 1), TypeError, "rows in memory"),
        (lambda: explain(lender, rows, [1] * 96), TypeError, "Dask Series"),
        (lambda: explain(lender, rows, "approved"), ValueError, "approved"),
        (lambda: explain(lender, rows[["age", "job"]], 1), ValueError, "income"),
        (lambda: explain(scfe.Explainer(lender.model), rows, 1), ValueError, "fit"),
        (lambda: explain(linear, points[0], "yes"), ValueError, "shape"),
        (lambda: explain(linear, points[points[:, 0] > 0]), ValueError, "compute_chunk_sizes"),
        (lambda: explain(linear, points, da.ones(3)), ValueError, "40 rows"),
    ]:
        with pytest.raises(error, match=words):
            call()


def witness(folder):
    """A model that leaves a file when a process loads it, and waits there for a signal to go on.

    The class is local, so that it travels by value: workers cannot import this file.
    """

    class Witness:
        def __init__(self):
            self.home = os.getpid()

        def __setstate__(self, state):
            self.__dict__.update(state)
            (folder / f"loaded-{os.getpid()}-{time.monotonic_ns()}").touch()

        def __call__(self, X):
            if os.getpid() != self.home and (X["id"] >= 48).any():
                (folder / f"waiting-{os.getpid()}").touch()
                give_up = time.monotonic() + 120
                while not (folder / "go").exists() and time.monotonic() < give_up:
                    time.sleep(0.02)
            return 1.0 * (X["income"] + X["age"] / 50 > 2)

    return Witness()


def pids(folder, event):
    return [int(path.name.split("-")[1]) for path in Path(folder).glob(f"{event}-*")]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_writes_the_local_table(tmp_path):
    table = TABLE.assign(id=np.arange(len(TABLE)))
    rules = scfe.Constraints(immutable=["id"])
    explainer = fitted(witness(tmp_path), table)
    dd.from_pandas(table, npartitions=8).to_parquet(tmp_path / "rows")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "workers"),
    )
    with cluster, distributed.Client(cluster) as client:
        workers = set(client.run(os.getpid).values())
        lazy = explain(explainer, dd.read_parquet(tmp_path / "rows"), 1, constraints=rules)
        writing = client.compute(lazy.to_parquet(tmp_path / "advice", compute=False))
        # Both must hold the explainer first: a transfer that the kill cuts off is made again.
        while len(waiting := pids(tmp_path, "waiting")) < 2:
            assert not writing.done(), writing.result()
            time.sleep(0.02)
        assert waiting[0] in workers
        os.kill(waiting[0], getattr(signal, "SIGKILL", signal.SIGTERM))
        (tmp_path / "go").touch()
        writing.result(timeout=120)

    written = pd.read_parquet(tmp_path / "advice").sort_index()
    local = explainer.explain(table, 1, constraints=rules).to_frame()
    pd.testing.assert_frame_equal(written, local, check_dtype=False, check_exact=True)
    assert (local["status"] == "found").sum() > 48
    loads = pids(tmp_path, "loaded")
    assert len(loads) == len(set(loads)) >= 2 and os.getpid() not in loads


@pytest.mark.slow
def test_workers_get_scikit_learns_configuration():
    sklearn, arrays = pytest.importorskip("sklearn"), pytest.importorskip("dask.array")

    def model(rows):
        assert sklearn.get_config()["working_memory"] == 77
        return 1.0 * (rows[:, 0] > 0)

    rows = np.random.default_rng(0).normal(size=(20, 2))
    with sklearn.config_context(working_memory=77):
        lazy = explain(scfe.Explainer(model).fit(rows), arrays.from_array(rows, (10, 2)))
    assert set(lazy.compute(scheduler="threads")["status"]) == {"found"}


@pytest.mark.slow
@pytest.mark.parametrize("at_fit", [True, False])
def test_relations_reach_the_workers(at_fit):
    X = TABLE[["income", "age"]].assign(older=TABLE.age + 1, band=TABLE.age // 10, debt=0.5)
    model = LogisticRegression().fit(X, X.income + X.age / 10 > 5)
    limits = scfe.Constraints(
        mutable=["income", "age", "band"],
        derived={"older": "age + 1"},
        rules=["change(income) <= 0.5"],
        combinations=[["age", "band"]],
    )
    own, options = (limits, {}) if at_fit else (None, {"constraints": limits})
    explainer = scfe.Explainer(model, constraints=own, density=None, n_threads=1).fit(X)
    rows = X[~model.predict(X)].head(8)
    local = explainer.explain(rows, True, **options).to_frame()
    assert_same(explain(explainer, dd.from_pandas(rows, npartitions=2), True, **options), local)
    assert (local.age != rows.age).any() and (local.income - rows.income <= 0.5 + 1e-9).all()
    assert (local.older == local.age + 1).all() and (local.band == local.age // 10).all()
