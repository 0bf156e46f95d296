"""Pulls candidates that reach the goal back toward their rows.

Each step needs only the margin's sign, so it works on models that give labels too.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from scfe._rows import mask_of
from scfe._search.blackbox.queries import Candidates, ModelQueries, beats, rank_in_group
from scfe._typing import Bools, Floats, Ints


class Tightener:
    """Improves `members` in place. They reach the goal, and a row may have several.

    One call to the model cuts each bracket into `arity` parts. An *edit* is a member with some
    changes undone or shortened, and it *holds* if it still reaches the goal and scores no worse.
    """

    def __init__(
        self, queries: ModelQueries, members: Candidates, allowance: Ints, arity: int
    ) -> None:
        self._queries, self._space = queries, queries.space
        self._members, self._allowance, self._arity = members, allowance, arity

    def prune(self, wanted: Bools, most_groups: int, units: Ints | None = None) -> None:
        """Undo needless changes, a group at a time. Where no group can go, halve the groups.

        Features with the same number in `units` are undone together.
        """
        members = self._members
        n_groups = np.full(len(members.rows), min(2 * self._arity, most_groups))
        live = np.flatnonzero(wanted)
        while len(live) and not self._queries.task.overdue:
            rows = members.rows[live]
            moved = self._space.moved(rows, members.codes[live])
            if units is not None:
                owners, features = np.nonzero(moved)
                moved = np.zeros((len(live), units.max() + 1), dtype=bool)
                moved[owners, units[features]] = True
            sizes = moved.sum(axis=1)
            counts = np.minimum(sizes, n_groups[live])
            groups = (np.cumsum(moved, axis=1) - 1) * counts[:, None] // sizes.clip(1)[:, None]
            at = np.repeat(np.arange(len(live)), counts)
            undone = moved[at] & (groups[at] == rank_in_group(at)[:, None])
            undone = undone if units is None else undone[:, units]
            codes = np.where(undone, self._space.base[rows[at]], members.codes[live[at]])
            improved = mask_of(self._apply(live[at], codes), len(members.rows))[live]
            n_groups[live[~improved]] *= 2
            can_split = (counts < sizes) & (n_groups[live] <= most_groups)
            live = live[(improved & (sizes > 1)) | can_split]

    def shrink_together(self, rounds: int) -> None:
        """Scale all of a member's numbers back by one factor."""
        members, space = self._members, self._space
        moved = space.moved(members.rows, members.codes) & space.ranked
        index = np.flatnonzero(moved.any(axis=1))

        def edit(at: Ints, factors: Floats) -> Floats:
            return space.scaled(members.rows[index[at]], members.codes[index[at]], factors, 1)

        self._apply(index, self._bisect(index, edit, rounds))

    def shrink_each(self, rounds: int, most: int) -> None:
        """Scale back each of a member's `most` longest moves alone, then combine the results."""
        members, space = self._members, self._space
        moved = space.moved(members.rows, members.codes) & space.ranked
        moved &= moved.sum(axis=1, keepdims=True) > 1  # `shrink_together` has done a lone move
        lengths = np.where(moved, space.row_squares(members.rows, members.codes), -1)
        longest = np.argsort(-lengths, axis=1, kind="stable")[:, :most]
        index, ranks = np.nonzero(np.take_along_axis(moved, longest, axis=1))
        features = longest[index, ranks]

        def edit(at: Ints, factors: Floats) -> Floats:
            rows, codes = members.rows[index[at]], members.codes[index[at]]
            cells = (np.arange(len(at)), features[at])
            start = space.base[rows, features[at]]
            values = start + factors * (codes[cells] - start)
            codes[cells] = space.snap(rows, features[at], values, 1)
            return codes

        self._apply(index, self._bisect(index, edit, rounds))

    def _holds(self, index: Ints, codes: Floats) -> tuple[Candidates, Bools]:
        """Ask about edits of the members at `index`, and say which of them hold."""
        cutoff = self._members.scores[index]
        edits = self._queries.score_once(self._members.rows[index], codes)
        self._queries.ask(edits, self._allowance, cutoff)
        return edits, (edits.margins > 0) & ~beats(cutoff, edits.scores)

    def _bisect(self, index: Ints, edit: Callable[[Ints, Floats], Floats], rounds: int) -> Floats:
        """For each member at `index`, the edit by the least factor in (0, 1] found to hold."""
        every, n_cuts = np.arange(len(index)), self._arity - 1
        at = np.repeat(every, n_cuts)
        codes = self._members.codes[index]
        low, step = np.zeros(len(index)), 1.0
        for _ in range(rounds):
            step /= self._arity
            factors = low[:, None] + step * np.arange(1, self._arity)
            edits, holds = self._holds(index[at], edit(at, factors.ravel()))
            holds = holds.reshape(factors.shape)
            found, first = holds.any(axis=1), holds.argmax(axis=1)
            codes[found] = edits.codes[(every * n_cuts + first)[found]]
            low += step * np.where(found, first, n_cuts)
        return codes

    def _apply(self, index: Ints, codes: Floats) -> Ints:
        """Try each edit alone, then combine a member's good ones. Returns the members improved."""
        members = self._members
        edits, holds = self._holds(index, codes)
        at = np.flatnonzero(holds & beats(edits.scores, members.scores[index]))
        # Combination k makes a member's first k edits at once. The edits that leave the most margin
        # come first, since they are the likeliest to hold together.
        at = at[np.lexsort((-edits.margins[at], index[at]))]
        ranks = rank_in_group(index[at])
        combined, unedited = codes[at], members.codes[index[at]]
        for rank in range(1, ranks.max(initial=0) + 1):
            here = np.flatnonzero(ranks == rank)
            untouched = combined[here] == unedited[here]
            combined[here] = np.where(untouched, combined[here - 1], combined[here])
        # The budget may run out, so ask first about those with the most edits, which gain the most.
        order = np.argsort(-ranks, kind="stable")
        return members.improve(index[at[order]], *self._holds(index[at[order]], combined[order]))
