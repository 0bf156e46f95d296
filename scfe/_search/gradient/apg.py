"""The one loop of accelerated proximal gradient (APG). It knows no model, density or penalty.

For a row x, in scaled units, the search seeks the change δ that solves

    minimise    ‖costs·δ‖² − τ·q̂(x + δ) + β·Σ|δ|^p
    subject to  M(x + δ) ≥ c,  δ in the box,  at most m features change

where M is the model's margin, q̂ the log density and c the row's clearance (Sadiku et al., 2025).
One step from the iterate y is as follows. The C files are in src/.

1. Evaluate M and a = ∇M at x + y (margins.py; `network_stage` in model/network.h), and q̂ and
   g = ∇q̂ (`ClassDensity.term`; density/).

2. Keep y if it is valid and the best so far (`assess` and `keep_if_best` in apg/iterate.h).

3. Replace M by its tangent, and −q̂ by a quadratic upper bound with the density's curvature K
   (`set_weights` in apg/subproblem.h). With a multiplier γ on the margin, that leaves

       F(δ) = ‖costs·δ‖² − (τ·g + γ·a)·(δ − y) + ½·Σ D·(δ − y)² + β·Σ|δ|^p
       D    = L/length − 2·costs²,   L = 2·costs² + τ·K

   Minimising F is a gradient step of size length/L, followed by the prox.

4. The prox: F is a sum over features, so each finds its best legal move, and the m that gain most
   over staying are kept (`prox` in apg/subproblem.h). Call the result δ(γ).

5. Take the least γ at which the tangent reaches the clearance:

       M + a·(δ(γ) − y) ≥ c + overshoot·max(c − M, 0)

   Bisection finds the support (`meet_margin` in apg/multipliers.h), and on it γ is solved exactly
   (`solve_on_support` in apg/support.h). A ball adds a multiplier in β's place and a floor adds one
   to τ, each sought around that search (`meet_constraints`). The paper fixes γ instead, and so do
   the kinds of step in apg/fixed_gamma.h.

6. Add Nesterov's momentum (`advance` in apg/step.h), with k the steps since it last restarted:

       y ← δ + momentum·(k − 1)/(k + 2)·(δ − the previous δ), clipped to the box

   It restarts when the support changes or the iterate gets worse.

`step_stage` in apg/step.h runs 2 to 6. For a user's own penalty, `CustomProx` in problem.py does
3 to 5 in Python. strategies.py chooses the starts and the schedules of steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from scfe._kernels.block import Block, Stage, Term

TOLERANCE = 1e-3  # a valid start stops at steps below this share of δ: less is closer, and slower
OVERSHOOT = 0.5  # for short steps: more makes an iterate valid sooner, and further than it need be


class StepKind(IntEnum):
    """Where a step gets γ, the weight of the model's loss. src/kernels.h has the same list."""

    EVALUATE = 0  # no step: only keep the iterate if it is the best
    SOLVE_GAMMA = 1  # the least γ at which the linearised margin holds after the prox
    LOGISTIC = 2  # the start's γ, on a smooth loss; the objective never rises
    HINGE = 3  # the start's γ, on a hinge
    ADAPTIVE_GAMMA = 4  # the start's γ, raised while the margin falls short and lowered otherwise
    FIXED_SUPPORT = 5  # SOLVE_GAMMA, but it skips the bisection if all features are continuous


class Step(NamedTuple):
    """One step of a schedule."""

    kind: StepKind = StepKind.SOLVE_GAMMA
    length: float = 1.0  # as a share of 1/L
    # Aim past the clearance by this share of the shortfall. ADAPTIVE_GAMMA: raise the cap on
    # changes by this share.
    overshoot: float = 0.0
    momentum: float = 0.0  # as a share of Nesterov's
    memory: float = 0.0  # ADAPTIVE_GAMMA: the weight of the past in its mean of the gradients
    growth: float = 1.0  # ADAPTIVE_GAMMA: the factor on γ
    tolerance: float = 0.0  # a valid start stops once it moves by less than this share of δ


# Runs the stages that are still to be run, and then takes the step.
Prox = Callable[[Block, list[Stage], Step], None]


def descend(block: Block, terms: Sequence[Term], prox: Prox, schedule: Iterable[Step]) -> None:
    """Run a schedule on an initialised block, or until no start is active.

    Compiled terms only return their stages, which then run with the prox in one call.
    """
    for step in schedule:
        stages: list[Stage] = []
        for term in terms:
            stages += term(block)
        prox(block, stages, step)
        if step.tolerance and not block.any_active():
            break
