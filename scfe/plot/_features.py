"""A batch's changes, by feature."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from scfe._checks import whole_number
from scfe._features.feature import Kind
from scfe._results.cells import Moves, moves_by_feature
from scfe._results.explanations import Explanations
from scfe._results.wording import counted
from scfe.plot._canvas import NEW, OLD, OTHER, axes_or_new, label_of, legend_below, record_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WAYS = {"raised": NEW, "lowered": OLD, "switched": OTHER}


def features(result: Explanations, *, top: int = 12, ax: Axes | None = None) -> Axes:
    """Draw how often a batch's answers raise, lower or switch each feature.

    Parameters
    ----------
    result : Explanations
    top : int, default 12
        How many of the most changed features to draw.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    record, top = record_of(result), whole_number("top", top, least=1)
    changed = sorted(moves_by_feature(record), key=lambda move: -len(move.entries))
    moves, answers = changed[:top], int(np.count_nonzero(record.n_changes))
    shares = 100 * np.array([_tally(move) for move in moves]).reshape(-1, 3) / max(answers, 1)

    ax = axes_or_new(ax, 6.4, 1.5 + 0.3 * len(moves))
    lanes, left = -np.arange(len(moves)), np.zeros(len(moves))
    for (way, colour), share in zip(_WAYS.items(), shares.T, strict=True):
        if share.any():
            ax.barh(lanes, share, left=left, color=colour, label=way)
            left = left + share
    ax.set_yticks(lanes, [label_of(move.feature.name) for move in moves])
    ax.set_xlim(0, 1.05 * left.max() if moves else 100)
    ax.set_xlabel(f"% of the {counted(answers, 'answer')} with a change")
    cut = f" (the top {len(moves)} of {len(changed):,})" if len(changed) > len(moves) else ""
    ax.set_title(f"Changes by feature{cut}")
    ax.spines[["top", "right"]].set_visible(False)
    if moves:
        legend_below(ax, columns=3, points=30)
    return ax


def _tally(move: Moves) -> tuple[int, int, int]:
    """How many of a feature's changes go each of the three ways."""
    feature, entries, old, new = move
    if feature.kind is Kind.CATEGORY:
        return 0, 0, len(entries)
    if feature.kind is Kind.ORDINAL:
        old, new = (np.array([feature.levels.index(cell) for cell in side]) for side in (old, new))
    raised = int(np.count_nonzero(new > old))
    return raised, len(entries) - raised, 0
