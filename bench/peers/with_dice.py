"""DiCE, behind a NumPy encoder. A range that depends on the row needs one row a call."""

from __future__ import annotations

from typing import Any

import dice_ml
import numpy as np
import pandas as pd
from raiutils.exceptions import UserConfigValidationException

from bench.peers.case import Case
from bench.peers.frames import to_codes, to_frame
from bench.peers.timing import Method


class _Encoded:
    def __init__(self, case: Case) -> None:
        self._case = case

    def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
        return self._case.probabilities(to_codes(frame, self._case.names, self._case.levels))

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        return self.predict_proba(frame).argmax(axis=1)


def fit(case: Case, setting: str) -> Method:
    data = dice_ml.Data(
        dataframe=to_frame(case, case.train).assign(outcome=case.labels),
        continuous_features=[case.names[at] for at in case.numbers],
        outcome_name="outcome",
    )
    explainer = dice_ml.Dice(data, dice_ml.Model(_Encoded(case), backend="sklearn"), "random")
    free = [name for at, name in enumerate(case.names) if at not in case.immutable]

    def prepare(row: np.ndarray) -> tuple[pd.DataFrame, dict[str, list[float]]]:
        low, high = case.box(row)
        ranges = {case.names[at]: [low[0, at], high[0, at]] for at in case.numbers}
        return to_frame(case, row), ranges

    def explain(query: Any, targets: np.ndarray) -> Any:
        try:
            return explainer.generate_counterfactuals(
                query[0],
                total_CFs=1,
                desired_class=int(targets[0]),
                features_to_vary=free,
                permitted_range=query[1],
                # Its linear search takes up to 10,000 model calls a feature.
                posthoc_sparsity_algorithm="binary",
                random_seed=0,
            )
        except UserConfigValidationException as error:
            if "No counterfactuals found" not in str(error):
                raise
            return None

    def answers(result: Any) -> np.ndarray:
        if result is None:
            return np.full((1, len(case.names)), np.nan)
        found = result.cf_examples_list[0]
        frame = (
            found.final_cfs_df if found.final_cfs_df_sparse is None else found.final_cfs_df_sparse
        )
        return to_codes(frame, case.names, case.levels)

    return Method(explain, 1, prepare, answers)
