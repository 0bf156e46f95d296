"""What the model says of rows in which some features take the values of other rows, the donors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from scfe._features.feature import Changes, differs
from scfe._goal import Goal, Range
from scfe._models import NotCompilable
from scfe._problem.requirement import Requirement
from scfe._reasons.forms import NetworkScores, TreeScores, is_straight, read_scores, scorer_of
from scfe._reasons.responses import Responses
from scfe._rows import put, slices, take
from scfe._rules.relations import Derived, Function, Relations
from scfe._tables.splicing import spliced
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_MOST_CANDIDATES, _MOST_CELLS = 1 << 16, 1 << 21  # at once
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
    form: object

    @property
    def goal(self) -> Goal:
        return self.requirement.goal


class Swaps:
    """A candidate is one of the rows, with some features from one of the donors."""

    def __init__(self, refused: Refused, donors: Table) -> None:
        self._refused, space = refused, refused.requirement.space
        self._space, self._codes = space, refused.codes
        self._rows = space.for_model(refused.table, refused.requirement.own_numbers)
        self._donors = self._rows.imitate(space.for_model(donors))
        self._donor_codes = space.encode(donors)
        self._checked: set[tuple[int, ...]] = set()  # the followers of the swaps checked so far
        self._scorer: NetworkScores | TreeScores | None = None
        self.own_responses = refused.responses
        with suppress(NotCompilable):
            self._compile()

    def _compile(self) -> None:
        """Use the compiled form if it gives the model's own output for every row."""
        scorer = scorer_of(self._refused.form, self._rows, self._donors)
        scores = scorer((), np.arange(len(self._codes)), np.zeros(1, np.intp), {})
        values = self._read(scorer, scores, decides=False).values
        if self._agree(values, self._refused.responses):
            self._scorer, self.own_responses = scorer, values

    def distinct_donors(self, features: Sequence[int]) -> tuple[Ints, Ints]:
        """One donor for each value that the features hold together, and how many hold it."""

        def places(at: int) -> list[Ints]:
            return [self._donors.distinct(c)[0] for c in self._space.features[at].columns]

        keys = [key for at in features for key in places(at)]
        has_gap = np.isnan(self._donor_codes[:, features]).any(axis=1)
        for derived in self._followers(features):
            is_taken = has_gap & np.isnan(self._donor_codes[:, derived.feature])
            keys += [np.where(is_taken, key, -2) for key in places(derived.feature)]
        joint = keys[0] if len(keys) == 1 else np.column_stack(keys)
        _, first, counts = np.unique(joint, axis=0, return_index=True, return_counts=True)
        return first, counts

    def blocks(self, n_rows: int, n_donors: int, width: int = 1) -> Iterable[slice]:
        """Runs of rows whose candidates fit in memory, at `width` numbers each."""
        return slices(n_rows, min(_MOST_CANDIDATES, _MOST_CELLS // width) // n_donors)

    def responses(
        self, features: Sequence[int], rows: Ints, donors: Ints, decide: Bools | None = None
    ) -> Responses:
        """Each candidate's response, by row and then by donor.

        Given the mask `decide`, only its candidates count, and their `meets` holds too.
        """
        at, to = np.repeat(rows, len(donors)), np.tile(donors, len(rows))
        wanted = np.ones(len(at), dtype=bool) if decide is None else decide
        responses = self._compiled(features, rows, donors, at, to, decide is not None)
        followers = tuple(derived.feature for derived in self._followers(features))
        if responses is not None and followers not in self._checked:
            known = np.flatnonzero(wanted & ~np.isnan(responses.values))
            sample = np.random.default_rng(0).permutation(known)[:_CHECKED]
            ours, theirs = take(responses, sample), self._ask(features, at[sample], to[sample])
            is_decided_alike = decide is None or np.array_equal(ours.meets, theirs.meets)
            if not (is_decided_alike and self._agree(ours.values, theirs.values)):
                responses, self._scorer, self.own_responses = None, None, self._refused.responses
            elif len(sample):
                self._checked.add(followers)
        if responses is None:
            responses = Responses(np.full(len(at), np.nan), np.zeros(len(at), dtype=bool))
        rest = np.flatnonzero(wanted & np.isnan(responses.values))
        put(responses, rest, self._ask(features, at[rest], to[rest]))
        return responses

    def _compiled(
        self, features: Sequence[int], rows: Ints, donors: Ints, at: Ints, to: Ints, decides: bool
    ) -> Responses | None:
        scorer = self._scorer
        if scorer is None or not all(
            isinstance(each, Derived) and is_straight(scorer.fold, each.feature)
            for each in self._followers(features)
        ):
            return None
        moves = {
            feature: (self._codes[rows, feature, None], new.reshape(len(rows), -1))
            for feature, new in self._followed(features, at, to).items()
        }
        responses = self._read(scorer, scorer(features, rows, donors, moves), decides)
        for old, new in moves.values():  # a form has no slope from a missing cell to a number
            responses.values[(np.isnan(old) != np.isnan(new)).ravel()] = np.nan
        return responses

    def _read(self, scorer: NetworkScores | TreeScores, scores: Floats, decides: bool) -> Responses:
        flat, requirement = scores.reshape(-1, scores.shape[2]), self._refused.requirement
        has_probabilities = requirement.oracle.has_probabilities
        return read_scores(scorer.head, flat, requirement.goal, has_probabilities, decides)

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
        kinds = np.zeros(len(at), dtype=np.intp)
        if is_lost.any():
            kinds = np.unique(is_lost, axis=0, return_inverse=True)[1].ravel()
        for _, part in groups_of(kinds):
            taken = [*features, *followers[is_lost[part[0]]].tolist()]
            columns = [c for feature in taken for c in self._space.features[feature].columns]
            table = spliced(self._rows.take(at[part]), self._donors.take(to[part]), columns)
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
        if not (followers := self._followers(features)):
            return moved
        read = {f for each in followers if isinstance(each, Derived) for f in each.inputs}
        old = {f: self._codes[at, f] for f in read.union(each.feature for each in followers)}
        new = old | {feature: self._donor_codes[to, feature] for feature in features}
        has_gap = np.isnan(self._donor_codes[:, features]).any(axis=1)
        for derived in followers:
            feature = derived.feature
            if isinstance(derived, Derived):
                values, has_none = derived.follow(old, new)
            else:
                before, after = np.empty((2, len(at)))
                for part, table in self._tables(features, at, to, moved):
                    rows = self._rows.take(at[part])
                    for codes, given in ((before, rows), (after, table)):
                        codes[part] = self._refused.relations.evaluate(derived, rows, given)
                has_none = differs(before, after) & np.isnan(after)
                values = np.where(differs(before, after) & ~has_none, after, old[feature])
            is_lost = has_none & (has_gap & np.isnan(self._donor_codes[:, feature]))[to]
            new[feature] = moved[feature] = np.where(is_lost, np.nan, values)
        return moved
