"""Columns of 0 and 1 that are one-hot, nested, equal or opposite."""

from __future__ import annotations

import re
from itertools import permutations

import numpy as np

from scfe._features.dummies import dummy_groups
from scfe._features.feature import Feature, Kind
from scfe._rows import slices
from scfe._suggest.chains import Order, chains, fits
from scfe._suggest.evidence import Evidence, log_chance_apart, log_threshold
from scfe._typing import Floats

_CHANCE_IN_FAMILY = 0.01
_BLOCK = 8192  # rows; float32 counts them exactly


def one_hot_groups(evidence: Evidence) -> list[list[int]]:
    """Those of `fit`'s groups whose columns hold 0 and 1."""
    feature_of = {feature.columns[0]: at for at, feature in enumerate(evidence.features)}
    flags = [column for column, at in feature_of.items() if _may_be_flag(evidence.features[at])]
    groups = dummy_groups(evidence.table, flags)
    return [[feature_of[column] for column in group] for group in groups]


def _may_be_flag(feature: Feature) -> bool:
    if feature.kind is Kind.NUMBER:
        return feature.low == 0 and feature.high in (0, 1)
    return len(feature.levels) <= 2 and set(feature.levels) <= {0, 1}


def flag_rules(evidence: Evidence, groups: list[list[int]]) -> tuple[list[str], list[list[int]]]:
    """The rules, and the groups that no formula can hold.

    A *literal* says that a flag is 1, or that it is 0. Each rule on two flags says that two
    literals are never both true, which is to say that each implies the other's opposite.
    """
    flags, names, n = evidence.flags, evidence.names, len(evidence.flags)
    together = _counts(evidence.columns[flags])
    opposite = np.roll(np.arange(2 * n), n)
    sizes = together + together[:, opposite]  # of the first literal, where both flags are known
    chance = log_chance_apart(sizes, sizes.T, sizes + sizes[opposite])
    apart = (together == 0) & (chance < log_threshold(2 * n * n))
    apart[np.arange(2 * n), opposite] = False
    # Where some of over_10, over_20, ... are nested, a rare one of them needs less evidence.
    stems = np.array([re.sub(r"[\d.]+", "0", names[at]) for at in flags], dtype=str)
    for stem in set(stems.tolist()):
        family = np.flatnonzero(stems == stem)
        block = np.ix_(family, family + n)
        if apart[block].any():
            is_unlikely = chance[block] < np.log(_CHANCE_IN_FAMILY / len(family) ** 2)
            apart[block] |= (together[block] == 0) & is_unlikely
    apart[np.arange(n), opposite[:n]] = False
    order = Order(2 * n)

    def state(first: int, second: int) -> None:
        order.add(first, opposite[second])
        order.add(second, opposite[first])

    def state_group(members: list[int]) -> None:
        for pair in permutations(members, 2):
            state(*pair)
        if len(members) == 2 and apart[members[0] + n, members[1] + n]:
            state(members[0] + n, members[1] + n)

    groups, place = list(groups), {at: literal for literal, at in enumerate(flags)}
    for group in groups:
        state_group([place[at] for at in group if at in place])
    links, rules = [], []
    pairs = np.argwhere(np.triu(apart)).tolist()
    # The tightest come first: those with the fewest rows in which neither literal is true.
    for a, b in sorted(pairs, key=lambda p: together[opposite[p[0]], opposite[p[1]]]):
        first, second = flags[a % n], flags[b % n]
        if order.implies(a, opposite[b]) or not fits([names[first], names[second]]):
            continue
        if b < n:
            members = [a, b]
            for other in np.flatnonzero(apart[a, :n] & apart[b, :n]).tolist():
                is_new = not any(order.implies(other, member + n) for member in members)
                if is_new and apart[other, members].all():
                    members.append(other)
            state_group(members)
            groups.append(sorted(flags[member] for member in members))
            continue
        state(a, b)
        if a >= n:
            rules.append(f"{names[first]} + {names[second]} >= 1")
        elif apart[opposite[a], opposite[b]]:
            state(opposite[a], opposite[b])
            rules.append(f"{names[first]} == {names[second]}")
        else:
            links.append((first, second))
    sums, unspelled = [], []
    for group in groups:
        if all(at in names for at in group) and fits([names[at] for at in group]):
            is_full = not (evidence.columns[group].sum(axis=0) == 0).any()
            sums.append(f"{' + '.join(names[at] for at in group)} {'==' if is_full else '<='} 1")
        else:
            unspelled.append(group)
    return [*sums, *chains(links, names), *rules], unspelled


def _counts(flags: Floats) -> Floats:
    """For each two literals, the rows in which both are true. Those for 1 come first."""
    together = np.zeros((2 * len(flags),) * 2)
    for rows in slices(flags.shape[1], _BLOCK):
        block = flags[:, rows]
        literals = np.vstack([block == 1, block == 0]).astype(np.float32)
        together += literals @ literals.T
    return together
