"""The two ends of a numeric change as text: short, in the user's format, and never misleading."""

from __future__ import annotations

import re
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal, localcontext
from string import Formatter
from typing import Any, NamedTuple

import numpy as np

# Python's format specification: layout, precision and type.
_SPEC = re.compile(r"((?:.?[<>=^])?[-+ ]?\d{0,2}[,_]?)(?:\.(\d\d?))?([dfFeEgG%]?)")
_EXACT = Context(prec=1000)  # holds the difference of any two floats
_MOST_ROUNDING = Decimal("0.01")  # as a share of the move
_MOST_LOOSE_ROUNDING = Decimal("0.1")  # of an old value, a side effect or the end of a range
_FEWEST_DIGITS = 4  # of a number that has no format, and more decimals than money
_CENT = Decimal("0.01")
_TRUE_DIGITS = Context(prec=14)  # past them, arithmetic on float64 leaves noise


class NumberFormat(NamedTuple):
    """A format such as "${:,.0f}", in parts, so that it can be given more digits."""

    before: str = ""
    layout: str = ""
    precision: int | None = None  # None for as many digits as the number has
    kind: str = ""
    after: str = ""

    @classmethod
    def parse(cls, text: Any, option: str) -> NumberFormat:
        fault = f'{option} must be a format for one number, such as "${{:,.0f}}", not {text!r}.'
        if not isinstance(text, str):
            raise TypeError(fault)
        try:
            parts = list(Formatter().parse(text))
            (at,) = (at for at, part in enumerate(parts) if part[1] is not None)
        except ValueError:
            raise ValueError(fault) from None
        _, name, spec, conversion = parts[at]
        if name not in ("", "0") or conversion or not (match := _SPEC.fullmatch(spec or "")):
            raise ValueError(fault)
        layout, digits, kind = match.groups()
        precision = int(digits) if digits else {"": None, "d": 0}.get(kind, 6)
        literal = [part[0] for part in parts]
        before, after = "".join(literal[: at + 1]), "".join(literal[at + 1 :])
        return cls(before, layout, precision, kind.replace("d", "f"), after)

    def rounded(self, value: Decimal, more: int, way: str) -> Decimal:
        """`value` to the digits that the format shows, and `more`."""
        if self.precision is None:
            short = _TRUE_DIGITS.normalize(value)
            if value == value.to_integral_value():
                return value
            if short == short.quantize(_CENT) or len(short.as_tuple().digits) <= _FEWEST_DIGITS:
                return value if more else short
            places = max(_FEWEST_DIGITS - 1 - value.adjusted(), 0)
        elif self.kind in ("f", "F", "%"):
            places = self.precision + 2 * (self.kind == "%")
        else:  # significant digits
            after_first = self.precision if self.kind in ("e", "E") else max(self.precision, 1) - 1
            places = after_first - value.adjusted()
        return value.quantize(Decimal(1).scaleb(-places - more), way)

    def text(self, value: Decimal, more: int) -> str:
        """`value`, which is rounded already."""
        is_whole = value == value.to_integral_value()
        if self.precision is None:
            digits = format(int(value) if is_whole else float(value), self.layout)
        else:
            spec = f"{self.layout}.{self.precision + more}{self.kind}"
            is_fixed = self.kind in ("f", "F", "%") and "_" not in spec  # Decimal takes no _
            digits = format(value + 0 if is_fixed else float(value) + 0.0, spec)
        if self.before and digits.startswith("-") and not self.before[-1].isspace():
            return f"-{self.before}{digits[1:]}{self.after}"  # -$5, not $-5
        return f"{self.before}{digits}{self.after}"


def move_texts(
    old: Any, new: Any, form: NumberFormat | None = None, *, follows: bool = False
) -> tuple[str, str]:
    """The old and the new value, with more digits if rounding would hide the move.

    Only `new` itself passed the model and the constraints. So it is rounded in the direction of
    the move, and then reads "about". A value that `follows` others is not one to aim at, and goes
    to the nearest.
    """
    with localcontext(_EXACT):
        start, end = _decimal(old), _decimal(new)
        way = ROUND_HALF_EVEN if follows else ROUND_CEILING if end > start else ROUND_FLOOR
        form, move = form or NumberFormat(), abs(end - start)
        more, (first, last) = _within(
            form,
            (start, ROUND_HALF_EVEN, move * _MOST_LOOSE_ROUNDING),
            (end, way, move * (_MOST_LOOSE_ROUNDING if follows else _MOST_ROUNDING)),
        )
        is_exact = last == end or (follows and last == _TRUE_DIGITS.normalize(end))
        return form.text(first, more), ("" if is_exact else "about ") + form.text(last, more)


def range_texts(
    old: Any, low: Any, high: Any, form: NumberFormat | None, *, bounds: bool = False
) -> tuple[str, str, str]:
    """The old value, or nothing if that is None, and the ends of a range, rounded into it.

    Ends that only `bounds` a value are rounded outward.
    """
    with localcontext(_EXACT):
        form, ends = form or NumberFormat(), (_decimal(low), _decimal(high))
        start = Decimal(0) if old is None else _decimal(old)
        moves = [abs(end - start) for end in ends]
        ways = (ROUND_FLOOR, ROUND_CEILING) if bounds else (ROUND_CEILING, ROUND_FLOOR)
        texts = []
        for end, way, move in zip(ends, ways, moves, strict=True):
            room = move * _MOST_LOOSE_ROUNDING
            if not bounds:
                room = min(room, (ends[1] - ends[0]) / 4)
            more, (shown,) = _within(form, (end, way, room))
            texts.append(form.text(shown, more))
        more, (shown,) = _within(form, (start, ROUND_HALF_EVEN, min(moves) * _MOST_LOOSE_ROUNDING))
        return "" if old is None else form.text(shown, more), texts[0], texts[1]


def value_text(number: Any, form: NumberFormat | None) -> str:
    """A value that is no end of a move, and so has no direction to be rounded in."""
    with localcontext(_EXACT):
        value, form = _decimal(number), form or NumberFormat()
        more, (shown,) = _within(form, (value, ROUND_HALF_EVEN, abs(value) * _MOST_ROUNDING))
        return ("" if shown == value else "about ") + form.text(shown, more)


def _within(form: NumberFormat, *values: tuple[Decimal, str, Decimal]) -> tuple[int, list[Decimal]]:
    """The fewest further digits with which no value moves by over its room, and the values then.

    Each of `values` is a number, the way to round it, and its room.
    """
    more = 0
    while True:
        shown = [form.rounded(value, more, way) for value, way, _ in values]
        if all(abs(a - b) <= room for a, (b, _, room) in zip(shown, values, strict=True)):
            return more, shown
        more += 2 if more == form.precision == 0 else 1  # money has two decimals or none


def _decimal(number: Any) -> Decimal:
    is_plain = isinstance(number, float | Decimal | np.number) or type(number) is int
    return Decimal(str(number if is_plain else float(number)))
