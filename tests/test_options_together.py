"""Options drawn in combination, with every claim checked against all the rows that there are.

The table is small enough to enumerate, and the checker knows only the model's own `predict`.
"""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler
from support.problems import fit_quietly

import scfe

pytestmark = pytest.mark.usefixtures("shared_forms")
YEARS, LOANS, RATE, JOB, TOTAL = range(5)  # LOANS may be missing, and TOTAL is YEARS + 10 RATE
VALUES = [np.arange(7.0), np.arange(6.0), np.arange(6) / 10, np.arange(3.0)]
FILL = 4
KINDS = ["linear", "network", "forest", "booster", "binned", "vote", "function"]


def with_total(rows):
    return np.column_stack([rows[:, :TOTAL], np.round(rows[:, YEARS] + 10 * rows[:, RATE])])


def training_rows():
    rng = np.random.default_rng(0)
    X = with_total(np.column_stack([rng.choice(values, 300) for values in VALUES]))
    score = 0.6 * X[:, YEARS] - 0.7 * X[:, LOANS] - 3 * X[:, RATE] + (X[:, JOB] == 1)
    X[rng.random(300) < 0.25, LOANS] = np.nan
    return X, (score + rng.normal(0, 0.3, 300) > 0.5).astype(int)


X, Y = training_rows()


@cache
def model_of(kind, seed=0):
    linear = LogisticRegression(C=1 / (1 + seed))
    network = MLPClassifier(6, solver="lbfgs", max_iter=40, random_state=seed)
    estimator = {
        "network": network,
        "forest": RandomForestClassifier(5, max_depth=4, random_state=seed),
        "booster": GradientBoostingClassifier(n_estimators=15, subsample=0.8, random_state=seed),
        "vote": VotingClassifier([("a", linear), ("b", network)], voting="soft"),
    }.get(kind, linear)
    step = KBinsDiscretizer(3, strategy="uniform") if kind == "binned" else StandardScaler()
    numbers = make_pipeline(SimpleImputer(strategy="constant", fill_value=FILL), step)
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), [JOB]), remainder=numbers
    )
    return fit_quietly(make_pipeline(columns, estimator), X, Y)


def as_function(model):
    """A linear pipeline's probabilities, without the time that its steps take over each call."""
    scaler = model[0].named_transformers_["remainder"][-1]

    def probability(rows):
        numbers = np.nan_to_num(np.delete(rows, JOB, axis=1), nan=FILL)
        inputs = np.hstack(
            [rows[:, [JOB]] == VALUES[JOB], (numbers - scaler.mean_) / scaler.scale_]
        )
        return expit((inputs * model[-1].coef_).sum(axis=1) + model[-1].intercept_)

    return probability


def differs(old, new):
    return (old != new) & ~(np.isnan(old) & np.isnan(new))


