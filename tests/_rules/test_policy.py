"""`policy`: the rest of the decision, through the public names."""

import itertools

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import scfe
from scfe.metrics import Evaluator

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(0, 12, (400, 4)), columns=["debt", "loan", "value", "late"])
Y = X.value - X.debt - X.late / 2 + RNG.normal(0, 1, 400) > -3
POLICY = {"cover": "loan + debt <= value + 6", "arrears": "late <= 8", "size": "loan >= 2"}


def keeps(rows):
    return ((rows.loan + rows.debt <= rows.value + 6) & (rows.late <= 8) & (rows.loan >= 2)).values


def model_of(kind, table=X):
    if kind == "trees":
        return HistGradientBoostingClassifier(max_iter=15, max_depth=3).fit(table, Y)
    last = MLPClassifier((8,), max_iter=150, learning_rate_init=0.02, random_state=0)
    last = last if kind == "network" else LogisticRegression()
    return make_pipeline(SimpleImputer(), StandardScaler(), last).fit(table, Y)


def explainer_of(model, table=X, **options):
    options = {"policy": POLICY, "density": None, "max_changes": 2, "infer": False} | options
    return scfe.Explainer(model, **options).fit(table)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "network", "trees", "black box"])
def test_all_tools_refuse_the_same_rows_and_answers_are_the_closest_that_pass(kind):
    model, rows = model_of(kind), X.head(50)
    given = (lambda table: model.predict_proba(table)) if kind == "black box" else model
    explainer = explainer_of(given, constraints=scfe.Constraints(immutable=["late"]))
    result, reasons = explainer.explain(rows, 1), explainer.reasons(rows, 1)
    is_refused = ~(model.predict(rows) & keeps(rows))
    assert (model.predict(rows) & is_refused).sum() > 5
    assert ((result.status != "already") == is_refused).all()
    assert set(reasons.row) == set(rows.index[is_refused])
    assert set(reasons.row[reasons.kind == "policy"]) == set(rows.index[~keeps(rows)])
    assert (
        scfe.audit(explainer, X.head(70), 1).explanations[:50].valid.tolist()
        == result.valid.tolist()
    )
    scores = Evaluator(given, X, policy=POLICY).score(rows, rows, 1)
    assert (scores.valid == ~is_refused).all() and not np.nansum(scores.violations)

    grid = pd.DataFrame(itertools.product(range(12), repeat=3), columns=list(X)[:3])
    for at in np.flatnonzero(is_refused):
        every = grid.assign(late=rows.late[at])
        moves = (every - rows.loc[at]) / X.std(ddof=0)
        works = model.predict(every) & keeps(every) & ((moves != 0).sum(axis=1) <= 2)
        best = np.linalg.norm(moves[works], axis=1).min(initial=np.inf)
        if best < np.inf:
            assert result.distance[at] == pytest.approx(best, rel=0.02)
        else:
            assert result.status[at] == "infeasible" or (kind == "black box" and rows.late[at] <= 8)


def test_a_broken_policy_is_the_first_reason_and_is_named():
    row = pd.DataFrame([[11, 5, 3, 11]], columns=list(X))
    limits = scfe.Constraints(immutable=["late"], bounds={"debt": (0, 10)})
    explainer = explainer_of(model_of("linear"), constraints=limits)
    lines = explainer.reasons(row, True, n=5)
    assert lines.reason.tolist() == ["cover", "arrears", "debt", "value", "late"]
    assert lines.kind.tolist() == ["policy", "policy", "policy", "low", "high"]
    assert lines.actionable.tolist() == [True, False, True, True, False]
    assert lines.value[1:].tolist() == [11, 11, 3, 11] and np.isnan(lines.value[0])
    assert explainer.reasons(row, True, n=1).reason.tolist() == ["cover"]

    answer = explainer.explain(row, True)[0]
    assert answer.status == "infeasible" and "the policy late <= 8" in str(answer)
    letter = "None of the changes that were considered is enough to get class True."
    assert answer.sentence(figures=False) == answer.to_dict()["advice"] == letter


@pytest.mark.parametrize(
    ("formula", "passes"),
    [
        ("debt <= 5", [True, True]),
        ("not missing(debt)", [False, False]),
        ("debt <= 5 and loan <= 5", [True, False]),
        ("debt <= 5 or loan <= 5", [True, True]),
        ("debt <= 5 or (missing(debt) and loan <= 5)", [True, False]),
        ("if missing(debt): loan <= 5", [True, False]),
        ("debt + loan <= 5", [True, True]),
    ],
)
def test_a_missing_cell_excuses_only_its_own_part_unless_it_is_asked_about(formula, passes):
    table = X.assign(debt=X.debt.mask(X.index < 20))
    rows = pd.DataFrame({"debt": np.nan, "loan": [3, 9], "value": 11, "late": 0})
    result = explainer_of(model_of("linear", table), table, policy=[formula]).explain(rows, True)
    assert (result.status == "already").tolist() == passes


def test_a_cell_that_the_policy_needs_is_filled_or_the_row_has_no_recourse():
    table = X.assign(debt=X.debt.mask(X.index < 20))
    model, policy = model_of("linear", table), ["not missing(debt) and debt <= 2"]
    row = pd.DataFrame({"debt": [np.nan], "loan": 3, "value": 11, "late": 0})
    assert explainer_of(model, table, policy=policy).explain(row, True).status[0] == "infeasible"
    limits = scfe.Constraints(fillable=["debt"])
    answer = explainer_of(model, table, policy=policy, constraints=limits).explain(row, True)[0]
    assert answer.counterfactuals.debt.item() == 2
    assert answer.sentence(figures=False).endswith("provide debt (it would need to be 2 or less).")


@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_a_move_that_falls_short_still_keeps_to_the_policy(kind):
    table = X + RNG.random(X.shape)
    row = pd.DataFrame([[0.5, 10.0, 11.5, 0.5]], columns=list(X))
    robust = scfe.Robust(tolerance=0.2)
    explainer = explainer_of(model_of(kind, table), table, policy=["loan <= 6"], robust=robust)
    answer = explainer.explain(row, True)[0]
    assert answer.status == "found"
    assert answer.counterfactuals.loan.item() == pytest.approx(5, abs=0.02)
    assert answer.ranges().high.item() <= 5


def test_a_column_that_only_the_policy_reads_can_change():
    model = LogisticRegression().fit(X[["debt", "value"]], Y)
    row = pd.DataFrame([[0, 0, 11, 0]], columns=list(X))
    result = explainer_of(model).explain(row, True)
    assert result.changes().to_numpy().tolist() == [[0, "loan", 0, 2]]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (["change(debt) <= 1"], "reads a row as it is"),
        (["salary > 1"], "policy: .*'salary'"),
        (["debt + 1"], "must be a condition"),
        ([len], "must be a formula in a string"),
        ({1: "debt < 3"}, "name in policy must be text"),
        (3, "list or a dict"),
    ],
)
def test_a_bad_policy_is_named(policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explainer_of(model_of("linear"), policy=policy)


def test_a_policy_needs_a_target():
    with pytest.raises(ValueError, match="policy needs a target"):
        explainer_of(model_of("linear")).explain(X.head(2))


@pytest.mark.parametrize("policy", [POLICY, list(POLICY.values())])
def test_a_draft_holds_the_policy(policy):
    import tomllib

    assert (
        tomllib.loads(explainer_of(model_of("linear"), policy=policy).to_toml())["policy"] == policy
    )
