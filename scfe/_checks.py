"""Checks on scalar options, with errors that name the option."""

from __future__ import annotations

import math
from numbers import Integral, Real


def whole_number(name: str, value: object, *, least: int, most: float = math.inf) -> int:
    """Return `value` as an int from `least` to `most`, or raise."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}.")
    return int(value)


def real_number(name: str, value: object) -> float:
    """Return `value` as a float that is not NaN, or raise."""
    # The abstract type comes last because testing it is slow.
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    try:
        number = float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float.") from None
    if math.isnan(number):
        raise ValueError(f"{name} must be a number, not NaN.")
    return number


def non_negative(name: str, value: object) -> float:
    """Return `value` as a finite float of 0 or more, or raise."""
    number = real_number(name, value)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return number


def positive(name: str, value: object) -> float:
    """Return `value` as a finite float above 0, or raise."""
    number = real_number(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be finite and above 0, not {value}.")
    return number


def fraction(name: str, value: object) -> float:
    """Return `value` as a float strictly between 0 and 1, or raise."""
    number = real_number(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}.")
    return number
