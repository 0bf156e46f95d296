"""A result file to records, with every part checked against the others."""

from __future__ import annotations

import json
from typing import Any, NoReturn

import numpy as np

from scfe import __version__
from scfe._features.feature import UNSEEN, Changes, Feature, Kind
from scfe._goal import Range
from scfe._results.cells import moves_by_feature
from scfe._results.record import FIGURES, Limit, Record, Termination, blank_figures
from scfe._results.storage.arrays import read_array, read_column, read_floats, read_tensor
from scfe._results.storage.faults import Damage, expect, field, inside, one_of
from scfe._results.storage.pandas_frames import read_pandas
from scfe._results.storage.polars_frames import read_polars
from scfe._results.storage.values import read_value, read_values
from scfe._results.storage.vocabulary import CONTENT, FIRST_FIGURES, FORMAT, KINDS, REASONS
from scfe._tables import as_table
from scfe._tables.storage import NUMBER_TYPES, Cells, all_instances, missing_cells
from scfe._tables.table import Table
from scfe._typing import Bools, Ints

_CONTAINERS = {
    "numpy": read_array,
    "torch": read_tensor,
    "pandas": read_pandas,
    "polars": read_polars,
}


def from_text(text: str | bytes, source: str) -> list[Record]:
    """The best answers and then their alternatives. Errors call the text `source`."""
    document = _parse(text, source)
    if not isinstance(document, dict) or document.get("content") != CONTENT:
        raise ValueError(f'{source} is not an scfe result: it lacks "content": "{CONTENT}".')
    number = document.get("format")
    if type(number) is int and number > FORMAT:
        raise ValueError(
            f"{source} has format {number}, from scfe {document.get('scfe_version')}, but scfe "
            f"{__version__} reads up to format {FORMAT}. Upgrade scfe to open it."
        )
    try:
        return _format_1(document)
    except Damage as damage:
        raise ValueError(f"{source} is damaged: {damage}.") from damage.__cause__


def _parse(text: str | bytes, source: str) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    if not text.strip():
        raise ValueError(f"{source} is empty.")
    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is cut short or is not JSON: {error}.") from error


def _format_1(document: dict[str, Any]) -> list[Record]:
    if field(document, "format", int) != 1:
        raise Damage(f"there is no format {document['format']}")
    factuals = _table(document, "factuals")
    options = _options(field(document, "options", dict))
    shared = {
        "factuals": factuals,
        "features": _features(field(document, "features", list), factuals.n_columns),
        "options": options,
        "limits": _limits(document, options),
        "version": field(document, "scfe_version", str),
    }
    records = []
    for rank, node in enumerate(field(document, "answers", list)):
        with inside(f"answers[{rank}]"):
            records.append(_answers(node, shared))
    if not records:
        raise Damage("'answers' is empty")
    return records


def _options(node: dict[str, Any]) -> dict[str, Any]:
    with inside("options"):
        options: dict[str, Any] = expect([read_value(node)], dict)[0]
    with inside("options.constraints"):
        expect(list(options.get("constraints") or []), dict)
    return options


def _limits(document: dict[str, Any], options: dict[str, Any]) -> frozenset[Limit]:
    if "limits" in document:
        words, known = field(document, "limits", list), {limit.value: limit for limit in Limit}
        with inside("limits"):
            return frozenset(one_of(word, known) for word in words)
    # The earliest files show them only in the options' text.
    in_force = {
        Limit.BALL: "LpBall" in str(options.get("penalty")),
        Limit.MODEL_CALLS: str(options.get("search")).startswith("black"),
    }
    return frozenset(limit for limit, holds in in_force.items() if holds)


def _table(parent: Any, key: str) -> Table:
    node = field(parent, key, dict)
    with inside(key):
        return as_table(one_of(field(node, "container"), _CONTAINERS)(node))


def _features(nodes: list[Any], width: int) -> tuple[Feature, ...]:
    features = []
    for position, node in enumerate(nodes):
        with inside(f"features[{position}]"):
            columns = tuple(expect(field(node, "columns", list), int))
            if not columns or not all(0 <= column < width for column in columns):
                raise Damage(f"'columns' must be positions among the {width:,} columns")
            name = read_value(field(node, "name"))
            levels = tuple(read_values(field(node, "levels", list)))
            hash((name, levels))
            if len(levels) < len(columns) > 1:
                raise Damage("a one-hot group needs a level for each column")
            kind, scale = one_of(field(node, "kind"), KINDS), field(node, "scale", float, int)
            features.append(Feature(name, columns, kind, levels, scale=float(scale)))
    return tuple(features)


