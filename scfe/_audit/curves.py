"""The share of each group's refused rows who can get through at each cost, and its two drawings.

The page has its own, so that it needs no plotting library.
"""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from scfe._audit.groups import Groups
from scfe._audit.statistics import Statistics
from scfe._typing import Floats
from scfe.plot._canvas import INK, NEW, OLD, OTHER, axes_or_new, literal, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = NEW, OLD, OTHER, "#CC79A7", "#E69F00", "#56B4E9", INK, "#999999"
_MOST_STEPS = 400
_X_LABEL, _Y_LABEL = "Cost, in scaled units", "Refused who can get through"


class Curve(NamedTuple):
    """Each share holds from its cost to the next."""

    name: str
    colour: str
    costs: Floats
    shares: Floats


class Curves(NamedTuple):
    curves: list[Curve]
    end: float
    title: str


def most_refused(statistics: Statistics, most: int) -> list[int]:
    """Up to `most` groups, in their own order."""
    refused = statistics.columns["refused"]
    chosen = np.argsort(-refused, kind="stable")[: min(most, int(np.count_nonzero(refused)))]
    return sorted(chosen.tolist())


def curves_of(statistics: Statistics, groups: Groups) -> Curves:
    shown, found = most_refused(statistics, len(_COLOURS)), statistics.columns["found"]
    end = 1.05 * max((statistics.costs[at][found[at] - 1] for at in shown if found[at]), default=1)
    curves = []
    for at, colour in zip(shown, _COLOURS, strict=False):
        costs, count = statistics.costs[at], found[at]
        steps = costs[np.rint(np.linspace(0, count - 1, min(count, _MOST_STEPS))).astype(np.intp)]
        steps = np.concatenate([[0], steps, [end]])
        shares = np.searchsorted(costs, steps, side="right") / len(costs)
        curves.append(Curve(groups.names[at], colour, steps, shares))
    title, total = shortened(groups.title, 24), np.count_nonzero(statistics.columns["refused"])
    return Curves(curves, end, title + f" ({len(shown)} of {total})" * int(total > len(shown)))


def draw(curves: Curves, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax, 6.4, 4)
    lines = [ax.step(c.costs, c.shares, where="post", color=c.colour)[0] for c in curves.curves]
    ax.set(xlim=(0, curves.end), ylim=(0, 1.02), xlabel=_X_LABEL, ylabel=_Y_LABEL)
    ax.yaxis.set_major_formatter("{x:.0%}")
    if lines:
        names = [literal(curve.name) for curve in curves.curves]
        ax.legend(lines, names, title=literal(curves.title, 40), frameon=False)
    return ax


def svg(curves: Curves) -> str:
    left, right, top, bottom = 64, 560, 12, 292

    def x(cost: float) -> float:
        return round(left + (right - left) * cost / curves.end, 1)

    def y(share: float) -> float:
        return round(bottom - (bottom - top) * share, 1)

    def text(across: float, down: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{across}" y="{down}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text((left + right) / 2, bottom + 42, _X_LABEL)]
    parts.append(f'<g transform="rotate(-90)">{text(-(top + bottom) / 2, 14, _Y_LABEL)}</g>')
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<path d="M{left} {y(share)}H{right}" stroke="#ddd"/>')
        parts.append(text(left - 6, y(share) + 4, f"{share:.0%}", "end"))
    unit = 10 ** np.floor(np.log10(curves.end / 6))
    step = next(unit * m for m in (1, 2, 5, 10) if curves.end / (unit * m) <= 8)
    parts += [text(x(cost), bottom + 18, f"{cost:.3g}") for cost in np.arange(0, curves.end, step)]
    parts.append(text(right + 20, top + 10, curves.title, "start"))
    for place, (name, colour, costs, shares) in enumerate(curves.curves):
        steps = "".join(f"H{x(cost)}V{y(share)}" for cost, share in zip(costs, shares, strict=True))
        down = top + 34 + 22 * place
        path = f"M{left} {bottom}{steps}M{right + 20} {down - 4}h20"
        parts.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(right + 46, down, shortened(name, 28), "start"))
    label = f"{_Y_LABEL}, by cost"
    return f'<svg viewBox="0 0 820 344" role="img" aria-label="{label}">{"".join(parts)}</svg>'
