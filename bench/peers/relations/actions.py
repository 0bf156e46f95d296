"""What an applicant may do. Each library's adapter states this in that library's own terms.

`legal` and `reachable` read it in plain NumPy, so that no library judges its own answers.
"""

from __future__ import annotations

import itertools

import numpy as np


def _nested(amount: str, *cuts: int) -> list[str]:
    return [f"{amount}_geq_{cut}" for cut in cuts]


# Each list holds the 0/1 columns of one amount, so a column is never below the next.
_IN_JOB, _CLEAN = _nested("years_in_job", 1, 3, 5), _nested("years_since_arrears", 1, 3, 5)
_SAVINGS = _nested("savings", 10, 30, 60)
_CARD_USE, _LOAN_USE = _nested("card_use", 10, 20, 50), _nested("loan_use", 10, 20, 50)
NESTED = [_IN_JOB, _CLEAN, _SAVINGS, _CARD_USE, _LOAN_USE]
# Closing an account that has a balance also closes an account: {that count: the count of all}.
LINKS = {"cards_with_balance": "cards", "loans_with_balance": "loans"}
# The years that each step takes, which are added to the age.
YEARS = dict(zip(_CLEAN, (1, 2, 2), strict=True))

UP = [*_IN_JOB, *_CLEAN, *_SAVINGS]
DOWN = [*_CARD_USE, *_LOAN_USE, *LINKS, *LINKS.values()]
IMMUTABLE = [
    *_nested("bureau_score", 10, 25, 40, 55, 70, 85),
    *_nested("inquiries", 10, 30, 50, 70),
    *_nested("late_payments", 20, 40, 60, 80),
    *_nested("oldest_account", 15, 30, 45, 60, 75),
    *_nested("write_offs", 50, 70, 85, 95),
]
NAMES = ["age", *UP, *DOWN, *IMMUTABLE]
AGE = NAMES.index("age")


def positions(names: list[str]) -> list[int]:
    return [NAMES.index(name) for name in names]


def aged(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`new`, with the age that its moves lead to."""
    new = new.copy()
    new[:, AGE] = old[..., AGE] + (new - old)[:, positions([*YEARS])] @ [*YEARS.values()]
    return new


def legal(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Whether each row of `new` can be reached from `old`, which is one row or as many."""
    move = new - old
    holds = [new % 1 == 0, new >= 0, new == aged(old, new), move[:, positions(IMMUTABLE)] == 0]
    holds += [move[:, positions(UP)] >= 0, move[:, positions(DOWN)] <= 0]
    holds += [np.diff(new[:, positions(group)], prepend=1) <= 0 for group in NESTED]
    holds += [move[:, positions([*LINKS.values()])] <= move[:, positions([*LINKS])]]
    return np.hstack(holds).all(axis=1)


def reachable(row: np.ndarray) -> np.ndarray:
    """Every legal row, itself included. No rule joins two of the groups, so their moves add up."""
    rows = row[None]
    for group in [*NESTED, *map(list, LINKS.items())]:
        columns = positions(group)
        values = [*itertools.product(*(range(max(int(row[at]), 1) + 1) for at in columns))]
        tried = np.tile(row, (len(values), 1))
        tried[:, columns] = values
        tried = aged(row, tried)
        rows = (rows[:, None] + (tried - row)[legal(row, tried)]).reshape(-1, len(row))
    return rows


def distance(old: np.ndarray, new: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """ℓ2 over standardised columns. The age is a side effect, and costs nothing."""
    return np.linalg.norm(np.delete((new - old) / deviations, AGE, axis=1), axis=1)
