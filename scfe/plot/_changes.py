"""Which features change: in one row against the target's rows, and across a batch."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scfe._checks import whole_number
from scfe._features.feature import Feature, Kind
from scfe._goal import Range
from scfe._results.explanations import Explanation, Explanations
from scfe._results.record import (
    FeatureChanges,
    Record,
    changes_by_feature,
    range_ends,
    scaled_sizes,
    values_of,
)
from scfe._results.wording import counted, exact, goal_name, listed, percent, quoted, unquoted
from scfe._tables import as_table
from scfe._tables.storage import Cells, missing_cells
from scfe._tables.table import Table
from scfe._typing import Bools, Floats
from scfe.plot._canvas import (
    BACKDROP,
    INK,
    NEW,
    OLD,
    OTHER,
    arrow,
    axes_or_new,
    label_of,
    legend_below,
    literal,
    record_of,
    shortened,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 8
_MOST_LEVELS = 5
_DIRECTIONS = {"raised": NEW, "lowered": OLD, "switched": OTHER, "supplied": INK}
_NEW_LEVELS_NAMED = 2
_POINTS_A_LETTER = 5.5  # in the small font
_BAR_HEIGHT = 0.62  # of a panel; the labels take the rest


def changes(result: Explanation, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw one row's changes over the distribution of the target's rows.

    Each changed feature gets a panel in its own units, with an arrow from the old value to the
    new, and a band for its range. Of more than 8 changes, the largest 8 are drawn. Derived columns
    are left out.

    Parameters
    ----------
    result : Explanation
        One row, such as `result[0]`.
    X : frame or array
        Rows to compare with, usually the training rows.
    y : array-like, optional
        Their labels or values, which pick out the target's rows. Without it, all of X is drawn.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    record = record_of(result).without_side_effects()
    if len(record) != 1:
        raise ValueError(f"changes draws one row, not {len(record):,}. Pass result[0].")
    reference = _target_rows(as_table(X), y, record.target[0])
    sizes = scaled_sizes(record)
    moves = sorted(changes_by_feature(record), key=lambda m: -sizes[m.entries[0]])[:_MOST_PANELS]
    columns = [values_of(reference, _located_in(m.feature, record, reference)) for m in moves]

    ax = axes_or_new(ax, 6.4, 1.0 + 0.95 * max(len(moves), 1))
    for panel, (move, cells) in enumerate(zip(moves, columns, strict=True)):
        draw = _number_panel if move.feature.kind is Kind.NUMBER else _level_panel
        if record.is_filled[move.entries[0]]:  # there is no old value to draw
            move = move._replace(old=move.new)
        ends = None if record.ranges is None else [end[0] for end in range_ends(record, move)]
        _mark(ax, -panel, *draw(ax, -panel, move, ends, cells[~missing_cells(cells)]))
    _label_axes(ax, record, moves, "given rows" if y is None else "rows with the target")
    return ax


def _target_rows(table: Table, y: Any, target: Any) -> Table:
    if y is not None:
        labels = np.asarray(y)
        if labels.shape not in ((len(table),), (len(table), 1)):
            raise ValueError(f"y has shape {labels.shape}, but X has {len(table):,} rows.")
        if isinstance(target, Range):
            chosen = (target.low <= labels) & (labels <= target.high)
        else:
            chosen = labels == target
        table = table.take(np.flatnonzero(chosen))
    if not len(table):
        raise ValueError(f"X has no row with the target, {quoted(target)}. Check X and y.")
    return table


def _located_in(feature: Feature, record: Record, reference: Table) -> Feature:
    """The feature with its columns' positions in `reference`."""
    ours, theirs = record.factuals.names, reference.names
    if ours is None or theirs is None:
        if reference.n_columns != record.factuals.n_columns:
            raise ValueError(
                f"X has {reference.n_columns:,} columns, but the explained row has "
                f"{record.factuals.n_columns:,}."
            )
        return feature
    names = [ours[column] for column in feature.columns]
    for name in names:
        if name not in theirs:
            raise ValueError(f"X lacks the column {name!r}, which this row changes.")
    return replace(feature, columns=tuple(theirs.index(name) for name in names))


