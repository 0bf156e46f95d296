"""Scores anyone's counterfactuals against one model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.neighbors import LocalOutlierFactor

from scfe._checks import fraction, non_negative, whole_number
from scfe._engine.fitted import Training
from scfe._engine.targets import positions
from scfe._features.feature import UNSEEN, Changes
from scfe._goal import ClassGoal, Goal, Range
from scfe._rules.constraints import Constraints
from scfe._rules.rules import Rules
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Bools, Floats
from scfe.metrics._figures import Scores, Stability
from scfe.metrics._shifts import Shifts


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
    threshold, scale, categorical, integer, ordinal, one_hot_groups, model_output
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
    ) -> None:
        self._n_neighbors = whole_number("n_neighbors", n_neighbors, least=1)
        self._tolerance = non_negative("tolerance", tolerance)
        self._threshold = None if threshold is None else fraction("threshold", threshold)
        self._constraints = constraints
        options = {
            "constraints": constraints,
            "threshold": threshold,
            "scale": scale,
            "categorical": categorical,
            "integer": integer,
            "ordinal": ordinal,
            "one_hot_groups": one_hot_groups,
            "model_output": model_output,
        }
        self._oracle, self._space, codes, self._groups = Training.learn(
            model, options, as_table(X), y
        )
        self._points = self._space.embedding.density_points(codes)

    def score(self, factuals: Any, counterfactuals: Any, target: Any) -> Scores:
        """Score each row's counterfactual.

        Parameters
        ----------
        factuals, counterfactuals : table
            The old and the new rows, matched by position. Where a method has no answer, repeat
            the old row or give missing values: a row with a newly missing cell is not valid.
        target : label, array of labels, or Range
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
        broken = Rules.resolve(self._space, after, self._constraints).broken(old, new)
        broken |= (delta != 0) & (old == new)  # from one unknown level to another
        figures = (
            np.linalg.norm(delta, axis=1),
            np.count_nonzero(delta, axis=1),
            self._outlier_factors(new, valid, goal),
            broken.sum(axis=1),
        )
        return Scores(valid, *(np.where(valid, figure, np.nan) for figure in figures))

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
        target : label, array of labels, or Range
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
        shifts = Shifts(self._space, rows, old, seed)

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

    def _goal(self, target: Any, n_rows: int) -> Goal:
        if isinstance(target, Range) != (self._oracle.classes is None):
            raise TypeError("target must be a scfe.Range for a regressor, and else a label.")
        if isinstance(target, Range):
            return target
        assert self._oracle.classes is not None
        labels = np.asarray(target, dtype=object)
        labels = labels.ravel() if labels.ndim else np.full(n_rows, labels)
        return ClassGoal(positions("target", labels, self._oracle.classes, n_rows), self._threshold)

    def _judged(self, old: Floats, after: Table, goal: Goal) -> tuple[Floats, Bools]:
        """The codes of some counterfactuals, and which of them are valid."""
        if len(after) != len(old):
            raise ValueError(
                f"There are {len(after):,} counterfactuals for {len(old):,} rows. Give one for "
                "each, and repeat the old row where there is no answer."
            )
        new = self._space.encode(after)
        whole = np.flatnonzero(~(np.isnan(new) & ~np.isnan(old)).any(axis=1))
        verdict = self._oracle.judge(self._space.for_model(after.take(whole)), trial=True)
        if isinstance(goal, ClassGoal):
            goal = ClassGoal(np.asarray(goal.index)[whole], goal.threshold)
        valid = np.zeros(len(old), dtype=bool)
        valid[whole] = verdict.meets(goal)
        return new, valid

    def _delta(self, before: Table, after: Table, old: Floats, new: Floats) -> Floats:
        """δ, with the changes that only other methods make. Each of those counts 1."""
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

    def _outlier_factors(self, codes: Floats, valid: Bools, goal: Goal) -> Floats:
        """NaN where the target has under two training rows."""
        if isinstance(goal, Range):
            groups = [(valid, (goal.low <= self._groups) & (self._groups <= goal.high))]
        else:
            groups = [(valid & (goal.index == c), self._groups == c) for c in np.unique(goal.index)]
        factors = np.full(len(codes), np.nan)
        for rows, members in groups:
            if rows.any() and (n_others := int(members.sum()) - 1) > 0:
                lof = LocalOutlierFactor(min(self._n_neighbors, n_others), novelty=True)
                points = self._space.embedding.density_points(codes[rows])
                factors[rows] = -lof.fit(self._points[members]).score_samples(points)
        return factors
