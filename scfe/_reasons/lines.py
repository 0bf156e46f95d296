"""The lines of `reasons`, and their table in the user's own values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from scfe._features.feature import Feature, Kind
from scfe._features.space import FeatureSpace
from scfe._results.frames import labels, long_table, pick
from scfe._results.record import values_of
from scfe._tables.storage import missing_cells, objects
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

KINDS = ["high", "low", "level", "missing", "policy"]
HIGH, LOW, LEVEL, MISSING, POLICY = range(len(KINDS))
NO_FEATURE: Final = -1


class Lines(NamedTuple):
    """Rows, reasons, kinds and features are positions, and `typical` is a code."""

    row: Ints
    reason: Ints
    shortfall: Floats
    actionable: Bools
    responsiveness: Floats
    kind: Ints
    feature: Ints  # whose value the line shows, if the reason has just one
    typical: Floats

    @classmethod
    def of(cls, rows: Ints, reasons: Ints, shortfalls: Floats, kind: int = LEVEL) -> Lines:
        """With the other fields yet to be filled in."""
        n = len(rows)
        unknown = np.full(n, NO_FEATURE), np.full(n, np.nan)
        return cls(
            rows, reasons, shortfalls, np.zeros(n, bool), np.zeros(n), np.full(n, kind), *unknown
        )


class Typical:
    """The reference rows' median of each number, and their commonest level of any other feature."""

    def __init__(self, space: FeatureSpace, reference: Table) -> None:
        self._embedding, codes = space.embedding, space.encode(reference)
        self.codes, self._means = np.full((2, codes.shape[1]), np.nan)
        for at, column in enumerate(codes.T):
            known = column[~np.isnan(column)]
            if len(known) and space.embedding.is_number[at]:
                self.codes[at], self._means[at] = np.median(known), known.mean()
            elif (known >= 0).any():
                self.codes[at] = np.bincount(known[known >= 0].astype(np.intp)).argmax()

    def kinds(self, codes: Floats, features: Sequence[int]) -> Ints:
        """How each row stands out, by the one of these features in which it does so most."""
        own, typical = codes[:, features], self.codes[list(features)]
        is_number = self._embedding.is_number[list(features)]
        # At the median itself, the mean shows on which side the other reference rows lie.
        centres = np.where(own == typical, self._means[list(features)], typical)
        kinds = np.select([np.isnan(own), ~is_number, own > centres], [MISSING, LEVEL, HIGH], LOW)
        sizes = np.abs(own - typical) / self._embedding.scale[list(features)]
        sizes = np.where(np.isnan(own), np.inf, np.where(is_number, sizes, own != typical))
        return np.asarray(kinds[np.arange(len(own)), np.nan_to_num(sizes).argmax(axis=1)])


def lines_table(
    lines: Lines, table: Table, features: Sequence[Feature], names: Sequence[Hashable]
) -> Any:
    """`lines` are sorted by row, and `features` have their columns' positions in `table`."""
    are_numbers = all(feature.kind is Kind.NUMBER for feature in features)
    blank = np.nan if are_numbers else None
    value, typical = np.full((2, len(lines.row)), blank)
    kinds = lines.kind.copy()
    for position, at in groups_of(lines.feature):
        if position == NO_FEATURE:
            continue
        feature, codes = features[position], lines.typical[at]
        cells, has_typical = values_of(table, feature)[lines.row[at]], ~np.isnan(codes)
        is_present = ~missing_cells(cells)
        value[at[is_present]] = cells[is_present]
        if feature.kind is Kind.NUMBER:
            typical[at[has_typical]] = codes[has_typical]
        else:
            typical[at[has_typical]] = objects(feature.levels)[codes[has_typical].astype(np.intp)]
            kinds[at[is_present & (kinds[at] == MISSING)]] = LEVEL  # one that `ordinal` lacks
    columns = {
        "row": lines.row,
        "rank": np.arange(len(lines.row)) - lines.row.searchsorted(lines.row) + 1,
        "reason": pick(labels(names), lines.reason),
        "shortfall": lines.shortfall,
        "actionable": lines.actionable,
        "responsiveness": lines.responsiveness,
        "value": value,
        "typical": typical,
        "kind": pick(KINDS, kinds),
    }
    return long_table(table.native, lines.row, columns)
