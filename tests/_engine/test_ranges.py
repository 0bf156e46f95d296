"""Ranges, against every legal row of a small table and dense samples of a continuous one."""

import itertools
import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

import scfe
from scfe._models.network import Network

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG, TOP = np.random.default_rng(0), 30
X = pd.DataFrame(RNG.integers(1, TOP + 1, (700, 3)), columns=list("abc"))
SCORE = (X.a + X.b - np.abs(X.c - 15) * 1.5 - 0.1 * (X.a - 20).clip(0) ** 2).to_numpy()
Y = SCORE + RNG.normal(0, 1.5, len(X)) > 26


def network(activation):
    layers = MLPClassifier(
        (10, 6), activation, learning_rate_init=0.03, max_iter=60, random_state=0
    )
    return make_pipeline(StandardScaler(), layers)


MODELS = {
    "linear": make_pipeline(StandardScaler(), LogisticRegression()),
    "relu": network("relu"),
    "tanh": network("tanh"),
    "logistic": network("logistic"),
    "rbf": make_pipeline(StandardScaler(), SVC()),
    "poly": make_pipeline(StandardScaler(), SVC(kernel="poly", coef0=1)),
    "bins": make_pipeline(KBinsDiscretizer(6, strategy="uniform"), LogisticRegression()),
    "splines": make_pipeline(SplineTransformer(), LogisticRegression(C=30)),
    "boosting": HistGradientBoostingClassifier(max_iter=30, max_depth=3),
    "forest": RandomForestClassifier(9, max_depth=6, random_state=0),
}


def refused(model, table=X, n=12):
    return table[~model.predict(table).astype(bool)].head(n)


def explain(model, rows, table=X, target=True, **options):
    options = {"max_changes": 2, "infer": False} | options
    return scfe.Explainer(model, **options).fit(table).explain(rows, target)


def check(result, works, least_tight=1.0):
    """Every whole row in the ranges `works(row, rows)`, and one step past an end does not."""
    lines, tight = result.ranges(), []
    own = (
        result.changes().query("not derived") if "derived" in result.changes() else result.changes()
    )
    assert len(lines) and lines[["row", "feature"]].equals(
        own[["row", "feature"]].reset_index(drop=True)
    )
    for label, ends in lines.groupby("row"):
        old, new = result.factuals.loc[label], result.counterfactuals.loc[[label]]

        def all_work(values, old=old, new=new):
            cells = pd.DataFrame(itertools.product(*values.values()), columns=list(values))
            return works(
                old, new.iloc[[0] * len(cells)].reset_index(drop=True).assign(**cells)
            ).all()

        box = {f: range(int(low), int(high) + 1) for f, low, high in ends.iloc[:, 1:4].values}
        assert all_work(box)
        for feature, values in box.items():
            assert new[feature].item() in values and old[feature] not in values
            for beyond in {values[0] - 1, values[-1] + 1} - {0, TOP + 1, old[feature]}:
                tight.append(not all_work(box | {feature: [beyond]}))
    assert np.mean(tight) >= least_tight
    return lines


@pytest.mark.slow
@pytest.mark.parametrize("density", [None, "kde"])
@pytest.mark.parametrize("kind", MODELS)
def test_ranges_are_proved_hold_no_refused_row_and_cannot_grow(kind, density):
    model = clone(MODELS[kind]).fit(X, Y)
    result = explain(model, refused(model), density=density)
    is_exact = kind in ("linear", "bins", "splines", "boosting", "forest")
    lines = check(result, lambda _, rows: model.predict(rows), 1 if is_exact else 0.8)
    assert lines.proved.all() and (lines.low < lines.high).any()


@pytest.mark.parametrize("refusal", [0.1, 0.4, 3])
def test_a_range_stops_short_of_a_jump_that_lies_on_a_legal_value(refusal):
    """The jump is one float wide, and the boundary lies somewhere within that."""
    table = pd.DataFrame({"a": np.append(np.arange(0.0, 10_000, 7), 10_000)})
    bins = KBinsDiscretizer(2, strategy="uniform", encode="ordinal")
    model = make_pipeline(bins, LogisticRegression()).fit(table, table.a < 5000)
    model[-1].coef_[:], model[-1].intercept_[:] = -1 - refusal, 1
    lines = explain(model, table.tail(1), table).ranges()
    assert lines[["low", "high", "proved"]].to_numpy().tolist() == [[0, 4999, True]]


