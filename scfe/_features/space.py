"""The features that `fit` learnt, and conversion between a table and their codes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scfe._checks import real_number
from scfe._features.codec import Codec, placed
from scfe._features.embedding import Embedding
from scfe._features.feature import Feature, Kind
from scfe._features.kinds import Declared, list_features
from scfe._features.precision import ANY, LEAST_ROWS, decimals_of, known, precision_of
from scfe._features.scales import ColumnStatistics, named_spread, summarise, summarise_sparse, units
from scfe._tables import refuse_documents
from scfe._tables.dicts import DictRows
from scfe._tables.names import Directory, match_columns, name_list
from scfe._tables.sparse_table import SparseTable
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints


class FeatureSpace(Codec):
    """Made by `fit`. It keeps the training table's columns and dtypes, and none of its rows."""

    embedding: Embedding
    low: Floats  # `low`, `high` and `whole` are each feature's field of that name, as arrays
    high: Floats
    whole: Bools
    precision: Ints  # the decimals of each float column, or ANY
    seen: dict[int, Floats]  # the codes that training rows hold, for each feature with levels

    def __init__(self, table: Table, features: Sequence[Feature], groups: Iterable[Hashable]):
        self.group_names = tuple(groups)
        group_names = set(self.group_names)
        grouped = [at for at, feature in enumerate(features) if feature.name in group_names]
        super().__init__(table, features, frozenset(grouped))
        self.names = table.names
        self.decimals = [at for at, feature in enumerate(features) if feature.places is not None]
        self._directory = Directory((*table.labels, *self.group_names))
        self._feature_of_column = {
            column: at for at, f in enumerate(features) for column in f.columns
        }
        for at in grouped:
            self._feature_of_column[self._directory.places(features[at].name)[0]] = at

    @classmethod
    def fit(
        cls,
        table: Table,
        *,
        scale: Any = "std",
        categorical: Any = None,
        integer: Any = None,
        ordinal: Any = None,
        one_hot_groups: Any = None,
        sentinels: Any = None,
        continuous: Any = True,
        ignored: Iterable[int] = (),
        also_categorical: Iterable[int] = (),
        known_levels: Mapping[int, Sequence[Any]] = {},
        likely_sentinels: Mapping[int, Sequence[float]] = {},
    ) -> FeatureSpace:
        """Learn the features. The last four are by position, and give way to the user's options."""
        columns = Directory(table.labels)
        declared = Declared.read(columns, categorical, integer, ordinal, one_hot_groups)
        features = list_features(table, declared, set(ignored), set(also_categorical), known_levels)
        space = cls(table, features, list(declared.groups))
        space._read_sentinels(sentinels, likely_sentinels)
        rounded = space._with_own_precision(continuous) & (len(table) >= LEAST_ROWS)
        space.precision = np.full(len(features), ANY)
        storages = [table.storages[at] for at in space._column.tolist()] if rounded.any() else []
        is_single = np.array([s.is_numeric and s.dtype == np.float32 for s in storages])
        if isinstance(table, SparseTable):
            if space.sentinels:
                raise ValueError("sentinels needs dense rows. In sparse ones, store codes as NaN.")
            space._measure_sparse(table, scale)
            if rounded.any():
                matrix = table.by_column.copy()
                matrix.data = decimals_of(matrix.data.astype(np.float64), bool(is_single[0]))
                space.precision = known(
                    matrix.max(axis=0).toarray().ravel()[space._column], rounded
                )
        else:
            codes = space._codes(table, 0)
            codes[np.isinf(codes)] = np.nan
            space.seen = {at: _codes_held(codes[:, at]) for at in space._level_codes}
            space._measure(summarise(codes), codes.T, scale)
            if rounded.any():
                space.precision = precision_of(codes, is_single, rounded)
        space._add_levels(known_levels)
        return space

    def restore(
        self, sentinels: dict[int, Floats], seen: dict[int, Floats], precision: Ints
    ) -> None:
        """In place of `fit`, for features that were measured before."""
        self.sentinels, self.seen, self.precision = sentinels, seen, precision
        self.low = np.array([feature.low for feature in self.features])
        self.high = np.array([feature.high for feature in self.features])
        self.whole = np.array([feature.whole for feature in self.features])
        self.embedding = Embedding(self.features)

    def _add_levels(self, known_levels: Mapping[int, Sequence[Any]]) -> None:
        """Those that the model knows are legal, like those of the training rows."""
        features = list(self.features)
        for at in self.seen.keys() - self._groups:
            levels = known_levels.get(features[at].columns[0], ())
            codes = [code for code in map(self._level_codes[at].get, levels) if code is not None]
            if codes:
                self.seen[at] = np.union1d(self.seen[at], codes)
                self.low[at], self.high[at] = low, high = self.seen[at][[0, -1]].tolist()
                features[at] = replace(features[at], low=low, high=high)
        if known_levels:
            self.features, self.embedding = tuple(features), Embedding(features)

    def adopt_dtypes(self, table: Table) -> None:
        """Take those of the training table once its unused columns are blank."""
        self._training = table.take(np.empty(0, dtype=np.intp))

    def _read_sentinels(self, given: Any, likely: Mapping[int, Sequence[float]]) -> None:
        numbers, by_feature = self._numbers.tolist(), dict[int, Floats]()
        if given is None or hasattr(given, "items"):
            for column, codes in likely.items():
                at = self._feature_of_column.get(column)
                if at is not None and self._is_number[at]:
                    by_feature[at] = np.array(codes, dtype=np.float64)
            for name, values in () if given is None else given.items():
                at = self.find(name, "sentinels")
                if at is not None:
                    if not self._is_number[at]:
                        raise ValueError(
                            f"sentinels names {name!r}, which has levels and not amounts. To keep "
                            "a level from being proposed, leave it out of the constraint `allowed`."
                        )
                    by_feature[at] = _sentinel_values(f"sentinels[{name!r}]", values)
        else:
            by_feature = dict.fromkeys(numbers, _sentinel_values("sentinels", given))
        for at, values in by_feature.items():
            if not len(values):
                continue
            with np.errstate(over="ignore"):  # a float32 column holds −9.9 as another number
                self.sentinels[at] = np.union1d(values, values.astype(np.float32))

    def _with_own_precision(self, continuous: Any) -> Bools:
        """The float columns whose decimals are to be taken from the training rows."""
        if isinstance(continuous, bool | np.bool_) and continuous:
            return np.zeros(len(self.features), dtype=bool)
        rounded = self._is_number & [not f.whole and f.places is None for f in self.features]
        for name in name_list("continuous", None if continuous is False else continuous):
            at = self.find(name, "continuous")
            if at is not None:
                if self.features[at].whole or not self._is_number[at]:
                    raise ValueError(
                        f"continuous names {name!r}, which is not a column of floats, or is "
                        "listed in integer."
                    )
                rounded[at] = False
        return np.asarray(rounded)

    def _measure_sparse(self, table: SparseTable, scale: Any) -> None:
        """Measure every row, with at most one column dense at a time."""
        stats = np.array(summarise_sparse(table.by_column))[:, self._column]
        self.seen = {}
        for at in self._level_codes:
            codes = self._codes_of(table, at, None, 0)
            stats[:, at], self.seen[at] = np.ravel(summarise(codes[:, None])), _codes_held(codes)

        def columns() -> Iterator[Floats]:
            for at, column in enumerate(self._column.tolist()):
                if at in self._level_codes:
                    yield self._codes_of(table, at, None, 0)
                else:
                    cells = table.column(column).astype(np.float64)
                    yield np.where(np.isinf(cells), np.nan, cells)

        self._measure(ColumnStatistics(*stats), columns(), scale)

    def _measure(self, stats: ColumnStatistics, columns: Iterable[Floats], scale: Any) -> None:
        given = not isinstance(scale, str)
        spread = self._given_spread(scale, stats) if given else named_spread(scale, columns, stats)
        unit = units(spread, stats, self.features, given)
        self.low, self.high = stats.low, stats.high
        self.whole = np.array([feature.whole for feature in self.features])
        fields = np.column_stack([self.low, self.high, stats.mean, unit]).tolist()
        self.features = tuple(
            replace(f, low=low, high=high, centre=mean * (f.kind is not Kind.CATEGORY), scale=size)
            for f, (low, high, mean, size) in zip(self.features, fields, strict=True)
        )
        self.embedding = Embedding(self.features)

    def _given_spread(self, scale: Any, stats: ColumnStatistics) -> Floats:
        if scale is None:
            return np.ones(len(self.features))
        if not hasattr(scale, "items"):
            return self.per_feature("scale", scale)
        spread = stats.std.copy()
        for name, value in scale.items():
            at = self.find(name, "scale")
            if at is not None:
                spread[at] = real_number(f"scale[{name!r}]", value)
        return spread

    def per_feature(self, option: str, values: Any) -> Floats:
        """One number for each feature. `values` may go by column, by feature or by row shape."""
        try:
            array = np.array(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{option} must hold numbers, not {values!r}.") from error
        shape, n_columns = self._training.row_shape, self._training.n_columns
        if array.shape == (n_columns,):
            return array[self._column]
        if array.shape == (len(self.features),):
            return array
        try:
            if array.size == 1 or array.ndim > 1:  # such as one number a channel
                return np.broadcast_to(array, (1, *shape)).ravel()[self._column]
        except ValueError:
            pass
        raise ValueError(
            f"{option} has shape {array.shape}, but a row has shape {shape}. "
            "Give one number a column."
        )

    def find(self, name: Hashable, option: str = "A constraint") -> int | None:
        """The position of a feature, or None for a column that only passes through."""
        place = self._directory.find(name, option)
        at = self._feature_of_column.get(place)
        if at in self._groups and place < self._training.n_columns:
            raise ValueError(
                f"{option} names {name!r}, a column of the one-hot group "
                f"{self.features[at].name!r}. Name the group instead."
            )
        return at

    def find_all(self, names: Iterable[Hashable], option: str) -> list[int]:
        """The features in a list of names. All of a group's columns together stand for it."""
        names = list(names)
        places = [self._directory.find(name, option) for name in names]
        listed, found = set(places), []
        for name, place in zip(names, places, strict=True):
            at = self._feature_of_column.get(place)
            if at is None or not listed.issuperset(self.features[at].columns):
                at = self.find(name, option)
            if at is not None:
                found.append(at)
        return list(dict.fromkeys(found))

    def is_named_once(self, feature: int) -> bool:
        """Whether an option can name it."""
        return len(self._directory.places(self.features[feature].name)) == 1

    def conform(self, table: Table) -> Table:
        """The caller's rows as a batch, checked against the training table's columns."""
        if isinstance(table, DictRows):
            table = self._training.adopt(table.fitted_to(self._training))
        else:
            shares_names = not set(table.names or ()).isdisjoint(self.names or ())
            if table.n_columns != self._training.n_columns and not shares_names:
                refuse_documents(table)
            if table.untyped:
                table = self._training.adopt(table)
        table = table.shaped(self._training.row_shape)
        match_columns(self._training, table)
        return table

    def for_model(self, table: Table, keep_input_dtypes: bool = False) -> Table:
        """The rows in the training table's container, order and dtypes, where no cell changes.

        With `keep_input_dtypes`, numbers keep their dtypes, and stay sparse or dense as they are.
        """
        if keep_input_dtypes and table.is_sparse and table.row_shape == self._training.row_shape:
            return table.imitate(table, keep_input_dtypes)
        positions = match_columns(self._training, table)
        ordered = table if positions is None else table.select(positions)
        return self._training.imitate(ordered, keep_input_dtypes)

    def has_training_dtypes(self, table: Table) -> bool:
        """Whether a table from `for_model` holds its cells as the training table does."""
        return tuple(table.storages) == tuple(self._training.storages)

    def reads_zeros_otherwise(self, table: Table) -> bool:
        """Whether a model that tells absent cells from zeros sees them otherwise than at `fit`."""
        return table.is_sparse != self._training.is_sparse or table.stores_zeros

    def describe(self, table: Table) -> tuple[Feature, ...]:
        """The features, with `columns` as positions in `table`."""
        positions = match_columns(self._training, table)
        if positions is None:
            return self.features
        return tuple(replace(f, columns=placed(f, positions)) for f in self.features)


def _sentinel_values(option: str, given: Any) -> Floats:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    values = [real_number(f"Each of {option}", value) for value in (given if is_list else [given])]
    return np.array(values, dtype=np.float64)


def _codes_held(codes: Floats) -> Floats:
    return np.flatnonzero(np.bincount(codes[codes >= 0].astype(np.intp))).astype(np.float64)
