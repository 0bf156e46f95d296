"""The flags of `scfe explain`, laid over its TOML file."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from scfe._rules.constraints import Constraints, read_toml
from scfe._tables.names import name_list, suggestion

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
    settings = read_toml(arguments.config, _checked) if arguments.config else {}
    for key in _KEYS:
        given = getattr(arguments, key, None)
        if given is not None:
            settings[key] = [*settings.get(key, ()), *given] if key in COLUMN_LISTS else given
    if settings.get("density") == "none":
        settings["density"] = None
    return settings


def pick(settings: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    for key in settings:
        if key not in _KEYS:
            raise ValueError(f"{key!r} is not a setting. {suggestion(key, _KEYS)}")
        if key in COLUMN_LISTS:
            settings[key] = name_list(key, settings[key])
    Constraints(**pick(settings, CONSTRAINTS))  # here, so that a fault names the file
    return settings
