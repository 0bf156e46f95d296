"""Each group's counts and costs, and how they compare with the reference group's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._audit.groups import Groups
from scfe._results.record import STATUSES, Record, Termination
from scfe._typing import Bools, Floats

LEAST_REFUSED = 30  # a group with fewer is "small"
_RESAMPLES, _TAIL = 2000, 0.025
_QUANTILES = {"median": 0.5, "p90": 0.9}


class Statistics:
    def __init__(self, record: Record, groups: Groups, seed: int) -> None:
        refused = np.asarray(record.termination != Termination.ALREADY)
        self.record, self.refused = record, refused

        def count(mask: Bools) -> NDArray[np.int64]:
            return np.bincount(groups.of_rows[mask], minlength=len(groups))

        is_proved = refused & (record.status_codes == STATUSES.index("infeasible"))
        size, found, proved = count(refused), count(refused & record.valid), count(is_proved)
        rows = np.bincount(groups.of_rows)
        self.reference = groups.reference
        costs = np.where(record.valid, record.figures["distance"], np.inf)[refused]
        order = np.lexsort((costs, groups.of_rows[refused]))
        # Each group's, in rising order. A row without an answer stays in, at infinity.
        self.costs = np.split(costs[order], np.cumsum(size)[:-1])

        with np.errstate(invalid="ignore"):
            shares = {
                "no_recourse_proved": proved / size,
                "no_recourse_possible": (size - found) / size,
            }
        quantiles = {
            f"{name}_cost": np.array([_quantile(costs, share) for costs in self.costs])
            for name, share in _QUANTILES.items()
        }
        among_found = [_quantile(c[:n], 0.5) for c, n in zip(self.costs, found, strict=True)]
        self.columns: dict[str, NDArray[Any]] = {
            "rows": rows,
            "refused": size,
            "found": found,
            "infeasible": proved,
            "not_found": size - found - proved,
            "refusal_rate": size / rows,
            **shares,
            **quantiles,
            "median_cost_found": np.array(among_found),
        }
        random = np.random.default_rng(seed)
        self._compare_shares(random)
        for name in _QUANTILES:
            self._compare_costs(name, random)
        self._compare_refusals(random)
        self.columns["small"] = size < LEAST_REFUSED

    def _compare_refusals(self, random: np.random.Generator) -> None:
        """Rates are drawn from Jeffreys' posterior, which allows for error at 0% and 100% too."""
        rows, refused, rates = (self.columns[c] for c in ("rows", "refused", "refusal_rate"))
        drawn = random.beta(refused + 0.5, rows - refused + 0.5, (_RESAMPLES, len(rows))).T
        ratios = drawn / drawn[self.reference]
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = rates / rates[self.reference]
        lows = np.where(ratio[:, None] == 0, 0, ratios)
        highs = np.where(ratio[:, None] == np.inf, np.inf, ratios)
        self._add("refusal_ratio", ratio, lows, highs)

    def _compare_shares(self, random: np.random.Generator) -> None:
        """The interval holds whichever of the rows that were not found have recourse."""
        counts = np.column_stack([self.columns[c] for c in ("infeasible", "not_found", "found")])
        shares = np.full((len(counts), _RESAMPLES, 2), np.nan)  # proved, and possible
        size = self.columns["refused"]
        for at in np.flatnonzero(size):
            drawn = random.multinomial(size[at], counts[at] / size[at], _RESAMPLES)
            shares[at] = np.cumsum(drawn[:, :2], axis=1) / size[at]
        gaps = shares - shares[self.reference, :, ::-1]
        possible = self.columns["no_recourse_possible"]
        self._add(
            "no_recourse_gap", possible - possible[self.reference], gaps[..., 0], gaps[..., 1]
        )

    def _compare_costs(self, name: str, random: np.random.Generator) -> None:
        drawn = np.array([_resampled(costs, _QUANTILES[name], random) for costs in self.costs])
        own = self.columns[f"{name}_cost"]
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio, ratios = own / own[self.reference], drawn / drawn[self.reference]
        # Where both are infinite, the ratio could be anything.
        is_open = np.isinf(drawn) & np.isinf(drawn[self.reference])
        ends = (np.where(is_open, end, ratios) for end in (0, np.inf))
        self._add(f"{name}_ratio", ratio, *ends)

    def _add(self, name: str, figure: Floats, lows: Floats, highs: Floats) -> None:
        cut = int(_TAIL * _RESAMPLES)
        low, high = np.sort(lows, axis=1)[:, cut].copy(), np.sort(highs, axis=1)[:, -1 - cut].copy()
        low[self.reference] = high[self.reference] = figure[self.reference]
        self.columns |= {name: figure, f"{name}_low": low, f"{name}_high": high}


def _rank(size: int, share: float) -> int:
    return math.ceil(round(share * size, 9))


def _quantile(rising: Floats, share: float) -> float:
    """The least cost at which this share get through. It is never a blend with infinity."""
    return float(rising[_rank(len(rising), share) - 1]) if len(rising) else math.nan


def _resampled(rising: Floats, share: float, random: np.random.Generator) -> Floats:
    """The quantile of each bootstrap sample, without drawing the samples.

    The r-th least of n uniform numbers follows Beta(r, n + 1 − r), and picks the r-th least row.
    """
    size = len(rising)
    if not size:
        return np.full(_RESAMPLES, np.nan)
    rank = _rank(size, share)
    places = (size * random.beta(rank, size + 1 - rank, _RESAMPLES)).astype(np.intp)
    return rising[np.minimum(places, size - 1)]
