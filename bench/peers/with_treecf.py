"""treecf, on the bare ensemble and its encoded columns, with its answers mapped back."""

from __future__ import annotations

from typing import Any

import numpy as np
import treecf

from bench.peers.case import Case
from bench.peers.timing import Method

_ROWS_A_CALL = 10
# The genetic search ends well within this. The exact one may not, and then gives its best so far.
_SECONDS_A_ROW = {"genetic": 1.0, "exact": 0.1}
_CLEARANCE = 1e-6  # in standard deviations: past float32's rounding at a threshold


def explainer_and_target(case: Case) -> tuple[Any, Any]:
    inputs = case.encode(case.train)
    groups = _groups(case)
    explainer = treecf.Explainer(
        case.classifier,
        # The units of the score: a change of level flips two columns, and costs 1.
        normalizers=np.where(np.arange(inputs.shape[1]) < len(case.numbers), 1.0, 2.0),
        constraints=_constraints(case, groups),
    )
    boundary = 0.5 if case.kind == "forest" else 0.0  # a forest's raw score is its probability
    return explainer, treecf.Target.raw(op=">=", value=boundary + 1e-9)


def fit(case: Case, setting: str) -> Method:
    (explainer, target), groups = explainer_and_target(case), _groups(case)

    def explain(rows: np.ndarray, _: np.ndarray) -> Any:
        encoded = case.encode(rows)
        batch = explainer.explain_batch(
            encoded,
            target,
            backend=setting,
            time_budget_s=_SECONDS_A_ROW[setting],
            allow_exact_batch=setting == "exact",
        )
        return rows, encoded, batch

    def answers(result: Any) -> np.ndarray:
        rows, encoded, batch = result
        found = np.full_like(rows, np.nan)
        for record in batch.records:
            if record.feasible:
                at = record.id
                found[at] = _decode(case, groups, rows[at], encoded[at], record.x_cf)
        return found

    return Method(explain, _ROWS_A_CALL, answers=answers)


def _groups(case: Case) -> dict[int, range]:
    """Where each text column's one-hot columns are."""
    groups, start = {}, len(case.numbers)
    for at, levels in case.levels.items():
        groups[at] = range(start, start + len(levels))
        start += len(levels)
    return groups


def _constraints(case: Case, groups: dict[int, range]) -> list[Any]:
    columns = {at: [position] for position, at in enumerate(case.numbers)} | groups
    names = {at: tuple(f"f{position}" for position in columns[at]) for at in columns}
    known = case.encode(np.vstack([case.train, case.rows]))
    low, high = known.min(axis=0), known.max(axis=0)
    rules = [treecf.Range(f"f{at}", low[at], high[at]) for at in range(len(case.numbers))]
    rules += [treecf.OneHot(names[at]) for at in groups]
    rules += [treecf.Freeze(name) for at in case.immutable for name in names[at]]
    return rules + [treecf.Monotone(names[at][0], "increase") for at in case.increase_only]


def _decode(
    case: Case, groups: dict[int, range], row: np.ndarray, old: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """treecf stops on a threshold, so undoing the scaler or rounding can fall back over it.

    Each number therefore goes a little further the way that it moved, to a whole one if need be.
    """
    answer = row.copy()
    low, high = case.box(row[None])
    for position, at in enumerate(case.numbers):
        way = np.sign(new[position] - old[position])
        if way:
            value = case.mean[position] + case.scale[position] * (new[position] + way * _CLEARANCE)
            if at in case.whole:
                value = way * np.ceil(way * value)
            answer[at] = np.clip(value, low[0, at], high[0, at])
    for at, group in groups.items():
        if (new[group] != old[group]).any():
            answer[at] = new[group].argmax()
    return answer
