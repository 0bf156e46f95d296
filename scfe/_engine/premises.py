"""What a proof takes for granted: that the model is as it was, and that some columns stay."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._models.agreement import Judged
from scfe._models.base_oracle import Oracle
from scfe._models.columns import inspect_columns
from scfe._models.pipelines import Parts, unwrap
from scfe._results.record import Termination
from scfe._rules.constraints import Constraints
from scfe._tables.table import Table
from scfe._typing import Ints

_CHANGED = "{} has changed since the explainer was fitted. Call the explainer's fit again."


@dataclass(frozen=True)
class Premises:
    model: Any
    parts: Parts  # of the model at `fit`
    oracle: Oracle
    space: FeatureSpace
    checked: Judged | None  # the rows on which a copy of its weights or trees agreed with it
    fixed_columns: tuple[Hashable, ...]  # those that it may read, and that are no feature
    further: tuple[Premises, ...] = ()  # of `Robust`'s models
    name: str = "The model"

    @classmethod
    def learn(
        cls, model: Any, form: object, oracle: Oracle, space: FeatureSpace, train: Table
    ) -> Premises:
        fixed = set(range(train.n_columns)).difference(*(f.columns for f in space.features))
        if fixed:
            fixed.difference_update(inspect_columns(model, train)[0])
        labels = train.names or range(train.n_columns)
        names = tuple(labels[at] for at in sorted(fixed))
        return cls(model, unwrap(model), oracle, space, getattr(form, "checked", None), names)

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
        doubtful = (Termination.PROVED, Termination.UNCONFIRMED, Termination.FRAGILE)
        if self.checked is None or not any(
            np.any(each == kind) for each in terminations for kind in doubtful
        ):
            return
        for each in (self, *self.further):
            if each.checked is not None and not each.checked.still_holds(each.oracle, self.space):
                raise ValueError(_CHANGED.format(each.name))

    def warn_of_fixed_columns(self, constraints: Constraints | None) -> None:
        """Warn of each constraint that expects a fixed column to move."""
        if constraints is None or not self.fixed_columns:
            return
        fixed = set(map(str, self.fixed_columns))
        for option, names in constraints._given().items():
            if option == "immutable" or (option == "bounds" and not isinstance(names, Mapping)):
                continue
            for name in names:
                if str(name) in fixed:
                    warnings.warn(
                        f"{option} names {name!r}, which scfe cannot change, so the constraint has "
                        "no effect. To let the column change, give it to the model as numbers, "
                        "or list it in categorical.",
                        stacklevel=3,
                    )

    def for_record(self) -> dict[str, Any]:
        """The entry of `Record.options` from which a row's sentence names the fixed columns."""
        names = [name if isinstance(name, int) else str(name) for name in self.fixed_columns]
        return {"fixed_columns": names} if names else {}
