import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import scfe

X = np.random.default_rng(0).normal(size=(300, 3))
y = X.sum(axis=1) > 0


class Bowl:
    def __init__(self, unit=1, offset=0):
        self.unit, self.offset = unit, offset

    def fit(self, rows):
        self.centre = rows.mean(axis=0)

    def value_and_grad(self, rows):
        gap = self.centre - rows
        return self.offset - self.unit * (gap**2).sum(axis=1) / 2, self.unit * gap


def distances(model, density, **options):
    explainer = scfe.Explainer(model, density=density, penalty=None, **options).fit(X)
    result = explainer.explain(X[~y][:12], 1)
    assert set(result.status) == {"found"}
    return result.distance.mean()


@pytest.mark.slow
@pytest.mark.parametrize("search", ["gradient", "trees", "black box"])
def test_the_floor_does_not_depend_on_a_densitys_units(search):
    forest = RandomForestClassifier(5, max_depth=4, random_state=0)
    model = (forest if search == "trees" else LogisticRegression()).fit(X, y * 1)
    model = model.predict_proba if search == "black box" else model
    usual, *others = (
        distances(model, density, density_weight=0, min_plausibility=0.5)
        for density in (Bowl(), Bowl(1e-6), Bowl(1e6), Bowl(offset=1e5))
    )
    assert others == pytest.approx([usual] * 3, rel=2e-3)


@pytest.mark.slow
def test_a_very_wide_kde_has_the_floor_of_a_bowl():
    model = LogisticRegression().fit(X, y * 1)
    options = {"density_weight": 0, "min_plausibility": 0.5}
    wide = distances(model, scfe.KDE(bandwidth=100), **options)
    assert wide == pytest.approx(distances(model, Bowl(), **options), rel=0.02)


@pytest.mark.slow
def test_density_weight_is_in_the_densitys_own_units():
    model = LogisticRegression().fit(X, y * 1)
    strong = distances(model, Bowl(100), density_weight=0.1)
    assert strong == pytest.approx(distances(model, Bowl(), density_weight=10), rel=1e-3)
    assert strong > 1.1 * distances(model, Bowl(), density_weight=0.1)


@pytest.mark.slow
def test_one_range_a_row_shares_densities_and_is_scored(monkeypatch):
    fits, fit = [], scfe.KDE._for_class
    monkeypatch.setattr(scfe.KDE, "_for_class", lambda *a: fits.append(1) or fit(*a))
    model, rows = LinearRegression().fit(X, X.sum(axis=1)), X[~y][:80]
    lows = model.predict(rows) + 1
    explainer = scfe.Explainer(model).fit(X)
    result = explainer.explain(rows, [scfe.Range(low) for low in lows])
    assert len(fits) < 12 and (model.predict(result.counterfactuals) >= lows).all()
    alone = [explainer.explain(rows[[i]], scfe.Range(lows[i])).plausibility[0] for i in range(8)]
    assert result.plausibility[:8] == pytest.approx(alone, abs=0.15)

    evaluator = scfe.metrics.Evaluator(model, X)
    scores = evaluator.score(rows, result.counterfactuals, result.target)
    one = evaluator.score(rows[3:4], result.counterfactuals[3:4], result.target[3])
    assert scores.valid.all() and scores.lof[3] == pytest.approx(one.lof[0])
    swapped = evaluator.score(rows, result.counterfactuals, result.target[::-1])
    assert list(swapped.valid) == list(result.prediction >= lows[::-1])
