"""What a reason costs a row: the mean gain in response when it takes the reference rows' values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scfe._goal import Range
from scfe._reasons.responses import Responses
from scfe._reasons.swaps import Refused, Swaps
from scfe._rows import slices
from scfe._tables.names import listing
from scfe._tables.table import Table
from scfe._typing import Floats, Ints

_NOISE = 1e-9  # as a share of a row's response: a smaller shortfall is rounding
_NEGLIGIBLE = 1e-3  # as a share of the row's greatest shortfall
# If the features' own shortfalls sum to less than this share of the whole gap to the reference
# rows, the row is held back by several features together.
_LEAST_EXPLAINED = 0.01
_MOST_JOINT_DONORS = 64  # each is another candidate, once many features are replaced together


def shortfalls(
    refused: Refused, features: list[list[int]], reference: Table, direction: int, most_donors: int
) -> Floats:
    """(rows, reasons), with 0 for a negligible one. `features` has those of each reason.

    The response has to move in `direction`. Each reason is replaced alone. Where that explains next
    to nothing, it is replaced after all the others. Failing that too, they are replaced one after
    another, so that their gains sum to the whole gap.
    """
    theirs = Responses.of(refused.requirement.judge(reference), refused.goal).values
    gaps = direction * (np.nan_to_num(theirs).mean() - refused.responses)
    least_size = 0.0 if isinstance(refused.goal, Range) else 1.0
    noise = _NOISE * np.maximum(np.abs(refused.responses), least_size)

    rows = np.arange(len(gaps))
    gains = _mean_gains(refused, rows, features, reference, most_donors)
    gains *= direction
    donors = reference.slice(0, min(len(reference), _MOST_JOINT_DONORS))
    for is_last in (True, False):
        explained = gains.clip(0).sum(axis=1)
        rows = np.flatnonzero((gaps > noise) & (explained < _LEAST_EXPLAINED * gaps))
        if not len(rows) or len(features) < 2:
            break
        if is_last:
            sets = [_joined(features[:at] + features[at + 1 :]) for at in range(len(features))]
        else:
            sets = [_joined(features[:at]) for at in range(1, len(features))]
        sets.append(_joined(features))
        means = _mean_gains(refused, rows, sets, donors, most_donors)
        joint = means[:, -1:] - means[:, :-1] if is_last else np.diff(means, axis=1, prepend=0)
        is_better = (direction * joint).clip(0).sum(axis=1) > explained[rows]
        gains[rows[is_better]] = direction * joint[is_better]
    least = np.maximum(noise, _NEGLIGIBLE * gains.max(axis=1, initial=0))
    return np.where(gains > least[:, None], gains, 0)


def _joined(groups: Sequence[Sequence[int]]) -> list[int]:
    return [feature for group in groups for feature in group]


def _mean_gains(
    refused: Refused, rows: Ints, sets: Sequence[Sequence[int]], reference: Table, most_donors: int
) -> Floats:
    """For some rows and each set of features, the mean rise in response over the reference rows."""
    totals = np.zeros((len(rows), len(sets)))
    for part in slices(len(reference), most_donors):
        swaps = Swaps(refused, reference.slice(part.start, part.stop))
        for at, features in enumerate(sets):
            donors, counts = swaps.distinct_donors(features)
            for block in swaps.blocks(len(rows), len(donors)):
                values = swaps.responses(features, rows[block], donors).values
                if np.isnan(values).any():
                    names = listing([refused.requirement.space.features[f].name for f in features])
                    raise ValueError(
                        f"The model returned NaN or infinity when {names} took a reference "
                        "row's value. Pass a reference whose values it takes in any row."
                    )
                gains = values.reshape(-1, len(donors)) - swaps.own_responses[rows[block], None]
                totals[block, at] += (gains * counts).sum(axis=1)
    return totals / len(reference)
