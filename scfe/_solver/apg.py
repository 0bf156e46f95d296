"""The paper's algorithm: accelerated proximal gradient (APG), from Sadiku et al. (2025).

For a row x, find a small change δ that gives x + δ the target class. With a weight γ on the model's
loss, the objective splits in two:

    smooth      h(δ) = ‖costs·δ‖² + γ·loss(M(x + δ)) − τ·q̂(x + δ)
    non-smooth  g(δ) = β·Σ|δ|^p, or infinity outside the box or over m changes

M is the model's margin and q̂ the target's log density. From δ = y = 0, APG repeats

    δ ← the prox of g/L, at y − ∇h(y)/L
    y ← δ + (k − 1)/(k + 2)·(δ − the previous δ)

and keeps the best iterate at which M is positive. That loop is `descend`. The paper runs it for
several γ, as `search_gamma` does. solve.py needs far fewer gradients, since its steps each solve
for γ (steps.py), and it spends them on many starts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from scfe._solver.steps import Step, StepKind, Stepper
from scfe._solver.terms import Evaluate
from scfe._solver.tiles import Tiles

if TYPE_CHECKING:
    from scfe._solver.runs import Runs

_MOST_GAMMA = 1e24  # leaves float32 room for its product with a gradient
# Subgradient steps converge only if they shrink. A longer first step travels further, and a shorter
# last one ends nearer the boundary.
_FIRST_LENGTH, _LAST_LENGTH = 0.2, 0.002


def descend(
    tiles: Tiles, terms: Sequence[Evaluate], stepper: Stepper, schedule: Iterable[Step]
) -> None:
    """Take the schedule's steps from every start in `tiles`, or stop once all have converged."""
    due = terms
    for step in schedule:
        if tiles.have_stopped():
            break
        for evaluate in due:  # M and q̂ at x + y
            evaluate(tiles)
        stepper.take(step, tiles)  # keep y if it is the best; the prox; momentum
        due = terms[:1] if stepper.keeps_bound(step) else terms


def search_gamma(runs: Runs, first_gamma: float, n_rounds: int, n_steps: int) -> None:
    """Run APG on a hinge loss once a round, and seek each row's least γ that gives a valid δ.

    γ grows tenfold until a run is valid, or shrinks tenfold until one fails, and then bisects.
    """
    n = len(runs.best)
    lengths = np.geomspace(_FIRST_LENGTH, _LAST_LENGTH, n_steps).tolist()
    schedule = [Step(StepKind.HINGE, length, momentum=1.0) for length in lengths]
    starts = runs.unchanged(np.arange(n))
    gamma = np.full(n, float(first_gamma))
    fails, works = np.zeros(n), np.zeros(n)  # the last γ that did so, or 0
    for _ in range(n_rounds):
        results = runs.run(starts._replace(gamma=np.minimum(gamma, _MOST_GAMMA)), schedule)
        if runs.is_overdue():
            break
        is_valid = np.isfinite(results.value[0])
        fails = np.where(is_valid, fails, gamma)
        works = np.where(is_valid, gamma, works)
        gamma = np.select([works == 0, fails == 0], [10 * fails, works / 10], (fails + works) / 2)
