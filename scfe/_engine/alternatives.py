"""Further answers, each of which leaves out a feature of every earlier one.

Lawler's method: an answer splits its problem by banning one of its features at a time. The
sub-problems' answers join a pool, and the best is the next answer. One that changes every feature
of an earlier answer is no alternative, so its problem is split again, by those features.
"""

from __future__ import annotations

from dataclasses import replace
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from scfe._engine.last_check import Answers, Solve
from scfe._problem.objective import VALUE
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import join, put, take
from scfe._typing import Bools, Ints

BRANCHES = 4  # searches for each alternative. They ban an answer's largest moves in turn
_MOST_BRANCHES = 12  # an answer's smaller moves are banned only while the pool is empty
_SPARE = 4  # without max_model_calls, an empty pool may take this many times the searches
_PATIENCE = 64  # searches without an alternative, after which a row is given up

Features = int  # a set of features, with one bit for each
Rank = list[float]  # whether it is fragile, and its score, with the count of changes for "fewest"
_LAST: Rank = [np.inf]


class _Candidate(NamedTuple):
    rank: Rank
    position: int  # among all the answers found
    banned: Features
    changed: Features
    largest: list[int]  # the changed features that may be banned, largest move first


class _Enumeration:
    """One row's alternatives so far, its pool, and its unsolved sub-problems."""

    def __init__(self, first: _Candidate, count: int) -> None:
        self.given, self._count = [first], count
        self._pool: list[_Candidate] = []  # a heap, of true alternatives only
        self._queue: list[tuple[Rank, int, Features]] = []  # a heap, by the parent's rank
        self._stack: list[Features] = []  # the same sub-problems, newest last
        self._seen: set[Features] = set()
        self._unsolved: set[Features] = set()
        self._failed: list[Features] = []
        self._searches = 0  # since the last alternative
        self._split(first, first)

    def next_ban(self) -> Features | None:
        """The sub-problem to solve next, if the row needs another."""
        while len(self.given) <= self._count and self._searches < _PATIENCE:
            if self._pool and (self._searches >= BRANCHES or not self._queue):
                self._give()
                continue
            if self._pool or (self._queue and self._searches < BRANCHES):
                banned = heappop(self._queue)[-1]
            elif self._stack:  # depth first, since more bans leave out more of the earlier answers
                banned = self._stack.pop()
            else:
                break
            if banned in self._unsolved:
                self._unsolved.remove(banned)
                if not any(failed & banned == failed for failed in self._failed):
                    self._searches += 1
                    return banned
        return None

    def fail(self, banned: Features) -> None:
        self._failed.append(banned)

    def add(self, candidate: _Candidate) -> None:
        inside = [old for old in self.given if old.changed & candidate.changed == old.changed]
        if inside:
            self._split(candidate, min(inside, key=lambda old: len(old.largest)))
        else:
            heappush(self._pool, candidate)

    def finish(self) -> list[_Candidate]:
        """The alternatives, once no more searches can be run."""
        while self._pool and len(self.given) <= self._count:
            self._give()
        return self.given[1:]

    def _give(self) -> None:
        best, pool = self._pool[0], self._pool
        self.given.append(best)
        self._pool, self._searches = [], 0
        if len(self.given) > self._count:
            return
        for candidate in pool:
            if best.changed & candidate.changed == best.changed:
                self._split(candidate, best)
            else:
                self._pool.append(candidate)
        heapify(self._pool)

    def _split(self, parent: _Candidate, earlier: _Candidate) -> None:
        new = []
        for at, feature in enumerate(earlier.largest):
            if (banned := parent.banned | 1 << feature) not in self._seen:
                self._seen.add(banned)
                new.append(banned)
                rank = parent.rank if at < BRANCHES else _LAST
                heappush(self._queue, (rank, len(self._seen), banned))
        self._unsolved.update(new)
        self._stack += reversed(new)


def solve_alternatives(
    solve: Solve, task: Task, first: Answers, count: int, fewest: bool
) -> list[Answers]:
    """`count` more answers for each row, after `first`."""
    found: list[Answers] = []
    n_found = 0

    def candidates(rows: Ints, answers: Answers, bans: list[Features]) -> list[_Candidate]:
        nonlocal n_found
        old, objective = task.codes[rows], task.objective
        changed = task.rules.changed(old, answers.codes)
        scores = objective.score(old, answers.codes)
        scores = np.insert(scores, VALUE, fewest * changed.sum(axis=1), axis=1)
        ranks = np.insert(scores, 0, answers.termination == Termination.FRAGILE, axis=1).tolist()
        free = changed & ~task.box.forced[rows]
        sizes = np.where(free, np.abs(objective.delta(old, answers.codes)), -1)
        order = np.argsort(-sizes, axis=1, kind="stable")[:, :_MOST_BRANCHES].tolist()
        largest = [each[:n] for each, n in zip(order, free.sum(axis=1).tolist(), strict=True)]
        positions = range(n_found, n_found + len(rows))
        found.append(answers)
        n_found += len(rows)
        return list(map(_Candidate, ranks, positions, bans, _packed(changed), largest))

    states: dict[int, _Enumeration] = {}
    if len(rows := np.flatnonzero(first.valid)):
        firsts = candidates(rows, take(first, rows), [0] * len(rows))
        states = {row: _Enumeration(c, count) for row, c in zip(rows.tolist(), firsts, strict=True)}
    active = list(states)
    for _ in range(count * BRANCHES * (_SPARE if task.model_calls is None else 1)):
        bans = {row: ban for row in active if (ban := states[row].next_ban()) is not None}
        if not bans or task.overdue:
            break
        rows = np.array(active := list(bans))
        part, mask = task.subset(rows), _unpacked(list(bans.values()), task.codes.shape[1])
        answers = solve(replace(part, box=part.box.without(mask)))
        for row in rows[~answers.valid].tolist():
            states[row].fail(bans[row])
        if solved := rows[answers.valid].tolist():
            new = candidates(
                rows[answers.valid], take(answers, answers.valid), [bans[row] for row in solved]
            )
            for row, candidate in zip(solved, new, strict=True):
                states[row].add(candidate)

    positions = np.full((count, len(task)), -1)
    for row, state in states.items():
        given = [candidate.position for candidate in state.finish()]
        positions[: len(given), row] = given
    everything = join(found or [first])
    return [_gathered(task, first, everything, each) for each in positions]


def _gathered(task: Task, first: Answers, found: Answers, positions: Ints) -> Answers:
    """Each row's answer among those found. A position of −1 is none."""
    answers = Answers.none(
        task.codes, Termination.OUT_OF_TIME if task.overdue else Termination.NO_MORE
    )
    answers.termination[~first.valid] = Termination.NO_MORE
    rows = np.flatnonzero(positions >= 0)
    put(answers, rows, take(found, positions[rows]))
    answers.figures["lower_bound"] = -np.inf  # it held for one branch only
    return answers


def _packed(masks: Bools) -> list[Features]:
    rows = np.packbits(masks, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def _unpacked(sets: list[Features], width: int) -> Bools:
    content = b"".join(features.to_bytes(-(-width // 8), "little") for features in sets)
    rows = np.frombuffer(content, np.uint8).reshape(len(sets), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").astype(bool)
