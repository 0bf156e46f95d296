"""`scfe check`: which answers of a stored result still stand."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.job import prepare
from scfe._cli.output import with_ids, write_table, writing
from scfe._engine.standing import Standing, standing
from scfe._explainer.explainer import Explainer
from scfe._results.explanations import Explanations
from scfe._results.wording import counted, text_table

_FINDINGS = {
    Standing.HOLDS: "holds",
    Standing.REFUSED_BY_MODEL: "refused by the model",
    Standing.BREAKS_POLICY: "breaks the policy",
    Standing.ILLEGAL: "breaks a constraint",
    Standing.NO_ANSWER: "had no answer",
}
_OF_INFEASIBLE = {"infeasible": "proved infeasible again", "not_found": "no longer proved"}


def run(arguments: Namespace) -> None:
    result = Explanations.from_json(arguments.result)
    job = prepare(arguments)
    standings = standing(job.explainer._fitted, result._record)
    findings = np.array([_FINDINGS[each] for each in standings.tolist()], dtype=object)
    is_infeasible = result.status == "infeasible"
    if is_infeasible.any():
        findings[is_infeasible] = _derived_again(job.explainer, result[is_infeasible])

    if arguments.output:
        rows = result.factuals
        if not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(index=range(len(result)))
        holds = standings == Standing.HOLDS
        ours = {"row": rows.index, "status": result.status, "holds": holds, "finding": findings}
        with writing(arguments.output):
            ids = rows[[name for name in rows if name not in job.tables.read]]
            write_table(with_ids(pd.DataFrame(ours), ids), arguments.output)
    n_answers, n_holding = int(result.valid.sum()), int((standings == Standing.HOLDS).sum())
    print(f"Still standing: {n_holding:,} of {counted(n_answers, 'answer')}.\n")
    counts = pd.Series(findings).value_counts()
    print(text_table(["finding", "rows"], [(text, f"{n:,}") for text, n in counts.items()]))
    if arguments.output:
        print(f"\nWrote {arguments.output}.")


def _derived_again(explainer: Explainer, infeasible: Explanations) -> Any:
    again = explainer.explain(infeasible.factuals, infeasible.target)
    return [_OF_INFEASIBLE.get(status, "no longer infeasible") for status in again.status]
