"""What `explain` returns: the answers for a batch of rows, and for one row."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsIndex, overload

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import NDArray

from scfe._results.frames import changes_table, flat_table, is_misaligned, ranges_table
from scfe._results.letter import Wording
from scfe._results.plain_data import row_as_dict
from scfe._results.privacy import without_other_rows
from scfe._results.record import LAST_VALID, STATUSES, Record, Termination
from scfe._results.sentences import headline, sentences
from scfe._results.storage import from_text, to_text
from scfe._results.summary import Summary
from scfe._results.wording import counted, html_table, short_number, unquoted
from scfe._storage.files import text_or_file
from scfe._tables.names import plain
from scfe._typing import Bools, Floats, Ints

_ROWS_SHOWN = 10


def _figure_of_row(name: str) -> Any:
    return property(lambda row: float(row._batch.figures[name][row._position]))


def _figure_of_batch(name: str) -> Any:
    return property(lambda batch: _read_only(batch._record.figures[name]))


class Explanation:
    """One row of `Explanations`, as `result[i]` gives it. Print it to read the advice.

    Attributes
    ----------
    counterfactuals, factuals
        A frame or sparse matrix of one row, or for an array its row `X[i]`.
    status, valid, optimal, lower_bound, target, n_changes, distance, plausibility
        This row's entry in the member of `Explanations`, as are `probability` and `prediction`.
    alternatives : list of Explanation
        This row's further answers.
    """

    probability: float = _figure_of_row("probability")
    prediction: float = _figure_of_row("prediction")
    distance: float = _figure_of_row("distance")
    plausibility: float = _figure_of_row("plausibility")

    def __init__(self, batches: tuple[Record, ...], position: int, row: int | None = None) -> None:
        # Copying one row out of the tables is slow, so `_record` does it only when it is needed.
        self._batch, self._further = batches[0], batches[1:]
        self._position = position
        self._row = position if row is None else row  # its position among the explained rows

    def __reduce__(self) -> tuple[Any, ...]:
        own = [batch.take(np.array([self._position])) for batch in (self._batch, *self._further)]
        return Explanation, (without_other_rows(own), 0, self._row)

    @cached_property
    def _record(self) -> Record:
        return self._batch.take(np.array([self._position]))

    @property
    def counterfactuals(self) -> Any:
        return _single(self._record.counterfactuals.native)

    @property
    def factuals(self) -> Any:
        return _single(self._record.factuals.native)

    @property
    def status(self) -> str:
        return Termination(self._batch.termination[self._position]).status

    @property
    def valid(self) -> bool:
        return bool(self._batch.termination[self._position] <= LAST_VALID)

    @property
    def optimal(self) -> bool:
        return bool(self._batch.figures["optimal"][self._position] == 1)

    @property
    def lower_bound(self) -> float:
        return float(self._record.lower_bound[0])

    @property
    def target(self) -> Any:
        return plain(self._batch.target[self._position])

    @property
    def n_changes(self) -> int:
        return int(self._batch.n_changes[self._position])

    @property
    def alternatives(self) -> list[Explanation]:
        return [Explanation((batch,), self._position, self._row) for batch in self._further]

    def changes(self) -> Any:
        """This row's lines of `Explanations.changes`."""
        return changes_table(self._record, first_row=self._row)

    def ranges(self) -> Any:
        """This row's lines of `Explanations.ranges`."""
        return ranges_table(self._record, first_row=self._row)

    def sentence(
        self,
        *,
        outcome: str | Mapping[Any, str] | None = None,
        names: Mapping[Any, str] | None = None,
        levels: Mapping[Any, Mapping[Any, str]] | None = None,
        formats: Mapping[Any, str] | None = None,
        figures: bool = True,
        phrases: Mapping[Any, Mapping[str, str]] | None = None,
    ) -> str:
        """This row's text from `Explanations.sentences`, which describes the arguments."""
        letter = Wording.read(outcome, names, levels, formats, figures, phrases)
        return sentences(self._record, letter)[0]

    def to_dict(self, **wording: Any) -> dict[str, Any]:
        """This row's result in plain Python types, as a web service would return it.

        Parameters
        ----------
        **wording
            As for `sentence`, which words the advice. Here `figures` is False by default.

        Returns
        -------
        dict
            `status`, `valid`, `optimal`, `target`, `n_changes`, `probability`, `prediction`,
            `distance`, `plausibility`, `advice`, `changes` and `alternatives`, which are such dicts
            too. Each change has `feature`, `old`, `new`, `derived` and `filled`, and `low` and
            `high` if it has a range. The one that matters most is first. None stands for NaN, a
            missing cell or the open end of a `Range`.
        """
        further = [each.to_dict(**wording) for each in self.alternatives]
        letter = Wording.read(**{"figures": False} | wording)
        return row_as_dict(self._record, letter) | {"alternatives": further}

    def to_json(self, **wording: Any) -> str:
        """`to_dict` as strict JSON. To store a row and open it again, use `result[[i]].to_json`."""
        return json.dumps(self.to_dict(**wording), allow_nan=False)

    def __str__(self) -> str:
        return sentences(self._record)[0]

    def __repr__(self) -> str:
        return f"<Explanation ({self.status}): {self}>"

    def _repr_html_(self) -> str:
        return _as_html(self._record, first_row=self._row)