@pytest.mark.slow
def test_ranges_on_an_approximate_form_are_drawn_in_until_the_model_passes_them():
    members = [("line", MODELS["linear"]), ("trees", MODELS["boosting"]), ("net", MODELS["bins"])]
    model = VotingClassifier(members, voting="soft").fit(X, Y)
    result = explain(model, refused(model, n=40), density=None)
    lines = check(result, lambda _, rows: model.predict(rows), 0.5)
    assert (lines.low < lines.high).mean() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "relu", "boosting"])
def test_a_black_boxs_ranges_are_sampled_and_marked(kind):
    model = clone(MODELS[kind]).fit(X, Y)
    result = explain(lambda rows: model.predict_proba(rows), refused(model), target=1)
    lines = check(result, lambda _, rows: model.predict(rows), 0.95)
    assert not lines.proved[lines.low < lines.high].any()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "relu", "boosting"])
def test_ranges_keep_to_rules_and_policy_and_derived_columns_follow(kind):
    table = X.assign(ratio=(X.a / X.b).round(2))
    model = clone(MODELS[kind]).fit(table, Y)
    limits = scfe.Constraints(derived={"ratio": "round(a / b, 2)"}, rules=["change(b) <= 14"])

    def works(old, rows):
        rows = rows.assign(ratio=(rows.a / rows.b).round(2))
        is_legal = (rows.b - old.b <= 14) & (rows.a + rows.c <= 44) & (rows.ratio <= 3)
        return model.predict(rows) & is_legal

    policy = ["a + c <= 44", "ratio <= 3"]
    result = explain(model, refused(model, table), table, constraints=limits, policy=policy)
    assert check(result, works, 0.8).proved.all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "boosting"])
def test_ranges_meet_all_that_robust_asks(kind):
    model, other = (clone(MODELS[kind]).fit(X[part], Y[part]) for part in (slice(None), slice(400)))
    robust = scfe.Robust(probability=0.6, tolerance=0.2, models=[other])

    def works(old, rows):
        passed = (model.predict_proba(rows)[:, 1] >= 0.6) & other.predict(rows)
        slips = np.trunc(0.2 * (rows - old) * (1 + 1e-12))
        for shares in itertools.product(np.linspace(-1, 1, 3), repeat=3):
            passed &= model.predict(rows + np.trunc(slips * np.array(shares)))
        return passed

    result = explain(model, refused(model, n=8), robust=robust)
    assert check(result[result.status == "found"], works, 0.8).proved.all()


def test_three_classes_a_threshold_and_a_regressor():
    model = clone(MODELS["linear"]).fit(X, np.digitize(SCORE, [12, 26]))
    rows = X[model.predict(X) == 0].head(8)
    result = explain(model, rows, target=1, threshold=0.55)
    check(result, lambda _, rows: model.predict_proba(rows)[:, 1] >= 0.55, 0.9)
    line = LinearRegression().fit(X, SCORE)
    result = explain(line, X[line.predict(X) < 15].head(8), target=scfe.Range(20, 25))
    check(result, lambda _, rows: np.abs(line.predict(rows) - 22.5) <= 2.5)


@pytest.mark.parametrize("kind", ["linear", "relu", "tanh", "boosting"])
def test_continuous_ranges_hold_on_dense_samples_and_end_on_short_decimals(kind):
    table = X + RNG.random(X.shape)
    model = clone(MODELS[kind]).fit(table, Y)
    result = explain(model, refused(model, table), table, max_changes=3)
    lines, random = result.ranges(), np.random.default_rng(1)
    for label, ends in lines.groupby("row"):
        shares = random.beta(0.3, 0.3, (len(ends), 500))
        values = ends.low.values[:, None] + shares * (ends.high - ends.low).values[:, None]
        rows = result.counterfactuals.loc[[label] * 500]
        assert model.predict(rows.assign(**dict(zip(ends.feature, values, strict=True)))).all()
    given = {*result.counterfactuals.values.ravel(), *table.min(), *table.max()}
    assert all(end in given or end == round(end, 3) for end in [*lines.low, *lines.high])


