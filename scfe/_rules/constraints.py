"""What may change, as the user states it in Python or in TOML."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from scfe._checks import positive, real_number
from scfe._tables.names import name_list, plain, suggestion
from scfe._tables.storage import is_missing
from scfe._toml import read_toml

T = TypeVar("T")


class _FrozenDict(dict[Any, Any]):
    """A dict that stays as it was checked."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("Constraints cannot be altered. Make new ones with dataclasses.replace.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@dataclass(frozen=True, kw_only=True, repr=False)
class Constraints:
    """Limits on what a counterfactual may change.

    Features go by name, or by position for arrays. Values are in the user's units.

    Parameters
    ----------
    immutable, increase_only, decrease_only : list of features
        Features that may not change, or only one way. One-way works on ordinals too.
    bounds : dict or (lower, upper)
        ``{feature: (low, high)}``, or two numbers or arrays for all numeric features. A row
        that starts outside is moved inside, which counts as a change. An end of None keeps the
        default: the training range, widened to hold the row. An infinite end is open.
    max_step : dict
        ``{feature: largest move}``. An ordinal's move is counted in levels.
    multiple_of : dict
        ``{feature: grid}`` for a changed value, such as 0.01 or 100.
    allowed : dict
        ``{feature: values that it may change to}``. It may always stay as it is.
    costs : dict
        ``{feature: factor on its scaled move}``. The default is 1.
    mutable : list of features
        Only these may change. Derived columns still follow.
    derived : dict
        ``{column: formula}``, such as ``{"ltv": "loan / value"}``. The column is worked out again
        when one of its inputs changes. That is no change of its own, and costs nothing.
    rules : list of formulas
        Conditions on an answer, such as ``"if change(education) > 0: change(age) >= 2"``. A rule
        binds only when one of its columns changes, and passes if it reads a missing cell.
    combinations : list of lists of features
        If one of them changes, together they must hold values that some training row holds.
    fillable : list of features
        A missing cell, or one that holds a sentinel, may be given a value. That is one change. Its
        squared size is 1, plus for a number that of the move from the column's median.

    Notes
    -----
    docs/constraints.md describes formulas. In place of one, a rule may be a function
    ``(old, new) -> booleans`` and a derived column a function ``(old, new) -> values``, on tables
    like the ones explained.

    Examples
    --------
    >>> Constraints(immutable=["sex"], bounds={"hours": (10, 60)})
    Constraints(immutable=('sex',), bounds={'hours': (10, 60)})
    """

    immutable: Iterable[Hashable] = ()
    increase_only: Iterable[Hashable] = ()
    decrease_only: Iterable[Hashable] = ()
    bounds: Mapping[Any, Any] | tuple[Any, Any] | None = None
    max_step: Mapping[Any, float] | None = None
    multiple_of: Mapping[Any, float] | None = None
    allowed: Mapping[Any, Collection[Any]] | None = None
    costs: Mapping[Any, float] | None = None
    mutable: Iterable[Hashable] | None = None
    derived: Mapping[Any, str | Callable[[Any, Any], Any]] | None = None
    rules: Iterable[str | Callable[[Any, Any], Any]] = ()
    combinations: Iterable[Iterable[Hashable]] = ()
    fillable: Iterable[Hashable] = ()

    def __post_init__(self) -> None:
        checked = {
            "immutable": name_list("immutable", self.immutable),
            "increase_only": name_list("increase_only", self.increase_only),
            "decrease_only": name_list("decrease_only", self.decrease_only),
            "bounds": _bounds(self.bounds),
            "max_step": _by_feature("max_step", self.max_step, _largest_move),
            "multiple_of": _by_feature("multiple_of", self.multiple_of, _grid),
            "allowed": _by_feature("allowed", self.allowed, _levels),
            "costs": _by_feature("costs", self.costs, positive),
            "mutable": None if self.mutable is None else name_list("mutable", self.mutable),
            "derived": _by_feature("derived", self.derived, _formula),
            "rules": _rules(self.rules),
            "combinations": _combinations(self.combinations),
            "fillable": name_list("fillable", self.fillable),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _given(self) -> dict[str, Any]:
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def _holds_still(self, name: Hashable) -> bool:
        """Whether it says that a column may not change, even one that is no feature."""
        if str(name) in map(str, self.immutable):
            return True
        return self.mutable is not None and str(name) not in map(str, self.mutable)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._given().items())
        width = 88
        line = f"Constraints({given})"
        if len(line) <= width:
            return line
        lines = []
        for name, value in self._given().items():
            line = f"    {name}={value!r},"
            if len(line) <= width:
                lines.append(line)
            elif isinstance(value, Mapping):
                items = (f"        {key!r}: {item!r}," for key, item in value.items())
                lines += [f"    {name}={{", *items, "    },"]
            else:
                lines += [f"    {name}=[", *(f"        {item!r}," for item in value), "    ],"]
        return "\n".join(["Constraints(", *lines, ")"])

    def _as_dict(self) -> dict[str, Any]:
        """The fields that are set, for strict JSON: keys are text, and so are infinities."""
        return {name: _json_ready(value) for name, value in self._given().items()}

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Constraints:
        """Read constraints from a TOML file, whose keys are this class's fields.

        TOML has no None, so a bound with one end is a table: ``age = { high = 65 }``.

        Parameters
        ----------
        path : str or path
            The file, in UTF-8.

        Raises
        ------
        ValueError
            If the file is damaged. The message names the file and the fault.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be the name of a TOML file, not {path!r}.")
        return read_toml(path, cls._from_dict)

    @classmethod
    def _from_dict(cls, given: Mapping[str, Any]) -> Constraints:
        known = [field.name for field in fields(cls)]
        for key in given:
            if key not in known:
                raise ValueError(f"{key!r} is not a constraint. {suggestion(key, known)}")
        return cls(**given)


def _by_feature(option: str, given: Any, check: Callable[[str, Any], T]) -> Mapping[Any, T] | None:
    if given is None:
        return None
    if not hasattr(given, "items"):
        raise TypeError(f"{option} must be a dict of {{feature: value}}, not {given!r}.")
    checked = {plain(name): check(f"{option}[{name!r}]", value) for name, value in given.items()}
    return _FrozenDict(checked) or None


def _formula(name: str, given: Any) -> Any:
    if not isinstance(given, str) and not callable(given):
        raise TypeError(f"{name} must be a formula in a string, or a function, not {given!r}.")
    return given


def _rules(given: Any) -> tuple[Any, ...]:
    if isinstance(given, Mapping):
        raise TypeError(f"rules must be a list of formulas, not {given!r}.")
    is_one = isinstance(given, str) or not isinstance(given, Iterable | None)
    return tuple(_formula("Each of rules", rule) for rule in ([given] if is_one else given or ()))


def _combinations(given: Any) -> tuple[tuple[Any, ...], ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    groups = list(given) if is_list else [] if given is None else [given]
    if any(isinstance(names, str) or not isinstance(names, Iterable) for names in groups):
        raise TypeError(f"combinations must be a list of lists of features, not {given!r}.")
    combinations = tuple(name_list("combinations", names) for names in groups)
    if not all(combinations):
        raise ValueError("combinations has an empty list. Name its features.")
    return combinations


def function_name(function: Any) -> str:
    """What results and messages call a function that stands in for a formula."""
    return f"{getattr(function, '__name__', type(function).__name__)}(old, new)"


def _largest_move(name: str, value: Any) -> float:
    if real_number(name, value) < 0:
        raise ValueError(f"{name} must not be negative, not {value}.")
    return float(value)


def _grid(name: str, value: Any) -> float:
    positive(name, value)
    return float(str(value) if isinstance(value, np.floating) else value)  # float32's 0.1 is 0.1


def _levels(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a list of values, not {given!r}.")
    levels = [plain(level) for level in given]
    for level in levels:
        if not isinstance(level, Hashable):
            raise TypeError(f"{name} must list single values, not {level!r}.")
    return tuple(dict.fromkeys(levels))


def _bounds(given: Any) -> Any:
    if given is None or hasattr(given, "items"):
        return _by_feature("bounds", given, _interval)
    lower, upper = _pair("bounds", given, "a dict of {feature: (low, high)}, or (lower, upper)")
    if any(hasattr(end, "items") for end in (lower, upper)):
        return _bounds(_by_name(lower, upper))
    lower, upper = _numbers(lower), _numbers(upper)
    try:
        crossed = np.array(lower, dtype=np.float64) > np.array(upper, dtype=np.float64)
    except ValueError as error:
        raise ValueError("The lower and upper bounds differ in shape. Give them one.") from error
    if crossed.any():
        where = f" for feature {int(crossed.argmax())}" if crossed.ndim else ""
        raise ValueError(f"The bounds are crossed{where}: lower is above upper. Swap them.")
    return lower, upper


def _by_name(lower: Any, upper: Any) -> dict[Any, tuple[Any, Any]]:
    """Ends such as (X.min(), X.max()), whose labels count and whose order does not."""
    labelled = [end for end in (lower, upper) if hasattr(end, "items")]
    names = dict.fromkeys(name for end in labelled for name, _ in end.items())

    def value(end: Any, name: Hashable) -> Any:
        return end.get(name) if hasattr(end, "items") else end

    return {name: (value(lower, name), value(upper, name)) for name in names}


def _pair(name: str, given: Any, form: str) -> tuple[Any, Any]:
    is_sequence = isinstance(given, list | tuple) or np.ndim(given) > 0
    if not is_sequence or len(given) != 2:
        raise TypeError(f"{name} must be {form}, not {given!r}.")
    low, high = given
    return plain(low), plain(high)


def _interval(name: str, given: Any) -> tuple[Any, Any]:
    if isinstance(given, Mapping) and set(given) <= {"low", "high"}:
        given = given.get("low"), given.get("high")
    low, high = _pair(name, given, "(low, high)")
    for end in (low, high):
        if not isinstance(end, Hashable) or (end is not None and is_missing(end)):
            raise ValueError(f"{name} has {end!r} for an end. Give a value, or None for no bound.")
    if isinstance(low, Real) and isinstance(high, Real) and float(low) > float(high):
        raise ValueError(f"{name} is crossed: {low} is above {high}. Swap them.")
    return low, high


def _numbers(end: Any) -> Any:
    """One end for all features, as None, a float or nested tuples of those."""
    if end is None:
        return None
    if isinstance(end, list | tuple):
        return tuple(_numbers(part) for part in end)
    if hasattr(end, "tolist"):
        return _numbers(end.tolist())
    return end if type(end) is float and end == end else real_number("Each end of bounds", end)


def _json_ready(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _json_ready(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return [_json_ready(part) for part in value]
    if callable(value):
        return function_name(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, str | int) else str(value)
