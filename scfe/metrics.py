"""Validity, distance, sparsity, plausibility and stability of anyone's counterfactuals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.neighbors import LocalOutlierFactor

from scfe._checks import fraction, non_negative, whole_number
from scfe._engine.targets import positions
from scfe._engine.training import Training
from scfe._features.feature import UNSEEN, Changes
from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal, Range
from scfe._problem.requirement import judge_as_given
from scfe._process import restoring
from scfe._rules.constraints import Constraints
from scfe._rules.policy import read_policy
from scfe._rules.rules import Rules
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Bools, Floats

__all__ = ["Evaluator", "Scores", "Stability"]

_Goals = ClassGoal | Floats  # for a regressor, the ends of each row's Range: (n, 2)


class Evaluator:
    """Scores counterfactuals from any source alike, against one model and its training rows.

    Parameters
    ----------
    model
        Any model that `Explainer` takes.
    X : table
        The training rows. They give the scales, the levels and the neighbours for LOF.
    y : array-like, optional
        Their labels. Without them, and for a regressor, the model's predictions group the rows.
    constraints : Constraints, optional
        What counts as a violation. As in `Explainer`, a changed value must also be within the
        training range unless `bounds` say otherwise, whole where the column is, and a known level.
    n_neighbors : int, default 30
        For LOF. A target with fewer training rows uses all of them.
    tolerance : float, default 0
        A number that moves by no more than this, in scaled units, counts as unchanged. About 1e-6
        forgives a round trip through float32.
    threshold, policy, scale, categorical, integer, ordinal, one_hot_groups, model_output
        As in `Explainer`. Columns that the model ignores play no part.

    Examples
    --------
    >>> X = np.array([[0.0, 0.0], [0.0, 2.0], [2.0, 0.0], [2.0, 2.0]])
    >>> evaluator = Evaluator(lambda X: 1.0 * (X[:, 0] > 1), X)
    >>> scores = evaluator.score(X[:2], [[1.5, 0.0], [0.5, 2.0]], target=1)
    >>> scores.summary()["validity"], scores.summary()["l2"]
    (0.5, 1.5)
    """

    def __init__(
        self,
        model: Any,
        X: Any,
        y: Any = None,
        *,
        constraints: Constraints | None = None,
        n_neighbors: int = 30,
        tolerance: float = 0.0,
        threshold: float | None = None,
        scale: Any = "std",
        categorical: Any = None,
        integer: Any = None,
        ordinal: Any = None,
        one_hot_groups: Any = None,
        model_output: str = "auto",
        policy: Sequence[str] | Mapping[str, str] = (),
    ) -> None:
        self._n_neighbors = whole_number("n_neighbors", n_neighbors, least=1)
        self._tolerance = non_negative("tolerance", tolerance)
        self._threshold = None if threshold is None else fraction("threshold", threshold)
        self._constraints = constraints
        options = {
            "constraints": constraints,
            "threshold": threshold,
            "policy": policy,
            "scale": scale,
            "categorical": categorical,
            "integer": integer,
            "ordinal": ordinal,
            "one_hot_groups": one_hot_groups,
            "model_output": model_output,
            "sentinels": None,
            "infer": False,
            "continuous": True,  # another method's long decimals break no constraint
            "robust": None,
        }
        training = Training.learn(model, options, as_table(X), y)
        training.oracle.check_threshold(threshold)
        self._space, self._training = training.space, training.kept
        self._policy = Rules.resolve(training.space, training.rows, policy=read_policy(policy))
        # One output may be a classifier's or a regressor's, which only the target will tell.
        reading, both = training.oracle.reading, [training]
        other = reading.class_kind if reading.kind == "value" else "value"
        if reading.may_be_value and other is not None:
            both.append(training.read_as(other))
        coded = np.sort(training.order)
        self._readings = {
            each.oracle.classes is None: (each.oracle, each.groups[coded]) for each in both
        }
        codes = self._space.encode(training.rows.take(coded))
        self._points = self._space.embedding.density_points(codes)

    @restoring()
    def score(self, factuals: Any, counterfactuals: Any, target: Any) -> Scores:
        """Score each row's counterfactual.

        Parameters
        ----------
        factuals, counterfactuals : table
            The old and the new rows, matched by position. Where a method has no answer, repeat
            the old row or give missing values: a row with a newly missing cell is not valid.
        target : label or Range, or an array of one a row
            What the model should say of the new rows.

        Returns
        -------
        Scores
        """
        before, after = self._table(factuals), self._table(counterfactuals)
        goal = self._goal(target, len(before))
        old = self._space.encode(before)
        new, valid = self._judged(old, after, goal)
        delta = self._delta(before, after, old, new)
        new = np.where(delta != 0, new, old)
        rules = Rules.resolve(self._space, after, self._constraints, training=self._training)
        broken = rules.broken(old, new)
        broken |= (delta != 0) & (old == new)  # from one unknown level to another
        broken = np.hstack([broken, rules.relations.broken(old, new, before)])
        delta[:, rules.is_derived] = 0
        figures = (
            np.linalg.norm(delta, axis=1),
            np.count_nonzero(delta, axis=1),
            self._outlier_factors(new, valid, goal),
            broken.sum(axis=1),
        )
        return Scores(valid, *(np.where(valid, figure, np.nan) for figure in figures))

    @restoring()
    def stability(
        self,
        explain: Callable[[Any], Any],
        X: Any,
        target: Any,
        sizes: Iterable[float] = (0.05, 0.1, 0.2, 0.4),
        random_state: int = 0,
    ) -> list[Stability]:
        """Shift the rows, explain them again, and measure how far the counterfactuals move.

        Each row's numbers shift in one random direction, the same for every size and method.

        Parameters
        ----------
        explain : function
            Takes rows like `X`, and returns their counterfactuals or `Explanations`.
        X : table
            The rows to explain.
        target : label or Range, or an array of one a row
            The target that `explain` aims at.
        sizes : list of float
            The lengths of the shifts, in scaled units.
        random_state : int, default 0
            Seeds the directions.

        Returns
        -------
        list of Stability
            One for each size.
        """
        sizes = [non_negative("Each of sizes", size) for size in sizes]
        seed = whole_number("random_state", random_state, least=0)
        rows = self._table(X)
        goal = self._goal(target, len(rows))
        old = self._space.encode(rows)
        shifts = _Shifts(self._space, rows, old, seed)

        def answers(table: Table) -> tuple[Table, Floats, Bools]:
            result = explain(table.copy().native)
            is_result = hasattr(type(result), "counterfactuals")
            after = self._table(result.counterfactuals if is_result else result)
            return after, *self._judged(old, after, goal)

        first, first_codes, first_valid = answers(rows)
        results = []
        for size in sizes:
            shifted = shifts.codes(size)
            again, codes, valid = answers(self._space.decode(rows, Changes.between(old, shifted)))
            moves = np.linalg.norm(self._delta(first, again, first_codes, codes), axis=1)
            lengths = np.linalg.norm(self._space.embedding.delta(old, shifted), axis=1)
            results.append(Stability(size, lengths, np.where(first_valid & valid, moves, np.nan)))
        return results

    def _table(self, X: Any) -> Table:
        return self._space.conform(as_table(X))

    def _goal(self, target: Any, n_rows: int) -> _Goals:
        labels = np.asarray(target, dtype=object)
        kinds = {isinstance(label, Range) for label in labels.flat} or {next(iter(self._readings))}
        if len(kinds) > 1 or not kinds <= self._readings.keys():
            raise TypeError("target must be a scfe.Range for a regressor, and else a label.")
        labels = labels.ravel() if labels.ndim else np.full(n_rows, labels)
        classes = self._readings[kinds.pop()][0].classes
        if classes is None:
            if len(labels) != n_rows:
                raise ValueError(f"target has {len(labels):,} ranges for {n_rows:,} rows.")
            return np.array([(goal.low, goal.high) for goal in labels]).reshape(-1, 2)
        return ClassGoal(positions("target", labels, classes, n_rows), self._threshold)

    def _judged(self, old: Floats, after: Table, goal: _Goals) -> tuple[Floats, Bools]:
        """The codes of some counterfactuals, and which of them are valid."""
        if len(after) != len(old):
            raise ValueError(
                f"There are {len(after):,} counterfactuals for {len(old):,} rows. Give one for "
                "each, and repeat the old row where there is no answer."
            )
        new = self._space.encode(after)
        whole = np.flatnonzero(~(np.isnan(new) & ~np.isnan(old)).any(axis=1))
        oracle, _ = self._readings[not isinstance(goal, ClassGoal)]
        verdict, _ = judge_as_given(oracle, self._space, after.take(whole), trial=True)
        valid = np.zeros(len(old), dtype=bool)
        if isinstance(goal, ClassGoal):
            valid[whole] = verdict.meets(ClassGoal(np.asarray(goal.index)[whole], goal.threshold))
        else:
            low, high = goal[whole].T
            valid[whole] = (low <= verdict.predicted) & (verdict.predicted <= high)
        return new, valid & ~self._policy.relations.breaks_policy(new)

    def _delta(self, before: Table, after: Table, old: Floats, new: Floats) -> Floats:
        """δ, where filling a missing cell or swapping two unseen levels counts 1.

        scfe never makes those changes, but other methods do.
        """
        embedding = self._space.embedding
        delta = embedding.delta(old, new)
        delta[embedding.is_number & (np.abs(delta) <= self._tolerance)] = 0
        delta[np.isnan(old) != np.isnan(new)] = 1
        unknown = embedding.is_category & (old == UNSEEN) & (new == UNSEEN)
        for feature in np.flatnonzero(unknown.any(axis=0)):
            at = unknown[:, feature]
            was, now = (t.column(self._space.columns_in(t)[feature])[at] for t in (before, after))
            delta[at, feature] = was != now
        return delta

    def _outlier_factors(self, codes: Floats, valid: Bools, goal: _Goals) -> Floats:
        """NaN where the target has under two training rows."""
        groups: Iterable[tuple[Bools, Bools]]
        _, outputs = self._readings[not isinstance(goal, ClassGoal)]
        if isinstance(goal, ClassGoal):
            groups = [(valid & (goal.index == c), outputs == c) for c in np.unique(goal.index)]
        else:
            groups = (
                (
                    valid & (goal == (low, high)).all(axis=1),
                    (low <= outputs) & (outputs <= high),
                )
                for low, high in np.unique(goal, axis=0).tolist()
            )
        factors = np.full(len(codes), np.nan)
        for rows, members in groups:
            n_others = int(members.sum()) - 1
            if rows.any() and n_others > 0:
                lof = LocalOutlierFactor(min(self._n_neighbors, n_others), novelty=True)
                points = self._space.embedding.density_points(codes[rows])
                factors[rows] = -lof.fit(self._points[members]).score_samples(points)
        return factors


@dataclass(frozen=True, eq=False)
class Scores:
    """One figure for each row, as `Evaluator.score` returns them.

    Attributes
    ----------
    valid : array of bool
        Whether the model and the policy give it the target. Constraints play no part in this.
    l2 : array of float
        The distance in scaled units, without costs. A change of category counts 1.
    l0 : array of float
        The number of changed features.
    lof : array of float
        The local outlier factor among the target's training rows. About 1 is typical.
    violations : array of float
        The number of features that break a constraint.

    All but `valid` are NaN for a row that is not valid.
    """

    valid: Bools
    l2: Floats
    l0: Floats
    lof: Floats
    violations: Floats

    def summary(self) -> dict[str, float]:
        """`validity`, as a share of all rows, and each other figure's mean over the valid ones.

        Each has its standard deviation (ddof 0) beside it, under a name such as `l2_std`.
        """
        figures = {name: getattr(self, name) for name in ("l2", "l0", "lof", "violations")}
        return _means({"validity": self.valid.astype(np.float64), **figures})


@dataclass(frozen=True, eq=False)
class Stability:
    """How answers respond to one size of input shift, as `Evaluator.stability` returns it.

    Attributes
    ----------
    size : float
        The shift that was asked for.
    shift : array of float
        How far each row really moved, after rounding and clipping to the training range.
    distance : array of float
        The distance between each row's old and new counterfactual. NaN unless both are valid.
    """

    size: float
    shift: Floats
    distance: Floats

    def summary(self) -> dict[str, float]:
        """`size`, the share of rows `compared`, and means and deviations as in `Scores.summary`."""
        compared = ~np.isnan(self.distance)
        figures = {"compared": compared * 1.0, "shift": self.shift, "distance": self.distance}
        return {"size": self.size, **_means(figures)}


def _means(figures: dict[str, Floats]) -> dict[str, float]:
    means = {}
    for name, values in figures.items():
        known = values[~np.isnan(values)]
        means[name] = float(known.mean()) if len(known) else np.nan
        means[f"{name}_std"] = float(known.std()) if len(known) else np.nan
    return means


class _Shifts:
    """One random direction for each row, among the numbers that can move."""

    def __init__(self, space: FeatureSpace, rows: Table, codes: Floats, seed: int) -> None:
        self._codes, self._box = codes, Rules.resolve(space, rows).box(codes)
        self._free = self._box.movable & space.embedding.is_number
        if len(rows) and not self._free.any():
            raise ValueError("stability shifts numeric features, and these rows have none.")
        directions = np.random.default_rng(seed).standard_normal(codes.shape) * self._free
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        self._directions = directions * space.embedding.scale

    def codes(self, size: float) -> Floats:
        """The rows moved `size` scaled units, and then to the nearest legal values."""
        at, features = np.nonzero(self._free & (size > 0))
        shifted, aims = self._codes.copy(), self._codes + size * self._directions
        shifted[at, features] = self._box.snap(features, at, aims[at, features])
        return shifted
