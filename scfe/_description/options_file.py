"""`Explainer.to_toml`: the features and their limits as a file for the command line."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from scfe._description.table import as_text, describe
from scfe._engine.fitted import Fitted
from scfe._results.wording import escaped
from scfe._rules.constraints import Constraints, function_name
from scfe._tables.names import name_list, plain

_HEAD = """\
# What scfe takes each column for. Edit the settings below, and pass this file as --config.
#
{table}

# All that was inferred is written out below, so deleting a line undoes it.
infer = false"""
# Lists come first, since in TOML every key after a table's header belongs to that table.
_LISTS = {
    "immutable": "These never change.",
    "mutable": "Only these may change.",
    "increase_only": "These may only rise.",
    "decrease_only": "These may only fall.",
    "fillable": "A missing cell of these may be given a value.",
    "categorical": "These are categories, whatever they hold.",
    "integer": "These are whole numbers.",
    "continuous": "These take any number of decimals.",
    "combinations": "Each set holds values that some training row holds.",
    "policy": "A row is refused unless each of these is true, whatever the model says.",
    "rules": "An answer that changes one of a rule's columns keeps to it.",
}
_TABLES = {
    "policy": _LISTS["policy"],
    "derived": "These follow other columns.",
    "one_hot_groups": "Each set of dummies is one category.",
    "ordinal": "Levels from low to high.",
    "sentinels": "Codes, which are no amounts. They stay, and are never proposed.",
    "allowed": "The only values that a column may change to.",
    "multiple_of": "A changed value is a multiple of this.",
    "bounds": "An answer lies within these. Other columns keep to their training range.",
    "max_step": "The largest moves.",
    "costs": "Factors on the moves.",
}
_ALWAYS_SHOWN = ("immutable", "increase_only", "decrease_only", "policy")


def options_file(fitted: Fitted, options: Mapping[str, Any]) -> str:
    settings, notes = _settings(fitted, options), _notes(fitted)
    table = "\n".join(f"# {line}" for line in as_text(describe(fitted, options)).splitlines())
    parts = [_HEAD.format(table=table), *_directions(fitted)]
    for key, meaning in _LISTS.items():
        is_shown = settings[key] or key in _ALWAYS_SHOWN
        is_shown = is_shown or (key == "mutable" and settings[key] is not None)
        if is_shown and not isinstance(settings[key], Mapping):
            why = notes if key == "immutable" else {}
            lines = [f"    {_value(item)},{why.get(item, '')}\n" for item in settings[key]]
            items = "".join(["\n", *lines]) if lines else ""
            parts.append(f"# {meaning}\n{key} = [{items}]")
    for key, meaning in _TABLES.items():
        if settings[key] and isinstance(settings[key], Mapping):
            lines = [f"{_key(name)} = {_value(value)}" for name, value in settings[key].items()]
            parts.append("\n".join([f"# {meaning}", f"[{key}]", *lines]))
    return "\n\n".join(parts) + "\n"


def _settings(fitted: Fitted, options: Mapping[str, Any]) -> dict[str, Any]:
    space, own = fitted.space, fitted.settings.constraints or Constraints()
    inferred = fitted.plan(fitted.sample, fitted.settings.constraints).inferred
    names = [feature.name for feature in space.features]
    settings: dict[str, Any] = {}
    for field in fields(Constraints):
        ours, theirs = getattr(inferred, field.name), getattr(own, field.name)
        if isinstance(ours, Mapping):
            settings[field.name] = {**ours, **(theirs or {})}
        else:
            settings[field.name] = tuple(dict.fromkeys([*ours, *theirs])) if ours else theirs
    policy = fitted.settings.policy
    settings["policy"] = list(policy) if list(policy) == list(policy.values()) else policy
    settings["bounds"] = _bounds(fitted, own.bounds)
    for key in ("categorical", "integer"):
        settings[key] = name_list(key, options[key])
    if isinstance(options["continuous"], bool | np.bool_):
        is_float = space.embedding.is_number & ~space.whole & options["continuous"]
        settings["continuous"] = [names[at] for at in np.flatnonzero(is_float)]
    else:
        settings["continuous"] = name_list("continuous", options["continuous"])
    settings["ordinal"] = {name: list(each) for name, each in (options["ordinal"] or {}).items()}
    settings["one_hot_groups"] = {
        feature.name: feature.levels[: len(feature.columns)]
        for at, feature in enumerate(space.features)
        if space.is_group(at)
    }
    settings["sentinels"] = {names[at]: codes.tolist() for at, codes in space.sentinels.items()}
    return settings


def _bounds(fitted: Fitted, given: Any) -> dict[Hashable, dict[str, Any]]:
    """As tables, since TOML has no None."""
    space = fitted.space
    if isinstance(given, tuple):
        low, high = (space.per_feature("bounds", end) for end in given)
        numbers = np.flatnonzero(space.embedding.is_number)
        given = {space.features[at].name: (low[at], high[at]) for at in numbers}
    return {
        name: {
            side: end
            for side, end in zip(("low", "high"), ends, strict=True)
            if end is not None and end == end
        }
        for name, ends in (given or {}).items()
    }


def _notes(fitted: Fitted) -> dict[Hashable, str]:
    features = fitted.space.features
    return {features[at].name: f"  # {what}" for at, what in fitted.training.inferred.fixed.items()}


def _directions(fitted: Fitted) -> list[str]:
    """They are comments, since which way helps depends on the target."""
    names, lines = fitted.sample.labels, []
    directions = sorted(fitted.training.declared.directions.items())
    for way, verb in ((1, "rises"), (-1, "falls")):
        columns = [names[at] for at, own in directions if own == way]
        if columns:
            listing = escaped(", ".join(map(str, columns)))
            lines.append(f"# The model is monotone: its output only {verb} with {listing}.")
    return ["\n".join(lines)] if lines else []


def _key(name: Hashable) -> str:
    if isinstance(plain(name), int):
        return str(name)
    is_bare = isinstance(name, str) and name.isascii() and name.isidentifier()
    return str(name) if is_bare else _value(name if isinstance(name, str) else None)


def _value(value: Any) -> str:
    value = plain(value)
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    if isinstance(value, int | float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, Mapping):
        return (
            "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
        )
    shown = f"the function {function_name(value)}" if callable(value) else repr(value)
    raise ValueError(f"TOML cannot hold {shown}. It takes text, numbers and formulas.")
