"""`holds`: old answers, under today's model, policy and constraints."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

import scfe
from scfe import Constraints, Explainer

pytest.importorskip("pandas")
from support import lenders

X = lenders.table()
MODEL = lenders.linear(X)


@pytest.fixture(scope="module")
def stored():
    limits = Constraints(max_step={"income": 9000, "loan": 4000}, costs={"job": 0.3})
    result = Explainer(MODEL, max_changes=2, constraints=limits).fit(X).explain(X, "yes")
    assert {"found", "already", "infeasible"} <= set(result.status)
    return scfe.Explanations.from_json(result.to_json())


def test_an_explainer_holds_its_own_answers_and_no_others(stored):
    assert (Explainer(MODEL).fit(X).holds(stored) == stored.valid).all()


@pytest.mark.parametrize(
    ("model", "options", "truth"),
    [
        (lenders.linear(X, -2.4), {}, lambda old, new: lenders.points(new) > 0.2),
        (MODEL, {"threshold": 0.6}, lambda old, new: lenders.function(new) >= 0.6),
        (MODEL, {"policy": ["age >= 30"]}, lambda old, new: new["age"] >= 30),
        (
            MODEL,
            {"constraints": Constraints(immutable=["job"])},
            lambda old, new: new["job"] == old["job"],
        ),
        (
            MODEL,
            {"constraints": Constraints(bounds={"loan": (0, 12_000)})},
            lambda old, new: new["loan"] <= 12_000,
        ),
        (
            MODEL,
            {"constraints": Constraints(rules=[lambda old, new: new["late"] == old["late"]])},
            lambda old, new: new["late"] == old["late"],
        ),
        (
            MODEL,
            {"max_changes": 1},
            lambda old, new: (old != new).drop(columns="total").sum(axis=1) <= 1,
        ),
    ],
)
def test_each_thing_that_may_have_changed(model, options, truth, stored):
    expected = stored.valid & np.asarray(truth(stored.factuals, stored.counterfactuals))
    assert 0 < expected.sum() < stored.valid.sum()
    assert (Explainer(model, **options).fit(X).holds(stored) == expected).all()


def test_a_change_that_the_new_features_do_not_show_is_still_judged(stored):
    changes_job = np.asarray(stored.factuals["job"] != stored.counterfactuals["job"])
    assert changes_job.any()
    renamed = X.assign(job=X["job"].str.upper())
    assert not Explainer(MODEL).fit(renamed).holds(stored)[changes_job].any()

    steps = make_column_transformer(("passthrough", ["income"]))
    lenient = make_pipeline(steps, DummyClassifier(strategy="constant", constant="yes"))
    lenient.fit(X, MODEL.predict(X))
    fixed = Explainer(lenient, constraints=Constraints(immutable=["job"]), density=None).fit(X)
    assert (fixed.holds(stored) == stored.valid & ~changes_job).all()


def test_ranges_as_targets_and_other_arguments():
    model = lenders.regressor(X)
    targets = [scfe.Range(low=1), scfe.Range(high=-3)] * 5
    explainer = Explainer(model).fit(X)
    result = explainer.explain(X[:10], targets)
    assert result.valid.all() and explainer.holds(result).all()
    assert explainer.holds(result[:0]).shape == (0,)
    model = lenders.regressor(X)
    model[-1].intercept_ += 20
    assert Explainer(model).fit(X).holds(result).tolist() == [True, False] * 5
    with pytest.raises(TypeError, match="not DataFrame"):
        explainer.holds(X)
