"""Choosing actions on a sample of the refused rows.

The candidates are rows' own answers, as they are and lengthened. A greedy cover picks among them,
and a local search then gives each pick in turn the best of its variants.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from scfe._actions.trials import Trials, applied, own_actions
from scfe._problem.task import Task
from scfe._rules.intervals import short
from scfe._rules.rules import Rules
from scfe._typing import Floats

_LENGTHS = 1.0, 1.6  # of a row's own move, since an action has to serve rows that need more
_FURTHER_LENGTHS = 2.5, 6.0  # of the longest moves, for the rows that need most
_LONGEST_MOVES = 8
_FACTORS = 0.6, 0.85, 1.15, 1.6  # on one move of an action, or on all
_ROUNDS = 4  # of the local search
_LEAST_GAIN = 1e-3  # as a share of the mean cost, for another round
_DIGITS = 2  # significant ones, of a move
# A row that no action helps costs this many times the dearest help, so coverage comes first.
_PRICE_OF_A_MISS = 2.0


def choose(trials: Trials, old: Floats, new: Floats, n: int) -> Floats:
    """Up to `n` actions, of which each adds most to those before it. `new` answers `old`."""
    rules = trials.task.rules
    own = own_actions(rules, old, new)
    longest = own[np.argsort(-trials.task.objective.squared_distance(old, new))[:_LONGEST_MOVES]]
    lengthened = [_scaled(rules, own, length) for length in _LENGTHS]
    lengthened += [_scaled(rules, longest, length) for length in _FURTHER_LENGTHS]
    candidates = _distinct(np.concatenate(lengthened))
    unlimited = np.full(len(trials.task), np.inf)
    costs = np.array([trials.costs(action, unlimited) for action in candidates])
    if not np.isfinite(costs).any():
        return candidates[:0]
    miss = _PRICE_OF_A_MISS * costs[np.isfinite(costs)].max()
    costs = np.minimum(costs, miss)

    picks = _greedy(costs, n, miss)
    actions, paid = candidates[picks], costs[picks]
    most_changes = int((~np.isnan(own)).sum(axis=1).max())
    for _ in range(_ROUNDS):
        before = paid.min(axis=0).mean()
        for at in range(len(actions)):
            rest = np.delete(paid, at, axis=0).min(axis=0, initial=miss)
            swapped = np.minimum(costs, rest).mean(axis=1).argmin()
            best = np.minimum(paid[at], rest).mean()
            for action in [candidates[swapped], *_variants(rules, actions, at, most_changes)]:
                mean = np.minimum(trials.costs(action, rest), rest).mean()
                if mean < best:
                    best, actions[at] = mean, action
            paid[at] = np.minimum(trials.costs(actions[at], unlimited), miss)
        if paid.min(axis=0).mean() > (1 - _LEAST_GAIN) * before:
            break
    for action in actions:
        _trim(trials.task, action)
    return actions[_greedy(paid, n, miss)]


def _trim(task: Task, action: Floats) -> None:
    """Shorten each move that no row makes in full, so that the action reads as it works."""
    numbers = np.flatnonzero(task.rules.embedding.is_number & ~np.isnan(action))
    moves = np.nan_to_num(applied(task, action) - task.codes)[:, numbers]
    made = np.full(len(action), np.nan)
    made[numbers] = np.where(moves.any(axis=0), np.abs(moves).max(axis=0), np.nan)
    sizes = np.minimum(_scaled(task.rules, made, 1), np.abs(action))[numbers]
    action[numbers] = np.copysign(sizes, action[numbers])


def _greedy(costs: Floats, n: int, miss: float) -> list[int]:
    """Up to `n` rows of `costs`, for as long as one more lowers the mean of the least."""
    picks: list[int] = []
    least = np.full(costs.shape[1], miss)
    while len(picks) < n:
        gains = np.maximum(least - costs, 0).sum(axis=1)
        if not gains.any():
            break
        picks.append(int(gains.argmax()))
        least = np.minimum(least, costs[picks[-1]])
    return picks


def _variants(rules: Rules, actions: Floats, at: int, most_changes: int) -> Floats:
    """An action with moves that are longer, shorter, dropped, or taken from the others."""
    action = actions[at]
    features = np.flatnonzero(~np.isnan(action)).tolist()

    def with_entry(base: Floats, feature: int, value: float) -> Floats:
        variant = base.copy()
        variant[feature] = value
        return variant

    def variants() -> Iterator[Floats]:
        for factor in _FACTORS:
            scaled = _scaled(rules, action, factor)
            yield scaled
            yield from (with_entry(action, feature, scaled[feature]) for feature in features)
        shorter = [with_entry(action, feature, np.nan) for feature in features]
        yield from shorter
        for feature in np.flatnonzero(np.isnan(action) & ~np.isnan(actions).all(axis=0)).tolist():
            value = actions[~np.isnan(actions[:, feature]), feature][0]
            bases = [action] if len(features) < most_changes else shorter
            yield from (with_entry(base, feature, value) for base in bases)

    return _distinct(np.array(list(variants())))


def _scaled(rules: Rules, actions: Floats, factor: float) -> Floats:
    """With each move times `factor`, and rounded up to a few digits and to whole steps."""
    is_move = rules.embedding.is_number & ~np.isnan(actions)
    sizes = np.where(is_move, np.abs(factor * actions), 1.0)
    for step in 10 ** (np.floor(np.log10(sizes)) + 1 - _DIGITS), rules.readable_domain.step:
        unit = np.where(step > 0, step, sizes)
        sizes = short(np.ceil(short(sizes / unit)) * unit)
    return np.where(is_move, np.copysign(sizes, actions), actions)


def _distinct(actions: Floats) -> Floats:
    """Without repeats, or any that does nothing."""
    actions = actions[~np.isnan(actions).all(axis=1)]
    _, first = np.unique(np.nan_to_num(actions, nan=np.inf), axis=0, return_index=True)
    return actions[np.sort(first)]
