"""The model's decision in the plane of two features."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from scfe._features.feature import Changes, Feature, Kind, differs
from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal, Goal, Range
from scfe._results.explanations import Explanation, Explanations
from scfe._results.record import Record
from scfe._results.wording import quoted
from scfe._typing import Bools, Floats
from scfe.plot._canvas import (
    INK,
    NEW,
    OLD,
    OTHER,
    arrow,
    axes_or_new,
    first_rows,
    label_of,
    legend_below,
    literal,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from scfe._explainer.explainer import Explainer

_GRID = 120
_MOST_ARROWS = 50
_SHADES = (NEW, "#E69F00", OTHER, "#CC79A7", "#56B4E9", "#F0E442")
_FAINT = 0.25


def boundary(
    result: Explanations | Explanation,
    explainer: Explainer,
    features: Sequence[Hashable] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Shade where the model gives each target, with an arrow for each of up to 50 answers.

    A model of more than two features is cut through the first counterfactual. Answers that lie
    off that plane are drawn faint, since their own boundary is elsewhere.

    Parameters
    ----------
    result : Explanations or Explanation
    explainer : Explainer
        The fitted explainer that gave `result`.
    features : two numeric features, optional
        The x and y axes. The default is the two that change most often.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    record, total = first_rows(result, _MOST_ARROWS)
    if not hasattr(explainer, "explain"):
        raise TypeError(f"explainer must be the fitted Explainer, not {type(explainer).__name__}.")
    check_is_fitted(explainer)
    space, oracle = explainer._fitted.space, explainer._fitted.oracle
    old, new = space.encode(record.factuals), space.encode(record.counterfactuals)
    pair = _commonest(space, record) if features is None else _named(space, features)
    xs, ys = (_ticks(space.features[at], old[:, at], new[:, at]) for at in pair)
    verdict = oracle.judge(_plane(space, record, pair, xs, ys))

    ax = axes_or_new(ax, 5.6, 5.0)
    for target, shade in zip(dict.fromkeys(record.target.tolist()), cycle(_SHADES)):
        margin = verdict.margin(_goal(target, oracle.classes, record)).reshape(len(ys), len(xs))
        _shade(ax, xs, ys, margin, shade, f"gets {literal(quoted(target))}")
    elsewhere = np.delete(differs(new[:1], new), pair, axis=1).sum(axis=1) > 0
    _arrows(ax, old[:, pair], new[:, pair], elsewhere)
    x_name, y_name = (label_of(space.features[at].name) for at in pair)
    ax.set(xlabel=x_name, ylabel=y_name)
    ax.set_title(_title(len(space.features), len(record), total), fontsize="medium")
    legend_below(ax, columns=4, points=32)
    return ax


def _commonest(space: FeatureSpace, record: Record) -> list[int]:
    own = record.without_side_effects().changes.features
    counts = np.bincount(own, minlength=len(space.features))
    numbers = [at for at, feature in enumerate(space.features) if feature.kind is Kind.NUMBER]
    if len(numbers) < 2:
        raise ValueError(f"boundary needs two numeric features, but there are {len(numbers)}.")
    return sorted(sorted(numbers, key=lambda at: -counts[at])[:2])


def _named(space: FeatureSpace, features: Sequence[Hashable]) -> list[int]:
    if isinstance(features, str) or not hasattr(features, "__len__") or len(set(features)) != 2:
        raise ValueError(f"features must name two different features, not {features!r}.")
    pair = []
    for name in dict.fromkeys(features):
        at = space.find(name, "features")
        if at is None or space.features[at].kind is not Kind.NUMBER:
            raise ValueError(f"features names {name!r}, which is not a number that the model uses.")
        pair.append(at)
    return pair


def _ticks(feature: Feature, old: Floats, new: Floats) -> Floats:
    """Grid values that cover the rows, with a border that stops at the training range."""
    values = np.concatenate([old, new])
    values = values[~np.isnan(values)]
    if not len(values):
        raise ValueError(f"{feature.name!r} is missing in every row. Draw other features.")
    least, most = values.min(), values.max()
    reach = max(most - least, (feature.high - feature.low) / 10, 1 if feature.whole else 0)
    low = min(least, max(feature.low, least - reach))
    high = max(most, min(feature.high, most + reach))
    if low == high:
        raise ValueError(f"{feature.name!r} is constant. Draw other features.")
    ticks = np.linspace(low, high, _GRID)
    return np.unique(np.rint(ticks)) if feature.whole else ticks


def _plane(space: FeatureSpace, record: Record, pair: list[int], xs: Floats, ys: Floats) -> Any:
    """The first counterfactual at each point of the grid, as the model takes it."""
    points = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    rows = space.for_model(record.counterfactuals.take(np.zeros(len(points), dtype=np.intp)))
    moves = Changes(np.arange(len(points)).repeat(2), np.tile(pair, len(points)), points.ravel())
    return space.decode(rows, moves)


def _goal(target: Any, classes: Any, record: Record) -> Goal:
    if isinstance(target, Range) and classes is None:
        return target
    if classes is None or target not in classes.tolist():
        raise ValueError(f"The explainer's model has no target {quoted(target)}. Is it another's?")
    return ClassGoal(classes.tolist().index(target), record.options.get("threshold"))


def _shade(ax: Axes, xs: Floats, ys: Floats, margin: Floats, colour: str, label: str) -> None:
    # Clipping keeps a saturated probability from dragging the line to the next grid point.
    margin = np.clip(margin, -np.median(np.abs(margin)), np.median(np.abs(margin)))
    ax.contourf(xs, ys, margin, levels=[0, np.inf], colors=[colour], alpha=0.16)
    if margin.min() < 0 < margin.max():
        ax.contour(xs, ys, margin, levels=[0], colors=[INK], linewidths=0.8)
    ax.fill([], [], color=colour, alpha=0.16, label=label)


def _arrows(ax: Axes, old: Floats, new: Floats, elsewhere: Bools) -> None:
    moved = differs(old, new).any(axis=1) & ~np.isnan(old).any(axis=1)
    opacity: Any = np.where(elsewhere, _FAINT, 1.0)
    for start, end, alpha in zip(old[moved], new[moved], opacity[moved], strict=True):
        arrow(ax, (start[0], start[1]), (end[0], end[1]), alpha=alpha, linewidth=1)
    style: dict[str, Any] = {"s": 22, "zorder": 4, "clip_on": False}
    ax.scatter(old[:, 0], old[:, 1], color=OLD, alpha=opacity, label="now", **style)
    if moved.any():
        x, y = new[moved].T
        ax.scatter(x, y, color=NEW, alpha=opacity[moved], label="counterfactual", **style)


def _title(n_features: int, drawn: int, total: int) -> str:
    lines = ["Decision boundary" + (f" (the first {drawn} of {total:,} rows)" * (total > drawn))]
    if n_features > 2:
        lines.append(f"with the other features as in the {'first ' * (drawn > 1)}counterfactual")
    return "\n".join(lines)
