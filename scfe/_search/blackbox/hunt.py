"""The order of the steps, for one block of rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from scfe._features.feature import differs
from scfe._goal import Range
from scfe._search.blackbox.facets import infer_survey
from scfe._search.blackbox.guesses import make_jitters, make_scouts, make_swaps
from scfe._search.blackbox.hints import Pull, Training
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.menu import make_menu
from scfe._search.blackbox.pairs import make_pairs
from scfe._search.blackbox.plans import make_plans
from scfe._search.blackbox.points import Points
from scfe._search.blackbox.race import race, step_clear
from scfe._search.blackbox.scores import CELLS, EXCESS, UNDER, VALUE, places, precedes
from scfe._search.blackbox.survey import GAIN, Survey, take_survey
from scfe._search.blackbox.tighten import Tightener
from scfe._typing import Bools, Floats, Ints

_FEW_CALLS = 30
_FEW_CHANGES = 5  # among more, a random swap hardly ever helps


class Pace(NamedTuple):
    """Sizes that follow from the budget and the number of features, never from the batch."""

    width: int  # the most candidates for a row in one round
    fan: int  # the parts that one round cuts a bracket into
    depth: int  # a survey's values on each side of a number
    n_scouts: int  # how many of the scouts that reach the goal are followed up
    n_cycles: int
    patience: int  # a row with an answer stops after this many cycles without progress

    @classmethod
    def of(cls, budget: int, n_features: int) -> Pace:
        return cls(
            width=min(max(CELLS // n_features, 32), max(budget, 32), 384),
            fan=2 if budget < 400 else 4 if budget < 2000 else 8,
            depth=min(max(budget // (12 * n_features), 2), 16),
            n_scouts=min(1 + budget // 600, 6),
            n_cycles=min(8 + budget // 2000, 40),
            patience=min(3 + budget // 5000, 12),
        )

    def rounds(self, parts: int) -> int:
        """The rounds that cut a bracket into that many parts."""
        return math.ceil(math.log2(parts) / math.log2(self.fan))


class Hunt:
    """Cycles of survey, race and tighten, each within the reach that the best answer leaves."""

    def __init__(self, ledger: Ledger, training: Training, pull: Pull, pace: Pace) -> None:
        self._ledger, self._terrain = ledger, ledger.terrain
        self._training, self._pull, self._pace = training, pull, pace
        self._sloped = np.zeros(len(ledger.left), dtype=bool)

    def run(self) -> None:
        ledger = self._ledger
        reserve = (ledger.left > 3).astype(np.int64)  # for the step clear of the boundary
        ledger.left -= reserve
        nearly_all = 0.93 * ledger.left
        idle, live = np.zeros(len(ledger.left), dtype=np.int64), ledger.left > 0
        for cycle in range(self._pace.n_cycles):
            if not live.any() or ledger.task.overdue:
                break
            before = ledger.best.scores.copy()
            self._cycle(np.flatnonzero(live), cycle)
            before[:, VALUE] -= 0.01 * self._squared_distances()
            idle = np.where(self._settled() & ~precedes(ledger.best.scores, before), idle + 1, 0)
            # On a coarse grid few candidates are new, so a cycle costs little: wait longer.
            patience = self._pace.patience * np.where(ledger.left > nearly_all, 2, 1)
            live &= (ledger.left > 0) & (idle < patience)
        self._finish()
        ledger.left += reserve
        step_clear(ledger)

    def _cycle(self, rows: Ints, cycle: int) -> None:
        ledger, pace = self._ledger, self._pace
        lanes = [self._follow_boundary(rows[~self._sloped[rows]])] if cycle % 2 else []
        centre = self._centre(rows, cycle)
        menu = make_menu(self._terrain, self._training, rows, self._reach(rows), pace.depth, cycle)
        survey = take_survey(ledger, centre, menu, self._pull, ledger.share(0.35), pace.width)
        self._sloped[rows] |= _is_sloped(survey)
        sloped = self._sloped[rows]

        # Without a slope, the scouts are the better bet, and plans and pairs get what is left.
        lanes.append(self._scout(rows[~sloped & self._may_roam()[rows]], cycle))
        lanes.append(self._plan(survey))
        if ledger.scorer.cap > 1 and survey.tried.any():
            pairs = make_pairs(ledger, survey, self._kept(centre, cycle), pace.width)
            lanes.append(race(ledger, *pairs, ledger.share(0.15) * self._may_roam()))
        lanes.append(self._scout(rows[sloped & ~self._settled()[rows]], cycle))
        lanes.append(self._jitter(rows[self._may_roam()[rows]], cycle, 0.05))
        if cycle:
            lanes.append(self._swap(rows[self._may_roam()[rows]], cycle))
        self._tighten(rows, lanes, parts=64, share=0.6)

    def _may_roam(self) -> Bools:
        """Rows with an answer and few calls left do better to spend those on tightening it."""
        return ~self._ledger.solved | (self._ledger.left > _FEW_CALLS)

    def _follow_boundary(self, rows: Ints) -> Points:
        ledger = self._ledger
        rows = rows[ledger.solved[rows] & self._may_roam()[rows]]
        if not len(rows) or ledger.scorer.cap < 2:
            return ledger.start.take(rows[:0])
        survey = infer_survey(ledger, rows, self._reach(rows), ledger.share(0.6), self._pace.width)
        return self._plan(survey)

    def _plan(self, survey: Survey) -> Points:
        """Plans aim at the boundary, so try them as they are before the race scales them."""
        ledger = self._ledger
        rows, codes = make_plans(ledger, survey)
        ledger.ask(ledger.score(rows, codes), ledger.share(0.2), ledger.best.scores[rows])
        return race(ledger, rows, codes, ledger.share(0.1) * self._may_roam())

    def _finish(self) -> None:
        rows = np.arange(len(self._ledger.left))
        for turn in range(2):
            if self._ledger.task.overdue:
                return
            lanes = self._jitter(rows, self._pace.n_cycles + turn, 0.3)
            self._tighten(rows, [lanes], parts=4096 if turn else 512, share=1.0)

    def _settled(self) -> Bools:
        """The rows whose answer meets the floor too."""
        return np.asarray(self._ledger.best.scores[:, UNDER] == 0)

    def _squared_distances(self) -> Floats:
        best = self._ledger.best
        return np.asarray(self._terrain.row_squares(best.rows, best.codes).sum(axis=1))

    def _reach(self, rows: Ints) -> Floats:
        """How far one move can go and still be part of a better answer."""
        ledger = self._ledger
        squares = self._squared_distances()[rows]
        if ledger.task.objective.density is None:
            squares = np.maximum(squares, ledger.best.scores[rows, VALUE])
        else:  # a denser answer may lie further off; no bound is known
            spare = ledger.best.scores[rows, VALUE] - ledger.start.scores[rows, VALUE]
            squares = np.maximum(squares, spare) + 1 + 0.5 * squares
        reach = np.where(self._settled()[rows], np.sqrt(squares), np.inf)
        if (ball := ledger.scorer.ball) is not None:
            with np.errstate(over="ignore"):
                longest = np.float64(ball.radius) ** (1 / ball.p)
            reach = np.fmin(reach, longest * ledger.task.objective.costs.max())
        return reach

    def _centre(self, rows: Ints, cycle: int) -> Points:
        """By turns the base, and the answer so far or else the candidate nearest to one."""
        ledger = self._ledger
        centre = ledger.start.take(rows)
        if cycle % 2 == 0 and cycle and ledger.scorer.cap > 1:
            for source in (ledger.hope, ledger.best):
                at = np.flatnonzero(source.scores[rows, EXCESS] == 0)
                centre.put(at, source.take(rows[at]))
        return centre

    def _kept(self, centre: Points, cycle: int) -> Floats:
        """The centre with two changes undone, chosen at random, to make room for a new pair."""
        base = self._terrain.base[centre.rows]
        luck = np.random.default_rng([cycle, 3]).uniform(1, 2, base.shape[1])
        undone = np.argsort(-luck * differs(base, centre.codes), axis=1, kind="stable")[:, :2]
        kept = centre.codes.copy()
        np.put_along_axis(kept, undone, np.take_along_axis(base, undone, axis=1), axis=1)
        return kept

    def _scout(self, rows: Ints, cycle: int) -> Points:
        ledger, pace = self._ledger, self._pace
        if not len(rows):
            return ledger.start.take(rows)
        scouts = make_scouts(ledger, self._pull, rows, self._reach(rows), pace.width // 3, cycle)
        points = ledger.ask(ledger.score(*scouts), ledger.share(0.2))
        points = points.take(points.margins > 0)
        return points.take(places(points.rows) < pace.n_scouts)

    def _jitter(self, rows: Ints, seed: int, share: float) -> Points:
        ledger = self._ledger
        centre = ledger.best.take(rows[ledger.solved[rows] & (ledger.left[rows] > 0)])
        jitters = make_jitters(self._terrain, centre, self._pace.width // 8, seed)
        return race(ledger, *jitters, ledger.share(share))

    def _swap(self, rows: Ints, cycle: int) -> Points:
        ledger = self._ledger
        centre = ledger.best.take(rows[ledger.solved[rows]])
        n_changes = self._terrain.moved(centre.rows, centre.codes).sum(axis=1)
        centre = centre.take(n_changes <= _FEW_CHANGES)
        return race(
            ledger, *make_swaps(ledger, centre, self._pace.width, cycle), ledger.share(0.08)
        )

    def _tighten(self, rows: Ints, others: list[Points], parts: int, share: float) -> None:
        ledger, pace = self._ledger, self._pace
        lanes = Points.join(ledger.best.take(rows), ledger.lead.take(rows), *others)
        lanes = lanes.take((lanes.margins > 0) & (ledger.left[lanes.rows] > 0))
        if pace.fan == 2:  # too few calls to follow more than one
            lanes = lanes.take(places(lanes.rows) == 0)
        allowance = np.maximum(ledger.share(share), _FEW_CALLS // 2)
        tightener = Tightener(ledger, lanes, allowance, pace.fan)
        # On a slope, or with few calls, a legal lane gains most from a cut along its direction.
        aimed = (self._sloped | ~self._may_roam())[lanes.rows] & (lanes.scores[:, EXCESS] == 0)
        tightener.prune(~aimed, most_groups=pace.width // 6)
        # A narrow range can be hit only by a fine cut.
        narrow = isinstance(ledger.task.goal, Range) and pace.fan > 2
        tightener.shrink_together(pace.rounds(1 << 18 if narrow else parts))
        tightener.prune(aimed, most_groups=pace.width // 6)
        tightener.shrink_each(pace.rounds(parts), most=max(pace.width // (6 * pace.fan), 2))


def _is_sloped(survey: Survey) -> Bools:
    """Whether the margin takes more than the two values of a pure step function."""
    sizes = np.abs(survey.effects[GAIN])
    largest = sizes.max(axis=1, keepdims=True, initial=0)
    return np.asarray(((sizes > 0) & (sizes < 0.999 * largest)).any(axis=1))
