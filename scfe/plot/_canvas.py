"""What the plots share."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, cast

from scfe._libraries import optional_module
from scfe._results.explanations import Explanation, Explanations
from scfe._results.record import Record
from scfe._results.wording import feature_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From Okabe and Ito's palette, which stays distinct under colour blindness.
OLD, NEW, OTHER, BACKDROP = "#D55E00", "#0072B2", "#009E73", "#C9D6DF"
INK = "#333333"


def record_of(result: Explanations | Explanation) -> Record:
    if not isinstance(result, Explanations | Explanation):
        raise TypeError(
            f"result must be what explain returns, or one row of it, not {type(result).__name__}."
        )
    return result._record


def first_rows(result: Explanations | Explanation, most: int) -> tuple[Record, int]:
    """Up to `most` rows to draw, and how many there are in all."""
    record = record_of(result)
    if not len(record):
        raise ValueError("result has no rows to draw.")
    return record.head(most), len(record)


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is None:
        pyplot = optional_module("matplotlib.pyplot", "plot")
        return cast("Axes", pyplot.subplots(figsize=(width, height), layout="constrained")[1])
    if not hasattr(ax, "annotate"):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def literal(text: str, most: int = 28) -> str:
    """The user's text, kept short, and with its dollar signs not read as maths."""
    return shortened(text, most).replace("$", r"\$")


def label_of(name: Hashable) -> str:
    return literal(feature_name(name))


def arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float], **style: Any) -> None:
    style = {"arrowstyle": "-|>", "color": INK, "shrinkA": 3, "shrinkB": 3, **style}
    ax.annotate("", xy=end, xytext=start, arrowprops=style, annotation_clip=False)


def legend_below(ax: Axes, columns: int, points: float = 4) -> None:
    """A legend `points` under the axes, where it hides nothing."""
    transforms = optional_module("matplotlib.transforms", "plot")
    shift = transforms.ScaledTranslation(0, -points / 72, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + shift,
        ncols=columns,
        frameon=False,
        fontsize="small",
    )
