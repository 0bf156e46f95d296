"""How often an answer still gets the target after a slip or a refit, against its distance."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import scfe
from bench.advice.lenders import KINDS, Lender
from bench.pages import OUT, markdown

_PICTURE = "images/survival.png"
_ROWS, _SEEN, _UNSEEN = 60, 10, 6
_SLIP, _DRAWS = 0.1, 20
_PROBABILITIES = 0.6, 0.7, 0.8, 0.9
_STYLES = {
    "plain": {"marker": "o", "color": "black", "zorder": 3},
    "threshold": {"marker": "s", "color": "grey", "ls": "", "fillstyle": "none", "ms": 8},
    "probability": {"marker": ".", "color": "#0072b2"},
    "tolerance": {"marker": "^", "color": "#d55e00", "ms": 5},
    "models": {"marker": "D", "color": "#009e73", "ms": 4},
    "tolerance and models": {"marker": "*", "color": "#cc79a7", "ls": "", "ms": 10},
}


class Point(NamedTuple):
    option: str
    value: str
    distance: float  # the mean, over that of the same rows' plain answers
    slips: float  # the share that survive
    refits: float
    unmet: int  # rows that are fragile, or have no answer


def _settings(seen: list[Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    yield "plain", "", {}
    for least in _PROBABILITIES:
        yield "threshold", f"{least}", {"threshold": least}
    for least in _PROBABILITIES:
        yield "probability", f"{least}", {"robust": scfe.Robust(probability=least)}
    for share in (0.02, 0.05, 0.1):
        yield "tolerance", f"{share}", {"robust": scfe.Robust(tolerance=share)}
    for count in (1, 3, len(seen)):
        yield "models", f"{count}", {"robust": scfe.Robust(models=seen[:count])}
    both = scfe.Robust(tolerance=_SLIP, models=seen[:3])
    yield "tolerance and models", f"{_SLIP}, 3", {"robust": both}


def slipped(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Copies of `new`, with each numeric move off by a random share of itself."""
    old, new = (pd.concat([table] * _DRAWS, ignore_index=True) for table in (old, new))
    rng = np.random.default_rng(0)
    for name in new.select_dtypes("number"):
        slips = rng.uniform(-_SLIP, _SLIP, len(new)) * (new[name] - old[name])
        new[name] += slips.astype(new[name].dtype)  # a whole number slips by whole steps
    return new


def measure(kind: str) -> list[Point]:
    """Every setting is judged on the rows that have a plain answer. A row without one fails."""
    lender = Lender.train(kind)
    refits = [lender.refit(seed + 1) for seed in range(_SEEN + _UNSEEN)]
    rows, points, plain = lender.refused(_ROWS), [], None
    for option, value, options in _settings(refits[:_SEEN]):
        result = lender.explainer(max_changes=3, density=None, **options).explain(rows, 1)
        if plain is None:
            plain = result = result[result.valid]
            rows = plain.factuals
        new, valid = result.counterfactuals, result.valid
        after_slips = lender.model.predict(slipped(rows, new)).reshape(_DRAWS, -1)
        after_refits = np.array([model.predict(new) for model in refits[_SEEN:]])
        distance = result.distance[valid].mean() / plain.distance[valid].mean()
        shares = (np.mean((labels == 1) & valid) for labels in (after_slips, after_refits))
        points.append(Point(option, value, distance, *shares, np.sum(result.status != "found")))
    return points


def draw(points: dict[str, list[Point]], path: Path) -> None:
    figure = Figure(figsize=(8.4, 5.2), layout="constrained")
    axes = figure.subplots(2, len(points), sharex="col", sharey=True, squeeze=False)
    events = {"slips": f"Survive slips of up to {_SLIP:.0%}", "refits": "Survive an unseen refit"}
    for line, (event, label) in zip(axes, events.items(), strict=True):
        for ax, own in zip(line, points.values(), strict=True):
            for option, style in _STYLES.items():
                curve = [(p.distance, getattr(p, event)) for p in own if p.option == option]
                ax.plot(*zip(*curve, strict=True), label=option, **style)
            ax.yaxis.set_major_formatter("{x:.0%}")
            ax.spines[["top", "right"]].set_visible(False)
        line[0].set_ylabel(label)
    for top, bottom, kind in zip(*axes, points, strict=True):
        top.set_title(KINDS[kind])
        bottom.set_xlabel("Distance ÷ a plain answer's")
    legend = axes[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(_STYLES), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def _cell(point: Point) -> str:
    unmet = f" ({point.unmet} unmet)" if point.unmet else ""
    return f"{point.distance:.2f}× / {point.slips:.0%} / {point.refits:.0%}{unmet}"


def report() -> str:
    points = {kind: measure(kind) for kind in KINDS}
    draw(points, OUT / _PICTURE)
    lines = [
        [f"{alike[0].option} {alike[0].value}".strip(), *map(_cell, alike)]
        for alike in zip(*points.values(), strict=True)
    ]
    table = markdown(["Setting", *KINDS.values()], lines)
    return f"![Survival against distance]({_PICTURE})\n\n{table}"
