"""`scfe.audit`, on a model whose least costs are known in closed form."""

import pickle
from functools import partial
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import scfe
from scfe._audit.statistics import _resampled
from scfe.baselines import CEM

LIMITS = scfe.Constraints(immutable=["past"], bounds={"income": (0, 3)})


def people(n=400):
    """The model accepts income + past > 3, so a row with a past of 0 or less has no recourse."""
    rng = np.random.default_rng(0)
    sex = np.where(rng.random(n) < 0.6, "m", "f")
    past = rng.uniform(-0.2, 3, n) - 0.5 * (sex == "f")
    X = pd.DataFrame({"income": rng.uniform(0, 3, n), "past": past})
    model = LogisticRegression().fit(X, X.sum(axis=1) > 3)
    model.coef_, model.intercept_ = np.ones((1, 2)), np.array([-3.0])
    return X, sex, model


def explainer_of(model, X, **options):
    return scfe.Explainer(model, constraints=LIMITS, **options).fit(X)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"max_changes": "fewest", "min_plausibility": 0.5}])
def test_the_figures_are_those_of_the_least_costs_and_the_explainer_is_untouched(options):
    X, sex, model = people()
    explainer = explainer_of(model, X, **options)
    X.loc[0] = 5, 1  # the model accepts it, and its bounds do not
    before, state = explainer.explain(X.head(9), True), dict(vars(explainer))
    result = scfe.audit(explainer, X.assign(sex=sex), True, by="sex")
    assert all(value is state[name] for name, value in vars(explainer).items())
    assert explainer.explain(X.head(9), True).to_json() == before.to_json()
    assert len(result.explanations) == len(X) and result.explanations.options["density"] is None

    groups, unit = result.groups.set_index("sex"), people()[0]["income"].std(ddof=0)
    costs = ((3 - X.sum(axis=1)) / unit).where(X["past"] > 0, np.inf)
    costs[0] = 2 / unit
    for name, line in groups.iterrows():
        own = costs[(sex == name) & ((X.sum(axis=1) <= 3) | (X["income"] > 3))]
        stuck = np.isinf(own).sum()
        counts = [(sex == name).sum(), len(own), len(own) - stuck, stuck, 0]
        assert line["rows":"not_found"].tolist() == counts
        assert line["no_recourse_proved"] == line["no_recourse_possible"] == stuck / len(own)
        expected = np.quantile(own, [0.5, 0.9], method="inverted_cdf").tolist()
        expected.append(np.quantile(own[own < np.inf], 0.5, method="inverted_cdf"))
        assert line["median_cost":"median_cost_found"].tolist() == pytest.approx(expected, rel=0.01)
    f, m = groups.loc["f"], groups.loc["m"]
    assert f["median_ratio"] == f["median_cost"] / m["median_cost"] and m["median_ratio"] == 1
    assert f["p90_cost"] == np.inf
    for name in ("median_ratio", "no_recourse_gap"):
        assert f[f"{name}_low"] < f[name] < f[f"{name}_high"]
    again = scfe.audit(explainer, X, True, by=pd.Series(sex, name="sex"))
    pd.testing.assert_frame_equal(again.groups, result.groups)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.slow
def test_a_black_box_proves_nothing_so_the_share_is_a_range():
    X, sex, model = people(250)
    explainer = explainer_of(lambda rows: model.predict_proba(rows), X)
    result = scfe.audit(explainer, X, 1, by=sex.tolist())
    groups, stuck = result.groups, pd.Series(X["past"] <= 0).groupby(sex).sum()
    assert groups["not_found"].tolist() == stuck.tolist() and not groups["infeasible"].any()
    assert not groups["no_recourse_proved"].any() and groups["no_recourse_possible"].all()
    assert groups["no_recourse_gap_low"][0] < 0 < groups["no_recourse_gap_high"][0]
    assert "0.0% to " in repr(result) and "proved nothing" in repr(result)


