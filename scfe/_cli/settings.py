"""The settings of a command, from its TOML file and its flags."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from scfe._cli.text import Spellings, find_column
from scfe._results.letter import Wording
from scfe._robust import Robust
from scfe._rules.constraints import Constraints
from scfe._rules.formula import Formula
from scfe._rules.policy import policy_names, read_policy
from scfe._rules.relations import related_names
from scfe._tables.names import name_list, suggestion
from scfe._toml import read_toml

# The settings, by what receives them.
CONSTRAINTS = tuple(field.name for field in fields(Constraints))
EXPLAINER = (
    *("max_changes", "density", "density_weight", "min_plausibility", "threshold", "scale"),
    *("categorical", "integer", "ordinal", "one_hot_groups", "prune", "sentinels", "continuous"),
    *("infer", "policy", "ranges", "effort", "max_model_calls", "n_threads", "random_state"),
)
EXPLAIN = "n_counterfactuals", "time_limit"
_COLUMN_LISTS = (
    *("immutable", "mutable", "increase_only", "decrease_only", "fillable"),
    *("categorical", "integer", "by"),
)
_BY_COLUMN = (
    *("bounds", "max_step", "multiple_of", "allowed", "costs", "derived"),
    *("ordinal", "scale", "sentinels"),
)
_RELATION_LISTS = "rules", "combinations"
# A file cannot grant trust in a model: --trust and --allow-pickle are flags alone.
_KEYS = (
    *(*CONSTRAINTS, *EXPLAINER, *EXPLAIN),
    *("target", "at_least", "at_most", "label", "wording", "robust"),
    *("n_reasons", "reference", "groups", "by", "reference_group", "n_actions"),
)


def read_settings(arguments: Namespace) -> dict[str, Any]:
    """The TOML file's settings and the flags. A flag replaces a value, but extends a list."""
    path = arguments.config
    settings = read_toml(path, partial(_checked, folder=path.parent)) if path else {}
    for key in _KEYS:
        given = getattr(arguments, key, None)
        if given is None:
            continue
        if key in (*_COLUMN_LISTS, *_RELATION_LISTS):
            given = [*settings.get(key, ()), *given]
        elif key == "policy":
            given = settings.get(key, {}) | read_policy(given)
        elif key == "derived":
            _refuse_repeats("--derived names column", [name for name, _ in given])
            given = settings.get(key, {}) | dict(given)
        elif key == "groups":
            _refuse_repeats("--group names", [name for name, *_ in given])
            if bare := [name for name, *columns in given if not columns]:
                raise ValueError(f"--group {bare[0]!r} lists no columns. Give NAME COLUMN ...")
            given = settings.get(key, {}) | {name: columns for name, *columns in given}
        elif key == "reference":
            given = _reference(given, Path())
        elif key == "sentinels":
            given = _with_sentinels(settings.get(key, []), given)
        elif key == "continuous":
            earlier = settings.get(key) or []
            given = True if earlier is True or not given else [*earlier, *given]
        settings[key] = given
    robust = settings.setdefault("robust", {})
    further = getattr(arguments, "robust_models", None) or ()
    robust["models"] = [*robust.get("models", ()), *further]
    for key in ("probability", "tolerance"):
        given = getattr(arguments, f"robust_{key}", None)
        if given is not None:
            robust[key] = given
    if settings.get("density") == "none":
        settings["density"] = None
    return settings


def _refuse_repeats(subject: str, names: list[Any]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"{subject} {max(names, key=names.count)!r} twice. Keep one.")


def _reference(given: Any, folder: Path) -> str | Path:
    if not isinstance(given, str):
        raise TypeError(f"reference must be 'all' or the name of a file, not {given!r}.")
    return given if given == "all" else folder / given


