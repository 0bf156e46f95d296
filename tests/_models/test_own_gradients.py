"""A user's own gradients and penalty keep the gradient search beside other options."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import scfe

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=300), "b": RNG.normal(size=300)})


class Regressor:
    def predict(self, rows):
        bonus = 9.0 * (rows["job"] == self.good) if "job" in rows else 0
        return np.asarray(rows["a"] + 2 * rows["b"] + bonus, dtype=float)

    def margin_and_grad(self, rows, target_index):
        slopes = [{"a": 1.0, "b": 2.0}.get(name, 0.0) for name in rows]
        return Regressor.predict(self, rows), np.tile(slopes, (len(rows), 1))


class Classifier(Regressor):
    classes_ = np.array([0, 1])

    def predict(self, rows):
        return (super().predict(rows) > 0).astype(int)

    def predict_proba(self, rows):
        return expit(3 * super().predict(rows)[:, None] * [-1, 1])

    def margin_and_grad(self, rows, target_index):
        return tuple((2 * target_index - 1) * part for part in super().margin_and_grad(rows, 1))


def explained(model, target, table=X, **options):
    explainer = scfe.Explainer(model, **{"density": None, "max_changes": 1} | options).fit(table)
    assert explainer.search_.startswith("gradient") and "black box" not in explainer.search_
    return explainer.explain(table[Regressor.predict(model, table) < -1].head(9), target)


@pytest.mark.parametrize("options", [{"threshold": 0.9}, {"robust": scfe.Robust(probability=0.9)}])
def test_a_probability(options):
    result = explained(Classifier(), 1, **options)
    assert (result.status == "found").all()
    np.testing.assert_allclose(result.probability, 0.9, atol=1e-3)


def test_a_regressor():
    np.testing.assert_allclose(
        explained(Regressor(), scfe.Range(0.5, 2)).prediction, 0.5, atol=5e-3
    )


@pytest.mark.parametrize(("levels", "good"), [(["cook", "poet", "vet"], "poet"), ([3, 7, 11], 7)])
def test_a_category(levels, good):
    model, table = Classifier(), X.assign(job=np.resize(levels, len(X)))
    model.good = good
    result = explained(
        model, 1, table, categorical=["job"], constraints=scfe.Constraints(costs={"job": 0.1})
    )
    assert (result.counterfactuals["job"] == good).all()


def test_an_own_penalty_keeps_whole_numbers_whole():
    class L1:
        value, prox = scfe.Lp(1, 1).value, scfe.Lp(1, 1).prox

    table = X.assign(a=3 * X.a, b=RNG.integers(-2, 3, len(X)))
    own, usual = (
        explained(Classifier(), 1, table, penalty=each, max_changes=2)
        for each in (L1(), scfe.Lp(1, 1))
    )
    assert own.counterfactuals.dtypes.equals(table.dtypes)
    np.testing.assert_allclose(own.distance, usual.distance, rtol=0.02)
