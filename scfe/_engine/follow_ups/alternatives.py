"""Further answers, each of which leaves out a feature of every earlier one.

Lawler's method: an answer splits its problem by banning one of its features at a time. The
sub-problems' answers wait, and the best of them is the next answer. One that changes every feature
of an earlier answer is no alternative, so its problem is split again, by those features.
"""

from __future__ import annotations

from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from scfe._engine.answers import Answers
from scfe._engine.budget import SEARCHES_PER_ALTERNATIVE
from scfe._engine.jobs import Jobs
from scfe._engine.pool import Pool
from scfe._results.record import Termination
from scfe._rows import join, put, take
from scfe._typing import Bools, Ints

_MOST_BRANCHES = 12  # an answer's smaller moves are banned only while no answer waits
_SPARE = 4  # without max_model_calls, a row with none waiting may take this many times the searches
_PATIENCE = 64  # searches without an alternative, after which a row is given up

Features = int  # a set of features, with one bit for each
Rank = list[float]  # as `Pool.ranks` gives it
_LAST: Rank = [np.inf]


class _Branch(NamedTuple):
    """A sub-problem, and its answer."""

    rank: Rank
    position: int  # among all the answers found
    banned: Features
    changed: Features
    largest: list[int]  # the changed features that may be banned, largest move first


class _Enumeration:
    """One row's alternatives so far, the answers that wait, and its unsolved sub-problems."""

    def __init__(self, first: _Branch, count: int) -> None:
        self.given, self._count = [first], count
        self._waiting: list[_Branch] = []  # a heap, of true alternatives only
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
            if self._waiting and (self._searches >= SEARCHES_PER_ALTERNATIVE or not self._queue):
                self._give()
                continue
            if self._waiting or (self._queue and self._searches < SEARCHES_PER_ALTERNATIVE):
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

    def add(self, branch: _Branch) -> None:
        inside = [old for old in self.given if old.changed & branch.changed == old.changed]
        if inside:
            self._split(branch, min(inside, key=lambda old: len(old.largest)))
        else:
            heappush(self._waiting, branch)

    def finish(self) -> list[_Branch]:
        """The alternatives, once no more searches can be run."""
        while self._waiting and len(self.given) <= self._count:
            self._give()
        return self.given[1:]

    def _give(self) -> None:
        best, waiting = self._waiting[0], self._waiting
        self.given.append(best)
        self._waiting, self._searches = [], 0
        if len(self.given) > self._count:
            return
        for branch in waiting:
            if best.changed & branch.changed == best.changed:
                self._split(branch, best)
            else:
                self._waiting.append(branch)
        heapify(self._waiting)

    def _split(self, parent: _Branch, earlier: _Branch) -> None:
        new = []
        for at, feature in enumerate(earlier.largest):
            banned = parent.banned | 1 << feature
            if banned not in self._seen:
                self._seen.add(banned)
                new.append(banned)
                rank = parent.rank if at < SEARCHES_PER_ALTERNATIVE else _LAST
                heappush(self._queue, (rank, len(self._seen), banned))
        self._unsolved.update(new)
        self._stack += reversed(new)


class Alternatives:
    """The follow-up that takes each finished answer out of the pool, and bans another feature."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._found: list[Answers] = []  # the first answers, and then those of each round
        self._n_found = 0
        self._rows: dict[int, _Enumeration] = {}
        self._bans: dict[int, Features] = {}  # of the rows that are being solved

    def __call__(self, pool: Pool) -> list[Jobs]:
        whole = pool.whole
        active = self._collect(pool)
        spare = _SPARE if pool.problem.budget.search == np.inf else 1
        self._bans = {}
        if whole.overdue or len(self._found) > self._count * SEARCHES_PER_ALTERNATIVE * spare:
            return []
        for row in active:
            ban = self._rows[row].next_ban()
            if ban is not None:
                self._bans[row] = ban
        if not self._bans:
            return []
        rows = np.array(list(self._bans))
        pool.clear(rows)
        frozen = _unpacked(list(self._bans.values()), whole.codes.shape[1])
        return [pool.problem.first_jobs(rows).but(frozen=frozen)]

    def _collect(self, pool: Pool) -> list[int]:
        """Take the answers that have just been finished, and say which rows may go on."""
        is_first = not self._found
        bans = dict.fromkeys(range(len(pool.whole)), 0) if is_first else self._bans
        rows = np.array(list(bans))
        answers = take(pool.answers(), rows)
        branches = _branches(pool, rows, answers, self._n_found, list(bans.values()))
        self._found.append(answers)
        self._n_found += len(rows)
        for row, branch, is_valid in zip(bans, branches, answers.valid, strict=True):
            if is_first and is_valid:
                self._rows[row] = _Enumeration(branch, self._count)
            elif is_valid:
                self._rows[row].add(branch)
            elif not is_first:
                self._rows[row].fail(branch.banned)
        return list(self._rows if is_first else bans)

    def ranked(self, pool: Pool) -> list[Answers]:
        """The first answers, and then each alternative."""
        whole, first, everything = pool.whole, self._found[0], join(self._found)
        positions = np.full((self._count, len(whole)), -1)
        for row, enumeration in self._rows.items():
            given = [branch.position for branch in enumeration.finish()]
            positions[: len(given), row] = given
        ranks = [first]
        for each in positions:
            answers = Answers.none(whole.codes, Termination.NO_MORE, first.ranges is not None)
            if whole.overdue:
                answers.termination[first.valid] = Termination.OUT_OF_TIME
            rows = np.flatnonzero(each >= 0)
            put(answers, rows, take(everything, each[rows]))
            ranks.append(answers)
        return ranks


def _branches(
    pool: Pool, rows: Ints, answers: Answers, first_position: int, bans: list[Features]
) -> list[_Branch]:
    whole = pool.whole
    old, objective = whole.codes[rows], whole.objective
    changed = whole.rules.changed(old, answers.codes)
    ranks = pool.ranks(rows, take(pool.best, rows)).tolist()
    free = changed & ~whole.box.forced[rows]
    sizes = np.where(free, np.abs(objective.delta(old, answers.codes)), -1)
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :_MOST_BRANCHES].tolist()
    largest = [each[:n] for each, n in zip(order, free.sum(axis=1).tolist(), strict=True)]
    positions = range(first_position, first_position + len(rows))
    return list(map(_Branch, ranks, positions, bans, _packed(changed), largest))


def _packed(masks: Bools) -> list[Features]:
    rows = np.packbits(masks, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def _unpacked(sets: list[Features], width: int) -> Bools:
    content = b"".join(features.to_bytes(-(-width // 8), "little") for features in sets)
    rows = np.frombuffer(content, np.uint8).reshape(len(sets), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").astype(bool)
