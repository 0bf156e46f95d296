"""From the user's labels to goals."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._goal import ClassGoal, Goal, Range
from scfe._models.verdict import Verdict
from scfe._tables.table import FEW_ROWS
from scfe._typing import Ints


def one_a_row(name: str, labels: Any, n_rows: int) -> NDArray[Any]:
    array = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if array.size != n_rows or n_rows not in array.shape:
        raise ValueError(
            f"{name} has {array.size:,} labels for {n_rows:,} rows. "
            f"{name} has shape {array.shape}, and needs one label a row."
        )
    return array.ravel()


def positions(name: str, labels: Any, classes: NDArray[Any], n_rows: int) -> Ints:
    """Each label's position in `classes`, for one label a row."""
    array = one_a_row(name, labels, n_rows)
    place = {label: at for at, label in enumerate(classes.tolist())}
    if array.dtype == object:
        found = np.array([_place(place, label) for label in array], dtype=np.intp)
    elif n_rows <= FEW_ROWS:
        found = np.array([place.get(label, -1) for label in array.tolist()], dtype=np.intp)
    else:
        distinct = np.unique(array)
        found = np.array([place.get(label, -1) for label in distinct.tolist()], np.intp)
        found = found.take(distinct.searchsorted(array))
    if (found < 0).any():
        row = int((found < 0).argmax())
        label, known = array[row : row + 1].tolist()[0], ", ".join(map(repr, list(place)[:20]))
        where = f" (row {row})" if n_rows > 1 else ""
        raise ValueError(f"{name} holds {label!r}{where}, but the model's labels are {known}.")
    return found


def _place(place: dict[Any, int], label: Any) -> int:
    try:
        return place.get(label, -1)
    except TypeError:
        return -1


@lru_cache(maxsize=16)
def _class_goals(n_classes: int, threshold: float | None) -> Sequence[Goal]:
    return tuple(ClassGoal(at, threshold) for at in range(n_classes))


def asks_for_range(target: Any) -> bool:
    """Whether a target is a Range, or one a row."""
    is_several = isinstance(target, list | tuple) or np.ndim(target)
    return isinstance(next(iter(target), None) if is_several else target, Range)


def check_given(target: Any, what: str) -> None:
    if target is None:
        raise ValueError(
            f"{what} needs a target: the outcome that a row is refused, such as the label for "
            "approval or a regressor's Range. Without one, every row would count as refused."
        )


class Targets(NamedTuple):
    """The goals of a call, and which of them each row has."""

    goals: Sequence[Goal]
    labels: NDArray[Any]  # each goal as the user would name it
    choice: Ints | None  # None for each row's likeliest other class

    @classmethod
    def read(
        cls, target: Any, classes: NDArray[Any] | None, threshold: float | None, n_rows: int
    ) -> Targets:
        single = target is None or not (isinstance(target, list | tuple) or np.ndim(target))
        if classes is None:
            return cls._ranges([target] if single else list(target), n_rows, single)
        if isinstance(target, Range):
            raise ValueError(
                "A Range is a regressor's target, and this model is a classifier. Give one of its "
                "labels. To aim at a probability, set threshold."
            )
        goals = _class_goals(len(classes), threshold)
        if target is None:
            return cls(goals, classes, None)
        if single:
            choice = positions("target", [np.asarray(target).item()], classes, 1)
            return cls(goals, classes, np.broadcast_to(choice, n_rows))
        return cls(goals, classes, positions("target", target, classes, n_rows))

    @classmethod
    def _ranges(cls, ranges: list[Any], n_rows: int, single: bool) -> Targets:
        for given in ranges:
            if not isinstance(given, Range):
                raise ValueError(f"A regressor needs target=scfe.Range(low, high), not {given!r}.")
        if not single and len(ranges) != n_rows:
            raise ValueError(f"target has {len(ranges)} ranges, but X has {n_rows} rows.")
        place = {goal: at for at, goal in enumerate(dict.fromkeys(ranges))}
        choice = np.array([place[goal] for goal in ranges], dtype=np.intp)
        labels = np.fromiter(place, object, len(place))
        return cls(list(place), labels, np.broadcast_to(choice, n_rows))

    def candidates(self, rows: slice) -> list[int]:
        """The goals that all these rows could share, as far as is known without the model."""
        if self.choice is None:
            return [1, 0] if len(self.goals) == 2 else []
        asked = set(self.choice[rows].tolist())
        return list(asked) if len(asked) == 1 else []

    def of_rows(self, rows: slice, verdict: Verdict) -> Ints:
        return verdict.likeliest_other() if self.choice is None else self.choice[rows]
