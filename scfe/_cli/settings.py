"""The flags of `scfe explain`, laid over its TOML file."""

from __future__ import annotations

import tomllib
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from scfe._space.columns import name_list, suggestion
from scfe._space.constraints import Constraints

CONSTRAINTS = tuple(field.name for field in fields(Constraints))
EXPLAINER = (
    *("max_changes", "density", "density_weight", "min_plausibility", "threshold", "scale"),
    *("categorical", "integer", "ordinal", "one_hot_groups"),
    *("max_model_calls", "n_threads", "random_state"),
)
EXPLAIN = "n_counterfactuals", "time_limit"
COLUMN_LISTS = "immutable", "increase_only", "decrease_only", "categorical", "integer"
# A file cannot grant trust in a model: --trust and --allow-pickle are flags alone.
_KEYS = (*CONSTRAINTS, *EXPLAINER, *EXPLAIN, "target", "at_least", "at_most", "label")


def read_settings(arguments: Namespace) -> dict[str, Any]:
    """A flag replaces the file's value, but adds to its list of columns."""
    settings = _read_config(arguments.config) if arguments.config else {}
    for key in _KEYS:
        given = getattr(arguments, key, None)
        if given is not None:
            settings[key] = [*settings.get(key, ()), *given] if key in COLUMN_LISTS else given
    if settings.get("density") == "none":
        settings["density"] = None
    return settings


def pick(settings: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}


def _read_config(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    try:
        for key in settings:
            if key not in _KEYS:
                raise ValueError(f"{key!r} is not a setting. {suggestion(key, _KEYS)}")
            if key in COLUMN_LISTS:
                settings[key] = name_list(key, settings[key])
        Constraints(**pick(settings, CONSTRAINTS))  # here, so that a fault names the file
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from error
    return settings
