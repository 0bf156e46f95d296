"""What the model must say of an answer."""

from __future__ import annotations

import math
from dataclasses import dataclass

from scfe._checks import real_number
from scfe._typing import Ints


@dataclass(frozen=True)
class Range:
    """A regressor's target: a prediction from `low` to `high`, both included.

    Parameters
    ----------
    low, high : float
        The ends, in the model's own units. Leave one out for an open range.

    Examples
    --------
    >>> Range(low=200.0)
    Range(low=200.0, high=inf)
    """

    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        for name, open_end in (("low", -math.inf), ("high", math.inf)):
            end = getattr(self, name)
            end = open_end if end is None else real_number(f"Range's {name}", end)
            object.__setattr__(self, name, end)
        if not self.low < self.high:
            raise ValueError(f"Range needs low < high, not {self.low} and {self.high}.")
        if math.isinf(self.low) and math.isinf(self.high):
            raise ValueError("Range needs a finite low or a finite high.")


@dataclass(frozen=True)
class ClassGoal:
    """A classifier's target, as a position in its `classes_`.

    A search gets one position for all its rows. A verdict also takes one position a row.
    With a threshold, P(target) must reach it; without, the model's own `predict` decides.
    """

    index: int | Ints
    threshold: float | None = None


Goal = ClassGoal | Range