def _with_sentinels(earlier: Any, flags: list[tuple[str | None, float]]) -> Any:
    """The file's codes and the flags', as one list for all columns or a list for each."""
    groups = earlier.items() if isinstance(earlier, dict) else [(None, earlier)]
    by_column: dict[str | None, list[Any]] = {}
    for column, codes in [*groups, *flags]:
        if codes != []:
            by_column.setdefault(column, []).extend(codes if isinstance(codes, list) else [codes])
    if None in by_column and len(by_column) > 1:
        raise ValueError(
            "sentinels has codes for every column, and codes for named ones. Give one kind."
        )
    return by_column.get(None, by_column or [])


def pick(settings: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}


def _checked(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    for key in settings:
        if key not in _KEYS:
            raise ValueError(f"{key!r} is not a setting. {suggestion(key, _KEYS)}")
        if key in _COLUMN_LISTS or (key == "continuous" and not isinstance(settings[key], bool)):
            settings[key] = name_list(key, settings[key])
    # Checked here, so that a fault names the file.
    constraints = Constraints(**pick(settings, CONSTRAINTS))
    related_names(constraints)
    settings["policy"] = read_policy(settings.get("policy"))
    policy_names(settings["policy"])
    if "reference" in settings:
        settings["reference"] = _reference(settings["reference"], folder)
    groups = settings.get("groups", {})
    if not isinstance(groups, dict):
        raise TypeError(f"groups must be a table, which [groups] starts, not {groups!r}.")
    settings["groups"] = {name: name_list(f"groups.{name}", each) for name, each in groups.items()}
    Wording.read(**_section(settings, "wording", Wording))
    robust = _section(settings, "robust", Robust)
    files = robust.get("models", [])
    if not isinstance(files, list) or not all(isinstance(file, str) for file in files):
        raise TypeError(f"models of [robust] must be a list of file names, not {files!r}.")
    Robust(**robust)
    settings["robust"] = robust | {"models": [folder / file for file in files]}
    return settings | {key: getattr(constraints, key) for key in _RELATION_LISTS}


def _section(settings: dict[str, Any], name: str, kind: Any) -> dict[str, Any]:
    """A table of the file, whose keys must be fields of the dataclass `kind`."""
    given, keys = settings.get(name, {}), [field.name for field in fields(kind)]
    if not isinstance(given, dict):
        raise TypeError(f"{name} must be a table, which [{name}] starts, not {given!r}.")
    for key in given:
        if key not in keys:
            raise ValueError(f"{key!r} is not a key of [{name}]. {suggestion(key, keys)}")
    return given


def named_columns(options: dict[str, Any]) -> set[Any]:
    """Those that an explainer's options list, outside formulas."""
    given = options | options["constraints"]._given()
    lists = [given.get(key) for key in (*_COLUMN_LISTS, *_BY_COLUMN, "continuous")]
    lists += (given["one_hot_groups"] or {}).values()
    return {name for names in lists if isinstance(names, list | tuple | dict) for name in names}


def with_model_names(settings: dict[str, Any], names: Spellings) -> dict[str, Any]:
    """The settings, with every column spelled as the model spells it."""

    def listed(columns: Any) -> Any:
        is_list = isinstance(columns, list | tuple)
        return [find_column(column, names) for column in columns] if is_list else columns

    def formula(text: str) -> str:
        return Formula(text, "rules").respelled(lambda name: find_column(name, names))

    spelled = dict(settings)
    for key, given in settings.items():
        if key in (*_COLUMN_LISTS, "continuous"):
            spelled[key] = listed(given)
        elif key == "policy":
            spelled[key] = {name: formula(text) for name, text in given.items()}
        elif key in _RELATION_LISTS:
            spelled[key] = list(map(formula if key == "rules" else listed, given))
        elif key in ("one_hot_groups", "groups") and isinstance(given, dict):
            spelled[key] = {group: listed(columns) for group, columns in given.items()}
        elif key in _BY_COLUMN and isinstance(given, dict):
            columns = listed(list(given))
            values = map(formula, given.values()) if key == "derived" else given.values()
            spelled[key] = dict(zip(columns, values, strict=True))
            _refuse_repeats(f"{key} names column", columns)
    return spelled
