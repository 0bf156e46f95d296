"""Imports point one way, in the order of the table in docs/architecture.md."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BELOW_ALL = {
    "__version__",
    "_blackbox",
    "_cells",
    "_codes",
    "_core",
    "_relations",
    "_starts",
    "_forest",
}


def listed_parts():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    table = page.partition("| In `scfe/` |")[2].partition("\n\n")[0]
    cells = " ".join(line.split("|")[1] for line in table.splitlines()[1:])
    return re.findall(r"`(\w+)(?:/|\.py)`", cells)


def imported_names(path):
    """Every import counts, also one inside a function or under TYPE_CHECKING."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.slow
def test_each_part_imports_only_those_listed_before_it():
    order, scfe = listed_parts(), ROOT / "scfe"
    parts = {path: Path(path.relative_to(scfe).parts[0]).stem for path in scfe.rglob("*.py")}
    del parts[scfe / "__init__.py"]  # it gathers the public names, on first use
    assert sorted(order) == sorted(set(parts.values()))

    backward = []
    for path, part in parts.items():
        allowed = {*order[: order.index(part) + 1], *BELOW_ALL}
        for name in imported_names(path):
            top, _, rest = name.partition(".")
            if top == "scfe" and rest.partition(".")[0] not in allowed:
                backward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not backward
