"""Values, names, lists and tables as text."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from html import escape
from typing import Any

import numpy as np

from scfe._goal import Range

_SHORT_DIGITS = 6  # the fewest significant digits that a shortened old value keeps
LONG_NUMBER = 12  # characters, past which a number is too long to read
# What a terminal obeys rather than shows: control codes, line breaks and changes of direction.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """`text` with each control code spelled out, as `repr` does."""
    return _CONTROLS.sub(lambda code: repr(code[0])[1:-1], text)


def exact(number: Any) -> str:
    """The shortest text that reads back as this very number, in its own dtype."""
    return str(number).removesuffix(".0")


def old_number(old: Any, new: Any) -> str:
    """`old` as text. A long one is rounded, by at most a thousandth of its move to `new`."""
    text = exact(old)
    if len(text) <= LONG_NUMBER or not isinstance(old, float | np.floating):
        return text
    tolerance = abs(float(new) - float(old)) / 1000
    for digits in range(_SHORT_DIGITS, 16):
        rounded = float(f"{old:.{digits}g}")
        if abs(rounded - float(old)) <= tolerance:
            return exact(rounded)
    return text


def short_number(value: Any) -> str:
    """A table's cell: a count in full, another number to three digits, and NaN as a blank."""
    if isinstance(value, np.integer):
        return f"{value:,}"
    return "" if math.isnan(value) else f"{value:.3g}"


def plain_number(value: Any) -> str:
    """A value of a column, with up to eight digits."""
    return f"{value:.0f}" if 1e8 <= abs(value) < 1e16 else f"{value:.8g}"


def unquoted(value: Any) -> str:
    """A label, a level or a Range, without quotes, and safe to print."""
    return escaped(as_text(value))


def as_text(value: Any) -> str:
    """A label, a level or a Range as a table's cell, in which text stays as it is."""
    if isinstance(value, Range):
        if math.isinf(value.high):
            return f"at least {exact(value.low)}"
        if math.isinf(value.low):
            return f"at most {exact(value.high)}"
        return f"{exact(value.low)} to {exact(value.high)}"
    return exact(value) if isinstance(value, float | np.floating) else str(value)


def quoted(value: Any) -> str:
    """A label or a level, where text is quoted and stays on one line."""
    return repr(str(value)) if isinstance(value, str) else unquoted(value)


def goal_name(target: Any) -> str:
    """The target as it follows "To get" in a sentence, such as "class 1"."""
    if isinstance(target, Range):
        bounded = math.isfinite(target.low) and math.isfinite(target.high)
        return f"a prediction {'from' if bounded else 'of'} {unquoted(target)}"
    return quoted(target) if isinstance(target, str) else f"class {unquoted(target)}"


def feature_name(name: Hashable, row_shape: tuple[int, ...] = ()) -> str:
    """What a sentence calls a feature. An array's features have only positions."""
    if isinstance(name, int | np.integer):
        if len(row_shape) > 1:
            return f"cell [{', '.join(map(str, np.unravel_index(name, row_shape)))}]"
        return f"feature {name}"
    text = str(name)
    return text if text.strip() and text.isprintable() else repr(text)


def percent(share: float, decimals: int = 1) -> str:
    """A share as a percentage. Rounding never makes it 0% or 100%."""
    text = f"{100 * share:.{decimals}f}"
    if float(text) == 100 and share < 1:
        return f"over {100 - 10**-decimals:.{decimals}f}%"
    if float(text) == 0 and share > 0:
        return f"under {10**-decimals:.{decimals}f}%"
    return f"{text}%"


def listed(items: Sequence[str], last: str = "and", most: int = 8, separator: str = ", ") -> str:
    """'a, b and c', cut short after `most` items."""
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{separator.join(items[:-1])} {last} {items[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


Rows = Sequence[Sequence[str]]


def text_table(header: Sequence[str], rows: Rows) -> str:
    """The first column to the left, and the others to the right."""
    lines = [header, *rows]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for name, *cells in lines
    )


def html_table(header: Sequence[str], rows: Rows, caption: str) -> str:
    """A table in which every piece of text is escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        inner = "".join(f'<{tag} style="text-align: left">{escape(c)}</{tag}>' for c in cells)
        return f"<tr>{inner}</tr>"

    body = "\n".join(line("td", row) for row in rows)
    # The classes stop a notebook from reading what lies between two dollar signs as maths.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">\n<caption>{escape(caption)}</caption>\n'
        f"<thead>{line('th', header)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
    )
