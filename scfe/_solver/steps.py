"""One step of APG, for the problem that problem.py states.

With c the margin that a step aims at, a step from the iterate y is as follows. The C files are in
src/.

1. Evaluate M and a = ∇M at x + y (`network_stage` in model/network.h), and q̂ and g = ∇q̂ (density/).

2. Keep y if it is valid and the best so far (`assess` and `keep_if_best` in apg/iterate.h).

3. Replace M by its tangent, and −q̂ by a quadratic upper bound with the density's curvature K
   (`set_weights` in apg/subproblem.h). With a multiplier γ on the margin, that leaves

       F(δ) = ‖costs·δ‖² − (τ·g + γ·a)·(δ − y) + ½·Σ D·(δ − y)² + β·Σ|δ|^p
       D    = L/length − 2·costs²,   L = 2·costs² + τ·K

   Minimising F is a gradient step of size length/L, followed by the prox.

4. The prox: F is a sum over variables, so each finds its best legal move, and the m that gain most
   over staying are kept (`prox` in apg/subproblem.h). Call the result δ(γ).

5. Take the least γ at which the tangent reaches c:

       M + a·(δ(γ) − y) ≥ c + overshoot·max(c − M, 0)

   Bisection finds the support (`meet_margin` in apg/multipliers.h), and on it γ is solved exactly
   (`solve_on_support` in apg/support.h). A ball adds a multiplier in β's place and a floor adds one
   to τ, each sought around that search (`meet_constraints`). The paper fixes γ instead, and so do
   the kinds of step in apg/fixed_gamma.h.

6. Add Nesterov's momentum (`advance` in apg/step.h), with k the steps since it last restarted:

       y ← δ + momentum·(k − 1)/(k + 2)·(δ − the previous δ), clipped to the box

   It restarts when the support changes or the iterate gets worse.

7. After a short step, the bound of 3 may stand in for q̂ and g at the new y (`follow_bound` in
   apg/step.h). That saves the next step an evaluation, and errs against the iterate.

`step_stage` in apg/step.h runs 2 to 7.
"""

from __future__ import annotations

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._penalties import POWERS, Lp
from scfe._solver.dispatch import kernels
from scfe._solver.problem import Problem
from scfe._solver.tiles import Stage, Tiles
from scfe._typing import Floats

TOLERANCE = 1e-3  # a valid start stops at steps below this share of δ: less is closer, and slower
OVERSHOOT = 0.5  # for short steps: more makes an iterate valid sooner, and further than it need be
# A step aims above the floor by the first, plus the second times the floor's rounding error. More
# survives more rounding in the log density, and lengthens the answers.
_FLOOR_CLEARANCE, _FLOOR_ROUNDINGS = 4e-4, 84
_SEARCHES_A_MULTIPLIER = 8  # about how often a floor or a ball repeats the search for γ


class StepKind(IntEnum):
    """Where a step gets γ, the weight of the model's loss. src/kernels.h has the same list."""

    EVALUATE = 0  # no step: only keep the iterate if it is the best
    SOLVE_GAMMA = 1  # the least γ at which the linearised margin holds after the prox
    LOGISTIC = 2  # the start's γ, on a smooth loss; the objective never rises
    HINGE = 3  # the start's γ, on a hinge
    ADAPTIVE_GAMMA = 4  # the start's γ, raised while the margin falls short and lowered otherwise
    FIXED_SUPPORT = 5  # SOLVE_GAMMA, but it skips the bisection if all variables are continuous


class Step(NamedTuple):
    """One step of a schedule."""

    kind: StepKind = StepKind.SOLVE_GAMMA
    length: float = 1.0  # as a share of 1/L
    # Aim past c by this share of the shortfall. ADAPTIVE_GAMMA: raise the cap on
    # changes by this share.
    overshoot: float = 0.0
    momentum: float = 0.0  # as a share of Nesterov's
    memory: float = 0.0  # ADAPTIVE_GAMMA: the weight of the past in its mean of the gradients
    growth: float = 1.0  # ADAPTIVE_GAMMA: the factor on γ
    tolerance: float = 0.0  # a valid start stops once it moves by less than this share of δ
    keeps_bound: bool = False  # whether it ends with 7


