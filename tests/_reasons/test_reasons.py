"""`Explainer.reasons`, against its definition in plain pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)

import scfe
from scfe._models.form import Form
from scfe._reasons import ranking, swaps

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NUMBERS = ["loan", "value", "ltv", "late", "age"]
MODELS = {
    "linear": LogisticRegression,
    "ridge": RidgeClassifier,
    "boosting": lambda: HistGradientBoostingClassifier(max_iter=12, min_samples_leaf=5),
    "forest": lambda: RandomForestClassifier(8, max_depth=6, random_state=0),
    "black box": lambda: KNeighborsClassifier(15),
    "network": lambda: MLPClassifier((8,), "tanh", solver="lbfgs", max_iter=9, random_state=0),
}


def loans(n=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "loan": 10.0 * rng.integers(1, 40, n),
            "value": np.where(rng.random(n) < 0.15, np.nan, 20.0 * rng.integers(10, 40, n)),
            "late": np.where(rng.random(n) < 0.2, -9, rng.integers(0, 5, n)),
            "age": rng.integers(20, 60, n),
            "job": rng.choice(["cook", "nurse", "pilot"], n),
        },
        index=[f"r{at}" for at in range(n)],
    )
    X["ltv"] = X["loan"] / X["value"]
    X.loc[rng.random(n) < 0.1, "job"] = np.nan
    score = -2 * X["ltv"].fillna(0.9) - 0.3 * X["late"].abs().clip(0, 3) + 0.03 * X["age"]
    return X, (score + (X["job"] == "pilot") + rng.normal(0, 0.3, n)).to_numpy()


def fitted(estimator, X, y, *middle):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((numbers, NUMBERS), (levels, ["job"]))
    return make_pipeline(steps, *middle, estimator).fit(X, y)


def log_odds(model, target=1):
    if not hasattr(model, "predict_proba"):
        return model.decision_function
    return lambda rows: logit(model.predict_proba(rows)[:, target].clip(1e-12, 1 - 1e-12))


def with_ltv(rows):
    return rows.assign(ltv=rows["loan"] / rows["value"])


def by_definition(level, rows, reference, reasons=None, follow=lambda rows: rows):
    many = rows.iloc[np.repeat(range(len(rows)), len(reference))]
    gains = {}
    for name, columns in (reasons or {column: [column] for column in rows}).items():
        swapped = many.assign(**{c: np.tile(reference[c], len(rows)) for c in columns})
        gains[name] = level(follow(swapped)).reshape(len(rows), -1).mean(axis=1) - level(rows)
    return pd.DataFrame(gains, rows.index)


def assert_ranks(table, truth, n=4):
    assert len(table) and set(table["row"]) <= set(truth.index)
    for row, gains in truth.iterrows():
        ours, top = (
            table[table["row"] == row],
            gains[gains > max(1e-7, 1e-3 * gains.max())].nlargest(n),
        )
        if top.empty:  # the reference does no better, so the default one serves
            assert len(ours)
            continue
        assert list(ours["rank"]) == list(range(1, len(top) + 1))
        np.testing.assert_allclose(ours["shortfall"], top, atol=1e-4)
        np.testing.assert_allclose(ours["shortfall"], gains[ours["reason"]], atol=1e-4)


@pytest.fixture
def asked(monkeypatch):
    """The number of swapped rows in each call of the model."""
    counts, ask = [], swaps.Swaps._ask

    def counting(self, features, at, to):
        counts.append(len(at))
        return ask(self, features, at, to)

    monkeypatch.setattr(swaps.Swaps, "_ask", counting)
    monkeypatch.setattr(swaps, "_CHECKED", 4)
    return counts


def explainer_of(model, X, **options):
    options |= {"density": None, "sentinels": {"late": [-9]}, "infer": False}
    return scfe.Explainer(model, **options).fit(X)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("derived", [None, "loan / value", lambda old, new: with_ltv(new)["ltv"]])
def test_shortfalls_and_responsiveness_are_as_defined(kind, derived, asked):
    X, score = loans()
    model = fitted(MODELS[kind](), X, score > -0.6)
    limits = scfe.Constraints(
        immutable=["age"], decrease_only=["loan"], derived=derived and {"ltv": derived}
    )
    rows, reference = X[~model.predict(X)].head(12).copy(), X.tail(40)
    rows.iloc[0, X.columns.get_loc("job")] = "clown"
    rows = rows[~model.predict(rows)]
    table = explainer_of(model, X, constraints=limits).reasons(rows, True, reference=reference)
    names = {column: [column] for column in X if column != "ltv" or not derived}
    follow = with_ltv if derived else lambda rows: rows
    assert_ranks(table, by_definition(log_odds(model), rows, reference, names, follow))
    if kind != "black box" and not callable(derived):  # of about 1,500 candidates
        assert sum(asked) < (200 if derived else 60)

    tries = []
    for at, (row, reason) in enumerate(zip(table["row"], table["reason"], strict=True)):
        own, values = rows.loc[row, reason], X[reason].dropna().drop_duplicates()
        values = values[(values < own if reason == "loan" else values != own) & (values != -9)]
        is_held = reason == "age" or (reason == "loan" and own == X["loan"].min())
        assert table["actionable"][at] != is_held
        if reason == "age" or pd.isna(own) or own == -9:
            values = values[:0]
            assert table["responsiveness"][at] == 0
        if len(values) <= 64:
            tries.append(
                rows.loc[[row] * len(values)].assign(**{reason: values.to_numpy()}, line=at)
            )
    tries = pd.concat([each for each in tries if len(each)])
    reached = (
        pd.Series(model.predict(follow(tries[X.columns]))).groupby(tries["line"].to_numpy()).mean()
    )
    np.testing.assert_allclose(table["responsiveness"][reached.index], reached)
    assert reached.any()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "boosting", "forest"])
def test_groups_and_a_target_for_each_row_among_three_classes(kind, asked, monkeypatch):
    monkeypatch.setattr(ranking, "_MOST_DONORS", 16)
    monkeypatch.setattr(swaps, "_MOST_CANDIDATES", 40)
    X, score = loans()
    model = fitted(MODELS[kind](), X, np.digitize(score, [-1.2, -0.3]))
    rows, targets = X.head(16), np.arange(16) % 2 + 1
    groups = {"debt": ["loan", "ltv", "value"], "person": ["age", "job"]}
    explainer = explainer_of(model, X, threshold=0.6)
    table = explainer.reasons(rows, targets, n=2, reference=X.tail(40), groups=groups)
    truths = []
    for target in (1, 2):
        refused = rows[(targets == target) & (model.predict_proba(rows)[:, target] < 0.6)]
        reasons = groups | {"late": ["late"]}
        truths.append(by_definition(log_odds(model, target), refused, X.tail(40), reasons))
    assert_ranks(table, pd.concat(truths), n=2)
    assert rows.index.get_indexer(table["row"]).tolist() == sorted(int(r[1:]) for r in table["row"])
    assert table["responsiveness"].between(0, 1).all() and max(asked) <= 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [LinearRegression(), HistGradientBoostingRegressor(max_iter=9)]
)
def test_a_regressor_compares_with_the_rows_just_inside_the_nearer_end(estimator):
    X, score = loans()
    model = fitted(estimator, X, score + np.linspace(0, 0.01, len(X)))
    values, explainer = pd.Series(model.predict(X), X.index), explainer_of(model, X)
    low, high = values.quantile([0.3, 0.7])
    table = explainer.reasons(X.head(20), scfe.Range(low, high))
    inside = values[values.between(low, high)].reindex(
        X.index[explainer._fitted.sample.native.index]
    )
    truths = [
        sign * by_definition(model.predict, X.head(20)[outside.head(20)], X.loc[nearest.index])
        for sign, outside, nearest in (
            (1, values < low, inside.nsmallest(20)),
            (-1, values > high, inside.nlargest(20)),
        )
    ]
    assert_ranks(table, pd.concat(truths))


@pytest.mark.slow
def test_the_default_reference_only_just_passes_and_all_is_the_training_rows():
    X, score = loans(480)
    model = fitted(LogisticRegression(), X, score > -1.2)
    odds, explainer = pd.Series(log_odds(model)(X), X.index), explainer_of(model, X)
    rows, nearest = X[odds < 0].head(5), odds[odds > 0].nsmallest((odds > 0).sum() // 10)
    for given, reference in ((None, X.loc[nearest.index]), ("all", X)):
        truth = by_definition(log_odds(model), rows, reference)
        assert_ranks(explainer.reasons(rows, True, reference=given), truth)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["own step", "refitted", "wrong when swapped", "inexact"])
def test_the_model_is_called_where_the_form_would_not_do(fault, monkeypatch, asked):
    X, score = loans()
    middle = [FunctionTransformer(lambda inputs: 2 * inputs)] if fault == "own step" else []
    model = fitted(LogisticRegression(), X, score > -0.6, *middle)
    explainer, scores = explainer_of(model, X), Form.scores
    if fault == "refitted":
        model[-1].coef_ = model[-1].coef_ * 2
    elif fault == "inexact":
        object.__setattr__(explainer._fitted.form, "is_exact", False)
    elif fault == "wrong when swapped":

        def wrong(form, anchor, codes):
            return scores(form, anchor, codes) + (codes > anchor.codes).any(axis=1, keepdims=True)

        monkeypatch.setattr(Form, "scores", wrong)
    rows = X[~model.predict(X)].head(5)
    truth = by_definition(log_odds(model), rows, X.tail(30))
    assert_ranks(explainer.reasons(rows, True, reference=X.tail(30)), truth)
    assert sum(asked) > 300


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "boosting"])
@pytest.mark.parametrize("step", [SplineTransformer(), PolynomialFeatures(), PCA(2)])
def test_steps_that_bend_or_mix_a_derived_column(kind, step):
    X, score = loans()
    X, y = X[["loan", "value", "ltv"]].dropna(), score[X["value"].notna()] > -0.6
    model = make_pipeline(StandardScaler(), step, MODELS[kind]()).fit(X, y)
    limits = scfe.Constraints(derived={"ltv": "loan / value"})
    rows = X[~model.predict(X)].head(4)
    # The first reference row differs from the first row in one feature alone.
    reference = pd.concat([rows.head(1).assign(loan=10.0), X.tail(20)])
    explainer = scfe.Explainer(model, density=None, constraints=limits).fit(X)
    reasons = {"loan": ["loan"], "value": ["value"]}
    truth = by_definition(log_odds(model), rows, reference, reasons, with_ltv)
    assert_ranks(explainer.reasons(rows, True, reference=reference), truth)


@pytest.mark.parametrize("kind", ["linear", "boosting"])
def test_sentinels_and_unseen_levels_are_told_apart_without_the_model(kind, asked):
    X, score = loans()
    X.loc[X.index[::9], "late"] = -7
    model = fitted(MODELS[kind](), X, score + (X["late"] == -7) > -0.6)
    known = X[X["job"] != "pilot"]
    explainer = scfe.Explainer(model, density=None, sentinels={"late": [-9, -7]}, infer=False)
    explainer.fit(known)
    rows, reference = X[~model.predict(X)].head(12), X.tail(40)
    truth = by_definition(log_odds(model), rows, reference)
    assert_ranks(explainer.reasons(rows, True, reference=reference), truth)
    assert sum(asked) < 20


def small():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(np.eye(3)[rng.integers(0, 3, 80)], columns=["a", "b", "c"])
    X = X.assign(u=rng.integers(0, 6, 80) * 1.0, v=rng.integers(0, 6, 80) * 1.0)
    return X, X["u"] - X["v"] + 3 * X["c"] > 1


@pytest.mark.slow
@pytest.mark.parametrize("container", ["pandas", "polars", "array", "sparse"])
@pytest.mark.parametrize("is_function", [False, True])
def test_each_container_with_a_one_hot_group(container, is_function):
    X, y = small()
    convert = {
        "pandas": lambda rows: rows,
        "polars": lambda rows: pytest.importorskip("polars").DataFrame(rows.to_dict("list")),
        "array": lambda rows: rows.to_numpy(),
        "sparse": lambda rows: sparse.csr_matrix(rows.to_numpy()),
    }[container]
    model = LogisticRegression().fit(convert(X), y)
    names = list(X) if container in ("pandas", "polars") else list(range(5))
    explainer = scfe.Explainer(
        (lambda rows: model.predict_proba(rows)) if is_function else model,
        density=None,
        one_hot_groups={"kind": names[:3]},
    ).fit(convert(X))
    rows = X[~model.predict(convert(X))].head(6).reset_index(drop=True)
    reference = X.tail(30) * [1, 1, 1, 1.1, 1]  # whose fractions the rows' integers cannot hold
    table = explainer.reasons(convert(rows.astype(int)), 1, reference=convert(reference))
    assert isinstance(table, type(convert(X)) if isinstance(names[0], str) else dict)
    columns = ["row", "rank", "reason", "shortfall", "actionable", "responsiveness"]
    table = pd.DataFrame({name: list(table[name]) for name in columns})
    reasons = {"kind": ["a", "b", "c"], names[3]: ["u"], names[4]: ["v"]}
    truth = by_definition(lambda t: log_odds(model)(convert(t)), rows, reference, reasons)
    assert_ranks(table, truth)


def test_a_side_effect_is_a_reason_too_and_a_rule_limits_the_legal_values():
    X, _ = small()
    X = X[["u", "v"]].assign(age=X["u"] + 20 + 5 * X["a"])
    limits = scfe.Constraints(derived={"age": "old(age) + change(u)"}, rules=["u + v <= 5"])
    explainer = scfe.Explainer(
        lambda t: t["u"] + t["age"] - 25.5, model_output="logits", density=None, constraints=limits
    ).fit(X)
    row = pd.DataFrame({"u": [1.0], "v": [1.0], "age": [20.0]})
    table = explainer.reasons(row, 1, reference=row + 3)
    assert table["reason"].tolist() == ["u", "age"]
    np.testing.assert_allclose(table["shortfall"], [6, 3])
    assert table["actionable"].tolist() == [True, False]
    assert table["responsiveness"].tolist() == [1 / 4, 0]  # u may become 0, 2, 3 or 4


def test_bad_arguments_are_named_and_no_refused_row_gives_no_lines():
    X, y = small()
    X = X[["u", "v"]]
    model = LogisticRegression().fit(X, y)
    with pytest.raises(NotFittedError):
        scfe.Explainer(model).reasons(X, True)
    explainer = scfe.Explainer(model, density=None).fit(X)
    for arguments, message in [
        ({"n": 0}, "n must be at least 1"),
        ({"reference": "some"}, "reference must be a table, 'all' or None"),
        ({"reference": X[:0]}, "reference has no rows"),
        ({"reference": X[["u"]]}, "reference must be a table like X"),
        ({"groups": {"g": ["w"]}}, "names 'w', which is not a feature"),
        ({"groups": {"g": []}}, "has no feature to replace"),
        ({"groups": {"g": ["u"], "h": ["u"]}}, "'u' is in the groups 'g' and 'h'"),
        ({"groups": {"v": ["u"]}}, "Two reasons would be named 'v'"),
    ]:
        with pytest.raises(ValueError, match=message):
            explainer.reasons(X, True, **arguments)
    assert explainer.reasons(X[model.predict(X)], True).shape == (0, 9)
    assert explainer.reasons(X[:0], True).shape == (0, 9)
    with pytest.raises(ValueError, match="to none of the"):
        scfe.Explainer(model, density=None).fit(X[~model.predict(X)]).reasons(X, True)


def test_value_typical_and_kind_let_a_reason_be_worded():
    X, score = loans()
    model = fitted(LogisticRegression(), X, (score > -0.7) & X["age"].notna() & X["late"].notna())
    rows, reference = X[~model.predict(X)], X[model.predict(X)]
    table = explainer_of(model, X).reasons(rows, True, reference=reference)
    assert set(table["kind"]) == {"high", "low", "level", "missing"}
    for line in table.itertuples():
        own, others = rows.loc[line.row, line.reason], reference[line.reason]
        if line.reason == "job" and not pd.isna(own):
            assert (line.value, line.typical, line.kind) == (own, others.mode()[0], "level")
        elif pd.isna(own) or own == -9:
            assert (line.value, line.kind) == (None if pd.isna(own) else -9, "missing")
        else:
            assert (line.value, line.typical) == (own, others[others != -9].median())
            assert own == line.typical or line.kind == ("high" if own > line.typical else "low")


@pytest.mark.parametrize("shape", ["and", "or of ands"])
def test_features_that_hold_a_row_back_only_together_are_its_reasons(shape):
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (300, 5)), columns=list("abcde"))
    passes = (X.a & X.b & X.c) if shape == "and" else (X.a & X.b) | (X.c & X.d)
    model = RandomForestClassifier(1, max_features=None, bootstrap=False).fit(X, passes)
    row = X.head(1) * 0
    table = scfe.Explainer(model, infer=False).fit(X).reasons(row, 1, reference=row + 1)
    assert set(table["kind"]) == {"low"} and "e" not in set(table["reason"])
    assert shape != "and" or set(table["reason"]) == set("abc")


@pytest.mark.parametrize("is_black_box", [False, True])
def test_the_worst_rows_keep_their_reasons_and_negligible_ones_go(is_black_box):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
    model = LogisticRegression().fit(X, X.a > 0)
    model.coef_, model.intercept_ = np.array([[3, 2, 1e-3]]), np.zeros(1)
    given = (lambda rows: model.predict_proba(rows)) if is_black_box else model
    table = scfe.Explainer(given).fit(X).reasons(X.head(1) * 0 - 20, 1, reference=X)
    assert table["reason"].tolist() == ["a", "b"]
    np.testing.assert_allclose(table["shortfall"], (X.mean() + 20)[:2] * [3, 2], rtol=1e-6)
