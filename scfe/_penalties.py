"""Sparsity: Σ|δ|^p as a penalty or as a ball, and the protocol for a user's own penalty."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, runtime_checkable

import numpy as np

from scfe._checks import non_negative, real_number
from scfe._typing import Floats

POWERS = (0.0, 1 / 2, 2 / 3, 1.0)


@runtime_checkable
class Penalty(Protocol):
    """A sparsity penalty of the user's own, in scaled units."""

    def value(self, delta: Floats) -> Floats:
        """The penalty of each row of `delta`: (n, d) gives (n,)."""

    def prox(self, z: Floats, step: float, lower: Floats, upper: Floats) -> Floats:
        """For each row, the x in the box that minimises ½‖x − z‖² + step·value(x)."""


def known_power(p: object) -> float:
    """The member of `POWERS` that `p` stands for."""
    number = real_number("p", p)
    for power in POWERS:
        if abs(number - power) < 1e-3:
            return power
    raise ValueError(f"p must be 0, 1/2, 2/3 or 1, not {p}.")


def power_sum(delta: Floats, p: float) -> Floats:
    """Σ|δ|^p over the last axis, where 0^0 is 0."""
    terms = delta != 0 if p == 0 else np.abs(delta) ** p
    return np.asarray(terms.sum(axis=-1), dtype=np.float64)


@dataclass(frozen=True)
class Lp:
    """The penalty weight·Σ|δ|^p, on changes in scaled units.

    Parameters
    ----------
    p : {0, 1/2, 2/3, 1}
        The power. At 0, each changed feature costs `weight`.
    weight : float, default 1
        The paper's β.
    """

    p: float
    weight: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", known_power(self.p))
        object.__setattr__(self, "weight", non_negative("Lp's weight", self.weight))

    def value(self, delta: Floats) -> Floats:
        """The penalty of each row.

        Parameters
        ----------
        delta : array of shape (n, d)
            Changes in scaled units.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.weight * power_sum(np.asarray(delta), self.p)

    def prox(
        self, z: Floats, step: float, lower: Floats | None = None, upper: Floats | None = None
    ) -> Floats:
        """For each row, the x in the box that minimises ½‖x − z‖² + step·value(x).

        Parameters
        ----------
        z : array of shape (n, d)
        step : float
        lower, upper : array, optional
            The box. It need not contain 0.

        Returns
        -------
        ndarray of shape (n, d)
        """
        prox = import_module("scfe.prox")  # late, since that imports this module
        threshold = (prox.hard, prox.half, prox.two_thirds, prox.soft)[POWERS.index(self.p)]
        return np.asarray(threshold(z, step * self.weight, lower, upper))


@dataclass(frozen=True)
class LpBall:
    """The constraint Σ|δ|^p ≤ radius, on changes in scaled units.

    Parameters
    ----------
    p : {0, 1/2, 2/3, 1}
        The power. At 0, this is a cap on the number of changes.
    radius : float
        The most that the sum may reach.
    """

    p: float
    radius: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", known_power(self.p))
        object.__setattr__(self, "radius", non_negative("LpBall's radius", self.radius))

    def value(self, delta: Floats) -> Floats:
        """0 for each row inside the ball, and infinity outside.

        Parameters
        ----------
        delta : array of shape (n, d)
            Changes in scaled units.

        Returns
        -------
        ndarray of shape (n,)
        """
        return np.where(power_sum(np.asarray(delta), self.p) <= self.radius, 0.0, np.inf)
