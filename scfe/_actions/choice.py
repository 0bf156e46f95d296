"""Choosing actions on a sample of the refused rows.

The candidates are rows' own answers, as they are and lengthened. A greedy cover picks among them.
Each round of a local search then adds the answers of rows that are still not helped, and gives each
pick in turn the best of its variants, or of the candidates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import permutations

import numpy as np

from scfe._actions.trials import Trials, applied
from scfe._cells import short
from scfe._problem.task import Task
from scfe._rules.rules import Rules
from scfe._typing import Floats, Ints

_FIRST_ROWS, _FIRST_ROWS_FOR_AN_ACTION = 48, 8  # whose answers are the first candidates
_LENGTHS = 1.0, 1.6  # of a row's own move, since an action has to serve rows that need more
_MISSED_ROWS = 12  # that a round explains
_LENGTHS_FOR_MISSED = 1.5, 3.0, 8.0  # longer, since missed rows need most
_FACTORS = (0.6, 0.85, 1.15, 1.6), (0.8, 0.92, 1.06, 1.25)  # on moves: coarse, and then fine
_TRADED_MOVES = 4  # of an action at most, since their pairs are tried
_ROUNDS = 5  # with each set of factors
_LEAST_GAIN = 1e-3  # as a share of the mean cost, for another round
_DIGITS = 2  # significant ones, of a move
# A row that no action helps costs this many times the dearest help, so coverage comes first.
_PRICE_OF_A_MISS = 2.0


def choose(trials: Trials, solve: Callable[[Ints], Floats], n: int) -> Floats:
    """Up to `n` actions, of which each adds most to those before it.

    `solve` takes the positions of rows, and gives the own actions of those that have an answer.
    """
    search = _LocalSearch(trials, solve)
    size = _FIRST_ROWS + _FIRST_ROWS_FOR_AN_ACTION * n
    # Where few rows have recourse, it takes more of them to find as many answers.
    answers, unlimited = 0, np.full(len(trials.task), np.inf)
    while 2 * answers < size and search.is_unexplained.any():
        answers += search.explain(np.flatnonzero(search.is_unexplained)[:size], _LENGTHS, unlimited)
    actions, paid = search.filled_up(search.candidates[:0], search.costs[:0], n)
    if not len(actions):
        return actions

    for factors in _FACTORS:
        for _ in range(_ROUNDS):
            before = paid.min(axis=0)
            missed = np.flatnonzero(np.isinf(before) & search.is_unexplained)[:_MISSED_ROWS]
            # A candidate displaces one action at most, so it must beat a row's second choice.
            second = np.sort(np.vstack([paid, unlimited]), axis=0)[1]
            search.explain(missed, _LENGTHS_FOR_MISSED, second)
            actions, paid = search.filled_up(actions, paid, n)
            for at in range(len(actions)):
                rest = np.delete(paid, at, axis=0).min(axis=0, initial=search.miss)
                actions[at] = search.best_in_place_of(actions, at, rest, factors)
                paid[at] = trials.costs(actions[at], unlimited)
            after = paid.min(axis=0, initial=search.miss)
            if after.mean() > (1 - _LEAST_GAIN) * np.minimum(before, search.miss).mean():
                break
    for action in actions:
        _trim(trials.task, action)
    return actions[_greedy(paid, n, np.full(len(trials.task), search.miss))]


class _LocalSearch:
    """The candidates so far, with what each costs each row."""

    def __init__(self, trials: Trials, solve: Callable[[Ints], Floats]) -> None:
        self._trials, self._solve, self._rules = trials, solve, trials.task.rules
        rows, features = trials.task.codes.shape
        self.is_unexplained = np.ones(rows, dtype=bool)
        self.candidates, self.costs = np.empty((0, features)), np.empty((0, rows))
        self.miss = 0.0
        self._most_changes = 0

    def explain(self, rows: Ints, lengths: tuple[float, ...], limits: Floats) -> int:
        """Make candidates of these rows' answers, and say how many had one."""
        if not len(rows):
            return 0
        self.is_unexplained[rows] = False
        own = self._solve(rows)
        new = _distinct(np.concatenate([_scaled(self._rules, own, length) for length in lengths]))
        self.candidates = np.vstack([self.candidates, new])
        self.costs = np.vstack([self.costs, *(self._trials.costs(one, limits) for one in new)])
        self.miss = _PRICE_OF_A_MISS * self.costs[np.isfinite(self.costs)].max(initial=0)
        self._most_changes = (~np.isnan(own)).sum(axis=1).max(initial=self._most_changes)
        return len(own)

    def filled_up(self, actions: Floats, paid: Floats, n: int) -> tuple[Floats, Floats]:
        """With the candidates that add most, up to `n` in all, and what each costs each row."""
        picks = _greedy(self.costs, n - len(actions), paid.min(axis=0, initial=self.miss))
        return np.vstack([actions, self.candidates[picks]]), np.vstack([paid, self.costs[picks]])

    def best_in_place_of(
        self, actions: Floats, at: int, rest: Floats, factors: tuple[float, ...]
    ) -> Floats:
        """An action itself, a candidate or a variant. `rest` is what rows pay without it."""
        candidate = self.candidates[np.minimum(self.costs, rest).mean(axis=1).argmin()]
        variants = _variants(self._rules, actions, at, self._most_changes, factors)
        rivals = _distinct(np.vstack([actions[at], candidate, variants]))
        means = [np.minimum(self._trials.costs(rival, rest), rest).mean() for rival in rivals]
        best: Floats = rivals[np.argmin(means)]
        return best


