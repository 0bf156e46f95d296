"""Constraints that a table itself shows."""

from __future__ import annotations

from typing import Any

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._limits import MAX_SUGGESTION_COLUMNS, check_limit
from scfe._rules.constraints import Constraints
from scfe._suggest.arithmetic import derived_columns
from scfe._suggest.evidence import Evidence
from scfe._suggest.flags import flag_rules, one_hot_groups
from scfe._suggest.levels import linked_levels
from scfe._suggest.order import order_rules
from scfe._tables import as_table, check_training


def suggest_constraints(X: Any) -> Constraints:
    """Find the relations between columns that every row of a table keeps to.

    Each is unlikely to be chance, and none follows from the others. A table cannot tell a law from
    a habit of its rows, so print the result, and edit it before use.

    Parameters
    ----------
    X : DataFrame or array
        The training rows, as for `Explainer.fit`, without the label.

    Returns
    -------
    Constraints
        Sums, products and ratios are in `derived`. Columns that are never above others, and one-hot
        or nested 0/1 columns, are in `rules`. Columns whose levels determine or exclude each other
        are in `combinations`.

    Examples
    --------
    >>> import numpy as np
    >>> parts = np.random.default_rng(0).integers(100, size=(200, 2))
    >>> suggest_constraints(np.column_stack([parts, parts.sum(axis=1)]))
    Constraints(derived={2: 'x0 + x1'})
    """
    table = as_table(X)
    check_training(table)
    advice = "Pass suggest_constraints the columns that may be related."
    check_limit(table.n_columns, MAX_SUGGESTION_COLUMNS, "columns", advice)
    table.check_fits_densely()
    space = FeatureSpace.fit(table)
    evidence = Evidence(table, space, np.asfortranarray(space.encode(table)))
    derived, groups = derived_columns(evidence), one_hot_groups(evidence)
    related = [{at, *each.inputs} for at, each in derived.items()]
    rules, long_groups = flag_rules(evidence, groups)
    combinations = [*long_groups, *linked_levels(evidence, related)]
    names = [feature.name for feature in evidence.features]
    return Constraints(
        derived={names[at]: derived[at].text for at in sorted(derived)},
        rules=[*order_rules(evidence, related), *rules],
        combinations=[[names[at] for at in group] for group in combinations],
    )
