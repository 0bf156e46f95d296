"""What the model says of rows in which some features take the values of other rows, the donors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from scfe._features.feature import Changes, differs
from scfe._goal import Goal, Range
from scfe._models.form import Anchor, Can, Form
from scfe._problem.requirement import Requirement
from scfe._reasons.responses import Responses
from scfe._rows import distinct_keys, mask_of, put, slices, take
from scfe._rules.relations import Function, Relations
from scfe._rules.rule import Derived
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_MOST_CANDIDATES, _MOST_CELLS = 1 << 16, 1 << 21  # at once
_CELLS_SCORED = 1 << 16  # at once by a form, whose passes over them then stay in the cache
_CHECKED = 64  # candidates on which a compiled form is compared with the model
_TOLERANCE = 1e-4  # of a response
_FLOAT32_ROUNDING = 1e-6  # of a probability, and as a share of any other output


class Refused(NamedTuple):
    """Rows that miss one goal."""

    table: Table
    codes: Floats
    responses: Floats
    requirement: Requirement
    relations: Relations
    form: Form | None

    @property
    def goal(self) -> Goal:
        return self.requirement.goal

    def take(self, rows: Ints) -> Refused:
        table, responses = self.table.take(rows), self.responses[rows]
        return self._replace(table=table, codes=self.codes[rows], responses=responses)


class _Anchored(NamedTuple):
    form: Form
    rows: Anchor
    is_opaque: Bools  # the donors' cells that no code stands for, such as a missing one


class Swaps:
    """A candidate is one of the rows, with some features from one of the donors."""

    def __init__(self, refused: Refused, donors: Table) -> None:
        self._refused, space = refused, refused.requirement.space
        self._space, self._codes = space, refused.codes
        self._rows = space.for_model(refused.table, refused.requirement.keep_input_dtypes)
        self._donors = self._rows.imitate(space.for_model(donors))
        self._donor_codes = space.encode(donors)
        self._checked: set[tuple[int, ...]] = set()  # the followers of the swaps checked so far
        self.own_responses = refused.responses
        self._anchored = self._anchor()

    def _anchor(self) -> _Anchored | None:
        """None unless the compiled form gives the model's own output for every row."""
        form, requirement = self._refused.form, self._refused.requirement
        if form is None or form.head is None or not form.can(Can.HOLDS):
            return None
        needs_link = requirement.oracle.has_probabilities or isinstance(requirement.goal, Range)
        if needs_link and form.head.link is None:
            return None
        rows = form.anchor(self._rows, self._codes, requirement.keep_input_dtypes)
        values = self._read(form, form.scores(rows, self._codes), decides=False).values
        donors = form.anchor(self._donors, self._donor_codes, requirement.keep_input_dtypes)
        if not (donors.is_exact and self._agree(values, self._refused.responses)):
            return None
        self.own_responses = values
        return _Anchored(form, rows, form.opaque_cells(donors))

    def distinct_donors(self, features: Sequence[int]) -> tuple[Ints, Ints]:
        """One donor for each value that the features hold together, and how many hold it."""
        keys = [key for feature in features for key in self._keys(feature)]
        has_gap = np.isnan(self._donor_codes[:, features]).any(axis=1)
        for derived in self._followers(features):
            is_taken = has_gap & np.isnan(self._donor_codes[:, derived.feature])
            keys += [np.where(is_taken, key, -2) for key in self._keys(derived.feature)]
        first, kinds = distinct_keys(keys)
        # A forest scores a candidate quickest after one that is like it.
        order = np.argsort(self._donor_codes[first, features[0]], kind="stable")
        return first[order], np.bincount(kinds)[order]

    def blocks(self, n_rows: int, n_donors: int) -> Iterable[slice]:
        """Runs of rows whose candidates fit in memory."""
        width = self._space.embedding.width
        return slices(n_rows, min(_MOST_CANDIDATES, _MOST_CELLS // width) // n_donors)

    def responses(
        self, features: Sequence[int], rows: Ints, donors: Ints, decide: Bools | None = None
    ) -> Responses:
        """Each candidate's response, by row and then by donor.

        Given the mask `decide`, only its candidates count, and their `meets` holds too.
        """
        at, to = np.repeat(rows, len(donors)), np.tile(donors, len(rows))
        wanted = np.ones(len(at), dtype=bool) if decide is None else decide
        responses = self._compiled(features, at, to, wanted, decides=decide is not None)
        followers = tuple(derived.feature for derived in self._followers(features))
        if responses is not None and followers not in self._checked:
            known = np.flatnonzero(wanted & ~np.isnan(responses.values))
            sample = np.random.default_rng(0).permutation(known)[:_CHECKED]
            ours, theirs = take(responses, sample), self._ask(features, at[sample], to[sample])
            is_decided_alike = decide is None or np.array_equal(ours.meets, theirs.meets)
            if not (is_decided_alike and self._agree(ours.values, theirs.values)):
                responses = self._anchored = None
                self.own_responses = self._refused.responses
            elif len(sample):
                self._checked.add(followers)
        if responses is None:
            responses = Responses(np.full(len(at), np.nan), np.zeros(len(at), dtype=bool))
        rest = np.flatnonzero(wanted & np.isnan(responses.values))
        put(responses, rest, self._ask(features, at[rest], to[rest]))
        return responses

    def _compiled(
        self, features: Sequence[int], at: Ints, to: Ints, wanted: Bools, decides: bool
    ) -> Responses | None:
        followers = self._followers(features)
        has_function = any(isinstance(each, Function) for each in followers)
        if self._anchored is None or has_function or not wanted.any():
            return None
        form, anchor, is_opaque = self._anchored
        places = np.flatnonzero(wanted)
        at, to = at[places], to[places]
        moved = {feature: self._donor_codes[to, feature] for feature in features}
        moved |= self._followed(features, at, to)
        scores = _scores(form, anchor, at, moved)
        lost = np.flatnonzero(np.isnan(scores[:, 0]) | is_opaque[:, features][to].any(axis=1))
        if len(lost):
            scores[lost] = self._on_new_anchors(features, at[lost], to[lost], _cut(moved, lost))
        responses = Responses(np.full(len(wanted), np.nan), np.zeros(len(wanted), dtype=bool))
        put(responses, places, self._read(form, scores, decides))
        return responses

    def _on_new_anchors(
        self, features: Sequence[int], at: Ints, to: Ints, moved: dict[int, Floats]
    ) -> Floats:
        """The scores of candidates in which a cell is filled, or takes a value that has no code.

        One anchor serves all the candidates of a row that are alike in such cells.
        """
        assert self._anchored is not None
        form, _, is_opaque = self._anchored
        keys: list[Ints | Bools] = [at]
        for feature, values in moved.items():
            keys.append(np.isnan(values))
            keys += [np.where(is_opaque[:, feature], key, -2)[to] for key in self._keys(feature)]
        picked, kinds = distinct_keys(keys)
        codes = _with_moves(self._codes[at[picked]], _cut(moved, picked))
        followed = {feature: codes[:, feature] for feature in moved if feature not in features}
        keep_input_dtypes, parts = self._refused.requirement.keep_input_dtypes, []
        for anchored, table in self._tables(features, at[picked], to[picked], followed):
            anchor = form.anchor(table, codes[anchored], keep_input_dtypes)
            served = np.flatnonzero(np.isin(kinds, anchored))
            rows = anchored.searchsorted(kinds[served])
            parts.append((served, _scores(form, anchor, rows, _cut(moved, served))))
        places, scores = map(np.concatenate, zip(*parts, strict=True))
        return np.asarray(scores[np.argsort(places)])

    def _keys(self, feature: int) -> list[Ints]:
        """For each of its columns, numbers that are the same where the donors' cells are."""
        return [self._donors.distinct(c)[0] for c in self._space.features[feature].columns]

    def _read(self, form: Form, scores: Floats, decides: bool) -> Responses:
        assert form.head is not None
        goal, oracle = self._refused.goal, self._refused.requirement.oracle
        return Responses.of_scores(form.head, scores, goal, oracle.has_probabilities, decides)

    def _agree(self, ours: Floats, theirs: Floats) -> bool:
        if not len(ours):
            return True
        gaps, oracle = np.abs(ours - theirs), self._refused.requirement.oracle
        if oracle.has_probabilities and not isinstance(self._refused.goal, Range):
            is_rounding = np.abs(expit(ours) - expit(theirs)) <= _FLOAT32_ROUNDING
            return bool(((gaps <= _TOLERANCE) | is_rounding).all())
        slack = _TOLERANCE * theirs.std() + _FLOAT32_ROUNDING * np.abs(theirs).max()
        return bool((gaps <= slack).all())

    def _ask(self, features: Sequence[int], at: Ints, to: Ints) -> Responses:
        """The model's own responses to these pairs of a row and a donor."""
        responses = Responses(np.empty(len(at)), np.empty(len(at), dtype=bool))
        for part in slices(len(at), _MOST_CELLS // self._rows.n_columns):
            moved = self._followed(features, at[part], to[part])
            for positions, table in self._tables(features, at[part], to[part], moved):
                verdict = self._refused.requirement.judge(table)
                put(responses, part.start + positions, Responses.of(verdict, self._refused.goal))
        return responses

    def _tables(
        self, features: Sequence[int], at: Ints, to: Ints, moved: dict[int, Floats]
    ) -> Iterator[tuple[Ints, Table]]:
        """The candidates, in a table for each set of derived cells that go missing."""
        followers = np.array(list(moved), dtype=np.intp)
        old = self._codes[np.ix_(at, followers)]
        new = np.column_stack([*moved.values()]) if moved else old
        is_lost = np.isnan(new) & ~np.isnan(old)
        _, kinds = distinct_keys([np.zeros(len(at), np.intp), *is_lost.T])
        for _, part in groups_of(kinds):
            taken = [*features, *followers[is_lost[part[0]]].tolist()]
            columns = [c for feature in taken for c in self._space.features[feature].columns]
            is_taken = mask_of(np.array(columns), self._rows.n_columns)
            table = self._rows.take(at[part]).spliced(self._donors.take(to[part]), is_taken)
            rows, which = np.nonzero(differs(old[part], new[part]) & ~is_lost[part])
            changes = Changes(rows, followers[which], new[part][rows, which])
            yield part, self._space.decode(table, changes) if len(rows) else table

    def _followers(self, features: Sequence[int]) -> list[Derived | Function]:
        """The derived features that may follow these, in order."""
        moving, followers = set(features), list[Derived | Function]()
        for derived in self._refused.relations.derived:
            may_read = isinstance(derived, Function) or moving.intersection(derived.inputs)
            if may_read and derived.feature not in moving:
                moving.add(derived.feature)
                followers.append(derived)
        return followers

    def _followed(self, features: Sequence[int], at: Ints, to: Ints) -> dict[int, Floats]:
        """Each follower's new codes. With an input missing, it is missing if the donor's is."""
        moved: dict[int, Floats] = {}
        followers = self._followers(features)
        if not followers:
            return moved
        old = self._codes.take(at, axis=0)
        new = old.copy()
        new[:, features] = self._donor_codes[:, features][to]
        has_gap = np.isnan(self._donor_codes[:, features]).any(axis=1)
        for derived in followers:
            feature = derived.feature
            if isinstance(derived, Derived):
                values, has_none = derived.compiled.follow(old, new)
            else:
                before, after = np.empty((2, len(at)))
                for part, table in self._tables(features, at, to, moved):
                    rows = self._rows.take(at[part])
                    for codes, given in ((before, rows), (after, table)):
                        codes[part] = self._refused.relations.evaluate(derived, rows, given)
                has_none = differs(before, after) & np.isnan(after)
                values = np.where(differs(before, after) & ~has_none, after, old[:, feature])
            is_lost = has_none & (has_gap & np.isnan(self._donor_codes[:, feature]))[to]
            new[:, feature] = moved[feature] = np.where(is_lost, np.nan, values)
        return moved


def _scores(form: Form, anchor: Anchor, rows: Ints, moved: dict[int, Floats]) -> Floats:
    """Those of anchored `rows` with new codes for some features, or NaN where it is not exact."""
    parts = []
    for part in slices(len(rows), _CELLS_SCORED // anchor.codes.shape[1]):
        some = anchor.take(rows[part])
        codes = _with_moves(some.codes, _cut(moved, part))
        scores = form.scores(some, codes)
        scores[~form.exact_in(codes, codes, some)] = np.nan
        parts.append(scores)
    return np.vstack(parts)


def _with_moves(codes: Floats, moved: dict[int, Floats]) -> Floats:
    codes = codes.copy()
    for feature, values in moved.items():
        codes[:, feature] = values
    return codes


def _cut(moved: dict[int, Floats], candidates: Ints | slice) -> dict[int, Floats]:
    return {feature: values[candidates] for feature, values in moved.items()}
