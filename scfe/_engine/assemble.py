"""Joins the outcomes of a call's blocks into the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from scfe._engine.call import Call, Outcome
from scfe._features.feature import Changes
from scfe._results.explanations import Explanations
from scfe._results.record import Record


def assemble(call: Call, blocks: list[list[Outcome]], options: dict[str, Any]) -> Explanations:
    space, factuals = call.fitted.space, call.table.copy()
    records = []
    for outcomes in zip(*blocks, strict=True):
        changes = Changes(*_joined([outcome.changes for outcome in outcomes]))
        goal, *figures = _joined([outcome[1:] for outcome in outcomes])
        reason, probability, prediction, n_changes, distance, plausibility = figures
        records.append(
            Record(
                factuals,
                space.decode(factuals, changes),
                space.describe(factuals),
                changes,
                reason,
                call.targets.labels[goal],
                probability,
                prediction,
                n_changes,
                distance,
                plausibility,
                options,
            )
        )
    return Explanations(records[0], records[1:])


def _joined(parts: Sequence[Sequence[Any]]) -> list[Any]:
    return [np.concatenate(field) for field in zip(*parts, strict=True)]
