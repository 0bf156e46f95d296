"""Columns that a model does not read, and that an answer must keep in step all the same.

A model may read a ratio and not its parts, or the parts and not their stored total.
"""

from __future__ import annotations

from collections.abc import Collection

from scfe._features.precision import LEAST_ROWS
from scfe._features.sentinels import sentinels_in
from scfe._features.space import FeatureSpace
from scfe._infer.names import protected_as
from scfe._limits import MAX_LINKED_FEATURES
from scfe._suggest.arithmetic import derived_columns
from scfe._suggest.evidence import Evidence
from scfe._tables.table import Table

_SCREENED_ROWS = 2000


def tied_columns(table: Table, unread: Collection[int]) -> set[int]:
    """Those of the `unread` columns that a formula joins to one that is read."""
    names = table.labels
    numbers = {at for at, storage in enumerate(table.storages) if storage.kind in ("int", "float")}
    numbers -= {at for at in unread if protected_as(names[at])}
    is_table = len(table.row_shape) == 1 and not table.is_sparse and len(table) >= LEAST_ROWS
    if numbers.isdisjoint(unread) or len(numbers) > MAX_LINKED_FEATURES or not is_table:
        return set()
    screened = table.thinned(_SCREENED_ROWS)
    tied = _tied_in(screened, numbers, set(unread))
    return _tied_in(table, numbers, set(unread)) if tied and len(screened) < len(table) else tied


def _tied_in(table: Table, numbers: set[int], unread: set[int]) -> set[int]:
    space = FeatureSpace.fit(
        table,
        ignored=set(range(table.n_columns)) - numbers,
        likely_sentinels=sentinels_in(table, sorted(numbers)),
    )
    columns = [feature.columns[0] for feature in space.features]
    among = {at for at, column in enumerate(columns) if column in unread}
    formulas = derived_columns(Evidence(table, space, space.encode(table)), among)
    joined = [{columns[at] for at in (each.target, *each.inputs)} for each in formulas.values()]
    reached = numbers - unread
    for _ in joined:  # a chain of formulas is no longer than this
        reached = reached.union(*(each for each in joined if each & reached))
    return reached & unread
