"""More answers than there are alternatives: those that were found, with other values."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from scfe._engine.fitted import Fitted
from scfe._engine.targets import Targets
from scfe._features.feature import Changes, differs
from scfe._goal import Goal
from scfe._problem.requirement import Requirement
from scfe._results.explanations import Explanations
from scfe._rows import slices
from scfe._rules.box import Box
from scfe._rules.constraints import Constraints
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_STRIDES = (1e-2, 1e-4, 1e-6)  # between two values, as shares of the range that a feature may take
_DRAWS = 512
_MOST_CANDIDATES, _CELLS_AT_ONCE = 2048, 1 << 21

Proposer = Callable[[Box, Floats, int], Floats]  # from one row's box, an answer, and a count


def variations(
    fitted: Fitted, result: Explanations, layers: list[Constraints | None], total: int
) -> tuple[Ints, Any, Any]:
    """The answers that bring each row that has some up to `total` distinct ones.

    It returns each one's row, the answers as a frame, and their predictions. Like any answer, each
    has passed the model and the rules as it is returned.
    """
    space, ranks = fitted.space, [result, *result.alternatives]
    table = space.conform(as_table(result.factuals))
    counts = np.sum([rank.valid for rank in ranks], axis=0)
    short = np.flatnonzero((counts > 0) & (counts < total))
    if not len(short):
        return short, result.factuals[:0], np.empty(0)
    codes = [space.encode(as_table(rank.counterfactuals)) for rank in ranks]
    classes, threshold = fitted.oracle.classes, fitted.settings.threshold
    targets = Targets.read(result.target, classes, threshold, len(table))
    assert targets.choice is not None
    search = _VariationSearch(fitted, table, layers, total)
    for row in short.tolist():
        search.start(row, [c[row] for c, rank in zip(codes, ranks, strict=True) if rank.valid[row]])
    for at in np.unique(targets.choice[short]).tolist():
        rows = short[targets.choice[short] == at]
        for part in slices(len(rows), _CELLS_AT_ONCE // (_MOST_CANDIDATES * codes[0].shape[1])):
            search.run(rows[part].tolist(), targets.goals[at])
    if not search.added:
        return short[:0], result.factuals[:0], np.empty(0)
    owners, tables, predictions = zip(*search.added, strict=True)
    ends = np.cumsum([len(each) for each in owners])
    parts = [(np.arange(end - len(t), end), t) for end, t in zip(ends, tables, strict=True)]
    rows = np.concatenate(owners)
    return rows, table.take(rows).with_rows(parts).native, np.concatenate(predictions)


class _VariationSearch:
    def __init__(
        self, fitted: Fitted, table: Table, layers: list[Constraints | None], total: int
    ) -> None:
        self._fitted, self._table, self._total = fitted, table, total
        self._plan, self._codes = fitted.plan(table, *layers), fitted.space.encode(table)
        self._box = self._plan.rules.box(self._codes)
        self._answers: dict[int, dict[bytes, Floats]] = {}
        self._trials: dict[int, deque[tuple[Proposer, Floats]]] = {}
        self.added: list[tuple[Ints, Table, Any]] = []

    def start(self, row: int, answers: list[Floats]) -> None:
        self._answers[row] = {_key(answer): answer for answer in answers}
        self._trials[row] = deque((how, answer) for how in _PROPOSERS for answer in answers)

    def run(self, rows: list[int], goal: Goal) -> None:
        """Each round puts some candidates for every row that is still short to the model."""
        fitted, space = self._fitted, self._fitted.space
        density = fitted.populations.of(goal).density
        objective = fitted.settings.with_density(self._plan.objective, density)
        requirement = Requirement(fitted.oracle, space, goal, np.zeros(0))
        # A variation is no further below the floor than the row's first answer.
        firsts = np.array([next(iter(self._answers[row].values())) for row in rows])
        allowance = np.zeros(len(self._codes))
        allowance[rows] = objective.score(self._codes[rows], firsts)[:, 0]
        while rows := [row for row in rows if self._lacks(row) and self._trials[row]]:
            proposed = [self._propose(row) for row in rows]
            owners = np.repeat(rows, [len(each) for each in proposed])
            if not len(owners):
                continue
            old, factuals, rules = self._codes[owners], self._table.take(owners), self._plan.rules
            new = rules.relations.complete(old, np.vstack(proposed), factuals)
            table = space.decode(factuals, Changes.between(old, new))
            stored, verdict = space.encode(table), requirement.judge(table)
            passed = requirement.is_met(verdict) & (rules.excess(old, stored, factuals) == 0)
            good = np.flatnonzero(passed)
            if not len(good):
                continue
            below_floor, value = objective.score(old[good], stored[good]).T
            order = np.argsort(value, kind="stable")
            good = good[order[(below_floor <= allowance[owners[good]])[order]]]
            if kept := [at for at in good.tolist() if self._keep(owners[at], stored[at])]:
                picks = np.array(kept)
                self.added.append((owners[picks], table.take(picks), verdict.predicted[picks]))

    def _lacks(self, row: int) -> int:
        return self._total - len(self._answers[row])

    def _propose(self, row: int) -> Floats:
        how, answer = self._trials[row].popleft()
        candidates = how(self._box.take(np.array([row])), answer, self._total)
        if len(candidates) > _MOST_CANDIDATES:
            candidates = np.random.default_rng(0).permutation(candidates)[:_MOST_CANDIDATES]
        old = np.tile(self._codes[row], (len(candidates), 1))
        candidates = self._plan.rules.relations.complete(old, candidates) if len(old) else old
        return candidates[self._plan.rules.excess(old, candidates) == 0] if len(old) else old

    def _keep(self, row: int, answer: Floats) -> bool:
        if not self._lacks(row) or _key(answer) in self._answers[row]:
            return False
        self._answers[row][_key(answer)] = answer
        self._trials[row].append((_any_feature, answer))
        return True


def _key(answer: Floats) -> bytes:
    return np.where(np.isnan(answer), np.inf, answer + 0.0).tobytes()


def _varied(box: Box, answer: Floats, count: int, features: Ints, stride: float) -> Floats:
    """`answer` with one of `features` at another value, up to `count` strides to either side."""
    candidates = [np.empty((0, len(answer)))]
    for j in features.tolist():
        values = box.choices.get(j)
        if values is None:
            step = max(stride * (box.upper[0, j] - box.lower[0, j]), box.step[j])
            values = answer[j] + step * np.r_[-count:0, 1 : count + 1]
        cells = np.full(len(values), j), np.zeros(len(values), np.intp)
        values = np.unique(box.snap(*cells, values))
        candidates.append(np.tile(answer, (len(values), 1)))
        candidates[-1][:, j] = values
    return np.vstack(candidates)


def _changed(box: Box, answer: Floats) -> Ints:
    return np.flatnonzero(box.movable[0] & differs(box.own[0], answer))


def _same_features(box: Box, answer: Floats, count: int) -> Floats:
    return _varied(box, answer, count, _changed(box, answer), _STRIDES[0])


def _any_feature(box: Box, answer: Floats, count: int) -> Floats:
    return _varied(box, answer, count, np.flatnonzero(box.movable[0]), _STRIDES[0])


def _short_strides(box: Box, answer: Floats, count: int) -> Floats:
    """For a target that holds only in a narrow band."""
    features = _changed(box, answer)
    features = features if len(features) else np.flatnonzero(box.movable[0])
    return np.vstack([_varied(box, answer, count, features, stride) for stride in _STRIDES[1:]])


def _random_values(box: Box, answer: Floats, count: int) -> Floats:
    """For answers that no single change leads to. Each draw alters about two features."""
    rng, candidates = np.random.default_rng(0), np.tile(answer, (_DRAWS, 1))
    chance = min(2 / max(int(box.movable.sum()), 1), 0.75)
    rows, features = np.nonzero(box.movable & (rng.random(candidates.shape) < chance))
    values = rng.uniform(box.lower[0, features], box.upper[0, features])
    candidates[rows, features] = box.snap(features, np.zeros_like(rows), values)
    return candidates


_PROPOSERS: tuple[Proposer, ...] = (_same_features, _any_feature, _short_strides, _random_values)
