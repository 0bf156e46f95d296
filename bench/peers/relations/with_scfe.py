"""scfe, on the unchanged model and DataFrame."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import scfe
from bench.peers.case import Case
from bench.peers.frames import to_frame
from bench.peers.relations.actions import DOWN, IMMUTABLE, LINKS, NAMES, NESTED, UP, YEARS
from bench.peers.timing import Method

# A cap that every answer meets takes the place of the default price on each change.
SETTINGS = {"distance": {"density": None, "max_changes": len(NAMES)}, "defaults": {}}


def explainer(case: Case, model: Any, setting: str, *, relations: bool) -> scfe.Explainer:
    limits = {"immutable": [*IMMUTABLE, "age"], "increase_only": UP, "decrease_only": DOWN}
    if relations:
        waits = " + ".join(f"{years} * change({name})" for name, years in YEARS.items())
        rules = [" >= ".join(group) for group in NESTED]
        rules += [f"change({follows}) <= change({leads})" for leads, follows in LINKS.items()]
        limits |= {"immutable": IMMUTABLE, "derived": {"age": f"old(age) + {waits}"}}
        limits |= {"rules": rules}
    constraints = scfe.Constraints(**limits)
    unfitted = scfe.Explainer(
        model, constraints=constraints, infer=False, n_threads=1, **SETTINGS[setting]
    )
    return unfitted.fit(to_frame(case, case.train), case.labels)


def fit(case: Case, model: Any, setting: str, *, relations: bool) -> Method:
    fitted = explainer(case, model, setting, relations=relations)

    def answers(result: Any) -> np.ndarray:
        codes = result.counterfactuals.to_numpy(np.float64, copy=True)
        codes[~result.valid] = np.nan
        codes[result.status == "infeasible"] = np.inf
        return codes

    return Method(fitted.explain, len(case.rows), partial(to_frame, case), answers)
