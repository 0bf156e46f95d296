"""Trials of what the model's output for a row depends on: chance, other rows, or some columns."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from scfe._models.oracle import Oracle
from scfe._models.verdict import Verdict
from scfe._rows import take
from scfe._tables.table import Table
from scfe._typing import Floats

_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 256, 50_000, 16
_ROWS_READ = 4000  # on which a blank column must make no difference
# A product rounds otherwise in another batch. These shares of an output's spread and of its size
# allow for that in half precision.
_OF_SPREAD, _OF_SIZE = 0.02, 2e-3


def check_steady(oracle: Oracle, train: Table) -> None:
    """Raise if a row's output changes from call to call, or with the rest of its batch."""
    rows = train.thinned(min(_MOST_ROWS, max(_MOST_CELLS // train.n_columns, _LEAST_ROWS)))
    together = oracle.judge(rows, trial=True)
    # The rows of one kind have other statistics than the whole, and so have any two.
    lowest = np.sort(np.argsort(_outputs(together)[:, -1], kind="stable")[: -(-len(rows) // 2)])
    for part in (lowest, lowest[:2]):
        if _agree(take(together, part), oracle.judge(rows.take(part), trial=True), together):
            continue
        if not _agree(together, oracle.judge(rows, trial=True), together):
            raise ValueError(
                "The model does not give a row the same output in every call, so no answer could "
                "be confirmed. If it is random, explain its mean output, such as its probabilities."
            )
        raise ValueError(
            "The model's output for a row depends on the other rows of its batch, so no answer "
            "would hold by itself. Have each step use what it learnt in training, and no mean, "
            "rank or other statistic of the batch."
        )


def notices(oracle: Oracle, train: Table, strip: Callable[[Table], Table]) -> bool:
    """False if the model gives a sample the very same outputs once `strip` has taken a part out."""
    rows = train.thinned(_ROWS_READ)
    before = _outputs(oracle.judge(rows, trial=True))
    try:
        after = _outputs(oracle.reading.verdict(oracle.call(strip(rows))))
    except Exception:  # each library refuses a blank in its own way
        return True
    return not np.array_equal(before, after, equal_nan=True)


def _outputs(verdict: Verdict) -> Floats:
    if verdict.probabilities is not None:
        return verdict.probabilities
    return verdict.predicted[:, None] if verdict.scores is None else verdict.scores


def _agree(first: Verdict, second: Verdict, usual: Verdict) -> bool:
    ours, theirs, every = _outputs(first), _outputs(second), _outputs(usual)
    every = every[np.isfinite(every).all(axis=1)]
    slack = _OF_SPREAD * (every.std(axis=0).max() if len(every) else 0) + _OF_SIZE * np.abs(ours)
    if (np.abs(ours - theirs) > slack).any():
        return False
    if first.scores is None:
        return True
    # `predict` may draw its labels from steady probabilities. Rounding tips only a rare near tie.
    n_tipped = np.count_nonzero(first.predicted != second.predicted)
    return bool(n_tipped <= (0 if np.array_equal(ours, theirs) else 1))
