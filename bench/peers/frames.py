"""Between a case's codes and the DataFrames that users hold."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bench.peers.case import Case


def to_frame(case: Case, codes: np.ndarray) -> pd.DataFrame:
    columns = {}
    for at, name in enumerate(case.names):
        if at in case.levels:
            columns[name] = np.array(case.levels[at])[codes[:, at].astype(int)]
        else:
            columns[name] = codes[:, at].astype(np.int64 if at in case.whole else np.float64)
    return pd.DataFrame(columns)


def to_codes(frame: pd.DataFrame, names: list[str], levels: dict[int, list[str]]) -> np.ndarray:
    """A level that is not in `levels` gets −1."""
    codes = np.empty((len(frame), len(names)))
    for at, name in enumerate(names):
        cells = frame[name].to_numpy()
        codes[:, at] = pd.Index(levels[at]).get_indexer(cells) if at in levels else cells
    return codes