def _number_panel(
    ax: Axes, base: float, move: FeatureChanges, span: list[Any] | None, cells: Cells
) -> tuple[float, float]:
    """Draw a histogram across [0, 1], and return where the old and new values lie on it."""
    values = cells.astype(np.float64)
    old, new = float(move.old[0]), float(move.new[0])
    # A long tail would squeeze everything else into one bar.
    bulk = np.quantile(values, [0.01, 0.99], method="nearest") if len(values) else ()
    low, high = min(old, new, *bulk), max(old, new, *bulk)
    bins = int(np.clip(2 * np.sqrt(len(values)), 8, 30))
    if (values == np.rint(values)).all() and high - low > 0.5:
        # Bins that hold unequal counts of whole numbers would give bars that alternate in height.
        width = np.ceil((high - low + 1) / bins)
        edges = np.arange(np.floor(low) - 0.5, np.ceil(high) + width, width)
    else:
        edges = np.linspace(low, high, bins + 1)

    def place(value: Any) -> Any:
        return (value - edges[0]) / (edges[-1] - edges[0])

    _bars(ax, base, place(edges[:-1]), 1 / (len(edges) - 1), np.histogram(values, edges)[0])
    if span is not None and span[0] < span[1]:
        _band(ax, base, *np.clip(place(np.array(span, dtype=np.float64)), 0, 1))
    ends = place(old), place(new)
    texts = _distinct_texts(old, new) if old != new else ("", _short(new, 6))
    for end, other, text, colour in zip(ends, ends[::-1], texts, (OLD, NEW), strict=True):
        crowded = abs(end - other) < 0.16
        side = "center" if not crowded else "right" if end < other else "left"
        _caption(ax, end, base, text, color=colour, ha=side, fontweight="bold")
    for value in (low, high):
        if all(abs(place(value) - end) > 0.16 for end in ends):
            _caption(ax, place(value), base, _short(value, 3), color="gray", ha="center")
    return ends


def _short(value: float, digits: int) -> str:
    whole_digits = len(str(int(abs(value))))
    return exact(float(f"{value:.{max(digits, min(whole_digits, 9))}g}"))


def _distinct_texts(old: float, new: float) -> tuple[str, str]:
    """Both values, short enough for a picture. A rounded one starts with ≈."""
    digits = next((n for n in range(4, 17) if _short(old, n) != _short(new, n)), 17)

    def text(value: float) -> str:
        short = _short(value, digits)
        return short if value in (float(short), float(np.float32(short))) else f"≈{short}"

    return text(old), text(new)


def _level_panel(
    ax: Axes, base: float, move: FeatureChanges, span: list[Any] | None, cells: Cells
) -> tuple[float, float]:
    """Draw a bar for each common level, and return where the old and new ones lie."""
    old, new = move.old[0], move.new[0]
    counts = Counter(cells.tolist())
    common = [level for level, _ in counts.most_common()]
    kept = list(dict.fromkeys([old, new, *common]))[:_MOST_LEVELS]
    rank = {level: position for position, level in enumerate(move.feature.levels)}
    levels = sorted(kept, key=lambda level: rank.get(level, len(rank)))
    width = 1 / len(levels)
    centres = (np.arange(len(levels)) + 0.5) * width
    heights = np.array([counts[level] for level in levels])
    _bars(ax, base, centres - 0.4 * width, 0.8 * width, heights)
    if span is not None and span[0] != span[1]:
        is_inside = [rank[span[0]] <= rank.get(level, -1) <= rank[span[1]] for level in levels]
        _band(ax, base, centres[is_inside][0] - width / 2, centres[is_inside][-1] + width / 2)
    points = 72 * ax.bbox.width / ax.figure.dpi
    room = max(int(0.9 * points * width / _POINTS_A_LETTER), 4)
    for level, centre in zip(levels, centres, strict=True):
        colour = NEW if level == new else OLD if level == old else "gray"
        # The old and the new level get two lines. Other names are cut to one.
        text = shortened(unquoted(level), room if colour == "gray" else 2 * room)
        name = "\n".join(literal(text[at : at + room]) for at in range(0, len(text), room))
        weight = "normal" if colour == "gray" else "bold"
        _caption(ax, centre, base, name, color=colour, ha="center", fontweight=weight)
    return centres[levels.index(old)], centres[levels.index(new)]


def _bars(ax: Axes, base: float, lefts: Floats, width: float, counts: Any) -> None:
    heights = _BAR_HEIGHT * counts / max(counts.max(), 1)
    ax.bar(lefts, heights, width, bottom=base, align="edge", color=BACKDROP)
    ax.plot([0, 1], [base, base], color="gray", linewidth=0.6)


def _band(ax: Axes, base: float, low: float, high: float) -> None:
    label = None if "range" in ax.get_legend_handles_labels()[1] else "range"
    top = base + _BAR_HEIGHT
    ax.fill_between(
        [low, high], base, top, color=NEW, alpha=0.15, linewidth=0, label=label, zorder=2
    )


