"""Decimals, which are numbers with a fixed count of places after the point."""

from __future__ import annotations

from decimal import MAX_PREC, Context, Decimal
from numbers import Integral
from typing import Any

from scfe._tables.storage import NUMBER_TYPES, Cells, Storage, is_missing, objects

_EXACT = Context(prec=MAX_PREC)  # the user's own context may round


def places_in(cells: Cells) -> int | None:
    """The most places among a column's cells, if they are Decimals, perhaps with integers."""
    places = []
    for cell in cells.tolist() if cells.dtype.kind == "O" else ():
        if isinstance(cell, Decimal):
            if cell.is_finite():
                places.append(max(-int(cell.as_tuple().exponent), 0))
        elif not isinstance(cell, Integral) and not is_missing(cell):
            return None
    return max(places, default=None)


def largest(storage: Storage) -> Decimal:
    """The largest number that a decimal dtype holds."""
    assert storage.digits is not None and storage.places is not None
    return Decimal(10**storage.digits - 1).scaleb(-storage.places, _EXACT)


def rounded(values: Cells, places: int, storage: Storage) -> Cells:
    """The nearest Decimals with so many places that `storage` holds."""
    decimals = [_as_decimal(value) for value in values.tolist()]
    if storage.kind == "decimal":
        most = largest(storage)
        decimals = [max(min(value, most), most.copy_negate()) for value in decimals]
    unit = Decimal((0, (1,), -places))
    return objects([_EXACT.plus(_EXACT.quantize(value, unit)) for value in decimals])  # never −0


def as_decimals(cells: Cells, storage: Storage) -> list[Decimal | None] | None:
    """The cells for a decimal dtype, with None where missing, or None if a cell would alter."""
    assert storage.places is not None
    every = cells.tolist()
    present = [cell for cell in every if not is_missing(cell)]
    if not all(isinstance(cell, NUMBER_TYPES) for cell in present):
        return None
    given = objects([_as_decimal(cell) for cell in present])
    held = rounded(given, storage.places, storage)
    if (given != held).any():
        return None
    remaining = iter(held)
    return [None if is_missing(cell) else next(remaining) for cell in every]


def _as_decimal(number: Any) -> Decimal:
    """A float counts as the decimal that it prints as."""
    if isinstance(number, Decimal):
        return number
    return Decimal(int(number) if isinstance(number, Integral) else repr(float(number)))
