"""Where a row may end up if its numeric moves fall short or overshoot."""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from scfe._rules.rules import Rules
from scfe._tables.table import groups_of
from scfe._typing import Floats, Ints

# By the count of perturbed moves, the values that each takes in the model's check, its two ends
# included. More find a narrower dip between the corners, and cost a call each.
_VALUES_A_MOVE = {1: 9, 2: 5, 3: 3, 4: 3, 5: 2, 6: 2, 7: 2}
_RANDOM_CORNERS = 128  # for more moves than those


def perturbed_ends(
    rules: Rules, tolerance: float, features: Any, old: Floats, new: Floats
) -> tuple[Floats, Floats]:
    """Each cell's value if its move falls short, and if it overshoots. The arguments broadcast."""
    perturbation = np.where(
        rules.is_perturbable[features], np.nan_to_num(tolerance * (new - old)), 0
    )
    # 0.1 × 30 is just over 3 in floats, and 0.29 × 100 just under 29.
    perturbation = np.where(
        rules.whole[features], np.trunc(perturbation * (1 + 1e-12)), perturbation
    )
    return rules.in_dtype(new - perturbation, features), rules.in_dtype(
        new + perturbation, features
    )


def perturbed_box(
    rules: Rules, tolerance: float, old: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """The box that holds every perturbation of every row of a box, with its derived cells."""
    if tolerance:
        lower = np.minimum(*perturbed_ends(rules, tolerance, slice(None), old, lower))
        upper = np.maximum(*perturbed_ends(rules, tolerance, slice(None), old, upper))
    return rules.relations.spans(old, lower, upper)


def count_perturbed(rules: Rules, tolerance: float, old: Floats, new: Floats) -> Ints:
    """How many rows `perturbed_rows` gives for each answer."""
    short, far = perturbed_ends(rules, tolerance, slice(None), old, new)
    return np.asarray(_ROWS_BY_MOVES.take((np.abs(far - short) > 0).sum(axis=1), mode="clip"))


def most_perturbed(n_moves: Any) -> Any:
    """The most rows that it gives for an answer of so many moves."""
    return np.maximum.accumulate(_ROWS_BY_MOVES).take(n_moves, mode="clip")


def perturbed_rows(rules: Rules, tolerance: float, old: Floats, new: Floats) -> tuple[Ints, Floats]:
    """Rows across each answer's box of perturbations, and which answer each is from. They come
    unsorted, and their derived features have yet to follow."""
    short, far = perturbed_ends(rules, tolerance, slice(None), old, new)
    perturbations = np.abs(far - short) > 0
    owners: list[Ints] = [np.empty(0, dtype=np.intp)]
    rows = [new[:0]]
    for count, members in groups_of(perturbations.sum(axis=1)):
        if not count:
            continue
        shares, features = _shares(count), np.nonzero(perturbations[members])[1].reshape(-1, count)
        each, features = members.repeat(len(shares)), features.repeat(len(shares), axis=0)
        cells, shares = (each[:, None], features), np.tile(shares, (len(members), 1))
        moves = np.abs(shares) * (np.where(shares < 0, short[cells], far[cells]) - new[cells])
        moves = np.where(rules.whole[features], np.trunc(moves), moves)
        perturbed = new[each]
        np.put_along_axis(perturbed, features, rules.in_dtype(new[cells] + moves, features), axis=1)
        owners.append(each)
        rows.append(perturbed)
    return np.concatenate(owners), np.concatenate(rows)


@lru_cache(maxsize=64)
def _shares(count: int) -> Floats:
    """Points in [−1, 1]^count, where −1 is the short end of a move and 1 its far end."""
    if count in _VALUES_A_MOVE:
        grid = np.array(list(product(np.linspace(-1, 1, _VALUES_A_MOVE[count]), repeat=count)))
        return np.asarray(grid[grid.any(axis=1)])
    corners = np.random.default_rng(0).choice([-1.0, 1.0], (_RANDOM_CORNERS, count))
    return np.vstack([np.full(count, -1.0), np.ones(count), corners])


_ROWS_BY_MOVES: Ints = np.array(
    [0, *(n**count - n % 2 for count, n in _VALUES_A_MOVE.items()), _RANDOM_CORNERS + 2]
)
