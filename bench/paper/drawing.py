"""One look and one small file format for every picture."""

from __future__ import annotations

from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

COLOURS = ("#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#555555")


def panels(count: int, height: float = 3.2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(10, height), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure: Any, out: Path, name: str, description: str) -> str:
    """Write a PNG of few colours, and return the Markdown that shows it."""
    path, buffer = Path("images", f"paper-{name}.png"), BytesIO()
    (out / path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(buffer, format="png", dpi=90)
    image = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    image.save(out / path, optimize=True)
    return f"![{description}]({path.as_posix()})"
