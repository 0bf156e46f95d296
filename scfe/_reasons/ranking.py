"""One call of `reasons`: each refused row's shortfalls, ranked, as a long table."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from scfe._checks import whole_number
from scfe._engine.fitted import Fitted
from scfe._engine.targets import Targets
from scfe._engine.threads import run_blocks, split
from scfe._features.space import FeatureSpace
from scfe._goal import Range
from scfe._models.form import Can
from scfe._problem.requirement import Requirement, judge_as_given
from scfe._problem.task import Cancellation
from scfe._reasons.references import References
from scfe._reasons.responses import Responses
from scfe._reasons.responsiveness import responsiveness
from scfe._reasons.swaps import Refused, Swaps
from scfe._results.frames import labels, long_table, pick
from scfe._rows import join, slices, take
from scfe._rules.relations import Derived, Relations
from scfe._solver.dispatch import available_threads
from scfe._tables import as_table
from scfe._tables.names import listing, name_list
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_NOISE = 1e-9  # as a share of a row's response: a smaller shortfall is rounding
_MOST_DONORS, _MOST_INPUTS = 2048, 1 << 22  # at once
_INPUTS_A_COORDINATE = 16  # a block may have this many inputs for each coordinate


class Lines(NamedTuple):
    """The long table, with rows and reasons as positions."""

    row: Ints
    rank: Ints
    reason: Ints
    shortfall: Floats
    actionable: Bools
    responsiveness: Floats

    @classmethod
    def none(cls) -> Lines:
        whole, real = np.empty(0, np.int64), np.empty(0)
        return cls(whole, whole, whole, real, np.empty(0, bool), real)


class Ranking:
    """Checks the arguments of `Explainer.reasons`, and answers them."""

    def __init__(
        self, fitted: Fitted, X: Any, target: Any, n: int, reference: Any, groups: Any
    ) -> None:
        self._fitted, settings = fitted, fitted.settings
        self._n = whole_number("n", n, least=1)
        self._table = table = fitted.space.conform(as_table(X))
        self._targets = Targets.read(target, fitted.oracle.classes, settings.threshold, len(table))
        self._rules = fitted.plan(table, settings.constraints).rules
        self._references = References(fitted, reference)
        self.reasons = _read_reasons(groups, fitted.space, self._rules.relations)
        self._form = fitted.snapshot.form
        self._sample = fitted.space.encode(fitted.sample)
        self._width = max(fitted.oracle.widest, table.n_columns)
        self._most_donors = min(_MOST_DONORS, _MOST_INPUTS // self._width)
        fixed = fitted.snapshot.fixed_columns
        if fixed:
            warnings.warn(
                f"The model may read {listing(fixed)}, which scfe cannot vary, and so never gives "
                "as a reason. Give such a column to the model as numbers, or list it in "
                "categorical.",
                stacklevel=3,
            )

    def lines(self) -> Lines:
        fitted = self._fitted
        fitted.snapshot.check_parts()
        threads, relations = available_threads(fitted.settings.n_threads), self._rules.relations
        # The user's own code may not be safe to call from several threads.
        is_compiled = self._form is not None and self._form.can(Can.HOLDS | Can.THREADS)
        side_by_side = is_compiled and not relations.has_function
        width = max(fitted.space.embedding.width, self._width // _INPUTS_A_COORDINATE)
        blocks = split(len(self._table), width, threads if side_by_side else 1)
        return join(run_blocks(self._block, blocks, threads, side_by_side, Cancellation(), False))

    def to_frame(self) -> Any:
        lines = self.lines()
        named = {"reason": pick(labels(self.reasons), lines.reason)}
        return long_table(self._table.native, lines.row, lines._asdict() | named)

    def _block(self, block: slice, threads: int) -> Lines:
        fitted, table = self._fitted, self._table.slice(block.start, block.stop)
        codes = fitted.space.encode(table, block.start)
        verdict, keep_input_dtypes = judge_as_given(fitted.oracle, fitted.space, table, block.start)
        parts = [Lines.none()]
        for at, members in groups_of(self._targets.of_rows(block, verdict)):
            goal = self._targets.goals[at]
            values, meets = Responses.of(take(verdict, members), goal)
            must_fall = values > goal.high if isinstance(goal, Range) else np.zeros_like(meets)
            requirement = Requirement(
                fitted.oracle, fitted.space, goal, np.zeros(0), keep_input_dtypes
            )
            for direction, chosen in ((1, ~meets & ~must_fall), (-1, must_fall)):
                rows = members[chosen]
                if not len(rows):
                    continue
                refused = Refused(
                    table.take(rows),
                    codes[rows],
                    values[chosen],
                    requirement,
                    self._rules.relations,
                    self._form,
                )
                lines = self._ranked(refused, direction)
                parts.append(lines._replace(row=block.start + rows[lines.row]))
        lines = join(parts)
        return take(lines, np.argsort(lines.row, kind="stable"))

    def _ranked(self, refused: Refused, direction: int) -> Lines:
        reference = self._references.of(refused.goal, direction)
        shortfalls = direction * self._mean_gains(refused, reference)
        order = np.argsort(-shortfalls, axis=1, kind="stable")[:, : self._n]
        least_size = 0.0 if isinstance(refused.goal, Range) else 1.0
        noise = _NOISE * np.maximum(np.abs(refused.responses), least_size)
        rows, places = np.nonzero(np.take_along_axis(shortfalls, order, 1) > noise[:, None])
        reasons, box = order[rows, places], self._rules.box(refused.codes)
        # No constraint holds a missing cell, though it has legal values only if it is fillable.
        can_move, members = box.movable | np.isnan(refused.codes), list(self.reasons.values())
        actionable, asked, entries = np.zeros(len(rows), dtype=bool), {}, []
        for reason, at in groups_of(reasons):
            features = tuple(f for f in members[reason] if self._rules.movable[f])
            actionable[at] = can_move[np.ix_(rows[at], np.array(features, np.intp))].any(axis=1)
            at = at[actionable[at]]
            if len(at):
                asked[features] = rows[at]
                entries.append(at)
        shares = np.zeros(len(rows))
        found = responsiveness(refused, self._rules, box, self._sample, asked, self._most_donors)
        for at, share in zip(entries, found, strict=True):
            shares[at] = share
        return Lines(rows, places + 1, reasons, shortfalls[rows, reasons], actionable, shares)

    def _mean_gains(self, refused: Refused, reference: Table) -> Floats:
        """For each row and reason, the mean rise in response over the reference rows."""
        rows = np.arange(len(refused.codes))
        totals = np.zeros((len(rows), len(self.reasons)))
        for part in slices(len(reference), self._most_donors):
            swaps = Swaps(refused, reference.slice(part.start, part.stop))
            for at, (name, features) in enumerate(self.reasons.items()):
                donors, counts = swaps.distinct_donors(features)
                for block in swaps.blocks(len(rows), len(donors)):
                    values = swaps.responses(features, rows[block], donors).values
                    if np.isnan(values).any():
                        raise ValueError(
                            f"The model returned NaN or infinity when {name!r} took a reference "
                            "row's value. Pass a reference whose values it takes in any row."
                        )
                    gains = values.reshape(-1, len(donors)) - swaps.own_responses[block, None]
                    totals[block, at] += (gains * counts).sum(axis=1)
        return totals / len(reference)


def _read_reasons(
    groups: Any, space: FeatureSpace, relations: Relations
) -> dict[Hashable, list[int]]:
    """The features of each reason: the groups, and then each feature that is in none."""
    if not isinstance(groups, Mapping | None):
        raise TypeError(f"groups must be a dict of {{name: features}}, not {groups!r}.")
    # A derived feature says nothing that its inputs do not, unless it reads its own past.
    only_follows = {
        each.feature
        for each in relations.derived
        if not (isinstance(each, Derived) and each.feature in each.expression.features)
    }
    reasons: dict[Hashable, list[int]] = {}
    group_of: dict[int, Hashable] = {}
    for name, names in (groups or {}).items():
        option = f"groups[{name!r}]"
        found = space.find_all(name_list(option, names), option)
        reasons[name] = sorted(at for at in found if at not in only_follows)
        if not reasons[name]:
            raise ValueError(
                f"{option} has no feature to replace. A derived column only follows its inputs, "
                "and a column that the model ignores is no feature."
            )
        for at in reasons[name]:
            if group_of.setdefault(at, name) != name:
                raise ValueError(
                    f"{space.features[at].name!r} is in the groups {group_of[at]!r} and {name!r}. "
                    "A feature can count toward one reason."
                )
    for at, feature in enumerate(space.features):
        if at not in group_of and at not in only_follows:
            if feature.name in reasons:
                raise ValueError(
                    f"Two reasons would be named {feature.name!r}. Rename the group or the column."
                )
            reasons[feature.name] = [at]
    return reasons
