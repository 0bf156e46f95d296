"""One call of `reasons`: each refused row's shortfalls, ranked, as a long table."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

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
from scfe._reasons.lines import LEVEL, POLICY, Lines, Typical, lines_table
from scfe._reasons.references import NoReference, References
from scfe._reasons.responses import Responses
from scfe._reasons.responsiveness import responsiveness
from scfe._reasons.shortfalls import shortfalls
from scfe._reasons.swaps import Refused
from scfe._rows import join, take
from scfe._rules.relations import Relations
from scfe._rules.rule import Derived
from scfe._solver.dispatch import available_threads
from scfe._tables import as_table
from scfe._tables.names import listing, name_list
from scfe._tables.table import Table, groups_of

_MOST_DONORS, _MOST_INPUTS = 2048, 1 << 22  # at once
_INPUTS_A_COORDINATE = 16  # a block may have this many inputs for each coordinate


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
        self._references = References(fitted, self._rules.relations, reference)
        reasons = _read_reasons(groups, fitted.space, self._rules.relations)
        self._features = list(reasons.values())
        self._conditions = self._rules.relations.conditions
        # The model's reasons, then the rest of the decision, and last the columns that stay fixed.
        self._bounded = np.flatnonzero(self._rules.is_bounded).tolist()
        features = fitted.space.features
        self.names: list[Hashable] = [*reasons]
        self.names += [rule.name or features[rule.features[0]].name for rule in self._conditions]
        self.names += [features[at].name for at in self._bounded]
        self._form = fitted.snapshot.form
        self._sample = fitted.space.encode(fitted.sample)
        self._width = max(fitted.oracle.widest, table.n_columns)
        self._most_donors = min(_MOST_DONORS, _MOST_INPUTS // self._width)
        fixed = fitted.snapshot.fixed_columns
        if fixed:
            self.names.append(fixed[0] if len(fixed) == 1 else ", ".join(map(str, fixed)))
            warnings.warn(
                f"The model may read {listing(fixed)}, which scfe cannot vary, and so gives as a "
                "reason only where no feature is one. Give such a column to the model as numbers, "
                "or list it in categorical.",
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
        features = self._fitted.space.describe(self._table)
        return lines_table(self.lines(), self._table, features, self.names)

    def _block(self, block: slice, threads: int) -> Lines:
        fitted, table = self._fitted, self._table.slice(block.start, block.stop)
        codes = fitted.space.encode(table, block.start)
        self._rules.check_bounds_apply(codes, block.start)
        verdict, keep_input_dtypes = judge_as_given(fitted.oracle, fitted.space, table, block.start)
        is_ruled_out, none = self._rules.refuses(codes), np.empty(0, np.intp)
        parts = [Lines.of(none, none, np.empty(0))]
        for at, members in groups_of(self._targets.of_rows(block, verdict)):
            goal = self._targets.goals[at]
            values, meets = Responses.of(take(verdict, members), goal)
            must_fall = values > goal.high if isinstance(goal, Range) else np.zeros_like(meets)
            requirement = Requirement(
                fitted.oracle, fitted.space, goal, np.zeros(0), keep_input_dtypes
            )
            every = Refused(
                table.take(members),
                codes[members],
                values,
                requirement,
                self._rules.relations,
                self._form,
            )
            rows = np.flatnonzero(is_ruled_out[members])
            found = [(rows, self._of_policy(every.take(rows)))] if len(rows) else []
            for direction, chosen in ((1, ~meets & ~must_fall), (-1, must_fall)):
                rows = np.flatnonzero(chosen)
                found += [(rows, self._of_model(every.take(rows), direction))] if len(rows) else []
            parts += [
                lines._replace(row=block.start + members[rows[lines.row]]) for rows, lines in found
            ]
        lines = join(parts)
        lines = take(lines, np.lexsort((-lines.shortfall, lines.row)))
        # A feature that is outside its bounds is not listed again for the model.
        first_named = {name: at for at, name in reversed(list(enumerate(self.names)))}
        names = np.array([first_named[name] for name in self.names])[lines.reason]
        lines = take(
            lines, np.sort(np.unique(lines.row * len(self.names) + names, return_index=True)[1])
        )
        return take(lines, np.arange(len(lines.row)) - lines.row.searchsorted(lines.row) < self._n)

    def _of_policy(self, refused: Refused) -> Lines:
        """A line for each bound and each condition that a row fails. No score makes up for one."""
        codes, relations = refused.codes, self._rules.relations
        fails = [rule.refuses(codes) for rule in self._conditions]
        fails += list(self._rules.outside_bounds(codes)[:, self._bounded].T)
        read = [rule.features for rule in self._conditions] + [(at,) for at in self._bounded]
        typical, parts = np.full(codes.shape[1], np.nan), []
        with suppress(NoReference):
            typical = Typical(self._fitted.space, self._references.of(refused.goal, 1)).codes
        for at, (features, is_failed) in enumerate(zip(read, fails, strict=True)):
            rows = np.flatnonzero(is_failed)
            reasons = np.full(len(rows), len(self._features) + at)
            lines = Lines.of(rows, reasons, np.full(len(rows), np.inf), POLICY)
            if len(features) == 1:
                lines.feature[:], lines.typical[:] = features[0], typical[features[0]]
            if len(rows):
                sources = np.flatnonzero(relations.sources(features)).tolist()
                self._enter_recourse(lines, refused, {reasons[0]: sources})
            parts.append(lines)
        return join(parts)

    def _of_model(self, refused: Refused, direction: int) -> Lines:
        reference = self._references.of(refused.goal, direction)
        lines = self._against(refused, reference, direction)
        rest = np.setdiff1d(np.arange(len(refused.codes)), lines.row)
        if len(rest):  # the user's reference does no better than these rows
            with suppress(NoReference):
                nearest = self._references.nearest(refused.goal, direction)
                more = self._against(refused.take(rest), nearest, direction)
                lines = join([lines, more._replace(row=rest[more.row])])
                rest = np.setdiff1d(rest, lines.row)
        self._enter_recourse(lines, refused, dict(enumerate(self._features)))
        if len(rest) and self._fitted.snapshot.fixed_columns:
            reasons = np.full(len(rest), len(self.names) - 1)
            lines = join([lines, Lines.of(rest, reasons, np.full(len(rest), np.nan), LEVEL)])
        return lines

    def _against(self, refused: Refused, reference: Table, direction: int) -> Lines:
        gains = shortfalls(refused, self._features, reference, direction, self._most_donors)
        order = np.argsort(-gains, axis=1, kind="stable")[:, : self._n]
        rows, places = np.nonzero(np.take_along_axis(gains, order, 1))
        reasons, typical = order[rows, places], Typical(self._fitted.space, reference)
        lines = Lines.of(rows, reasons, gains[rows, reasons])
        for reason, at in groups_of(reasons):
            features = self._features[reason]
            lines.kind[at] = typical.kinds(refused.codes[rows[at]], features)
            if len(features) == 1:
                lines.feature[at], lines.typical[at] = features[0], typical.codes[features[0]]
        return lines

    def _enter_recourse(
        self, lines: Lines, refused: Refused, members: Mapping[int, Sequence[int]]
    ) -> None:
        """Fill in `actionable` and `responsiveness`. No two of these reasons share a feature."""
        box = self._rules.box(refused.codes)
        # No constraint holds a missing cell, though it has legal values only if it is fillable.
        can_move, asked, entries = box.movable | np.isnan(refused.codes), {}, []
        for reason, at in groups_of(lines.reason):
            features = tuple(f for f in members[reason] if self._rules.movable[f])
            cells = np.ix_(lines.row[at], np.array(features, np.intp))
            lines.actionable[at] = can_move[cells].any(axis=1)
            at = at[lines.actionable[at]]
            if len(at):
                asked[features] = lines.row[at]
                entries.append(at)
        found = responsiveness(refused, self._rules, box, self._sample, asked, self._most_donors)
        for at, shares in zip(entries, found, strict=True):
            lines.responsiveness[at] = shares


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
