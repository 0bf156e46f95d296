from itertools import combinations

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import scfe

pytestmark = pytest.mark.usefixtures("shared_forms")
X = np.random.default_rng(0).normal(size=(300, 6))
MODEL = LogisticRegression().fit(X, X @ np.linspace(1, 2, 6) > 0)
ROWS = X[MODEL.decision_function(X) < -3][:12]


def changed_sets(result, i):
    ways = [result, *result.alternatives]
    valid = [way.valid[i] for way in ways]
    assert valid == sorted(valid, reverse=True)
    return [set(np.flatnonzero(w.counterfactuals[i] != ROWS[i])) for w in ways if w.valid[i]]


@pytest.mark.slow
@pytest.mark.parametrize("max_changes", [None, 2, "fewest"])
def test_alternatives_run_out_only_when_every_way_extends_an_earlier_one(max_changes):
    explainer = scfe.Explainer(MODEL, max_changes=max_changes, density=None).fit(X)
    result = explainer.explain(ROWS, True, n_counterfactuals=30)
    sizes = range(1, 3 if max_changes == 2 else 7)
    for i, row in enumerate(ROWS):
        sets = changed_sets(result, i)
        assert not any(early <= late for early, late in combinations(sets, 2))
        gains = MODEL.coef_[0] * (X.max(axis=0) - row)
        need = 0.01 - MODEL.decision_function([row])[0]
        for way in (way for size in sizes for way in combinations(range(6), size)):
            assert gains[list(way)].sum() < need or any(given <= set(way) for given in sets)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 8])
def test_alternatives_keep_to_max_model_calls(count):
    sizes = []

    def model(rows):
        sizes.append(len(rows))
        return MODEL.predict_proba(rows)

    explainer = scfe.Explainer(model, max_model_calls=3000).fit(X)
    sizes.clear()
    result = explainer.explain(ROWS[:1], 1, n_counterfactuals=count)
    assert result.alternatives[0].valid.all() and sum(sizes) <= 3000
