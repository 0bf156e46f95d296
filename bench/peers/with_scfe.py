"""scfe, on the unchanged Pipeline and DataFrame."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import scfe
from bench.peers.case import Case
from bench.peers.frames import to_codes, to_frame
from bench.peers.timing import SMALL_ROWS, Method

SETTINGS = "defaults", "distance"


def fit(case: Case, model: Any, setting: str) -> Method:
    options = {"density": None, "max_changes": case.max_changes} if setting == "distance" else {}
    if case.bounds is not None:  # a bare network on arrays, in units that are already scaled
        box = scfe.Constraints(bounds=case.bounds)
        explainer = scfe.Explainer(
            model, scale=None, constraints=box, infer=False, n_threads=1, **options
        )
        explainer.fit(case.train, case.labels)
        return Method(explainer.explain, len(case.rows), answers=lambda got: got.counterfactuals)
    rules = scfe.Constraints(
        immutable=[case.names[at] for at in case.immutable],
        increase_only=[case.names[at] for at in case.increase_only],
    )
    explainer = scfe.Explainer(model, constraints=rules, infer=False, n_threads=1, **options)
    explainer.fit(to_frame(case, case.train), case.labels)
    return Method(
        explainer.explain,
        len(case.rows),
        prepare=partial(to_frame, case),
        answers=lambda got: to_codes(got.counterfactuals, case.names, case.levels),
    )


def predict_alone(case: Case, model: Any) -> Method:
    """One call of the model on scfe's rows, which scfe needs to check them. It answers nothing."""

    def predict(rows: Any, targets: np.ndarray) -> np.ndarray:
        return model.predict(rows)

    prepare = np.copy if case.bounds is not None else partial(to_frame, case)
    return Method(predict, SMALL_ROWS, prepare, lambda labels: np.empty((len(labels), 0)))