def _caption(ax: Axes, x: float, base: float, text: str, **style: Any) -> None:
    ax.annotate(
        text, (x, base), (0, -3), textcoords="offset points", va="top", fontsize="small", **style
    )


def _mark(ax: Axes, base: float, old: float, new: float) -> None:
    height = base + 0.14
    if old != new:
        arrow(ax, (old, height), (new, height), linewidth=1.4)
    for x, colour, label in ((old, OLD, "now"), (new, NEW, "counterfactual")):
        ax.plot([x], [height], "o", color=colour, label=label if base == 0 else None, zorder=4)


def _label_axes(ax: Axes, record: Record, moves: list[FeatureChanges], reference: str) -> None:
    panels = max(len(moves), 1)
    ax.set(xlim=(-0.07, 1.07), ylim=(0.68 - panels, _BAR_HEIGHT + 0.08), xticks=[])
    ax.set_yticks(0.2 - np.arange(len(moves)), [label_of(move.feature.name) for move in moves])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    title = f"Changes to get {literal(goal_name(record.target[0]), most=48)}"
    if record.n_changes[0] > len(moves):
        title += f" (the largest {len(moves)} of {record.n_changes[0]:,})"
    ax.set_title(title)
    if moves:
        ax.containers[-1].set_label(reference)
        legend_below(ax, columns=4)
    else:
        note = "Nothing needs to change" if record.valid[0] else "This row has no answer"
        ax.text(0.5, 0.5, note, color=INK, ha="center", va="center", transform=ax.transAxes)


def features(result: Explanations, *, top: int = 12, ax: Axes | None = None) -> Axes:
    """Draw how often a batch's answers raise, lower or switch each feature, and to which levels.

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
    record, top = record_of(result).without_side_effects(), whole_number("top", top, least=1)
    changed = sorted(changes_by_feature(record), key=lambda move: -len(move.entries))
    moves, answers = changed[:top], int(np.count_nonzero(record.n_changes))
    counts = [_direction_counts(move, record.is_filled[move.entries]) for move in moves]
    shares = 100 * np.reshape(counts, (-1, len(_DIRECTIONS))) / max(answers, 1)

    ax = axes_or_new(ax, 6.4, 1.5 + 0.3 * len(moves))
    positions, left = -np.arange(len(moves)), np.zeros(len(moves))
    for (direction, colour), share in zip(_DIRECTIONS.items(), shares.T, strict=True):
        if share.any():
            ax.barh(positions, share, left=left, color=colour, label=direction)
            left = left + share
    ax.set_yticks(positions, [label_of(move.feature.name) for move in moves])
    ax.set_xlim(0, 1.05 * left.max() if moves else 100)
    for move, end in zip(moves, zip(left.tolist(), positions.tolist(), strict=True), strict=True):
        if move.feature.kind is not Kind.NUMBER:
            _name_new_levels(ax, move, end)
    ax.set_xlabel(f"% of the {counted(answers, 'answer')} with a change")
    cut = f" (the top {len(moves)} of {len(changed):,})" if len(changed) > len(moves) else ""
    ax.set_title(f"Changes by feature{cut}")
    ax.spines[["top", "right"]].set_visible(False)
    if moves:
        legend_below(ax, columns=4, points=30)
    return ax


def _direction_counts(move: FeatureChanges, filled: Bools) -> tuple[int, int, int, int]:
    """How many of a feature's changes go in each of the `_DIRECTIONS`."""
    feature, old, new = move.feature, move.old[~filled], move.new[~filled]
    n_filled = len(filled) - len(new)
    if feature.kind is Kind.CATEGORY:
        return 0, 0, len(new), n_filled
    if feature.kind is Kind.ORDINAL:
        old, new = (np.array([feature.levels.index(cell) for cell in side]) for side in (old, new))
    raised = int(np.count_nonzero(new > old))
    return raised, len(new) - raised, 0, n_filled


def _name_new_levels(ax: Axes, move: FeatureChanges, end: tuple[float, float]) -> None:
    """At the `end` of a feature's bar, the levels that it most often moves to."""
    counts = Counter(move.new.tolist()).most_common()
    parts = [
        literal(unquoted(level), most=14)
        + (f" ({percent(count / len(move.new), 0)})" if len(counts) > 1 else "")
        for level, count in counts
    ]
    inside = end[0] > ax.get_xlim()[1] / 2  # wherever there is more room
    ax.annotate(
        f"to {listed(parts, 'or', most=_NEW_LEVELS_NAMED)}",
        end,
        (-4 if inside else 4, 0),
        textcoords="offset points",
        ha="right" if inside else "left",
        va="center",
        color="white" if inside else INK,
        fontsize="small",
    )