def _answers(node: Any, shared: dict[str, Any]) -> Record:
    size = len(shared["factuals"])
    counterfactuals = _table(node, "counterfactuals")
    figures = blank_figures(size)
    for name in FIGURES:
        if name in FIRST_FIGURES or name in node:
            items = _per_row(node, name, size)
            with inside(name):
                figures[name] = read_floats(read_values(items))
    changes = _changes(_per_row(node, "changed", size), len(shared["features"]))
    record = Record(
        counterfactuals=counterfactuals,
        changes=changes,
        termination=_reasons(node, size),
        target=_target(node, ~np.isnan(figures["prediction"])),
        figures=figures,
        **shared,
    )
    _check_tables(record)
    _fill_codes(record)
    return record


def _per_row(node: Any, key: str, size: int) -> list[Any]:
    items: list[Any] = field(node, key, list)
    if len(items) != size:
        raise Damage(f"{key!r} has {len(items):,} entries for {size:,} rows")
    return items


def _reasons(node: Any, size: int) -> Ints:
    words, statuses = _per_row(node, "reason", size), _per_row(node, "status", size)
    with inside("reason"):
        reasons = [one_of(word, REASONS) for word in words]
    expected = {reason: reason.status for reason in Termination}
    for row, (reason, status) in enumerate(zip(reasons, statuses, strict=True)):
        if status != expected[reason]:
            raise Damage(f"row {row} has status {status!r:.60}, but reason {words[row]!r}")
    return np.array(reasons, dtype=np.int8)


def _target(node: Any, regressed: Any) -> Any:
    stored = field(node, "target", dict)
    with inside("target"):
        _per_row(stored, "values", len(regressed))
        target = read_column(stored)
        set(target.tolist())  # labels must be hashable
        expect(target[regressed].tolist(), Range)
    return target


def _changes(changed: list[Any], n_features: int) -> Changes:
    with inside("changed"):
        rows = np.repeat(np.arange(len(changed)), [len(row) for row in expect(changed, list)])
        features = np.array(expect([f for row in changed for f in row], int), dtype=np.intp)
        in_range = ((features >= 0) & (features < n_features)).all()
        if not in_range or (np.diff(rows * n_features + features) <= 0).any():
            raise Damage(f"each row must list rising positions among the {n_features:,} features")
    return Changes(rows, features, np.empty(len(rows)))


def _check_tables(record: Record) -> None:
    """The two tables may differ only in the listed features."""
    old, new = record.factuals, record.counterfactuals
    if _layout(old) != _layout(new):
        raise Damage("'counterfactuals' and 'factuals' differ in container, shape or names")
    rows, features, _ = record.changes
    if not record.valid[rows].all():
        raise Damage(f"row {rows[~record.valid[rows]][0]} has changes, but no answer")
    listed = np.zeros((len(record.features), len(record)), dtype=bool)
    listed[features, rows] = True
    for position, feature in enumerate(record.features):
        for column in feature.columns:
            unlisted = _differ(old.column(column), new.column(column)) & ~listed[position]
            if unlisted.any():
                raise Damage(
                    f"the tables differ on {feature.name!r} in row {unlisted.argmax()}, "
                    "which 'changed' does not list"
                )


def _differ(old: Cells, new: Cells) -> Bools:
    missing = missing_cells(old), missing_cells(new)
    differ = missing[0] != missing[1]
    both = ~(missing[0] | missing[1])
    differ[both] = (old[both] != new[both]) & (old[both] == old[both])  # NaT differs from itself
    return np.asarray(differ)


def _layout(table: Table) -> tuple[Any, ...]:
    return type(table.native), tuple(table.native.shape), repr(table.names)


def _fill_codes(record: Record) -> None:
    for feature, entries, old, new in moves_by_feature(record):
        with inside(f"feature {feature.name!r}"):
            if feature.kind is not Kind.NUMBER:
                code_of = {level: code for code, level in enumerate(feature.levels)}
                record.changes.codes[entries] = [code_of.get(level, UNSEEN) for level in new]
            elif all_instances(old, NUMBER_TYPES) and all_instances(new, NUMBER_TYPES):
                record.changes.codes[entries] = new
            else:
                raise Damage("a changed cell is not a number")
