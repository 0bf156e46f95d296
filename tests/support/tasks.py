"""Tasks for one search alone, with no engine and no fallback, and their answers by enumeration."""

import itertools

import numpy as np

from scfe import Lp, LpBall
from scfe._features.feature import Changes
from scfe._problem.objective import Objective
from scfe._problem.requirement import Requirement
from scfe._problem.task import Origin, Task
from scfe._rules.rules import Rules
from scfe._tables import as_table


def make_task(
    oracle,
    space,
    rows,
    goal,
    target_rows,
    constraints=None,
    max_changes=None,
    penalty=None,
    **terms,
):
    """`penalty` is as for `Explainer`, and `terms` are the rest of the `Objective`."""
    table = space.conform(as_table(rows))
    codes = space.encode(table)
    ball = penalty if isinstance(penalty, LpBall) else None
    rules = Rules.resolve(space, table, constraints, max_changes=max_changes, ball=ball)
    if penalty is not ball:
        terms["lp" if isinstance(penalty, Lp) else "own_penalty"] = penalty
    objective = Objective(space.embedding, rules.costs, **terms)
    requirement = Requirement(oracle, space, goal, np.zeros(len(codes)))
    origin = Origin.of(table, codes)
    return Task(origin, codes, rules.box(codes), rules, objective, requirement, target_rows)


def accepts(task, codes):
    """Whether the user's own model puts the task's rows in the goal, given these codes."""
    requirement = task.requirement
    table = requirement.space.decode(task.rows, Changes.between(task.codes, codes))
    return requirement.is_met(requirement.judge(table))


def brute_force(task):
    """Each row's least objective over all legal, valid rows, where every feature is discrete."""
    least = np.full(len(task), np.inf)
    for row, own in enumerate(task.codes):
        options = [_options(task.box, row, feature, code) for feature, code in enumerate(own)]
        codes = np.array(list(itertools.product(*options))).reshape(-1, len(own))
        codes = codes[task.rules.joint_excess(np.broadcast_to(own, codes.shape), codes) == 0]
        if len(codes):
            copies = task.take(np.full(len(codes), row))
            below_floor, value = task.objective.score(copies.codes, codes).T
            least[row] = value[accepts(copies, codes) & (below_floor == 0)].min(initial=np.inf)
    return least


def _options(box, row, feature, own):
    lower, upper, step = box.lower[row, feature], box.upper[row, feature], box.step[feature]
    if not box.movable[row, feature]:
        moves = []
    elif feature in box.choices:
        moves = [code for code in box.choices[feature] if lower <= code <= upper]
    else:
        moves = np.arange(lower, upper + step / 2, step).round(9)
    return [own] * (not box.forced[row, feature]) + [code for code in moves if code != own]
