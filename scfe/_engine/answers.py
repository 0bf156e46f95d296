"""The answers that leave the loop, and the tables in which the model confirmed them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._results.record import LAST_VALID, Figures, Termination, blank_figures, blank_ranges
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

RANKED_CHANGES = 8  # of one answer. A sentence spells out no more
NO_TABLE = -1


class Answers(NamedTuple):
    """For each row, an answer that the model has confirmed, or why there is none."""

    codes: Floats  # the row's own where it has no answer
    termination: Ints
    figures: Figures
    place: Ints  # in `ConfirmedRows`
    importance: Floats  # for its first few changes: how far the margin falls if that one is undone
    ranges: Floats | None  # (rows, features, as `Record.ranges`), if they are asked for

    @classmethod
    def none(cls, codes: Floats, termination: Termination, has_ranges: bool) -> Answers:
        n = len(codes)
        return cls(
            codes.copy(),
            np.full(n, termination, np.int8),
            blank_figures(n),
            np.full(n, NO_TABLE),
            np.full((n, RANKED_CHANGES), np.nan),
            blank_ranges(*codes.shape) if has_ranges else None,
        )

    @property
    def valid(self) -> Bools:
        return self.termination <= int(LAST_VALID)


class ConfirmedRows:
    """The very tables that the model judged, since those are what the user gets back."""

    def __init__(self) -> None:
        self._tables: list[Table] = []
        self._starts = [0]  # the place of each table's first row, and then the count of rows

    def add(self, table: Table) -> Ints:
        """Keep a table, and return its rows' places."""
        first = self._starts[-1]
        self._tables.append(table)
        self._starts.append(first + len(table))
        return np.arange(first, first + len(table))

    def of(self, answers: Answers) -> list[tuple[Ints, Table]]:
        """The answers in parts: some rows' positions, and their table."""
        rows = (answers.place != NO_TABLE).nonzero()[0]
        if len(self._tables) == 1 and len(rows) == self._starts[1]:
            return [(rows, self._tables[0])]
        places = answers.place[rows]
        parts: list[tuple[Ints, Table]] = []
        for at, members in groups_of(np.searchsorted(self._starts, places, side="right") - 1):
            table, picks = self._tables[at], places[members] - self._starts[at]
            parts.append((rows[members], table if len(picks) == len(table) else table.take(picks)))
        return parts
