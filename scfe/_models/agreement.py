"""Checks, on training rows, that a compiled model says what the original does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from scfe._goal import ClassGoal, Goal, Range
from scfe._models.errors import NotFoldable
from scfe._models.verdict import Verdict
from scfe._typing import Bools, Floats

_NEAR = 1e-4  # of a typical margin: float32 rounding may put such a row on either side


def _goals(verdict: Verdict, threshold: float | None) -> Sequence[Goal]:
    """Goals that divide the sample in several ways."""
    if verdict.scores is None:
        values = np.unique(verdict.predicted)
        between = (values[:-1] + values[1:]) / 2 if len(values) > 1 else values + np.array([-1, 1])
        cuts = np.quantile(between, [0.1, 0.3, 0.5, 0.7, 0.9], method="nearest")
        return [Range(low=cut) for cut in cuts[::2]] + [Range(high=cut) for cut in cuts[1::2]]
    counts = np.bincount(verdict.predicted, minlength=verdict.scores.shape[1])
    commonest = np.argsort(-counts, kind="stable")
    return [ClassGoal(int(index), threshold) for index in commonest]


def confirm(
    margin: Callable[[Goal], Floats],
    verdict: Verdict,
    threshold: float | None,
    most_goals: int = 10,
) -> None:
    """Raise `NotFoldable` if a margin's sign departs from the verdict, away from the boundary."""
    for goal in _goals(verdict, threshold)[:most_goals]:
        ours = margin(goal)
        wrong = ((ours > 0) != verdict.meets(goal)) & ~_is_near(ours) & ~_is_tied(verdict, goal)
        if wrong.any():
            raise NotFoldable(
                f"its margin disagrees with its own predictions on {wrong.sum()} of "
                f"{len(wrong)} training rows"
            )


def outputs_agree(outputs: Floats, verdict: Verdict) -> bool:
    """Whether `Head.outputs` gives the model's own probabilities, or its values."""
    if verdict.scores is None:
        values = verdict.predicted
        slack = 1e-3 * values.std() + 1e-5 * np.abs(values).max()
        return bool((np.abs(outputs[:, -1] - values) <= slack).all())
    assert verdict.probabilities is not None
    return bool((np.abs(outputs - verdict.probabilities) <= 1e-3).all())


def _is_near(margins: Floats) -> Bools:
    sizes = np.abs(margins[np.isfinite(margins)])
    return np.asarray(np.abs(margins) < _NEAR * (np.median(sizes) if len(sizes) else 0))


def _is_tied(verdict: Verdict, goal: Goal) -> Bools:
    """Rows that the original itself puts on the boundary, as trees often do."""
    size = np.abs(verdict.predicted) if isinstance(goal, Range) else 1
    return np.asarray(np.abs(verdict.raw_margin(goal)) <= 1e-5 * size)