class Case:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)

        def draw(*choices):
            return choices[rng.integers(len(choices))]

        self.kind = KINDS[seed % len(KINDS)]
        self.model = model_of(self.kind)
        self.cap, self.density = draw(1, 2, 3, "fewest"), draw(None, None, "kde")
        self.is_derived, self.may_fill = draw(False, True), draw(False, True)
        self.has_rule, self.is_forced = draw(False, True), draw(False, False, True)
        self.fixed = draw([], [YEARS], [JOB], [YEARS, JOB])
        self.probability, self.tolerance = draw(None, None, 0.7), draw(0, 0, 0.4)
        self.others = draw([], [], [model_of(self.kind, 1)])
        self.n_answers = draw(1, 1, 2)
        self.rows = rng.permutation(X[self.model.predict(X) == 0])[:5]

    def explainer(self):
        constraints = scfe.Constraints(
            immutable=self.fixed + [TOTAL] * (not self.is_derived),
            derived={TOTAL: "x0 + 10 * x2"} if self.is_derived else None,
            fillable=[LOANS] * self.may_fill,
            rules=["x0 <= 3 + 10 * x2"] * self.has_rule,
            bounds={RATE: (0, 0.3)} if self.is_forced else None,
        )
        models = [self.model, *self.others]
        model, *others = map(as_function, models) if self.kind == "function" else models
        robust = scfe.Robust(probability=self.probability, tolerance=self.tolerance, models=others)
        options = {"max_changes": self.cap, "density": self.density, "categorical": [JOB]}
        return scfe.Explainer(
            model, constraints=constraints, robust=robust, infer=False, **options
        ).fit(X)

    def followed(self, old, new):
        if not self.is_derived:
            return new
        total = new[:, YEARS] + 10 * new[:, RATE]
        moved = differs(old, new)[:, [YEARS, RATE]].any(axis=1)
        return np.column_stack([new[:, :TOTAL], np.where(moved, total, old[TOTAL])])

    def is_legal(self, old, new):
        changed = differs(old, new)
        legal = np.isclose(new[:, TOTAL], self.followed(old, new)[:, TOTAL])
        legal &= ~changed[:, self.fixed + [TOTAL] * (not self.is_derived)].any(axis=1)
        legal &= changed[:, :TOTAL].sum(axis=1) <= (4 if self.cap == "fewest" else self.cap)
        for column in (YEARS, LOANS, JOB):
            legal &= ~changed[:, column] | np.isin(new[:, column], VALUES[column])
        legal &= (new[:, RATE] >= 0) & (new[:, RATE] <= (0.3 if self.is_forced else 0.5))
        if np.isnan(old[LOANS]) and not self.may_fill:
            legal &= ~changed[:, LOANS]
        if self.has_rule:
            holds = new[:, YEARS] <= 3 + 10 * new[:, RATE] + 1e-9
            legal &= holds | ~changed[:, [YEARS, RATE]].any(axis=1)
        return legal

    def is_valid(self, new):
        return self.model.predict(new) == 1

    def is_robust(self, old, new, n_points=2):
        meets = self.is_valid(new)
        if self.probability:
            meets &= self.model.predict_proba(new)[:, 1] >= self.probability
        for other in self.others:
            meets &= other.predict(new) == 1
        if not self.tolerance or not meets.any():
            return meets
        shares = np.array(list(product(np.linspace(-1, 1, n_points), repeat=3)))
        errors = np.nan_to_num(new - old)[:, None, :JOB] * self.tolerance * shares
        errors[..., :RATE] = np.trunc(errors[..., :RATE] * (1 + 1e-9))
        perturbed = np.repeat(new, len(shares), axis=0)
        perturbed[:, :JOB] += errors.reshape(-1, JOB)
        return meets & self.is_valid(self.followed(old, perturbed)).reshape(len(new), -1).all(
            axis=1
        )

    def rivals(self, old):
        axes = [np.union1d(values, own) for values, own in zip(VALUES, old, strict=False)]
        new = self.followed(old, np.array(list(product(*axes, old[TOTAL:]))))
        return new[self.is_legal(old, new)]

    def distances(self, old, new):
        start = np.where(np.isnan(old), np.nanmedian(X, axis=0), old)
        squares = ((new - start) / np.nanstd(X, axis=0)) ** 2 + np.isnan(old)
        squares[:, JOB] = 1
        return np.sqrt(np.where(differs(old, new), squares, 0)[:, :TOTAL].sum(axis=1))


def check_answer(case, old, new, status):
    one = new[None]
    if status not in ("found", "fragile"):
        assert not differs(old, new).any()
        return
    assert case.is_legal(old, one)[0] and case.is_valid(one)[0]
    assert status == "fragile" or case.is_robust(old, one)[0]
    changed = np.flatnonzero(differs(old, new)[:TOTAL])
    shorter = case.followed(old, np.where(np.eye(5, dtype=bool)[changed], old, new))
    shorter = shorter[case.is_legal(old, shorter)]
    if len(shorter):
        meets = case.is_valid(shorter) if status == "fragile" else case.is_robust(old, shorter, 9)
        assert not meets.any(), "a change is needless"


def check_proofs(case, old, answer):
    if answer.status == "infeasible":
        rivals = case.rivals(old)
        assert not len(rivals) or not case.is_valid(rivals).any()
    if answer.optimal:
        rivals = case.rivals(old)
        closer = rivals[case.distances(old, rivals) < 0.99 * answer.distance]
        assert not len(closer) or not case.is_robust(old, closer, 5).any()


@cache
def checked_results(seed):
    case = Case(seed)
    explainer = case.explainer()
    result = explainer.explain(case.rows, 1, n_counterfactuals=case.n_answers)
    for answers in (result, *result.alternatives):
        for old, new, status in zip(
            case.rows, answers.counterfactuals, answers.status, strict=True
        ):
            check_answer(case, old, new, status)
    for old, answer in zip(case.rows, result, strict=True):
        check_proofs(case, old, answer)
    alone = explainer.explain(case.rows[-1:], 1)
    np.testing.assert_allclose(alone.counterfactuals, result.counterfactuals[-1:])
    return result


SEEDS = range(42)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_claim_is_false(seed):
    checked_results(seed)


@pytest.mark.slow
def test_the_draws_make_every_kind_of_claim():
    results = [checked_results(seed) for seed in SEEDS]
    assert {"found", "fragile", "infeasible"} <= {s for each in results for s in each.status}
    assert any(each.optimal.any() for each in results)
    filled = [np.isnan(each.factuals) & ~np.isnan(each.counterfactuals) for each in results]
    assert np.any(filled)
