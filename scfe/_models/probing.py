"""The prober, which runs the user's steps on made-up rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from scfe._features.feature import UNSEEN, Changes
from scfe._features.space import FeatureSpace
from scfe._models import NotCompilable
from scfe._models.storable import Storable
from scfe._rows import accepted_parts, slices
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

CELLS = 2_000_000  # in one batch of probes
_MOST_FAILURES = 32  # calls that may fail in one `attempt`, before the rest of it is given up


@contextmanager
def probing() -> Iterator[None]:
    """Made-up rows are no concern of the user's: their warnings and errors stay here."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    except NotCompilable:
        raise
    except Exception as error:  # each library refuses a value in its own way
        said = str(error).partition("\n")[0]
        raise NotCompilable(f"its inputs are not numbers for every value ({said})") from error


class Prober:
    """Runs the steps on probes: copies of one base row, with some cells changed."""

    def __init__(
        self,
        transform: Callable[[Table], Floats],
        space: FeatureSpace,
        rows: Table,
        codes: Floats | None = None,
    ) -> None:
        """`transform` gives rows' inputs. The base is the first row, with any `codes` but NaN."""
        self.transform = transform
        self.space = space
        self.base = rows.slice(0, 1)
        if codes is not None:
            features = np.flatnonzero(~np.isnan(codes))
            self.base = self.probe(features, codes[features])
        self.base_codes = space.encode(self.base)[0]
        self.base_inputs = transform(self.base)[0]
        self.n_inputs = len(self.base_inputs)
        # The most columns that a row takes up, as cells, as a point or as inputs.
        self.width = max(rows.n_columns, space.embedding.width, self.n_inputs)

    def around(self, codes: Floats) -> Prober:
        """A prober of the same steps, whose base row has these codes."""
        return Prober(self.transform, self.space, self.base, codes)

    @cached_property
    def storable(self) -> Storable:
        return Storable(self.space, self.base)

    @cached_property
    def spans(self) -> Floats:
        """The length of each training range, or a size in its place for a constant column."""
        low, high = self.space.low, self.space.high
        return np.where(high > low, high - low, abs(low).clip(1))

    def probes(self, n_rows: int, changes: Changes) -> Table:
        return self.space.decode(self.base.take(np.zeros(n_rows, dtype=np.intp)), changes)

    def probe(self, features: Ints, codes: Floats) -> Table:
        """One probe with all of these cells."""
        return self.probes(1, Changes(np.zeros_like(features), features, codes))

    def single_changes(self, features: Ints, codes: Floats) -> Table:
        """One probe for each of these cells."""
        return self.probes(len(codes), Changes(np.arange(len(codes)), features, codes))

    def effects(self, features: Ints, codes: Floats, *, may_refuse: bool = False) -> Any:
        """What each cell alone adds to the base row's inputs, as a row of a sparse matrix."""

        def run(part: slice) -> Floats:
            return self.transform(self.single_changes(features[part], codes[part]))

        return self.effects_of(run, len(codes), may_refuse=may_refuse)

    def effects_of(self, run: Callable[[slice], Floats], n_probes: int, *, may_refuse: bool) -> Any:
        """`effects` of the probes whose inputs `run` gives. One that is refused has none."""
        if may_refuse:
            results = accepted_parts(run, self._batches(n_probes), Exception)
        else:
            results = ((part, run(part)) for part in self._batches(n_probes))
        entries = [(np.empty(0), np.empty(0, np.intp), np.empty(0, np.intp))]
        for part, inputs in results:
            effects = inputs - self.base_inputs
            rows, columns = np.nonzero(np.nan_to_num(effects) if may_refuse else effects)
            entries.append((effects[rows, columns], part.start + rows, columns))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_matrix((values, (rows, columns)), shape=(n_probes, self.n_inputs))

    def along(self, feature: int, codes: Floats, wanted: Ints) -> Floats:
        """(codes, wanted): those inputs, as one feature takes each code."""
        features = np.full(len(codes), feature)
        values = np.empty((len(codes), len(wanted)))
        for part in self._batches(len(codes)):
            probes = self.single_changes(features[part], codes[part])
            values[part] = self.transform(probes)[:, wanted]
        return values

    def inputs(self, features: Ints, codes: Floats, wanted: Ints) -> Floats:
        """For each feature and code, the value that the input in `wanted` then takes.

        Each of those inputs depends on its feature alone, so one probe serves every feature.
        """
        order = np.lexsort((codes, features))
        features, codes, wanted = features[order], codes[order], wanted[order]
        is_new = np.append(True, (np.diff(features) != 0) | (np.diff(codes) != 0))
        rank = np.cumsum(is_new)
        rows = rank - rank[np.searchsorted(features, features)]

        values = np.empty(len(order))
        for part in self._batches(int(rows.max(initial=-1)) + 1):
            here = (rows >= part.start) & (rows < part.stop)
            once = here & is_new
            changes = Changes(rows[once] - part.start, features[once], codes[once])
            inputs = self.transform(self.probes(part.stop - part.start, changes))
            values[order[here]] = inputs[rows[here] - part.start, wanted[here]]
        return values

    def _batches(self, n_probes: int) -> Iterable[slice]:
        return slices(n_probes, CELLS // max(self.n_inputs, self.base.n_columns))


def attempt(
    transform: Callable[[Table], Floats], rows: Table, inputs: Ints
) -> tuple[Floats, Bools]:
    """Some inputs of rows that the steps may refuse, and which rows they took."""

    def run(part: slice) -> Floats:
        return transform(rows.slice(part.start, part.stop))[:, inputs]

    values = np.full((len(rows), len(inputs)), np.nan)
    taken = np.zeros(len(rows), dtype=bool)
    with np.errstate(all="ignore"):
        whole = slices(len(rows), len(rows))
        # Each library refuses a value in its own way.
        for part, found in accepted_parts(run, whole, Exception, _MOST_FAILURES):
            values[part] = found
            taken[part] = True
    return values, taken


def missing_or_unseen(space: FeatureSpace, codes: Floats) -> Bools:
    """Which cells are missing, or hold an unseen level."""
    is_missing, embedding = np.isnan(codes), space.embedding
    if embedding.width > embedding.n_ranked:
        is_missing |= (codes == UNSEEN) & ~embedding.is_number
    return is_missing
