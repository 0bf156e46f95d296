"""Whether answers that were found before, perhaps by another explainer, still stand."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from scfe._engine.fitted import Fitted
from scfe._engine.targets import Targets
from scfe._engine.threads import split
from scfe._features.feature import differs
from scfe._problem.requirement import judge_as_given
from scfe._process import restoring
from scfe._results.record import Record
from scfe._tables.table import groups_of
from scfe._typing import Bools, Floats, Ints


class Standing(IntEnum):
    """An answer with several faults has the last of them."""

    HOLDS = 0
    ILLEGAL = 1
    BREAKS_POLICY = 2
    REFUSED_BY_MODEL = 3
    NO_ANSWER = 4


@restoring()
def standing(fitted: Fitted, record: Record) -> Ints:
    """Each row's `Standing`."""
    found = np.full(len(record), Standing.NO_ANSWER, dtype=np.int8)
    answered = np.flatnonzero(record.valid)
    if len(answered):
        fitted = fitted.for_target(record.target[answered[0]])
        fitted.snapshot.check_parts()
        for block in split(len(answered), fitted.space.embedding.width, 1):
            found[answered[block]] = _of_answers(fitted, record.take(answered[block]))
    return found


def _of_answers(fitted: Fitted, record: Record) -> Ints:
    space, settings = fitted.space, fitted.settings
    before, after = space.conform(record.factuals), space.conform(record.counterfactuals)
    old, new = space.encode(before), space.encode(after)
    rules = fitted.plan(after, settings.constraints).rules
    found = np.full(len(record), Standing.HOLDS, dtype=np.int8)
    found[rules.excess(old, new, before) > 0] = Standing.ILLEGAL
    found[_has_illegal_uncoded_change(fitted, record, old, new)] = Standing.ILLEGAL
    found[rules.relations.breaks_policy(new)] = Standing.BREAKS_POLICY

    targets = Targets.read(record.target, fitted.oracle.classes, settings.threshold, len(record))
    verdict, _ = judge_as_given(fitted.oracle, space, after, trial=True)
    for goal, rows in groups_of(targets.of_rows(slice(None), verdict)):
        found[rows[~verdict.meets(targets.goals[goal])[rows]]] = Standing.REFUSED_BY_MODEL
    return found


def _has_illegal_uncoded_change(fitted: Fitted, record: Record, old: Floats, new: Floats) -> Bools:
    """Changes that these codes do not show: between two unknown levels, or of no feature."""
    features = fitted.space.describe(record.factuals)
    feature_of = {column: at for at, feature in enumerate(features) for column in feature.columns}
    constraints, is_illegal = fitted.settings.constraints, np.zeros(len(record), dtype=bool)
    for position, entries in groups_of(record.changes.features):
        theirs, rows = record.features[position], record.changes.rows[entries]
        ours = [feature_of[column] for column in theirs.columns if column in feature_of]
        if ours:
            is_illegal[rows] |= ~differs(old[rows][:, ours], new[rows][:, ours]).any(axis=1)
        elif constraints is not None and constraints._holds_still(theirs.name):
            is_illegal[rows] = True
    return is_illegal