def _trim(task: Task, action: Floats) -> None:
    """Shorten each move that no row makes in full, so that the action reads as it works."""
    numbers = np.flatnonzero(task.rules.embedding.is_number & ~np.isnan(action))
    moves = np.nan_to_num(applied(task, action) - task.codes)[:, numbers]
    made = np.full(len(action), np.nan)
    made[numbers] = np.where(moves.any(axis=0), np.abs(moves).max(axis=0), np.nan)
    sizes = np.minimum(_scaled(task.rules, made, 1), np.abs(action))[numbers]
    action[numbers] = np.copysign(sizes, action[numbers])


def _greedy(costs: Floats, n: int, least: Floats) -> list[int]:
    """Up to `n` rows of `costs`, for as long as one more lowers the `least` that rows pay."""
    picks: list[int] = []
    while len(picks) < n:
        gains = np.maximum(least - costs, 0).sum(axis=1)
        if not gains.any():
            break
        picks.append(int(gains.argmax()))
        least = np.minimum(least, costs[picks[-1]])
    return picks


def _variants(
    rules: Rules, actions: Floats, at: int, most_changes: int, factors: tuple[float, ...]
) -> Floats:
    """An action with moves that are longer, shorter, traded, dropped, or taken from the others."""
    action = actions[at]
    features = np.flatnonzero(~np.isnan(action)).tolist()

    def with_entry(base: Floats, feature: int, value: float) -> Floats:
        variant = base.copy()
        variant[feature] = value
        return variant

    def variants() -> Iterator[Floats]:
        scaled = [_scaled(rules, action, factor) for factor in factors]
        for moves in scaled:
            yield moves
            yield from (with_entry(action, feature, moves[feature]) for feature in features)
        for shrinks, grows in permutations(features[:_TRADED_MOVES], 2):
            for less, more in (scaled[0], scaled[-1]), (scaled[1], scaled[-2]):
                yield with_entry(with_entry(action, shrinks, less[shrinks]), grows, more[grows])
        shorter = [with_entry(action, feature, np.nan) for feature in features]
        yield from shorter
        for feature in np.flatnonzero(np.isnan(action) & ~np.isnan(actions).all(axis=0)).tolist():
            value = actions[~np.isnan(actions[:, feature]), feature][0]
            bases = [action] if len(features) < most_changes else shorter
            yield from (with_entry(base, feature, value) for base in bases)

    return _distinct(np.array(list(variants())))


def _scaled(rules: Rules, actions: Floats, factor: float) -> Floats:
    """With each move times `factor`, and rounded onwards to a few digits and to whole steps."""
    onwards = np.ceil if factor >= 1 else np.floor
    is_move = rules.embedding.is_number & ~np.isnan(actions)
    sizes = np.where(is_move, np.abs(factor * actions), 1.0)
    for step in 10 ** (np.floor(np.log10(sizes)) + 1 - _DIGITS), rules.readable_domain.step:
        unit = np.where(step > 0, step, sizes)
        sizes = short(np.maximum(onwards(short(sizes / unit)), 1) * unit)
    return np.where(is_move, np.copysign(sizes, actions), actions)


def _distinct(actions: Floats) -> Floats:
    """Without repeats, or any that does nothing."""
    actions = actions[~np.isnan(actions).all(axis=1)]
    _, first = np.unique(np.nan_to_num(actions, nan=np.inf), axis=0, return_index=True)
    return actions[np.sort(first)]
