"""The one interface to a compiled model: a network, a forest, or a model's own gradients.

A table enters only through `Form.anchor`. Everything else takes that anchor and arrays of codes,
with one row for each row of the anchor. A box is two such arrays, `lower` and `upper`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from scfe._features.feature import differs
from scfe._goal import Goal
from scfe._memo import Memo
from scfe._models import NotCompilable
from scfe._models.agreement import Judged
from scfe._models.head import Head, Layer
from scfe._models.preprocessing import Preprocessing
from scfe._models.probing import missing_or_unseen
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

# The margins, in rounding errors, whose sign is left to the model. The range is narrower above 0,
# since the model has yet to confirm a row that is taken for valid.
_LEAST_DOUBTFUL, _MOST_DOUBTFUL = -10, 0.1


class Can(Flag):
    """What a form can do, and so what a search may need of one."""

    GRADIENTS = auto()  # `margin_and_grad`, in the features of `Preprocessing.has_slopes`
    LAYERS = auto()  # it is a `Network`
    BINS = auto()  # it is a `TreeModel`
    ADDITIVE = auto()  # each shortfall is a sum over the features
    HOLDS = auto()  # `holds` can be True
    BOXES = auto()  # `grow` can move an end
    THREADS = auto()  # it runs none of the user's own code, so threads may share it


class Anchor(NamedTuple):
    """What a form needs to know of some rows, beyond their codes, to score moves from them.

    `take` selects from `codes` and `origin` alone. The later fields keep a row for each row that
    was anchored, and `origin` points into them.
    """

    codes: Floats
    origin: Ints
    is_exact: bool  # False if the form only approximates the model, or misreads this container
    offsets: Floats | None = None  # as in `Preprocessing.offsets`
    bins: Ints | None = None  # as in `RowBins.own`
    unbinned_index: Ints | None = None  # for a row with a bin of −1, its row of the next two
    unbinned_inputs: Floats | None = None
    unbinned_sides: Ints | None = None  # None if they would take too much memory

    @property
    def own_offsets(self) -> Floats | None:
        """A copy of `offsets`, with one row for each of `codes`."""
        return None if self.offsets is None else self.offsets[self.origin]

    def take(self, rows: Ints) -> Anchor:
        """Some of the rows, which may repeat."""
        return self._replace(codes=self.codes.take(rows, axis=0), origin=self.origin.take(rows))


class EndValues(NamedTuple):
    """Where an end may stop: on a feature's run of `choices` if it has one, or else on its grid."""

    numerator: Floats  # 0 for no grid
    denominator: Floats
    choice_start: Ints
    choices: Floats


class MovingEnds(NamedTuple):
    """For each box, a run of ends that move in turn, each toward its limit."""

    start: Ints
    features: Ints
    limits: Floats
    values: EndValues


class Boxes(NamedTuple):
    """The arrays that src/boxes/boxes.h describes."""

    lower: Floats
    upper: Floats
    holds: Bools
    ends: MovingEnds | None = None


