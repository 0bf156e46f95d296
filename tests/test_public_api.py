"""Pins every public name, signature and flag to tests/public_api.txt.

Removing or changing a line there breaks someone's program. After a deliberate addition, run this
file as a script to write the list again.
"""

import argparse
import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import pytest

import scfe
from scfe._cli.arguments import make_parser

PINNED = Path(__file__).with_name("public_api.txt")
COMMAND_LINE = "command line"
NEEDS = {"scfe.integrations.dask": "dask", "scfe.integrations.dice": "dice_ml"}
PROTOCOL_METHODS = {"__call__", "__getitem__", "__iter__", "__len__"}


def public_modules():
    root = Path(scfe.__file__).parent
    for path in sorted(root.rglob("*.py")):
        parts = [
            part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"
        ]
        if not any(part.startswith("_") for part in parts):
            yield ".".join(["scfe", *parts])


def signature(function):
    """Without annotations, which may be reworded at no cost to a caller."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def members(cls):
    """The public members that scfe defines. Another library's base class may change as it likes."""
    names = (
        {field.name for field in dataclasses.fields(cls)}
        if dataclasses.is_dataclass(cls)
        else set()
    )
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] == "scfe":
            names.update(vars(base), inspect.get_annotations(base))
    public = (name for name in names if not name.startswith("_") or name in PROTOCOL_METHODS)
    # scikit-learn writes set_fit_request and its like into each subclass.
    return sorted(name for name in public if not name.endswith("_request"))


def describe(name, value):
    is_protocol = getattr(value, "_is_protocol", False)
    yield name + signature(value) if callable(value) and not is_protocol else name
    if inspect.isclass(value):
        for member in members(value):
            found = getattr(value, member, None)
            yield f"{name}.{member}{signature(found) if callable(found) else ''}"


def describe_parser(parser, command):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from describe_parser(subparser, f"{command} {name}")
        else:
            yield f"{command} {', '.join(action.option_strings) or action.dest.upper()}"


def interface(section):
    if section == COMMAND_LINE:
        return list(describe_parser(make_parser(), "scfe"))
    module = import_module(section)
    names = sorted(getattr(module, "__all__", ()))
    return [line for name in names for line in describe(name, getattr(module, name))]


def pinned():
    blocks = (block.splitlines() for block in PINNED.read_text("utf-8").split("\n\n"))
    return {heading.strip("[]"): lines for heading, *lines in blocks}


SECTIONS = [*public_modules(), COMMAND_LINE]


def test_the_public_modules_are_the_pinned_ones():
    assert sorted(SECTIONS) == sorted(pinned())


@pytest.mark.parametrize("section", SECTIONS)
def test_names_and_signatures_are_the_pinned_ones(section):
    if section in NEEDS:
        pytest.importorskip(NEEDS[section])
    assert interface(section) == pinned()[section]


if __name__ == "__main__":
    blocks = ("\n".join([f"[{section}]", *interface(section)]) for section in SECTIONS)
    PINNED.write_text("\n\n".join(blocks) + "\n", "utf-8")
