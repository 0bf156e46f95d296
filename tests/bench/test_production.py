"""The benchmarks of large models, and the tree search against their integer program."""

import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

import scfe

pytest.importorskip("pandas")
sys.path.append(str(Path(__file__).parents[2]))

from bench import pages
from bench.production import actions, options
from bench.production.__main__ import PARTS
from bench.production.bureau import bureau
from bench.production.integer_program import Program


@pytest.mark.slow
def test_trees_without_a_cap_reach_the_integer_programs_optimum():
    frame, y = bureau(3000, 14)
    X = frame.to_numpy()
    model = GradientBoostingClassifier(n_estimators=70, max_depth=3, random_state=0).fit(X, y)
    rows = X[np.argsort(model.decision_function(X))[:8]]
    exact = np.array(list(map(Program(model, X.std(axis=0)).nearest, rows)))
    least = np.linalg.norm((exact - rows) / X.std(axis=0), axis=1)
    assert model.predict(exact).all() and np.median((exact != rows).sum(axis=1)) > 3

    plain = {"density": None, "penalty": None, "continuous": True, "infer": False}
    brief, long = (
        scfe.Explainer(model, effort=effort, **plain).fit(X).explain(rows, 1)
        for effort in (0.01, 100)
    )
    for result in (brief, long):
        assert (result.lower_bound <= least).all() and (least <= 1.0001 * result.distance).all()
    assert long.optimal.all() and not brief.optimal.all()
    assert (long.distance <= 1.01 * least).all() and (long.lower_bound >= 0.98 * least).all()


@pytest.mark.slow
def test_the_other_tables_run():
    assert options.report(60, 9, 3, rounds=1).count("| 3 of 3 |") >= 4
    assert "| Linear |" in actions.report(30, 1, ("Linear",))


def test_the_page_has_a_section_for_each_part():
    content = pages.FIGURES.read_text("utf-8")
    assert [part for part in PARTS if f"<!-- generated: {part} -->" not in content] == []
