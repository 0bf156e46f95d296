"""What a proof takes for granted: that the model is as it was at `fit`."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal
from scfe._models.agreement import Judged, with_every_level
from scfe._models.form import Can, Form
from scfe._models.oracle import Oracle
from scfe._models.pipelines import Parts, unwrap
from scfe._models.tracing import inspect_columns
from scfe._models.verdict import Verdict
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import take
from scfe._rules.constraints import Constraints
from scfe._tables.table import Table
from scfe._typing import Ints

_CHANGED = "{} has changed since the explainer was fitted. Call the explainer's fit again."
_RESTS_ON_FORM = np.isin(  # by termination
    list(Termination), [Termination.PROVED, Termination.UNCONFIRMED, Termination.FRAGILE]
)
_ROWS_COMPARED = 8
_SAME_OUTPUT, _SATURATED = 1e-5, 1e-4  # a relative error that float32 allows, and a probability


@dataclass(frozen=True)
class ModelSnapshot:
    model: Any
    parts: Parts  # of the model at `fit`
    oracle: Oracle
    space: FeatureSpace
    form: Form | None
    fixed_columns: tuple[Hashable, ...]  # those that it may read, and that are no feature
    checked: Judged | None  # rows of every level, if a form holds a copy of the model
    further: tuple[ModelSnapshot, ...] = ()  # of `Robust`'s models
    name: str = "The model"

    @classmethod
    def learn(
        cls, model: Any, form: Form | None, oracle: Oracle, space: FeatureSpace, train: Table
    ) -> ModelSnapshot:
        fixed = set(range(train.n_columns)).difference(*(f.columns for f in space.features))
        if fixed:
            fixed.difference_update(inspect_columns(model, train).ignored)
        names = tuple(train.labels[at] for at in sorted(fixed))
        checked = None if form is None else form.checked
        if checked is not None:
            checked = with_every_level(checked, oracle, space)
        return cls(model, unwrap(model), oracle, space, form, names, checked)

    def check_parts(self) -> None:
        """Raise if a wrapper holds other parts than at `fit`: the oracle calls the old ones."""
        for other in self.further:
            other.check_parts()
        then = self.parts
        if then.estimator is self.model:
            return
        now = unwrap(self.model)
        old, new = ([*map(id, parts.steps), id(parts.estimator)] for parts in (then, now))
        if old != new or then.decision != now.decision:
            raise ValueError(_CHANGED.format(self.name))

    def check_outputs(self, terminations: Iterable[Ints]) -> None:
        """Raise if a row was proved infeasible, refused or left fragile on an outdated form."""
        if self.checked is None or not any(
            np.count_nonzero(_RESTS_ON_FORM.take(each)) for each in terminations
        ):
            return
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raise unless the models say what they did at `fit`, which takes a call of each."""
        self.check_parts()
        if (changed := self.changed_model()) is not None:
            raise ValueError(_CHANGED.format(changed))

    def changed_model(self) -> str | None:
        """The name of the first that says otherwise than at `fit`. It takes a call of each."""
        for each in (self, *self.further):
            if each.checked is not None and not each.checked.still_holds(each.oracle, self.space):
                return each.name
        return None

    def seems_unchanged(self, task: Task, verdict: Verdict) -> bool:
        """Whether the form gives the model's `verdict` on a few of the rows. False says nothing.

        That needs no call of the model. It counts only outputs that could not agree by chance,
        as a forest's votes or probabilities near 0 and 1 could.
        """
        form = self.form
        if self.further or form is None or form.head is None:
            return False
        head = form.head
        if form.can(Can.BINS) and head.link not in ("logistic", "softmax"):
            return False
        rows = np.arange(min(len(task), _ROWS_COMPARED))
        part, verdict = task.subset(rows), take(verdict, rows)
        anchor = part.anchor(form)
        scores = form.scores(anchor, part.codes)
        if verdict.scores is not None and verdict.probabilities is None:
            margins = head.margin(scores, ClassGoal(0))
            return bool(np.allclose(margins, verdict.raw_margin(ClassGoal(0)), _SAME_OUTPUT, 0))
        if head.link is None:
            return False
        outputs = head.outputs(scores)
        if verdict.scores is None:
            return bool(np.allclose(outputs[:, -1], verdict.predicted, _SAME_OUTPUT, 0))
        theirs = verdict.probabilities
        if theirs is None or theirs.shape != outputs.shape:
            return False
        is_telling = ((theirs > _SATURATED) & (theirs < 1 - _SATURATED)).any()
        return bool(is_telling and np.allclose(outputs, theirs, _SAME_OUTPUT, _SAME_OUTPUT / 100))

    def check_fixed_columns(self, constraints: Constraints | None) -> None:
        """Name each constraint that expects a fixed column to move."""
        if constraints is None or not self.fixed_columns:
            return
        fixed = set(map(str, self.fixed_columns))
        for option, names in constraints._given().items():
            if option == "immutable" or (option == "bounds" and not isinstance(names, Mapping)):
                continue
            for name in names:
                if str(name) not in fixed:
                    continue
                fault = (
                    f"{option} names {name!r}, which scfe cannot change. To let the column change, "
                    "give it to the model as numbers, or list it in categorical."
                )
                if option == "bounds":  # a row outside them would be called valid
                    raise ValueError(fault)
                warnings.warn(f"{fault} As it is, the constraint has no effect.", stacklevel=3)
