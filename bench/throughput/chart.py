"""The end-to-end speeds as bars: the median, and a line over the range."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.throughput.end_to_end import Speed


def draw(speeds: list[Speed], path: Path) -> None:
    names = list(dict.fromkeys(speed.data for speed in speeds))
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    axes = figure.subplots(1, len(names), sharex=True, sharey=True, squeeze=False)[0]
    for ax, name in zip(axes, names, strict=True):
        ratios = {s.setting: s.yardstick / s.seconds for s in speeds if s.data == name}
        low, middle, high = np.quantile(list(ratios.values()), [0, 0.5, 1], axis=1)
        bars = ax.barh(list(ratios), middle, xerr=[middle - low, high - middle])
        ax.bar_label(bars, [f" {ratio:.0f}×" for ratio in middle])
        ax.set(title=name, xlabel="Times as fast as the yardstick on one thread")
        ax.margins(x=0.15)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
