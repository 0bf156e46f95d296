"""What an answer must withstand, beyond getting the model's decision."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from scfe._checks import fraction, non_negative


@dataclass(frozen=True, repr=False)
class Robust:
    """Asks more of an answer than the model's decision, so that it still holds later.

    The decision alone says which rows are "already". A row that can only get the plain decision
    gets that answer, with the status "fragile".

    Parameters
    ----------
    probability : float, optional
        An answer must reach this probability of the target.
    tolerance : float, default 0
        It must keep the target if each numeric move falls short or overshoots by up to this share
        of itself, in any combination. For a whole number, the error is rounded down to whole steps.
        Derived columns follow.
    models : list of fitted models
        It must get the target from each of these too, such as refits or the next candidate.

    Examples
    --------
    >>> Robust(probability=0.65, tolerance=0.05)
    Robust(probability=0.65, tolerance=0.05)
    """

    probability: float | None = None
    tolerance: float = 0.0
    models: Iterable[Any] = ()

    def __post_init__(self) -> None:
        if self.probability is not None:
            object.__setattr__(self, "probability", fraction("probability", self.probability))
        object.__setattr__(self, "tolerance", non_negative("tolerance", self.tolerance))
        if self.tolerance >= 1:
            raise ValueError(f"tolerance is a share of a move, under 1, not {self.tolerance:g}.")
        # A Pipeline and an ensemble can be iterated too, over their parts.
        is_one = hasattr(self.models, "predict") or callable(self.models)
        if (
            is_one
            or isinstance(self.models, str | Mapping)
            or not isinstance(self.models, Iterable)
        ):
            kind = type(self.models).__name__
            raise TypeError(f"models must be a list of fitted models, not a {kind}.")
        object.__setattr__(self, "models", tuple(self.models))

    def __bool__(self) -> bool:
        return bool(self.probability or self.tolerance or self.models)

    def __sklearn_clone__(self) -> Robust:
        """It cannot be altered, and its models must stay fitted."""
        return self

    def __repr__(self) -> str:
        models = ", ".join(type(model).__name__ for model in self.models)
        given = {"probability": self.probability, "tolerance": self.tolerance}
        parts = [f"{name}={value!r}" for name, value in given.items() if value]
        return f"Robust({', '.join([*parts, *[f'models=[{models}]'] * bool(models)])})"
