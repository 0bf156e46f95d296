"""The one APG loop. It knows no model, density or penalty by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from scfe._densities.fitted import Term
from scfe._kernels.block import Block, Stage


class Rule(IntEnum):
    """Where a step gets γ, the weight of the model's loss."""

    NONE = 0  # no step: only keep the iterate if it is the best
    SOLVE = 1  # the least γ at which the linearised margin holds after the prox
    LOGISTIC = 2  # the block's γ, on a smooth loss; the objective never rises
    HINGE = 3  # the block's γ, on a hinge
    NUDGE = 4  # the block's γ, raised while the margin falls short and lowered while it holds
    SETTLE = 5  # SOLVE, but where all features are free numbers it keeps the support, for speed


class Step(NamedTuple):
    """One step of a schedule."""

    rule: Rule = Rule.SOLVE
    length: float = 1.0  # as a share of 1/L
    overshoot: float = 0.0  # aim past the boundary by this share of the shortfall (NUDGE: the cap)
    momentum: float = 0.0  # as a share of Nesterov's
    memory: float = 0.0  # NUDGE: the weight of the past in its mean of the gradients
    growth: float = 1.0  # NUDGE: the factor on γ
    tolerance: float = 0.0  # a valid start stops once it moves by less than this share of δ


# Runs the stages that are still to be run, and then takes the step.
Prox = Callable[[Block, list[Stage], Step], None]


def descend(block: Block, terms: Sequence[Term], prox: Prox, schedule: Iterable[Step]) -> None:
    """Run a schedule on a launched block, or until no start is active.

    Compiled terms only return their stages, which then run with the prox in one call.
    """
    for step in schedule:
        prox(block, [stage for term in terms for stage in term(block)], step)
        if step.tolerance and not block.any_active():
            break