def test_the_shortcut_draws_what_resampling_would():
    rng, costs = np.random.default_rng(0), np.array([1, 2, 3, 4, 5, np.inf, np.inf])
    for share in (0.5, 0.9):
        plain = np.quantile(rng.choice(costs, (20_000, 7)), share, axis=1, method="inverted_cdf")
        ours = _resampled(costs, share, rng)
        for cost in costs:
            assert np.mean(ours <= cost) == pytest.approx(np.mean(plain <= cost), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_several_columns_with_missing_labels_and_small_groups(library):
    X, sex, model = people()
    explainer, band = explainer_of(model, X, density=None), ["a"] * 395 + [None] * 5
    rows = pytest.importorskip(library).DataFrame(X.to_dict("list") | {"sex": sex, "rows": band})
    with pytest.warns(UserWarning, match=r"Too few.*f, \(missing\) and m, \(missing\)"):
        groups = scfe.audit(explainer, rows, True, by=["sex", "rows"]).groups
    assert isinstance(groups, type(rows)) and list(groups["sex"]) == ["f", "f", "m", "m"]
    assert list(groups["small"]) == [False, True, False, True] and groups["scfe_rows"].sum() == 400


@pytest.mark.slow
def test_small_groups_of_several_columns_are_told_apart():
    X, sex, model = people(40)
    rows = X.assign(sex=sex, band=np.resize([1, 2], 40))
    with pytest.warns(UserWarning, match="f, 1; f, 2; m, 1 and m, 2"):
        result = scfe.audit(explainer_of(model, X, density=None), rows, True, by=["sex", "band"])
    assert "comparison: f, 1; f, 2; m, 1 and m, 2." in repr(result)


@pytest.mark.slow
def test_a_note_says_where_resampling_shows_no_error():
    X, sex, model = people()
    explainer, note = explainer_of(model, X, density=None), "too narrow"
    assert note not in repr(scfe.audit(explainer, X, True, by=sex))
    by = np.where((sex == "f") & (X["past"] > 0), "lucky", "others")
    assert f"{note}. That is so for: lucky." in repr(scfe.audit(explainer, X, True, by=by))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.update([tag], dict(attributes))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_the_users_text_stays_text_in_the_page(tmp_path):
    X, sex, model = people()
    name, label, key = "<b>pay</b>", "<i id=x>&amp;", "</svg><u>"
    X.columns = model.feature_names_in_ = np.array([name, "past"], dtype=object)
    explainer = scfe.Explainer(model, constraints=scfe.Constraints(bounds={name: (0, 3)})).fit(X)
    result = scfe.audit(
        explainer, X.assign(**{key: np.where(sex == "m", label, "f")}), True, by=key
    )
    result.to_html(tmp_path / "audit.html")
    page = Page((tmp_path / "audit.html").read_text("utf-8"))
    assert "svg" in page.tags and not page.tags & {"b", "i", "u", "id", "script", "src", "href"}
    assert page.texts.count(name) == 2  # as a reason, and as a change
    assert page.texts.count(label) == 6 and page.texts.count(key) == 4
    assert "bounds" in page.texts and "increase_only" not in page.texts  # a line for each in force
    assert not Page(result._repr_html_()).tags & {"b", "i", "u"}


@pytest.mark.slow
def test_a_curve_ends_at_the_share_who_have_an_answer():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    X, sex, model = people()
    result = scfe.audit(explainer_of(model, X), X, True, by=np.char.add("_$", sex))
    ax, groups = result.plot(ax=figure.subplots()), result.groups
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"_\$f", r"_\$m"]
    for line, (_, group) in zip(ax.lines, groups.iterrows(), strict=True):
        costs, shares = line.get_data()
        assert shares[-1] == group["found"] / group["refused"] < 1
        assert costs[np.argmax(shares >= 0.5)] == group["median_cost"]


