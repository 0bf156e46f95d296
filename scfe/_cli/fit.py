"""`scfe fit`: a saved explainer, which the other commands take in place of the training table."""

from __future__ import annotations

from argparse import Namespace

from scfe._cli.job import prepare
from scfe._cli.output import writing


def run(arguments: Namespace) -> None:
    explainer = prepare(arguments).explainer
    with writing(arguments.output):
        explainer.save(arguments.output)
    print(f"Wrote {arguments.output}. It holds samples of the training rows.")