def _single(batch_of_one: Any) -> Any:
    stays_whole = hasattr(batch_of_one, "columns") or hasattr(batch_of_one, "tocsr")
    return batch_of_one if stays_whole else batch_of_one[0]


class Explanations:
    """One answer for each explained row, in order, as `Explainer.explain` returns them.

    `result[i]` is the `Explanation` at position i. A slice, a mask or a list of positions gives
    `Explanations`. The arrays are read-only, and NaN where a figure is undefined.

    Attributes
    ----------
    counterfactuals, factuals
        The new and the old rows, in the input's container, columns, dtypes and index. Unchanged
        cells are bit-identical, and a row without an answer comes back unchanged.
    status : array of str
        "found", "already" (nothing to change), "implausible" (valid, but under
        `min_plausibility`), "fragile" (valid, but short of `robust`), "not_found", or
        "infeasible" (proved).
    valid : array of bool
        True for the first four statuses, as confirmed by the model on the exact returned row.
    optimal : array of bool
        True where it is proved that no legal, valid row is closer by 1% or more, counting any
        penalty. False says nothing. With a density, only "already" rows have a proof.
    lower_bound : array of float
        No legal, valid row is closer than this. It is 0 where nothing is known, as with a density,
        and infinite for "infeasible".
    target : array
        Each row's target label, or its `Range`.
    probability, prediction : array of float
        A classifier's P(target), or a regressor's value, at the returned row.
    n_changes : array of int
        How many features change, not counting derived columns.
    distance : array of float
        ‖costs·δ‖₂, in scaled units.
    plausibility : array of float
        The quantile of the row's density among the target's training rows.
    alternatives : list of Explanations
        The further answers that `n_counterfactuals` asked for.
    options : dict
        The settings that gave these answers.
    """

    probability: Floats = _figure_of_batch("probability")
    prediction: Floats = _figure_of_batch("prediction")
    distance: Floats = _figure_of_batch("distance")
    plausibility: Floats = _figure_of_batch("plausibility")

    def __init__(self, record: Record, alternatives: Iterable[Explanations | Record] = ()) -> None:
        further = (a._record if isinstance(a, Explanations) else a for a in alternatives)
        self._record: Record = record
        self._records = (record, *further)

    def __reduce__(self) -> tuple[Any, ...]:
        first, *further = without_other_rows(self._records)
        return Explanations, (first, further)

    @property
    def counterfactuals(self) -> Any:
        return self._record.counterfactuals.native

    @property
    def factuals(self) -> Any:
        return self._record.factuals.native

    @cached_property
    def status(self) -> NDArray[np.object_]:
        # References to a few shared strings take a fifth of the memory of fixed-width text.
        return _read_only(np.array(STATUSES, dtype=object)[self._record.status_codes])

    @cached_property
    def valid(self) -> Bools:
        return _read_only(self._record.valid)

    @cached_property
    def optimal(self) -> Bools:
        return _read_only(self._record.optimal)

    @cached_property
    def lower_bound(self) -> Floats:
        return _read_only(self._record.lower_bound)

    @property
    def target(self) -> NDArray[Any]:
        return _read_only(self._record.target)

    @property
    def n_changes(self) -> Ints:
        return _read_only(self._record.n_changes)

    @property
    def alternatives(self) -> list[Explanations]:
        return [Explanations(record) for record in self._records[1:]]

    @property
    def options(self) -> dict[str, Any]:
        return copy.deepcopy(self._record.options)

    def changes(self) -> Any:
        """A long table with one line for each changed feature of each row.

        Returns
        -------
        frame of the input's library, or dict of arrays
            `row` (a pandas index label, or else a position), `feature`, `old` and `new`. The
            values are floats if every feature is a number. Otherwise they are objects, or in
            Polars text. If the constraints have derived columns, a further column `derived` is
            True where one of them moved, which is no change of the person's own.
        """
        return changes_table(self._record)

    def ranges(self) -> Any:
        """How far each changed number or ordinal may vary, with the answer still standing.

        Every combination of legal values inside a row's ranges meets all that its answer meets,
        the density aside. The ranges hold the answer, and stop short of the row's own values. They
        grow first toward those, until no end can go further.

        Returns
        -------
        frame of the input's library, or dict of arrays
            `row` and `feature` as in `changes`, then `low`, `high` and `proved`, which is False
            where the ranges were only sampled.

        Raises
        ------
        ValueError
            If the explainer's `ranges` was off.
        """
        return ranges_table(self._record)

    def sentences(
        self,
        *,
        outcome: str | Mapping[Any, str] | None = None,
        names: Mapping[Any, str] | None = None,
        levels: Mapping[Any, Mapping[Any, str]] | None = None,
        formats: Mapping[Any, str] | None = None,
        figures: bool = True,
        phrases: Mapping[Any, Mapping[str, str]] | None = None,
    ) -> list[str]:
        """One text for each row, worded for the person concerned.

        The change that matters most comes first. With ranges it reads "to at least 550", "to 20 or
        less" or "to between 65 and 94", with each end rounded into the range. A single value that
        had to be rounded is rounded in the direction of its move, and reads "about".

        Parameters
        ----------
        outcome : str or dict, optional
            The target as it follows "To", such as "be approved", or ``{target: such words}``.
            If `explain` was given no target, it must be a dict.
        names : dict, optional
            ``{column: plain name}``.
        levels : dict, optional
            ``{column: {level: plain name}}``.
        formats : dict, optional
            ``{column: format}``, such as ``"${:,.0f}"`` or ``"{:.0%}"``. More digits are shown
            where rounding would shift a single value by over 1% of its move.
        figures : bool, default True
            False leaves out all that is for the model's owner: the probability, the plausibility,
            the cut-off, formulas, and all talk of the search.
        phrases : dict, optional
            ``{column: {"raise" | "lower" | "change" | "fill": text}}``, in place of a change's
            clause. The text may hold ``{old}`` and ``{new}``. "change" serves for either direction.

        Returns
        -------
        list of str
        """
        letter = Wording.read(outcome, names, levels, formats, figures, phrases)
        return sentences(self._record, letter)

    def summary(self, by: Any = None) -> Summary:
        """Counts by status, distances, and how often each feature changes.

        Parameters
        ----------
        by : column name or array-like, optional
            Groups the rows by a column's original values, or by one given label a row.

        Returns
        -------
        Summary
            Print it, or read its tables `groups` and `features`.
        """
        return Summary(self._record, by)

    def to_frame(self) -> Any:
        """One flat table, with a line for each row and each of its alternatives.

        Returns
        -------
        frame of the input's library, or dict of arrays
            The counterfactual's columns (`x0`, `x1`, ... for an array), then `row` (a position;
            pandas keeps its index instead), `alternative` (0 for the best answer), `status`,
            `target`, `probability`, `prediction`, `n_changes`, `distance`, `plausibility` and
            `advice`. One of these names that the input already uses gets the prefix `scfe_`.
        """
        return flat_table(self._records)

    @overload
    def to_json(self, path: None = None) -> str: ...
    @overload
    def to_json(self, path: str | os.PathLike[str]) -> None: ...

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Store everything as strict JSON, which every later release of scfe can open.

        Parameters
        ----------
        path : str or path, optional
            The file to write. It is replaced whole or not at all.

        Returns
        -------
        str or None
            The text, if there is no `path`.
        """
        return text_or_file(to_text(without_other_rows(self._records)), path)

    @classmethod
    def from_json(cls, source: str | bytes | os.PathLike[str]) -> Explanations:
        """Open what `to_json` stored. No code from the file is run.

        Parameters
        ----------
        source : str, bytes or path
            The name of a file, or the JSON itself. A str that opens with "{" is JSON.

        Raises
        ------
        ValueError
            If it is damaged, or in a newer format. The message names the fault.
        """
        if isinstance(source, str):
            source = source.removeprefix("\ufeff")
            if source.lstrip()[:1] not in ("", "{") and "\n" not in source:
                source = Path(source)
        if isinstance(source, os.PathLike):
            first, *further = from_text(Path(source).read_bytes(), os.fspath(source))
        elif isinstance(source, str | bytes):
            first, *further = from_text(source, "The text")
        else:
            raise TypeError(f"source must be JSON or the name of a file, not {source!r:.60}.")
        return cls(first, further)

    def __len__(self) -> int:
        return len(self._record)

    def __iter__(self) -> Iterator[Explanation]:
        return (Explanation(self._records, position) for position in range(len(self)))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Explanation: ...
    @overload
    def __getitem__(self, key: slice | Iterable[SupportsIndex]) -> Explanations: ...

    def __getitem__(self, key: Any) -> Explanation | Explanations:
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            if not -len(self) <= key < len(self):
                raise IndexError(f"There is no position {key} among {len(self):,} rows.")
            return Explanation(self._records, int(key) % len(self))
        index = self._positions(key)
        first, *further = (record.take(index) for record in self._records)
        return Explanations(first, further)

    def _positions(self, key: Any) -> Ints:
        size = len(self)
        if isinstance(key, slice):
            return np.arange(*key.indices(size))
        index = np.asarray(key)
        is_list = index.ndim == 1 and not isinstance(key, tuple)
        if not is_list or (len(index) and index.dtype.kind not in "biu"):
            raise TypeError(
                "Index Explanations with a position, a slice, a mask without missing values "
                f"or a list of positions, not {key!r:.60}."
            )
        if index.dtype == bool:
            self._check_mask(key)
            return np.flatnonzero(index)
        outside = index[(index < -size) | (index >= size)]
        if len(outside):
            raise IndexError(f"There is no position {outside[0]} among {size:,} rows.")
        return index.astype(np.intp) % max(size, 1)

    def _check_mask(self, mask: Any) -> None:
        if len(mask) != len(self):
            raise IndexError(f"The mask has {len(mask):,} entries for {len(self):,} rows.")
        if is_misaligned(mask, self.factuals):
            raise ValueError(
                "The mask has another index than the explained rows. Align it, or pass "
                "mask.to_numpy() to match by position."
            )

    def __str__(self) -> str:
        head = self._record.head(_ROWS_SHOWN)
        rows = zip(_row_labels(head), sentences(head), strict=True)
        lines = [headline(self._record), *(f"{label}: {text}" for label, text in rows)]
        if len(self) > len(head):
            lines.append(f"... and {counted(len(self) - len(head), 'more row')}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Explanations of {headline(self._record)}>"

    def _repr_html_(self) -> str:
        return _as_html(self._record)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _as_html(record: Record, first_row: int = 0) -> str:
    head = record.head(_ROWS_SHOWN)
    columns = [
        _row_labels(head, first_row),
        [STATUSES[code] for code in head.status_codes],
        [str(count) for count in head.n_changes],
        [short_number(distance) for distance in head.figures["distance"]],
        sentences(head),
    ]
    caption = headline(record) + (f" (the first {len(head)})" if len(record) > len(head) else "")
    header = ["row", "status", "changes", "distance", "advice"]
    return html_table(header, list(zip(*columns, strict=True)), caption)


def _row_labels(record: Record, first_row: int = 0) -> list[str]:
    native = record.factuals.native
    if is_pandas_dataframe(native):
        return [unquoted(label) for label in native.index]
    return [str(first_row + position) for position in range(len(record))]