@pytest.mark.parametrize("least", [None, 0.55])
def test_the_model_has_the_last_word_on_a_forms_corners(least, monkeypatch):
    def too_far(self, anchor, codes, boxes, goal):
        for row, (start, stop) in enumerate(itertools.pairwise(boxes.ends.start)):
            for feature, limit in zip(
                boxes.ends.features[start:stop], boxes.ends.limits[start:stop], strict=True
            ):
                boxes.lower[row, feature] = min(boxes.lower[row, feature], limit)

    model = clone(MODELS["linear"]).fit(X, Y)
    monkeypatch.setattr(Network, "_check", too_far)
    result = explain(model, refused(model), robust=scfe.Robust(probability=least))
    lines = check(result, lambda _, rows: model.predict_proba(rows)[:, 1] >= (least or 0.5), 0.5)
    assert not lines.proved.all()


def test_a_step_that_fails_far_from_the_answer_only_ends_the_range():
    def guarded(rows):
        if ((rows.a > 24) & (rows.b < 3)).any():
            raise ValueError("not here")
        return rows

    table = X[(X.a <= 24) | (X.b >= 3)]
    model = make_pipeline(FunctionTransformer(), LogisticRegression()).fit(table, table.a > 12)
    limits, row = scfe.Constraints(mutable=["a"]), pd.DataFrame({"a": [5], "b": 1, "c": 1})
    explainer = scfe.Explainer(model, constraints=limits, density=None, infer=False).fit(table)
    model[0].func = guarded
    assert explainer.explain(row, True).ranges()[["low", "high"]].values.tolist() == [[13, 24]]


def test_a_budget_of_calls_covers_the_ranges():
    model, sizes = clone(MODELS["linear"]).fit(X, Y), []
    counted = lambda rows: sizes.append(len(rows)) or model.predict_proba(rows)  # noqa: E731
    explainer = scfe.Explainer(counted, max_changes=2, max_model_calls=200, infer=False).fit(X)
    for at in range(4):
        sizes.clear()
        lines = explainer.explain(refused(model).iloc[[at]], 1).ranges()
        assert sum(sizes) <= 200 and (lines.low < lines.high).any()


def test_ranges_follow_prune_and_change_no_answer():
    model = clone(MODELS["relu"]).fit(X, Y)
    rows = refused(model)
    with_ranges, without = explain(model, rows), explain(model, rows, ranges=False)
    assert with_ranges.counterfactuals.equals(without.counterfactuals)
    for result in (without, explain(model, rows, prune=False)):
        with pytest.raises(ValueError, match="ranges=True"):
            result.ranges()
    assert len(explain(model, rows, prune=False, ranges=True).ranges())
    alone = explain(model, rows.iloc[[3]]).ranges()
    assert alone.equals(with_ranges[3].ranges())


def lender(**options):
    grades = list("DCBA")
    table = pd.DataFrame(
        {"score": 20 * X.a, "debt": X.b * 500.0, "grade": np.take(grades, X.c % 4)}
    )
    passes = (table.score >= 300) & table.debt.between(2000, 9000) & (table.grade <= "B")
    steps = make_column_transformer((OneHotEncoder(), ["grade"]), remainder="passthrough")
    model = make_pipeline(steps, RandomForestClassifier(1, max_features=None, bootstrap=False))
    explainer = scfe.Explainer(model.fit(table, passes), ordinal={"grade": grades}, **options)
    rows = pd.DataFrame({"score": [280, 400, 400], "debt": [5e3, 12e3, 5e3], "grade": list("AAD")})
    return explainer.fit(table), rows


def test_a_letter_says_at_least_only_where_nothing_ends_the_range():
    words = {"outcome": "pass", "formats": {"debt": "${:,.0f}"}, "figures": False}
    explainer, rows = lender()
    assert explainer.explain(rows, True).sentences(**words) == [
        "To pass, raise score from 280 to at least 300.",
        "To pass, lower debt from $12,000 to between $2,000 and $9,000.",
        "To pass, change grade from 'D' to at least 'B'.",
    ]
    limits = scfe.Constraints(bounds={"score": (0, 500)})
    for options in ({"policy": ["score <= 500"]}, {"constraints": limits}):
        answer = lender(**options)[0].explain(rows, True)[0]
        assert answer.sentence(**words) == "To pass, raise score from 280 to between 300 and 500."


