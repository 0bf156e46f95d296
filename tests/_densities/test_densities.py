"""The densities as estimators, and as the Explainer fits them. tests/kernels has their values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from support import references
from support.problems import OwnDensity, classifier, refused, scaled, table

import scfe

X, y = table()
BUILT_IN = [scfe.KDE(), scfe.GMM(), scfe.GMM(covariance_type="full"), scfe.Gravity()]


@pytest.mark.parametrize("density", BUILT_IN, ids=repr)
def test_estimator_conventions(density):
    rows = X.copy()
    density = clone(density).fit(rows)
    before = density.value_and_grad(X)
    rows[:] = 0
    for ours, theirs in zip(
        before, pickle.loads(pickle.dumps(density)).value_and_grad(X), strict=True
    ):
        assert_array_equal(ours, theirs)
    with pytest.raises(NotFittedError):
        clone(density).value_and_grad(X)
    with pytest.raises(ValueError, match="3 features, but fit saw 4"):
        density.value_and_grad(X[:, :3])
    for rows, message in (X[:0], "empty"), (X[0], "shape"), (X * 1e200, "Rescale"):
        with pytest.raises(ValueError, match=message):
            density.fit(rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("density", "option"),
    [
        (scfe.KDE(0), "bandwidth"),
        (scfe.KDE("scott"), "bandwidth.*'auto'"),
        (scfe.KDE(1e-200), "bandwidth"),
        (scfe.KDE(exact="no"), "exact"),
        (scfe.GMM(0), "n_components"),
        (scfe.GMM(covariance_type="tied"), "covariance_type"),
        (scfe.Gravity(1.5), "n_neighbors"),
    ],
    ids=repr,
)
def test_a_bad_option_is_named_and_leaves_nothing_fitted(density, option):
    for fit in density.fit, scfe.Explainer(classifier(), density=density).fit:
        with pytest.raises((ValueError, TypeError), match=option):
            fit(X)
    with pytest.raises(NotFittedError):
        density.value_and_grad(X)


@pytest.mark.parametrize("density", BUILT_IN[:3], ids=repr)
def test_the_density_integrates_to_one(density):
    grid = np.linspace(-400, 500, 9001)[:, None]
    assert np.exp(
        clone(density).fit(X[:, [1]]).value_and_grad(grid)[0]
    ).sum() / 10 == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("density", [*BUILT_IN, OwnDensity()], ids=lambda d: type(d).__name__)
@pytest.mark.parametrize("copies", [1, 2, 30])
def test_a_class_of_one_distinct_row_still_guides(density, copies):
    model = classifier()
    train = np.vstack([refused(model, 50), X[model.predict(X) == 1][[0] * copies]])
    result = scfe.Explainer(model, density=density).fit(train).explain(train[:5], 1)
    assert result.valid.all()


def test_plausibility_is_the_quantile_among_leave_one_out_densities():
    model, members = classifier(), scaled(X[y == 1])
    result = scfe.Explainer(model, density=scfe.KDE(0.6)).fit(X, y).explain(refused(model), 1)
    reference = references.log_kde(members, members, 0.6, leave_out=True)
    log_densities = references.log_kde(scaled(result.counterfactuals), members, 0.6)
    assert_allclose(
        np.quantile(reference, result.plausibility), log_densities.clip(max=reference.max())
    )


def test_the_users_density_is_copied_and_sees_scaled_rows():
    seen = []

    class Spy(OwnDensity):
        def fit(self, rows):
            seen.append(rows)
            super().fit(rows)

    scfe.Explainer(classifier(), density=(density := Spy())).fit(X, y)
    assert not hasattr(density, "mean")
    for label, rows in enumerate(seen):
        assert_allclose(np.sort(rows, axis=0), np.sort(scaled(X[y == label]), axis=0))
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda X: (X[:, :1], X), "shapes"),
        (lambda X: (X[:, 0] * np.nan, X), "NaN"),
        (lambda X: X[:, 0], "pair"),
        (lambda X: None, "pair"),
    ],
)
def test_a_faulty_density_is_named(answer, message):
    faulty = type("Faulty", (OwnDensity,), {"value_and_grad": staticmethod(answer)})
    with pytest.raises((ValueError, TypeError), match=f"Faulty.value_and_grad.*{message}"):
        scfe.Explainer(classifier(), density=faulty()).fit(X, y)


@pytest.mark.slow
def test_the_summary_and_sample_of_a_large_class_stay_close_to_the_exact_kde():
    rng = np.random.default_rng(0)
    labels = (np.arange(13_000) >= 1000).astype(int)
    clusters = rng.normal(size=(5, 6))[rng.integers(0, 5, len(labels))]
    rows = rng.gamma(2, 0.5, clusters.shape) + clusters + 2 * labels[:, None]
    model = LogisticRegression().fit(rows, labels)
    factuals, scale = rows[model.predict(rows) == 0][:30], rows.std(axis=0)
    values, quantiles = [], []
    for exact in (False, True):
        explainer = scfe.Explainer(model, max_changes=3, density=scfe.KDE(1.0, exact))
        result = explainer.fit(rows, labels).explain(factuals, 1)
        log_density = references.log_kde(
            result.counterfactuals / scale, rows[labels == 1] / scale, 1.0
        )
        values.append(result.distance**2 - 3 * log_density)
        quantiles.append(result.plausibility)
    assert not np.array_equal(*values)
    assert_allclose(*values, rtol=2e-3)
    assert_allclose(*quantiles, atol=0.02)
