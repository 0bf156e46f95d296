"""Images before and after."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from scfe._checks import whole_number
from scfe._libraries import optional_module
from scfe._results.explanations import Explanation, Explanations
from scfe._results.wording import counted, unquoted
from scfe._tables.table import Table
from scfe._typing import Floats
from scfe.plot._canvas import NEW, OLD, axes_or_new, first_rows, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_IMAGES = 10
_CHANNELS = (1, 3)
_GAP = 0.08  # between images, as a share of one's size


def images(
    result: Explanations | Explanation,
    shape: tuple[int, ...] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw up to 10 images before and after, and their changed pixels.

    Raised pixels are blue and lowered ones orange.

    Parameters
    ----------
    result : Explanations or Explanation
        Slice it to choose the images.
    shape : tuple of int, optional
        One image's (height, width), with 1 or 3 channels first or last if it has any. It is
        needed only for rows that were explained flat.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    record, total = first_rows(result, _MOST_IMAGES)
    old, new = _pixels(record.factuals, shape), _pixels(record.counterfactuals, shape)
    low, high = np.nanmin([old, new]), np.nanmax([old, new])
    before, after = (np.nan_to_num((side - low) / ((high - low) or 1)) for side in (old, new))
    strips = [before, after, _highlighted(before, np.nan_to_num(new - old))]

    height, width = old.shape[1:3]
    across, down = width * (1 + _GAP), height * (1 + _GAP)
    inches = 0.95 * min(max(height / width, 0.4), 2)
    ax = axes_or_new(ax, 1.2 + 0.95 * len(record), 0.8 + 3 * inches)
    for line, strip in enumerate(strips):
        for column, image in enumerate(strip):
            x, y = column * across, line * down
            ax.imshow(image, extent=(x, x + width, y + height, y), interpolation="nearest")
    captions = [
        f"to {literal(unquoted(target))}\n{counted(count, 'change') if valid else 'no answer'}"
        for target, count, valid in zip(record.target, record.n_changes, record.valid, strict=True)
    ]
    ax.set(xlim=(0, (len(record) - 1) * across + width), ylim=(2 * down + height, 0))
    ax.set_xticks(np.arange(len(record)) * across + width / 2, captions, fontsize="small")
    ax.set_yticks(np.arange(3) * down + height / 2, ["before", "after", "changed"])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if total > len(record):
        ax.set_title(f"The first {len(record)} of {total:,} images")
    return ax


def _pixels(table: Table, shape: tuple[int, ...] | None) -> Floats:
    """The rows as (n, height, width, 3)."""
    if shape is not None and not isinstance(shape, tuple | list):
        raise TypeError(f"shape must be a tuple such as (28, 28), not {shape!r}.")
    sides = [whole_number("shape", side, least=1) for side in shape or table.row_shape]
    if math.prod(sides) != table.n_columns:
        raise ValueError(f"shape={shape} does not hold a row's {table.n_columns:,} values.")
    if len(sides) == 2:
        sides.append(1)
    if len(sides) != 3 or not (sides[0] in _CHANNELS or sides[2] in _CHANNELS):
        raise ValueError(
            f"A row of shape {shape or table.row_shape} is no image. Pass shape=(height, width), "
            "with 1 or 3 channels first or last if it has any."
        )
    pixels = table.to_floats().reshape(len(table), *sides)
    if sides[2] not in _CHANNELS:
        pixels = np.moveaxis(pixels, 1, -1)
    return np.broadcast_to(pixels, (*pixels.shape[:3], 3))


def _highlighted(before: Floats, delta: Floats) -> Floats:
    """A faint copy of each image, with its changed pixels in colour."""
    to_rgb = optional_module("matplotlib.colors", "plot").to_rgb
    marked = np.repeat(0.96 - 0.25 * before.mean(axis=3, keepdims=True), 3, axis=3)
    largest = np.take_along_axis(delta, np.abs(delta).argmax(axis=3)[..., None], axis=3)[..., 0]
    marked[largest > 0], marked[largest < 0] = to_rgb(NEW), to_rgb(OLD)
    return np.asarray(marked)
