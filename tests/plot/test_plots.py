import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from support.results import answered, filled, loans, related

import scfe
from scfe import plot

pd = pytest.importorskip("pandas")
matplotlib = pytest.importorskip("matplotlib")
SQUARE = np.random.default_rng(0).uniform(0, 1, (300, 3))


@pytest.fixture
def ax():
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4, 3), dpi=40).subplots()
    yield axes
    axes.figure.draw_without_rendering()


def names(labels):
    return [label.get_text() for label in labels]


def test_changes_marks_each_move_over_the_targets_rows(ax):
    result = loans()
    X = pd.DataFrame({"job": ["nurse", "nurse", "none", "clerk"], "income": [1e3, 2e3, 2e3, 9e3]})
    assert plot.changes(result[1], X, ["approved"] * 3 + ["refused"], ax=ax) is ax
    assert names(ax.get_yticklabels()) == ["job", "income"]
    assert {"none", "nurse", "1500", "1000", "2000"} <= set(names(ax.texts))
    assert not {"clerk", "9000"} & set(names(ax.texts))
    none, nurse = (bar.get_height() for bar in ax.containers[0])
    assert nurse == 2 * none
    now, new = (line.get_xdata()[0] for line in ax.lines[-2:])
    assert (now, new) == pytest.approx((0.8005, 0.5), abs=0.02)


def test_changes_tells_close_values_apart_and_admits_rounding(ax):
    plot.changes(answered(np.array([[1.0], [2.0]]), [{0: 1.0000123456}])[0], [[0.5], [2]], ax=ax)
    assert {"1", "≈1.00001"} <= set(names(ax.texts))


def test_changes_keeps_the_largest_moves_of_many(ax):
    old = np.array([[0.0] * 20, [1.0] * 20])
    result = answered(old, [{at: at + 1 for at in range(20)}], target=scfe.Range(0, 1))
    plot.changes(result[0], old, [0.5, 0.7], ax=ax)
    assert names(ax.get_yticklabels())[0] == "feature 19" and "8 of 20" in ax.get_title()


@pytest.mark.parametrize(("row", "note"), [(2, "Nothing needs to change"), (3, "no answer")])
def test_changes_says_when_there_are_none(ax, row, note):
    plot.changes(loans()[row], loans().factuals, ax=ax)
    assert note in ax.texts[0].get_text()


def test_dollar_signs_are_not_maths(ax):
    old = pd.DataFrame({"$a^^$": ["$1_$", "$2_$"]})
    plot.changes(answered(old, [{"$a^^$": "$2_$"}], target="$_$")[0], old, ax=ax)
    assert names(ax.get_yticklabels()) == [r"\$a^^\$"]


def test_features_splits_by_direction(ax):
    plot.features(loans("polars"), ax=ax)
    assert names(ax.get_yticklabels()) == ["income", "job"]
    widths = {bars.get_label(): [bar.get_width() for bar in bars] for bars in ax.containers}
    assert widths == {"raised": [50, 0], "lowered": [50, 0], "switched": [0, 50]}


def test_an_ordinal_goes_by_rank_and_not_by_spelling(ax):
    old = pd.DataFrame({"size": ["S", "L"]})
    plot.features(answered(old, [{"size": "L"}], fit={"ordinal": {"size": ["S", "L"]}}), ax=ax)
    assert [bars.get_label() for bars in ax.containers] == ["raised"]


@pytest.mark.parametrize(
    ("row_shape", "shape"), [((4, 5), None), ((1, 4, 5), None), ((3, 4, 5), None), ((20,), (4, 5))]
)
def test_images_colours_just_the_changed_pixels(ax, row_shape, shape):
    result = answered(np.full((1, *row_shape), 0.5), [{1: 1.0, 7: 0.0}])
    plot.images(result, shape, ax=ax)
    before, after, marked = (np.asarray(image.get_array()) for image in ax.images)
    assert (before[0, 1, 0], after[0, 1, 0], after[1, 2, 0]) == (0.5, 1, 0)
    assert np.argwhere(np.ptp(marked, axis=2) > 0).tolist() == [[0, 1], [1, 2]]
    assert marked[0, 1].argmax() == 2 and marked[1, 2].argmax() == 0


