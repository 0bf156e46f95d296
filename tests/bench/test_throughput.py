"""The benchmarks' clock, their exhaustive search, and the sections of the throughput benchmark."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

for library in "pandas", "matplotlib", "mlxtend":
    pytest.importorskip(library)
sys.path.append(str(Path(__file__).parents[2]))

from bench import clock, pages  # noqa: E402
from bench.paper.cases import QUICK, table  # noqa: E402
from bench.throughput import against, closeness, exhaustive, one_row  # noqa: E402
from bench.throughput.__main__ import PARTS  # noqa: E402

RATIO = r"[\d.,]+× \([\d.,]+–[\d.,]+\)"


@pytest.fixture(scope="module")
def wine():
    return table("Wine", QUICK)


def test_sides_take_turns_so_that_drift_cancels():
    slowness = iter([1, 1, 3, 3, 2, 2.5])
    ours, theirs = clock.in_turns(lambda: next(slowness), lambda: 100 * next(slowness), rounds=3)
    assert clock.spread(theirs / ours) == "100× (100–125)"


@pytest.mark.parametrize(
    ("high", "expected"),
    [(5.0, [0, 0.6, 0.8]), (0.5, [0, 1.0, 0.5]), (0.1, [np.nan] * 3)],
)
def test_the_exhaustive_search_finds_the_nearest_point_of_a_plane(high, expected):
    weights = [np.array([[1.0], [3.0], [4.0]]), np.ones((1, 1))]
    plane = SimpleNamespace(coefs_=weights, intercepts_=[np.zeros(1), np.array([-5.0])])
    bounds = np.full(3, -5.0), np.array([1.0, 2.0, high]) if high > 0.1 else np.full(3, high)
    found = exhaustive.optimum(plane, np.zeros(3), 1, bounds, exhaustive.Objective(np.eye(3)))
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", closeness.OBJECTIVES)
def test_no_random_pair_of_moves_beats_the_exhaustive_search(wine, name):
    rng, n, solved = np.random.default_rng(0), 20_000, 0
    for row, target in zip(wine.test.X[:4], wine.test.target, strict=False):
        objective = exhaustive.Objective(wine.X[wine.y == target], *closeness.OBJECTIVES[name])
        moved = rng.random((n, len(row))).argsort(axis=1) < 2
        points = np.where(moved, rng.uniform(*wine.bounds, moved.shape), row)
        best = exhaustive.optimum(wine.model, row, target, wine.bounds, objective)
        points = np.vstack([points, best]) if np.isfinite(best).all() else points
        valid = wine.model.predict(points) == target
        valid &= objective.log_kde(points) >= objective.floor
        if valid.any():
            assert np.where(valid, objective.value(row, points), np.inf).argmin() == n
            solved += 1
    assert solved


@pytest.mark.slow
def test_near_means_within_two_percent(wine, tmp_path):
    name, rows = "Distance alone", wine.test.X
    best = closeness.optima(wine, name, tmp_path)
    for stretch, expected in (0.9, False), (1.015, True), (1.05, False):
        answers = np.clip(rows + stretch * (best - rows), *wine.bounds)
        assert np.median(closeness.near(wine, name, answers, best)) == expected


@pytest.mark.slow
def test_cached_optima_serve_only_their_own_problem(wine, tmp_path):
    case = replace(wine, test=wine.test.take(slice(4)))
    text = closeness.report([case], [0, 1], tmp_path)
    assert len(list(tmp_path.glob("optima/*"))) == 6
    assert closeness.report([case], [0, 1], tmp_path) == text


@pytest.mark.slow
def test_one_row_has_a_line_for_each_model(wine):
    lines = one_row.report(wine, ["linear"], n_rows=2, rounds=1).splitlines()[2:]
    assert [len(re.findall(RATIO, line)) for line in lines] == [2, 2]


@pytest.mark.slow
def test_the_other_build_is_the_one_in_its_folder(wine, tmp_path):
    (tmp_path / "scfe").mkdir()
    (tmp_path / "scfe" / "__init__.py").write_text("raise ImportError('the other one')")
    with pytest.raises(RuntimeError, match="the other one"):
        against.report([wine], [tmp_path], n_rows=8, rounds=1)


def test_the_page_has_a_section_for_each_part():
    content = pages.FIGURES.read_text("utf-8")
    assert [part for part in PARTS if f"generated: {part} -->" not in content] == []
