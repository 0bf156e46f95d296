"""Features that others determine: sums and ratios, a level's number, and bands of a number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from scfe._features.feature import Feature, Kind
from scfe._limits import FEW_LEVELS
from scfe._rows import evenly_spaced
from scfe._suggest.arithmetic import derived_columns
from scfe._suggest.evidence import Evidence, log_threshold
from scfe._suggest.levels import linked_levels
from scfe._typing import Floats

_SCREENED_ROWS = 256


class Link(NamedTuple):
    """`follower` is determined by the other `features`. With neither text, it is a combination."""

    features: tuple[int, ...]
    follower: int | None = None
    formula: str | None = None  # that gives the follower
    rules: tuple[str, ...] = ()  # that keep the features together, if it does not follow by itself


def find_links(evidence: Evidence) -> list[Link]:
    links = []
    for at, derived in sorted(derived_columns(evidence).items()):
        rule = f"{evidence.names[at]} == {derived.text}"
        is_blank = np.isnan(evidence.columns[[at, *derived.inputs]])
        # A derived cell that is missing for reasons of its own would hold its inputs still.
        follows = not (is_blank[0] & ~is_blank[1:].any(axis=0)).any()
        links.append(Link((*derived.inputs, at), at, derived.text if follows else None, (rule,)))
    related = [set(link.features) for link in links]
    for pair in linked_levels(evidence, related, exclusions=False):
        links.append(Link(pair))
    return links + list(_bands(evidence, [set(link.features) for link in links]))


def _bands(evidence: Evidence, related: list[set[int]]) -> Iterator[Link]:
    """A feature of few values, each of which goes with one stretch of a number."""
    screened = evidence.sample[:, evenly_spaced(evidence.sample.shape[1], _SCREENED_ROWS)]
    counts = {at: len(_present(screened[at])) for at in evidence.varying if at in evidence.names}
    bands = [at for at, count in counts.items() if 2 <= count <= FEW_LEVELS]
    numbers = [at for at in counts if evidence.features[at].kind is Kind.NUMBER]
    n_values = np.array([counts[at] for at in bands])
    for number in numbers if bands else ():
        order = np.argsort(screened[number])[: np.count_nonzero(~np.isnan(screened[number]))]
        # Along the number, a band changes once for each further value.
        n_switches = (np.abs(np.diff(screened[bands][:, order], axis=1)) > 0).sum(axis=1)
        for band in np.array(bands)[n_switches < n_values].tolist():
            if band == number or any({band, number} <= features for features in related):
                continue
            rules = _band_rules(evidence, band, number, len(bands) * len(numbers))
            if rules:
                related = [*related, {band, number}]
                yield Link((number, band), band, rules=rules)


def _present(column: Floats) -> Floats:
    return np.unique(column[~np.isnan(column)])


def _band_rules(evidence: Evidence, band: int, number: int, n_pairs: int) -> tuple[str, ...]:
    """None unless the stretches are apart in every row, and unlikely to be so by chance."""
    pair = evidence.columns[[band, number]]
    cells, amounts = pair[:, ~np.isnan(pair).any(axis=0)]
    codes, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if not 2 <= len(codes) <= FEW_LEVELS:
        return ()
    low, high = np.full(len(codes), np.inf), np.full(len(codes), -np.inf)
    np.minimum.at(low, places, amounts)
    np.maximum.at(high, places, amounts)
    order = np.argsort(low)
    chance = gammaln(len(codes) + 1) + gammaln(counts + 1).sum() - gammaln(len(cells) + 1)
    if (high[order[:-1]] >= low[order[1:]]).any() or chance >= log_threshold(n_pairs):
        return ()
    rules = []
    for rank, at in enumerate(order.tolist()):
        level = _literal(evidence.features[band], codes[at])
        if level is None:
            return ()
        lower = f"{_number(low[at])} <= " if rank > 0 else ""
        upper = f" <= {_number(high[at])}" if rank < len(order) - 1 else ""
        rules.append(
            f"if {evidence.names[band]} == {level}: {lower}{evidence.names[number]}{upper}"
        )
    return tuple(rules)


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _literal(feature: Feature, code: float) -> str | None:
    """A value as a formula spells it, or None if it cannot."""
    level = float(code) if feature.kind is Kind.NUMBER else feature.levels[int(code)]
    if isinstance(level, str):
        return repr(level)
    return _number(level) if isinstance(level, int | float) else None
