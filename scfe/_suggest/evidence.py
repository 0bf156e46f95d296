"""The table that suggestions come from, and how unlikely a pattern in it must be."""

from __future__ import annotations

import keyword
import math
from typing import Any

import numpy as np
from scipy.special import gammaln

from scfe._features.feature import Feature, Kind
from scfe._features.space import FeatureSpace
from scfe._limits import MAX_FORMULA_DEPTH
from scfe._tables.table import Table
from scfe._typing import Floats

MOST_TERMS = MAX_FORMULA_DEPTH - 10  # of one sum, which leaves room for what is around it
_SAMPLE = 4000
_FALSE_ALARMS = 1e-4  # the share of tables of independent columns that show a kind of pattern


class Evidence:
    """Codes by feature: `sample` to screen with, and `columns` to verify on."""

    def __init__(self, table: Table, space: FeatureSpace, codes: Floats) -> None:
        self.table, self.space, self.features = table, space, space.features
        self.columns = codes.T  # few are read whole, which takes less time than a copy
        rows = np.arange(len(table))
        if len(table) > _SAMPLE:
            rows = np.random.default_rng(0).choice(len(table), _SAMPLE, replace=False)
        self.sample_rows = codes[rows]
        self.sample = np.ascontiguousarray(self.sample_rows.T)
        spellings = map(spelled, self.features)
        self.names = {at: name for at, name in enumerate(spellings) if name is not None}
        self.varying = [
            at for at, f in enumerate(self.features) if f.low < f.high and space.is_named_once(at)
        ]
        # The features that a formula can compute with: those of only 0 and 1, and the others.
        usable = [at for at in self.varying if at in self.names]
        self.flags = [at for at in usable if _is_flag(self.features[at], self.columns[at])]
        numbers = (at for at in usable if self.features[at].kind is Kind.NUMBER)
        self.amounts = [at for at in numbers if at not in self.flags]


def spelled(feature: Feature) -> str | None:
    """Its name in a formula, or None if a formula cannot name it."""
    name = feature.name
    if type(name) is int and 0 <= name < 10**9:
        return f"x{name}"
    if not isinstance(name, str) or not name or "`" in name or not name.isprintable():
        return None
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _is_flag(feature: Feature, codes: Floats) -> bool:
    if feature.kind is not Kind.NUMBER:
        return feature.levels == (0, 1)
    return feature.low == 0 and feature.high == 1 and not ((codes > 0) & (codes < 1)).any()


def log_threshold(n_tests: int) -> float:
    """The log of the chance under which one of so many patterns counts."""
    return math.log(_FALSE_ALARMS / max(n_tests, 1))


def log_chance_apart(first: Any, second: Any, n_rows: Any) -> Floats:
    """That independent sets of rows, of these sizes, have no row in common."""
    rest = np.maximum(n_rows - first - second, 0)
    ways = gammaln(n_rows - first + 1) + gammaln(n_rows - second + 1)
    return np.asarray(ways - gammaln(n_rows + 1) - gammaln(rest + 1))