def drawn_boundary(ax):
    (line,) = (part for part in ax.collections if getattr(part, "filled", None) is False)
    return np.concatenate([path.vertices for path in line.get_paths()])


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [None, 0.8])
def test_boundary_is_the_models_own_through_the_first_answer(ax, threshold):
    X = pd.DataFrame(SQUARE, columns=["a", "b", "c"])
    model = LogisticRegression(C=10).fit(X, np.where(SQUARE.sum(axis=1) > 1.5, "yes", "no"))
    explainer = scfe.Explainer(model, threshold=threshold, density=None).fit(X)
    rows = pd.DataFrame({"id": [1, 2], "c": [0.3, 0.1], "b": [0.3, 0.5], "a": [0.4, 0.2]})
    result = explainer.explain(rows, "yes")
    plot.boundary(result, explainer, ["b", "a"], ax=ax)
    b, a = drawn_boundary(ax).T
    on_line = pd.DataFrame({"a": a, "b": b, "c": result.counterfactuals["c"][0]})
    assert model.predict_proba(on_line)[:, 1] == pytest.approx(threshold or 0.5, abs=1e-3)
    assert [arrow.xy for arrow in ax.texts] == list(
        result.counterfactuals[["b", "a"]].itertuples(0)
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "a")


def test_boundary_of_a_regressor_on_whole_numbers(ax):
    X = (SQUARE[:, :2] * 30).astype(np.int8)
    explainer = scfe.Explainer(LinearRegression().fit(X, X.sum(axis=1)), density=None).fit(X)
    plot.boundary(explainer.explain([[5, 5]], scfe.Range(low=30.5))[0], explainer, ax=ax)
    assert drawn_boundary(ax).sum(axis=1) == pytest.approx(30.5)


def test_without_ax_a_new_figure_is_made_and_not_shown(monkeypatch):
    matplotlib.use("Agg")
    from matplotlib import pyplot

    monkeypatch.setattr(pyplot, "show", pytest.fail)
    first, second = plot.features(loans()), plot.features(loans()[:0])
    assert first.figure is not second.figure
    pyplot.close(first.figure)
    pyplot.close(second.figure)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda r: plot.changes(r, r.factuals), r"Pass result\[0\]"),
        (lambda r: plot.changes(r[0], r.factuals, [1, 2]), "y has shape"),
        (lambda r: plot.changes(r[0], r.factuals, [0, 1, 0, 1]), "no row with the target"),
        (lambda r: plot.changes(r[0], r.factuals[["age"]]), "lacks the column 'income'"),
        (lambda r: plot.features(r.factuals), "what explain returns"),
        (lambda r: plot.features(r, top=0), "top"),
        (lambda r: plot.features(r, ax=[]), "one matplotlib Axes"),
        (lambda r: plot.images(r), "is no image"),
        (lambda r: plot.images(r, (3, 3)), "does not hold"),
        (lambda r: plot.images(r[:0]), "no rows"),
        (lambda r: plot.boundary(r, LogisticRegression()), "the fitted Explainer"),
        (lambda r: plot.boundary(r, scfe.Explainer(LogisticRegression())), "fit"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(loans())


def test_side_effects_are_not_drawn_as_changes(ax):
    result = related()
    plot.features(result, ax=ax)
    assert names(ax.get_yticklabels()) == ["loan"]
    ax.clear()
    plot.changes(result[0], result.factuals, ax=ax)
    assert names(ax.get_yticklabels()) == ["loan"]


def test_features_names_the_levels_moved_to(ax):
    old = pd.DataFrame({"job": ["none", "none", "none", "none", "cook", "nurse"]})
    plot.features(answered(old, [{"job": "cook"}] + [{"job": "nurse"}] * 3), ax=ax)
    assert names(ax.texts) == ["to nurse (75%) or cook (25%)"]


def test_filled_cells_are_drawn_as_supplied(ax):
    result = filled()
    plot.features(result, ax=ax)
    assert [bars.get_label() for bars in ax.containers] == ["supplied"]
    ax.clear()
    plot.changes(result[0], result.factuals, ax=ax)
    assert {"3.5", "cook"} <= set(names(ax.texts)) and "nan" not in names(ax.texts)
