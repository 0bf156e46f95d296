"""The explainer's options, checked, and the objective that they state."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn.base import clone

from scfe._checks import fraction, non_negative, positive, whole_number
from scfe._densities.base import BuiltInDensity, ClassDensity
from scfe._densities.custom import Density
from scfe._densities.gmm import GMM
from scfe._densities.gravity import Gravity
from scfe._densities.kde import KDE
from scfe._limits import MAX_EFFORT, MAX_THREADS
from scfe._penalties import Lp, LpBall, Penalty
from scfe._problem.objective import Objective
from scfe._robust import Robust
from scfe._rules.constraints import Constraints
from scfe._rules.policy import read_policy
from scfe._rules.rules import Rules

_DENSITIES = {"kde": KDE, "gmm": GMM, "knn": Gravity}
_MOST_PRUNED = 8  # a higher max_changes is for images and the like, where no one reads each change
_LEAST_MODEL_CALLS, _MOST_MODEL_CALLS = 8, 10**12
# The default price of a change, in mean feature variances. It is higher beside a density, which
# would otherwise pay for many small moves.
_CHANGE_PRICE, _CHANGE_PRICE_WITH_DENSITY = 2.0, 5.0


@dataclass(frozen=True)
class Settings:
    max_changes: int | None
    fewest: bool
    ball: LpBall | None
    penalty: Lp | Penalty | Literal["auto"] | None
    density: BuiltInDensity | Density | None
    density_weight: float | None  # None for the density's own
    min_plausibility: float | None
    threshold: float | None
    policy: dict[str, str]
    constraints: Constraints | None
    max_model_calls: int | Literal["auto"]
    n_threads: int | None
    seed: int
    prune: bool
    ranges: bool
    effort: float
    robust: Robust | None
    infer: bool
    model_output: str

    @property
    def all_built_in(self) -> bool:
        """Whether neither the density nor the penalty is the user's own."""
        return isinstance(self.density, BuiltInDensity | None) and isinstance(
            self.penalty, Lp | str | None
        )

    def objective(self, rules: Rules, unit: float) -> Objective:
        """The objective without its density. `unit` is the root of the mean feature variance."""
        penalty = self.penalty
        if isinstance(penalty, str):
            has_density = self.density is not None and self.density_weight != 0
            penalty = Lp(
                0, (_CHANGE_PRICE_WITH_DENSITY if has_density else _CHANGE_PRICE) * unit**2
            )
        lp, own_penalty = (penalty, None) if isinstance(penalty, Lp) else (None, penalty)
        floor = None if self.min_plausibility is None else -math.inf  # until a density places it
        is_derived = rules.is_derived if rules.is_derived.any() else None
        return Objective(
            rules.embedding, rules.costs, lp, own_penalty, floor=floor, is_derived=is_derived
        )

    def with_density(self, objective: Objective, density: ClassDensity | None) -> Objective:
        """The whole objective, given the density of a target."""
        quantile, weight = self.min_plausibility, self.density_weight
        if density is None or (weight == 0 and quantile is None):
            return objective
        return replace(
            objective,
            density=density,
            weight=density.natural_weight if weight is None else weight * density.scale,
            floor=None if quantile is None else density.floor(quantile),
        )

    @classmethod
    def read(cls, given: dict[str, Any]) -> Settings:
        fewest = _is(given["max_changes"], "fewest")
        max_changes = None if fewest else _max_changes(given["max_changes"])
        penalty = _penalty(given["penalty"], capped=fewest or max_changes is not None)
        ball, penalty = (penalty, None) if isinstance(penalty, LpBall) else (None, penalty)
        density, weight = _density(given["density"]), given["density_weight"]
        threshold, calls, threads = given["threshold"], given["max_model_calls"], given["n_threads"]
        if not _is(calls, "auto"):
            calls = whole_number(
                "max_model_calls", calls, least=_LEAST_MODEL_CALLS, most=_MOST_MODEL_CALLS
            )
        if threads is not None:
            threads = whole_number("n_threads", threads, least=1, most=MAX_THREADS)
        seed = 0 if given["random_state"] is None else given["random_state"]
        is_read_by_people = _is(weight, "auto") and (max_changes or 0) <= _MOST_PRUNED
        prune = _switch("prune", given["prune"], auto=is_read_by_people)
        return cls(
            max_changes,
            fewest,
            ball,
            penalty,
            density,
            None if _is(weight, "auto") else non_negative("density_weight", weight),
            _floor(given["min_plausibility"], density),
            None if threshold is None else fraction("threshold", threshold),
            read_policy(given["policy"]),
            checked_constraints(given["constraints"]),
            calls,
            threads,
            whole_number("random_state", seed, least=0, most=2**32 - 1),
            prune,
            _switch("ranges", given["ranges"], auto=prune),
            _effort(given["effort"]),
            _robust(given["robust"]),
            _infer(given["infer"]),
            given["model_output"],
        )


def checked_constraints(constraints: object) -> Constraints | None:
    if not isinstance(constraints, Constraints | None):
        raise TypeError(f"constraints must be a scfe.Constraints or None, not {constraints!r}.")
    return constraints


def _switch(option: str, value: object, auto: bool) -> bool:
    if _is(value, "auto"):
        return auto
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{option} must be True, False or 'auto', not {value!r}.")
    return bool(value)


def _effort(value: object) -> float:
    effort = positive("effort", value)
    if effort > MAX_EFFORT:
        raise ValueError(f"effort must be at most {MAX_EFFORT:,}, not {value}.")
    return effort


def _infer(value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"infer must be True or False, not {value!r}.")
    return bool(value)


def _robust(value: object) -> Robust | None:
    if not isinstance(value, Robust | None):
        raise TypeError(f"robust must be a scfe.Robust or None, not {value!r}.")
    return value or None


def _is(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word


def _max_changes(value: object) -> int | None:
    if isinstance(value, str):
        raise ValueError(f"max_changes must be a whole number, 'fewest' or None, not {value!r}.")
    return None if value is None else whole_number("max_changes", value, least=0)


def _penalty(value: Any, capped: bool) -> Any:
    if _is(value, "auto"):
        return None if capped else value
    if isinstance(value, Lp | LpBall | Penalty | None) and not isinstance(value, type):
        return value
    raise (ValueError if isinstance(value, str) else TypeError)(
        "penalty must be 'auto', None, an Lp, an LpBall, or an object with the methods value and "
        f"prox, not {value!r}."
    )


def _density(value: Any) -> Any:
    if isinstance(value, str) and value in _DENSITIES:
        return _DENSITIES[value]()
    if isinstance(value, BuiltInDensity):
        return clone(value)
    if isinstance(value, Density | None) and not isinstance(value, type):
        return value
    raise (ValueError if isinstance(value, str) else TypeError)(
        "density must be 'kde', 'gmm', 'knn', None, a KDE, a GMM, a Gravity, or an object with the "
        f"methods fit and value_and_grad, not {value!r}."
    )


def _floor(value: object, density: object) -> float | None:
    if value is None:
        return None
    if density is None or isinstance(density, Gravity):
        fault = "density is None" if density is None else "gravity ('knn') is no density"
        raise ValueError(f"min_plausibility needs a density, and {fault}. Use 'kde' or 'gmm'.")
    quantile = non_negative("min_plausibility", value)
    if quantile > 1:
        raise ValueError(f"min_plausibility is a quantile, from 0 to 1, not {value}.")
    return quantile