@dataclass(frozen=True, kw_only=True)
class Form(ABC):
    """A model restated on codes. No row's result depends on the other rows of its batch.

    Scores and margins are NaN for a move that needs a new anchor: one to or from a missing cell,
    to an unseen level, or of a feature that the steps mix with another.
    """

    preprocessing: Preprocessing
    head: Head | None  # which reads `scores`. A model's own gradients have neither
    checked: Judged | None = None  # the rows on which a copy of the model agreed with it
    is_exact: bool = True  # False if it only approximates the model, and so proves nothing
    _memo: Memo = field(default_factory=Memo, init=False, repr=False)

    @property
    @abstractmethod
    def abilities(self) -> Can: ...

    def can(self, needs: Can) -> bool:
        return needs in self.abilities

    def anchor(self, rows: Table, codes: Floats, keep_input_dtypes: bool = False) -> Anchor:
        """`keep_input_dtypes` says that the model gets the rows in their own dtypes."""
        offsets = self.preprocessing.offsets(rows, codes)
        return Anchor(codes, np.arange(len(codes)), self.is_exact, offsets)

    def opaque_cells(self, anchor: Anchor) -> Bools:
        """The cells whose codes do not say how the model reads them."""
        return missing_or_unseen(self.preprocessing.space, anchor.codes)

    def scores(self, anchor: Anchor, codes: Floats) -> Floats:
        """What `head` reads, as (rows, scores), once the anchored rows have moved to `codes`."""
        scores = self._scores(anchor, codes)
        scores[self._needs_new_anchor(anchor, codes)] = np.nan
        return scores

    def margins(self, anchor: Anchor, codes: Floats, goal: Goal, *, sure: bool = False) -> Floats:
        """Positive where a moved row meets the goal.

        If `sure`, a margin is NaN where the model's own rounding may change its sign.
        """
        margins, rounding = self._margins(anchor, codes, goal)
        margins[self._needs_new_anchor(anchor, codes)] = np.nan
        if sure:
            low, high = _LEAST_DOUBTFUL * rounding, _MOST_DOUBTFUL * rounding
            margins[(margins >= low) & (margins <= high)] = np.nan
        return margins

    def margin(self, rows: Table, goal: Goal) -> Floats:
        """The `margins` of a table's rows as they are, each on an anchor of its own."""
        codes = self.preprocessing.space.encode(rows)
        return self.margins(self.anchor(rows, codes), codes, goal)

    @abstractmethod
    def spread(self, goal: Goal) -> float:
        """The size of a usual margin."""

    def exact_in(self, lower: Floats, upper: Floats, anchor: Anchor | None = None) -> Bools:
        """For which rows the form is the model itself all over the box, and at any anchored row.

        Only there do its margins stand in for the model's, and its bounds prove anything.
        """
        is_exact = self.can(Can.HOLDS) and (anchor is None or anchor.is_exact)
        if not (is_exact and self.preprocessing.curves):
            return np.full(len(lower), is_exact)
        corners = [lower, upper] if anchor is None else [lower, upper, anchor.codes]
        # A table of a whole number says nothing of the values between.
        is_fraction = self.preprocessing.space.whole & (np.floor(corners) < corners).any(axis=0)
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        in_tables = self.preprocessing.is_exact_within(low, high, for_splits=self.can(Can.BINS))
        return np.asarray(in_tables & ~is_fraction.any(axis=1))

    def holds(self, anchor: Anchor, lower: Floats, upper: Floats, goal: Goal) -> Bools:
        """True only where the model surely puts every point of a row's box in the goal.

        A box has each level between its ends, and only the whole values of a whole number. A cell
        that stays has its own code at both ends, which is NaN if it is missing. For an additive
        form, False means that some point fails or is within rounding of the boundary, unless the
        goal is a threshold on a softmax.
        """
        holds = self.exact_in(lower, upper, anchor)
        holds &= ~(self._needs_new_anchor(anchor, lower) | self._needs_new_anchor(anchor, upper))
        is_opaque = missing_or_unseen(self.preprocessing.space, lower)
        holds &= ~((lower > upper) | (is_opaque & differs(lower, upper))).any(axis=1)
        if holds.any():
            lower, upper = np.ascontiguousarray(lower), np.ascontiguousarray(upper)
            self._check(anchor, lower, Boxes(lower, upper, holds), goal)
        return holds

    def grow(
        self,
        anchor: Anchor,
        codes: Floats,
        lower: Floats,
        upper: Floats,
        ends: MovingEnds,
        goal: Goal,
    ) -> Bools:
        """Widen boxes that hold, in place, as far as they still do. Say which rows it could take.

        `codes` is a row in each box that the model has passed. It is a proof only where the form
        is `exact_in` the result.
        """
        is_taken = ~self._needs_new_anchor(anchor, codes)
        self._check(anchor, codes, Boxes(lower, upper, is_taken, ends), goal)
        return is_taken

    @property
    def reads(self) -> Bools:
        """The features that may move a score."""
        return np.ones(len(self.preprocessing.space.features), dtype=bool)

    def with_head(self, head: Head) -> Form:
        """The same scores, read by a wrapper."""
        return replace(self, head=head)

    @classmethod
    def concatenate(cls, forms: Sequence[Form], head: Head) -> Form:
        """A form that gives the scores of each of these in turn. They are all of this kind."""
        raise NotCompilable("one of its members has only its own gradients")

    def mapped(self, layer: Layer, head: Head) -> Form:
        """The form whose scores are an affine map of this one's."""
        raise NotCompilable("it has only its own gradients")

    def _needs_new_anchor(self, anchor: Anchor, codes: Floats) -> Bools:
        is_opaque = missing_or_unseen(self.preprocessing.space, codes) | np.isnan(anchor.codes)
        if self.preprocessing.interactions:
            is_opaque |= self.preprocessing.is_mixed
        if not np.count_nonzero(is_opaque):
            return np.zeros(len(codes), dtype=bool)
        return np.asarray((is_opaque & differs(anchor.codes, codes)).any(axis=1))

    def _scores(self, anchor: Anchor, codes: Floats) -> Floats:
        raise NotCompilable("it has only its own gradients")

    @abstractmethod
    def _margins(self, anchor: Anchor, codes: Floats, goal: Goal) -> tuple[Floats, Floats | float]:
        """The margins, and how far the model's own rounding may move them."""

    def _check(self, anchor: Anchor, codes: Floats, boxes: Boxes, goal: Goal) -> None:
        """Run the kernel on boxes, each of which holds its row of `codes`."""
        boxes.holds[:] = False

    @property
    def _abilities_of_copy(self) -> Can:
        """Those of any form that holds a copy of the model's weights or trees."""
        boxes = Can(0) if self.preprocessing.interactions else Can.BOXES
        if self.preprocessing.runs_own_code:
            return boxes
        if self.preprocessing.interactions or not self.is_exact:
            return boxes | Can.THREADS
        return boxes | Can.THREADS | Can.HOLDS
