"""A record without what it knows of other rows, for it to leave the process.

A row that is taken from a table keeps its columns' lists of levels, and those may be IDs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scfe._features.feature import Kind
from scfe._features.kinds import MANY_LEVELS
from scfe._limits import FEW_LEVELS
from scfe._results.record import Record
from scfe._tables.table import Table


def without_other_rows(records: Sequence[Record]) -> tuple[Record, ...]:
    """The best answers, and then their alternatives."""
    tables = [records[0].factuals, *(record.counterfactuals for record in records)]
    return tuple(_trimmed(record, tables) for record in records)


def _trimmed(record: Record, tables: Sequence[Table]) -> Record:
    """A short list of levels stays whole. So does a longer one in a dtype that a model may read."""
    features, codes = list(record.features), record.changes.codes.copy()
    most_levels = dict.fromkeys(range(record.factuals.n_columns), float(FEW_LEVELS))
    for at, feature in enumerate(features):
        is_category = feature.kind is Kind.CATEGORY and len(feature.columns) == 1
        most_levels.update(dict.fromkeys(feature.columns, MANY_LEVELS if is_category else np.inf))
        if is_category and len(feature.levels) > FEW_LEVELS:
            (column,) = feature.columns
            held = {level for table in tables for level in table.distinct(column)[1]}
            kept = [code for code, level in enumerate(feature.levels) if level in held]
            features[at] = replace(feature, levels=tuple(feature.levels[code] for code in kept))
            is_changed = record.changes.features == at
            codes[is_changed] = np.searchsorted(kept, codes[is_changed])
    columns = [
        column
        for column, storage in enumerate(record.factuals.storages)
        if storage.kind == "category"
        and (storage.levels is None or len(storage.levels) > most_levels[column])
    ]
    return replace(
        record,
        factuals=record.factuals.without_unused_levels(columns),
        counterfactuals=record.counterfactuals.without_unused_levels(columns),
        features=tuple(features),
        changes=record.changes._replace(codes=codes),
    )