class Stepper:
    """Takes one problem's steps, on the compiled kernels."""

    def __init__(self, problem: Problem, dtype: DTypeLike) -> None:
        self.data = _problem_data(problem, dtype)
        # A rough count of vector operations.
        self.work = 200 * len(problem.costs) + 60 * len(problem.variables.positions)
        for constraint in (problem.floor, problem.ball):
            if constraint is not None:
                self.work *= _SEARCHES_A_MULTIPLIER
        # These three are in src/apg/iterate.h.
        self.initialise = Stage(_core.ProblemStage(self.data, "initialise"), 0)
        self.embed = Stage(_core.ProblemStage(self.data, "embed"), 0)
        self.collect = Stage(_core.ProblemStage(self.data, "collect"), 0)
        self._stages: dict[Step, Stage] = {}
        # A floor is on q̂ itself, and a step in Python does not move the bound along.
        suits_bound = problem.floor is None and problem.own_penalty is None
        saves_work = problem.density is not None and not problem.needs_objective
        self._may_keep_bound = suits_bound and saves_work

    def keeps_bound(self, step: Step) -> bool:
        """Whether the tiles need no new q̂ after this step."""
        return step.keeps_bound and self._may_keep_bound

    def take(self, step: Step, tiles: Tiles) -> None:
        """From the gradients that the tiles hold."""
        if step not in self._stages:
            taken = step._replace(keeps_bound=self.keeps_bound(step))
            self._stages[step] = Stage(_core.ProblemStage(self.data, "step", *taken), self.work)
        self._stages[step](tiles)


def _problem_data(problem: Problem, dtype: DTypeLike) -> _core.ProblemData:
    variables, density, ball = problem.variables, problem.density, problem.ball
    lp = problem.penalty if isinstance(problem.penalty, Lp) else None
    power_sum = lp or ball
    first_level = np.cumsum(variables.n_levels) - variables.n_levels
    places = [variables.coordinate, variables.first_slot, first_level, variables.n_levels]
    curvature = np.zeros(variables.density_width) if density is None else density.curvature
    return _core.ProblemData(
        kernels(dtype),
        features=np.column_stack(places).astype(np.int64),
        squared_costs=(problem.costs**2).astype(dtype),
        grids=variables.grid.astype(dtype),
        hash_weights=_hash_weights(len(problem.costs)).astype(dtype),
        positions=variables.positions.astype(dtype),
        allowed=variables.allowed.astype(dtype),
        curvature=curvature.astype(dtype),
        width=variables.width,
        max_changes=problem.max_changes,
        power=0 if power_sum is None else POWERS.index(power_sum.p),
        penalty=0.0 if lp is None else lp.weight,
        radius=None if ball is None else ball.radius,
        density_weight=0.0 if density is None else density.weight,
        floor=problem.floor,
        floor_clearance=_floor_clearance(problem, curvature, dtype),
        unit=problem.typical_move,
    )


def _floor_clearance(problem: Problem, curvature: Floats, dtype: DTypeLike) -> float:
    """It shrinks with a density that varies little over the data, as a very wide KDE does."""
    variation = min(1.0, 2 * float(curvature.max(initial=0)) * problem.typical_move**2)
    rounding = float(np.finfo(np.dtype(dtype).name).eps) * abs(problem.floor or 0)
    return _FLOOR_CLEARANCE * variation + _FLOOR_ROUNDINGS * rounding


@lru_cache(maxsize=16)
def _hash_weights(d: int) -> Floats:
    """A random number for each variable. Their sum over a support is its hash."""
    return np.random.default_rng(0).uniform(1, 2, d)