@pytest.mark.slow
def test_no_refused_row_a_regressor_and_progress(tmp_path, capsys):
    X, _, model = people(100)
    with pytest.warns(UserWarning, match="Too few"):
        result = scfe.audit(explainer_of(model, X), X[model.predict(X)], True, progress=True)
    assert "100%" in capsys.readouterr().err and result.groups["refused"].tolist() == [0]
    result.to_html(tmp_path / "none.html")
    explainer = explainer_of(lambda rows: rows.sum(axis=1), X, model_output="value")
    result = scfe.audit(explainer, X, scfe.Range(low=3))
    assert result.groups["refused"][0] == (X.sum(axis=1) < 3).sum()
    result.to_html(tmp_path / "value.html")
    assert "at least 3" in (tmp_path / "value.html").read_text("utf-8")


def test_bad_arguments_are_named():
    X, sex, model = people(1200)
    explainer = explainer_of(model, X, density=None)
    with pytest.raises(NotFittedError):
        scfe.audit(scfe.Explainer(model), X, True)
    with pytest.raises(TypeError, match="not a CEM"):
        scfe.audit(CEM(model), X, True)
    for by, message in [
        ("incom", "Did you mean 'income'"),
        (["past", "sex"], "by='sex' is not a column"),
        (sex[1:], "one label for each of the 1,200 rows"),
        (pd.Series(sex, X.index + 1), "another index"),
        ("income", "1,200 groups is over"),
    ]:
        with pytest.raises(ValueError, match=message):
            scfe.audit(explainer, X, True, by=by)
    for by in ({"past"}, [pd.Series(sex), X["past"]]):
        with pytest.raises(TypeError, match="by must be a column's name, a list of names"):
            scfe.audit(explainer, X, True, by=by)
    with pytest.raises(ValueError, match="no rows"):
        scfe.audit(explainer, X[:0], True)
    for needs_target in (partial(scfe.audit, explainer), explainer.reasons):
        with pytest.raises((TypeError, ValueError), match="target"):
            needs_target(X[:40])


@pytest.mark.filterwarnings("ignore:Too few refused")
def test_an_audit_never_changes_the_columns_that_it_compares(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"side": rng.integers(0, 2, 400), "pay": rng.integers(0, 50, 400)})
    y = X.pay + 100 * X.side > 120
    explainer = scfe.Explainer(LogisticRegression().fit(X, y), density=None).fit(X)
    assert explainer.explain(X[~y], True).valid.all()
    for by in ("side", X["side"]):
        audit = scfe.audit(explainer, X, True, by=by)
        answers = audit.explanations
        assert (answers.valid == (answers.factuals.side == 1)).all()
        assert "pay 0 to 49" in str(audit)
        audit.to_html(tmp_path / "audit.html")
        assert "pay 0 to 49" in (tmp_path / "audit.html").read_text("utf-8")


def test_refusal_rates_a_chosen_reference_and_plain_names(tmp_path):
    X, sex, model = people()
    words = {"names": {"sex": "Gender", "income": "Pay"}, "levels": {"sex": {"f": "Women"}}}
    explainer, rows = explainer_of(model, X), X.assign(sex=sex)
    result = scfe.audit(explainer, rows, True, by="sex", reference="f", **words)
    groups, rates = result.groups.set_index("sex"), (X.sum(axis=1) <= 3).groupby(sex).mean()
    assert groups["refusal_rate"].tolist() == rates.tolist()
    assert groups["refusal_ratio"].tolist() == [1, rates["m"] / rates["f"]]
    low, high = groups.loc["m", ["refusal_ratio_low", "refusal_ratio_high"]]
    sizes = groups["rows"]
    error = np.sqrt(((1 - rates) / (rates * sizes)).sum())  # of the ratio's logarithm
    assert np.log(high / low) == pytest.approx(2 * 1.96 * error, rel=0.1)
    assert groups.loc["f", "median_ratio"] == 1
    text = str(result)
    assert "Against the reference group (Women)" in text and "\nGender " in text
    assert "over 10% have no recourse" in text and "to infinite" not in text
    result.to_html(tmp_path / "page.html")
    assert ">Pay<" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(ValueError, match="reference 'x' is not one of the groups"):
        scfe.audit(explainer, rows, True, by="sex", reference="x")
    with pytest.raises(ValueError, match="not a column"):
        scfe.audit(explainer, rows, True, by="sex", names={"pay": "Pay"})
