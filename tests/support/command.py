"""The `scfe` command, as pyproject.toml declares it, to run in this process."""

import tomllib
from pathlib import Path
from pkgutil import resolve_name

_PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
main = resolve_name(_PROJECT["project"]["scripts"]["scfe"])
