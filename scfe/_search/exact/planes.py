"""A network's numbers, moved by tangent planes: onto a kink, or along linear rules.

src/planes/planes.h describes the kernel's fields.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe import _forest
from scfe._models.network import MODEL_ROUNDING, Network
from scfe._problem.task import Task
from scfe._rules.box import Domain
from scfe._search.separable import Best, costs_around, keep_better
from scfe._search.trees.kernel import FIXED, FORCED, FREE, contiguous
from scfe._typing import Bools, Floats, Ints

_IMPROVED, _NONE_EXISTS = 1, 2
_SUPPORTS = 4000  # tried for one row and tangent. More finds answers of more changes
_SMALL_CAP = 3
_MARGIN = 5e-5  # that an answer aims at, as a share of a usual one
_WORTHWHILE = 0.998  # of an answer's cost, as in the kernel


class PlaneProblem(NamedTuple):
    budget: int
    scale: Floats
    numerator: Floats
    denominator: Floats
    own: Floats
    lower: Floats
    upper: Floats
    states: Ints
    move_costs: Floats
    max_changes: Ints
    limits: Floats
    weights: Floats
    slack: Floats
    reads: Bools
    always: Bools


def takes_objective(task: Task) -> bool:
    """Whether the cost of a support is a quadratic, as far as `costs_around` models it."""
    objective = task.objective
    has_other_terms = objective.own_penalty is not None or objective.floor is not None
    is_priced_by_count = objective.lp is None or objective.lp.p == 0
    return is_priced_by_count and not (has_other_terms or task.rules.ball)


def fine_numbers(task: Task) -> Bools:
    """The features that the kernel can move. It keeps room for rounding them."""
    return task.box.domain.is_fine(task.objective.embedding)


def finish_at_kinks(task: Task, network: Network, best: Best) -> None:
    """Improve answers on their own supports. Gradient steps stop short where linear pieces meet.

    At a sharp kink they may find no valid point at all, so that an answer of fewer changes wins.
    An answer that leaves a small cap unused, for no price, may therefore take any support.
    """
    is_moved = (best.codes != task.codes) & task.box.movable & fine_numbers(task)
    has_room = np.zeros(len(task), dtype=bool)
    if task.objective.lp is None and task.rules.max_changes <= _SMALL_CAP:
        has_room = task.rules.n_changes(task.codes, best.codes) < task.rules.max_changes
    rows = np.flatnonzero(best.solved & (has_room | (np.count_nonzero(is_moved, axis=1) > 1)))
    if len(rows):
        states = np.where(is_moved[rows], FORCED, FIXED)
        states[has_room[rows]] = _states(task.subset(rows[has_room[rows]]))
        _improve(task, network, best, rows, best.codes[rows], states, task.box.domain)


def follow_rules(task: Task, network: Network, best: Best, rows: Ints, starts: Floats) -> None:
    """Improve some rows' answers, from rows that may break the rules. Any number may move."""
    states = _states(task.subset(rows))
    domain = task.rules.readable_domain
    _improve(task, network, best, rows, starts, states, domain)
    has_others = (task.rules.changed(task.codes[rows], starts) & (states == FIXED)).any(axis=1)
    if has_others.any():  # those changes may be needless, or may use up the cap
        rows, states = rows[has_others], states[has_others]
        _improve(task, network, best, rows, task.codes[rows], states, domain)


def has_no_answer_under_rules(task: Task, network: Network) -> Bools:
    """The rows for which that is proved. It takes a linear model, and features that are numbers."""
    embedding, folded = task.objective.embedding, network.folded(task.goal)
    if not (network.is_linear and network.preprocessing.is_affine) or folded.soft:
        return np.zeros(len(task), dtype=bool)
    states = _states(task, embedding.is_number)
    _, outcomes = _run(task, network, task.codes, states, None)
    return np.asarray(
        (outcomes == _NONE_EXISTS) & ~(task.box.movable & (states == FIXED)).any(axis=1)
    )


def _states(task: Task, may_move: Bools | None = None) -> Ints:
    is_free = task.box.movable & (fine_numbers(task) if may_move is None else may_move)
    return np.where(is_free, np.where(task.box.forced, FORCED, FREE), FIXED)


def _improve(
    task: Task,
    network: Network,
    best: Best,
    rows: Ints,
    starts: Floats,
    states: Ints,
    domain: Domain,
) -> None:
    part, known = task.subset(rows), best.codes[rows]
    codes, outcomes = _run(
        part, network, starts, states, domain, np.where(best.solved[rows, None], known, np.inf)
    )
    found = np.flatnonzero(outcomes == _IMPROVED)
    if len(found):
        old, new = part.codes[found], codes[found]
        cells = np.nonzero((new != old) & (states[found] != FIXED))
        new[cells] = part.box.snap(cells[1], found[cells[0]], new[cells])
        is_in_box = ~(part.box.forced[found] & (new == old)).any(axis=1)
        rows, new = rows[found[is_in_box]], new[is_in_box]
        keep_better(best, rows, Best.scored(task, rows, new))


def _run(
    task: Task,
    network: Network,
    starts: Floats,
    states: Ints,
    domain: Domain | None,
    to_beat: Floats | None = None,
) -> tuple[Floats, Ints]:
    """Without a `domain`, it takes any value, and any row that the model's rounding might pass.

    `to_beat` are the rows' answers so far, with infinite codes where there is none.
    """
    box, planes, (n, d) = task.box, task.rules.half_planes, task.codes.shape
    folded, spread = network.folded(task.goal), network.spread(task.goal)
    sums = network.first_sums(task.anchor(network), starts, task.goal)
    rounding = MODEL_ROUNDING * (spread + np.abs(sums).max(axis=1))
    required = rounding + (_MARGIN + task.requirement.clearance) * spread
    costs = costs_around(task, starts, np.full(n, task.objective.weight))
    held = np.where(states == FIXED, starts, task.codes)
    limits = np.full(n, np.inf)
    if to_beat is not None:
        has_answer = ~np.isinf(to_beat[:, 0])
        known = costs.of_rows(task, np.where(has_answer[:, None], to_beat, task.codes))
        known = known - (1 - _WORTHWHILE) * np.abs(known)
        limits[has_answer] = (known - costs.of_rows(task, held))[has_answer]
    problem = PlaneProblem(
        int(task.effort * _SUPPORTS),
        task.objective.embedding.scale,
        np.zeros(d) if domain is None else domain.grid.numerator,
        np.ones(d) if domain is None else domain.grid.denominator,
        contiguous(box.own),
        contiguous(box.lower),
        contiguous(box.upper),
        np.ascontiguousarray(states, np.uint8),
        costs.move_costs,
        task.rules.max_changes - task.rules.n_changes(task.codes, held),
        limits,
        planes.weights,
        planes.slack(task.codes, held),
        planes.reads,
        planes.always,
    )
    codes, outcomes = starts.copy(), np.empty(n, np.uint8)
    required = -rounding if domain is None else np.minimum(required, folded.greatest / 2)
    effects = network.first_effects(task.goal)
    _forest.search_by_planes(
        folded.dense,
        folded.soft,
        effects,
        contiguous(starts),
        sums,
        required,
        problem,
        codes,
        outcomes,
    )
    return codes, outcomes
