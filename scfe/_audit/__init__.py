"""Who has no way out of a refusal, and for whom it is dearer: `scfe.audit`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

from scfe._actions import find_actions
from scfe._audit.curves import curves_of, draw
from scfe._audit.groups import Groups
from scfe._audit.page import page
from scfe._audit.statistics import Statistics
from scfe._audit.tables import group_tables, notes
from scfe._engine.targets import check_given
from scfe._explainer.explainer import Explainer
from scfe._results.explanations import Explanations
from scfe._results.frames import frame_like, free_name
from scfe._results.letter import Wording
from scfe._results.wording import html_table, text_table
from scfe._rules.constraints import Constraints
from scfe._storage.files import replacing
from scfe._suggest.evidence import spelled
from scfe._tables import as_table
from scfe.baselines._base import Baseline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_ACTIONS = 4


class Audit:
    """What `scfe.audit` returns. Print it to read its tables.

    Attributes
    ----------
    groups : frame of the input's library, or dict of arrays
        One line a group. After the columns of `by` come:

        - `rows`, `refused`, and of those `found`, `infeasible` (proved to have no recourse) and
          `not_found`.
        - `refusal_rate`: the share of its rows that the model, the policy or bounds refuse.
        - `no_recourse_proved`, `no_recourse_possible`: the share of the refused who are
          `infeasible`, and the same with `not_found` added.
        - `median_cost`, `p90_cost`: of the distance, over all the refused. A row without an answer
          counts as infinite. `median_cost_found` leaves those rows out.
        - `refusal_ratio`, `no_recourse_gap`, `median_ratio`, `p90_ratio`: against the reference
          group. Each has a 95% interval, in the columns that end in `_low` and `_high`.
        - `small`: whether it has under 30 refused rows.
    explanations : Explanations
        The answers behind the figures, one for each row of `X`.
    """

    def __init__(self, explainer: Explainer, explanations: Explanations, groups: Groups) -> None:
        """`explainer` is the user's own, and `explanations` are by least cost."""
        self.explanations = explanations
        self._explainer, self._groups = explainer, groups
        record, seed = explanations._record, explainer._fitted.settings.seed
        self._statistics = Statistics(record, groups, seed)

    @property
    def groups(self) -> Any:
        keys, figures = self._groups.columns, self._statistics.columns
        ours = {free_name(name, keys): column for name, column in figures.items()}
        return frame_like(self.explanations.factuals, keys | ours)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """For each group, draw the share of the refused who can get through at each cost.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        Axes
        """
        return draw(curves_of(self._statistics, self._groups), ax)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page, with the tables, the plot, the commonest reasons and changes, four shared
        actions, and the settings. It has no script, and loads nothing.

        Parameters
        ----------
        path : str or path
            The file to write. It is replaced whole or not at all.
        """
        record, explainer = self.explanations._record, self._explainer
        targets, actions = list(dict.fromkeys(record.target.tolist())), None
        if len(targets) == 1 and self._statistics.refused.any():
            constraints = _holding_still(explainer, self._groups.keys)
            actions = find_actions(explainer, record.factuals, targets[0], _N_ACTIONS, constraints)
        fitted = explainer._fitted.for_target(targets[0])
        text = page(fitted, self._statistics, self._groups, actions)
        with replacing(path) as file:
            file.write(text.encode(errors="backslashreplace"))

    def __repr__(self) -> str:
        tables = group_tables(self._statistics, self._groups)
        texts = [f"{caption}\n{text_table(header, rows)}" for header, rows, caption in tables]
        return "\n\n".join([*texts, "\n".join(notes(self._statistics, self._groups))])

    def _repr_html_(self) -> str:
        tables = group_tables(self._statistics, self._groups)
        remarks = ["Notes"], [[note] for note in notes(self._statistics, self._groups)], ""
        return "\n".join(html_table(*table) for table in [*tables, remarks])


def audit(
    explainer: Explainer,
    X: Any,
    target: Any = None,
    *,
    by: Any = None,
    reference: Any = None,
    names: Mapping[Any, str] | None = None,
    levels: Mapping[Any, Mapping[Any, str]] | None = None,
    progress: bool = False,
) -> Audit:
    """Explain every refused row by least cost, and compare groups.

    It keeps the explainer's constraints and its cap on changes. It leaves out the density and the
    default price on changes, which would make some answers dearer than they need be. The explainer
    is neither altered nor refitted.

    Parameters
    ----------
    explainer : Explainer
        A fitted one.
    X : array, or pandas or Polars frame
        Everyone who was judged, whether refused or not.
    target : label, array of labels or Range
        The good outcome, as for `Explainer.explain`. It must be given.
    by : column, list of columns, or one label a row, optional
        The groups. A column need not be one that the model reads, and no answer changes it.
    reference : label or tuple of labels, optional
        The group that the others are compared with, by its value in each column of `by`. By default
        it is the one with the most rows.
    names, levels : dict, optional
        Plain names for columns and their levels in the printed tables, the plot and the page, as
        for `Explanations.sentences`.
    progress : bool, default False
        Whether to show a bar.

    Returns
    -------
    Audit
        It has `groups`, `explanations`, `plot()` and `to_html(path)`.
    """
    wording = Wording.read(names=names, levels=levels)
    return run_audit(explainer, X, target, by, reference, wording, progress=progress)


def run_audit(
    explainer: Explainer,
    X: Any,
    target: Any,
    by: Any,
    reference: Any,
    wording: Wording,
    **options: Any,
) -> Audit:
    """`audit`, with any options of `explain`."""
    if not isinstance(explainer, Explainer) or isinstance(explainer, Baseline):
        raise TypeError(
            "An audit needs the least costs, which only a scfe.Explainer looks for, and not a "
            f"{type(explainer).__name__}."
        )
    explainer._check_fitted()
    check_given(target, "An audit")
    table = explainer._fitted.space.conform(as_table(X))
    if not len(table):
        raise ValueError("X has no rows to audit.")
    groups = Groups(table, explainer._fitted.space.describe(table), by, reference, wording)
    plain = _by_least_cost(explainer, target)
    constraints = _holding_still(plain, groups.keys)
    wording.check(plain.explain(table.slice(0, 0), target)._record, also=list(groups.columns))
    result = Audit(
        copy(explainer), plain.explain(table, target, constraints=constraints, **options), groups
    )
    small = result._statistics.columns["small"]
    if small.any():
        warnings.warn(
            f"Too few refused rows for a sound comparison: {groups.listing(small)}. "
            "The column 'small' marks such groups.",
            stacklevel=3,
        )
    return result


def _holding_still(explainer: Explainer, keys: Sequence[Hashable]) -> Constraints | None:
    """To leave one's group is no recourse."""
    fitted = explainer._fitted
    names = fitted.sample.labels
    columns = {column for column, name in enumerate(names) if name in keys}
    held = {
        at: feature
        for at, feature in enumerate(fitted.space.features)
        if feature.name in keys or columns.intersection(feature.columns)
    }
    others = columns.difference(*(feature.columns for feature in held.values()))
    own = fitted.settings.constraints or Constraints()
    derived = fitted.space.find_all(own.derived or (), "derived")
    immutable = [feature.name for at, feature in held.items() if at not in derived]
    immutable += [names[at] for at in sorted(others)]
    rules = [f"not changed({spelled(feature)})" for at, feature in held.items() if at in derived]
    return Constraints(immutable=immutable, rules=rules) if immutable or rules else None


def _by_least_cost(explainer: Explainer, target: Any) -> Explainer:
    """A copy that shares what `fit` learnt."""
    fitted, plain = explainer._fitted.for_target(target), copy(explainer)
    dropped: dict[str, Any] = {"density": None, "min_plausibility": None, "ranges": False}
    if isinstance(fitted.settings.penalty, str):
        dropped["penalty"] = None
    plain._fitted = fitted.with_settings(**dropped, density_weight=None, fewest=False)
    dropped |= {"density_weight": "auto", "max_changes": fitted.settings.max_changes}
    plain._described = explainer._described | dropped
    return plain
