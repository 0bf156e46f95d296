"""The largest inputs that scfe takes. Past them it refuses at once, before memory runs out."""

from __future__ import annotations

MAX_FEATURES = 200_000
FEW_LEVELS = 20  # a column with no more values than this is never taken for IDs or amounts
MAX_LEVELS = 10_000  # of one feature
MAX_COORDINATES = 250_000  # numbers, plus all the levels of all features
MAX_COUNTERFACTUALS = 100  # for one row
MAX_WEIGHTS = 100_000_000  # of a compiled network
MAX_TREE_NODES = 50_000_000  # of a compiled ensemble
MAX_DENSITY_CELLS = 8_000_000  # of one class's sample: fewer rows are kept of a very wide table
MAX_DENSE_CELLS = 50_000_000  # of a sparse matrix, made dense at once
MAX_FORMULA_LENGTH = 4000  # characters
MAX_FORMULA_DEPTH = 120  # a sum of n terms nests n deep
MAX_SUGGESTION_COLUMNS = 1000  # suggest_constraints compares every pair
MAX_INFERRED_FEATURES = 2000  # in a wider table, `fit` seeks no grids, listed values or dates
MAX_LINKED_FEATURES = 200  # nor, in a wider one, columns that others determine
MAX_AUDIT_GROUPS = 1000
MAX_EFFORT = 1000  # one row's search cannot be interrupted, and then takes seconds
MAX_THREADS = 1024
MAX_SAVED_BYTES = 1_000_000_000  # of a saved explainer, unpacked
MAX_SAVED_JSON_BYTES = 200_000_000  # of which JSON
MAX_ACTIONS = 100
MAX_CONSTRAINTS_BYTES = 50_000_000  # of a constraints file
MAX_KEY_PARTS = 8  # of a dotted key in such a file; the deepest setting has 3


def check_limit(count: int, limit: int, what: str, advice: str) -> None:
    """Refuse `count` of `what` if that is over `limit`."""
    if count > limit:
        raise ValueError(f"{count:,} {what} is over scfe's limit of {limit:,}. {advice}")