def test_an_end_is_rounded_into_its_range():
    table = pd.DataFrame({"months": np.linspace(0, 200, 1001) + 1 / 7})
    model = RandomForestClassifier(1, bootstrap=False).fit(
        table, table.months.between(119.3, 132.6)
    )
    result = explain(model, pd.DataFrame({"months": [100.123456789]}), table)
    letter = result.sentences(formats={"months": "{:.0f} months"}, figures=False)[0]
    assert letter.endswith("from 100 to between 120 and 132 months.")
    assert result.sentences(figures=False)[0].endswith("from 100.1 to between 119.3 and 132.64.")


def test_phrases_replace_a_clause():
    explainer, rows = lender()
    phrases = {
        "score": {"raise": "build a score of {new}", "lower": "never"},
        "debt": {"change": "owe {new}, not {old}"},
        "grade": {"raise": "earn {new}"},
    }
    result = explainer.explain(rows, True)
    assert result.sentences(outcome="pass", phrases=phrases, figures=False) == [
        "To pass, build a score of at least 300.",
        "To pass, owe between 2000 and 9000, not 12000.",
        "To pass, earn at least 'B'.",
    ]
    for wrong, message in [
        ({"score": {"rise": "x"}}, "no clause.*'raise'"),
        ({"score": {"raise": "{new.__class__}"}}, "no other braces"),
        ({"score": {"raise": "{"}}, "no other braces"),
        ({"salary": {"raise": "x"}}, "not a column"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.sentences(phrases=wrong)


def test_ranges_are_stored_sliced_and_given_as_plain_data():
    explainer, rows = lender()
    result = explainer.explain(rows, True, n_counterfactuals=2)
    expected = [
        [0, "score", 300, 600, True],
        [1, "debt", 2000, 9000, True],
        [2, "grade", "B", "A", True],
    ]
    stored = scfe.Explanations.from_json(result.to_json())
    assert result.ranges().values.tolist() == stored.ranges().values.tolist() == expected
    assert stored.sentences() == result.sentences() and not len(stored.alternatives[0].ranges())
    assert result[[2, 0]].ranges().values.tolist() == [expected[2], expected[0]]
    (change,) = json.loads(result[1].to_json())["changes"]
    assert (change["low"], change["high"]) == (2000, 9000)
    for row, damage in [
        (0, [2, 1, 1, 0, 0]),
        (0, [1]),
        (0, "ab"),
        (0, [1, 2, 3, 0, 0]),
        (2, [2, 9]),
    ]:
        document = json.loads(result.to_json())
        document["answers"][0]["ranges"][row] = [damage]
        with pytest.raises(ValueError, match="is damaged"):
            scfe.Explanations.from_json(json.dumps(document))


def test_the_plot_shades_the_range():
    figure = pytest.importorskip("matplotlib.figure")
    explainer, rows = lender()
    for answer, off in zip(
        explainer.explain(rows, True), lender(ranges=False)[0].explain(rows, True), strict=True
    ):
        shown, plain = (
            scfe.plot.changes(r, rows, ax=figure.Figure().subplots()) for r in (answer, off)
        )
        assert [c.get_label() for c in shown.collections] == ["range"] and not plain.collections


def test_a_side_effect_is_worded_for_the_whole_range():
    table = X.assign(ratio=(X.a / X.b).round(2))
    model = RandomForestClassifier(1, max_features=None, bootstrap=False).fit(table, table.a >= 20)
    limits = scfe.Constraints(derived={"ratio": "round(a / b, 2)"}, mutable=["a"])
    row = pd.DataFrame({"a": [10], "b": 10, "c": 1, "ratio": 1.0})
    letter = explain(model, row, table, constraints=limits).sentences(figures=False)[0]
    assert letter.endswith("to at least 20. As a result, ratio rises from 1 to at least 2.")


def test_one_outcome_is_refused_where_no_target_was_named():
    model = clone(MODELS["linear"]).fit(X, Y)
    result = scfe.Explanations.from_json(explain(model, X[Y].head(1), target=None).to_json())
    with pytest.raises(ValueError, match="No target was given"):
        result.sentences(outcome="pass")
    assert result.sentences(outcome={False: "fail", True: "pass"})[0].startswith("To fail")


def test_a_cell_of_a_series_is_named_by_its_place():
    series = RNG.normal(size=(200, 3, 4))
    explainer = scfe.Explainer(lambda rows: 1 / (1 + np.exp(-rows[:, 2, 1]))).fit(series)
    answer = explainer.explain(series[series[:, 2, 1] < 0][:1], 1)[0]
    assert "raise cell [2, 1] from" in str(answer) and "cell [2, 1]" in answer.sentence()
