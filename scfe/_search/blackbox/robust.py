"""What `Robust` asks of a candidate beyond the model's own verdict, the cheapest part first."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from scfe._models.verdict import Verdict
from scfe._problem.perturbations import count_perturbed, perturbed_ends
from scfe._problem.task import Task
from scfe._typing import Bools, Floats, Ints


class RobustChecks:
    """Lowers the margins of some candidates, one for each row of `task`, part by part.

    `margins` has a line for reaching the goal, and one for being inside it. A candidate that fails
    a part costs no more calls. `read` gives both lines for some candidates' verdict. `pay` takes
    the calls for some candidates, and says which could have them; the others' margins become NaN.
    """

    def __init__(
        self,
        task: Task,
        codes: Floats,
        margins: Floats,
        read: Callable[[Ints, Verdict], Floats],
        pay: Callable[[Ints, Ints], Bools],
    ) -> None:
        self._task, self._codes, self.margins = task, codes, margins
        self._read, self._pay = read, pay

    def run(self, is_legal: Bools) -> None:
        """An illegal candidate only shows the way, so it is spared most of the perturbations."""
        task, codes, robustness = self._task, self._codes, self._task.requirement.robustness
        assert robustness is not None
        counts: Ints = np.zeros(len(task), dtype=np.int64)
        tolerance = robustness.tolerance
        if tolerance:
            counts = count_perturbed(task.rules, tolerance, task.codes, codes)
            # Most candidates that fail do so where every move falls short.
            at = self._paid(np.minimum(counts, 1))
            if len(at):
                short, _ = perturbed_ends(
                    task.rules, tolerance, slice(None), task.codes[at], codes[at]
                )
                self._lower(at, task.subset(at).judge_perturbed(short, at))
        for oracle in robustness.oracles:
            at = self._paid(np.ones_like(counts))
            if len(at):
                table = task.subset(at).table_of(codes[at])
                self._lower(at, task.requirement.judge_by(oracle, table))
        at = self._paid(np.where(is_legal, counts, 0))
        if len(at):
            for owners, verdict in task.subset(at).perturbed_verdicts(codes[at]):
                self._lower(at[owners], verdict)

    def _paid(self, calls: Ints) -> Ints:
        """The candidates that still pass, and that need these calls and get them."""
        at = np.flatnonzero((self.margins[1] > 0) & (calls > 0))
        is_paid = self._pay(at, calls[at])
        self.margins[:, at[~is_paid]] = np.nan
        return at[is_paid]

    def _lower(self, at: Ints, verdict: Verdict) -> None:
        for ours, theirs in zip(self.margins, self._read(at, verdict), strict=True):
            np.minimum.at(ours, at, theirs)
