"""reachml lists a row's reachable set. Its answer is the nearest point that the model approves."""

from __future__ import annotations

from typing import Any

import numpy as np
from reachml import ActionSet
from reachml.constraints import DirectionalLinkage, ThermometerEncoding
from reachml.mip.backends.cplex import CplexBackend
from reachml.reachable_set import EnumeratedReachableSet

from bench.peers.case import Case
from bench.peers.relations.actions import DOWN, LINKS, NESTED, UP, YEARS, distance
from bench.peers.timing import Method

_configure = CplexBackend.configure


def _on_one_thread(backend: Any, model: Any, print_flag: bool) -> Any:
    """reachml has no option for this, and more threads would count against its CPU time."""
    model.parameters.threads.set(1)
    return _configure(backend, model, print_flag)


def fit(case: Case, setting: str) -> Method:
    CplexBackend.configure = _on_one_thread
    actions, deviations = _action_set(case), case.train.std(axis=0)

    def explain(rows: np.ndarray, _: np.ndarray) -> np.ndarray:
        reachable = EnumeratedReachableSet(actions, rows[0], solver=setting.lower())
        reachable.generate()
        points = reachable.X.round()  # the solver's whole numbers are whole within a tolerance
        approved = points[case.classifier.predict(points) == 1]
        if not len(approved):
            return np.full_like(rows, np.inf)
        return approved[[distance(rows, approved, deviations).argmin()]]

    return Method(explain, 1)


def _action_set(case: Case) -> Any:
    actions = ActionSet(case.train, names=case.names)
    directions = dict.fromkeys(UP, 1) | dict.fromkeys(DOWN, -1)
    for name in case.names:
        actions[name].actionable = name in directions
        actions[name].step_direction = directions.get(name, 0)
    for group in NESTED:
        actions.constraints.add(ThermometerEncoding(group, step_direction=directions[group[0]]))
    # A link adds to the column's own move, which is downward here and nothing for the age.
    for leads, follows in LINKS.items():
        actions.constraints.add(DirectionalLinkage([leads, follows], keep_bounds=True))
    for name, years in YEARS.items():
        actions.constraints.add(DirectionalLinkage([name, "age"], scales=[1, years]))
    return actions
