"""`scfe draft`: what is assumed of each column, as an options file to edit."""

from __future__ import annotations

from argparse import Namespace

from scfe._cli.job import prepare
from scfe._cli.output import writing


def run(arguments: Namespace) -> None:
    explainer, path = prepare(arguments).explainer, arguments.output
    if path is None:
        print(explainer.to_toml(), end="")
        return
    with writing(path):
        explainer.to_toml(path)
    print(f"Wrote {path}.")
