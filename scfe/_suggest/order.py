"""Amounts of which one is never above another."""

from __future__ import annotations

import numpy as np

from scfe._features.sentinels import likely_sentinels
from scfe._suggest.chains import Order, chains, fits
from scfe._suggest.evidence import Evidence, log_threshold
from scfe._typing import Floats

# The share of rows that would break the rule if its columns were shuffled. Under it, their ranges
# alone all but keep them in order.
_LEAST_OVERLAP = 0.05


def order_rules(evidence: Evidence, related: list[set[int]]) -> list[str]:
    """`related` has the features of each formula, whose order needs no rule."""
    amounts, sample = evidence.amounts, evidence.sample
    is_amount = np.isin(np.arange(len(sample)), amounts)
    without_codes = sample.copy()
    for at, values in likely_sentinels(sample.T, is_amount).items():
        without_codes[at, np.isin(sample[at], values)] = np.nan
    threshold, links = log_threshold(len(amounts) ** 2), []
    order, first_rows = Order(len(sample)), sample[amounts, :200]
    for low in amounts:
        for high in np.compress(~(sample[low, :200] > first_rows).any(axis=1), amounts).tolist():
            if low == high or (sample[low] > sample[high]).any():
                continue
            is_related = any({low, high} <= features for features in related)
            if not is_related and not _is_significant(without_codes[[low, high]], threshold):
                continue
            if (evidence.columns[low] > evidence.columns[high]).any():
                continue
            if is_related:
                order.add(low, high)
            else:
                links.append((float(np.nanmean(sample[high] - sample[low])), low, high))
    needed = []
    for _, low, high in sorted(links):
        if not order.implies(low, high) and fits([evidence.names[low], evidence.names[high]]):
            order.add(low, high)
            needed.append((low, high))
    return list(chains(needed, evidence.names))


def _is_significant(pair: Floats, threshold: float) -> bool:
    """Whether two columns overlap enough that their order is unlikely to be chance."""
    # Rows of two zeros are left out, or houses with no garage would suggest cars <= garage_area.
    low, high = np.sort(pair[:, ~np.isnan(pair).any(axis=0) & pair.any(axis=0)], axis=1)
    n_rows = len(low)
    under = np.searchsorted(high, low)
    if not n_rows or under.mean() < _LEAST_OVERLAP * n_rows:
        return False
    # The exact chance that a shuffle keeps the order: from the top, each low takes a high enough
    # partner among those left. Rows of two zeros count here, since leaving them out skews it.
    low, high = np.sort(pair[:, ~np.isnan(pair).any(axis=0)], axis=1)
    left = np.arange(1, len(low) + 1)
    return bool(np.log1p(-np.searchsorted(high, low) / left).sum() < threshold)
