"""What `fit` learns for `Robust`: the further models, and one form to search them all on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from scfe._engine.settings import Settings
from scfe._engine.snapshot import ModelSnapshot
from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal
from scfe._models.calls import make_oracle
from scfe._models.combination import least
from scfe._models.compile import compile_model
from scfe._models.form import Form
from scfe._models.oracle import Oracle
from scfe._models.pipelines import unwrap
from scfe._models.steadiness import check_steady
from scfe._problem.requirement import Requirement, Robustness
from scfe._robust import Robust
from scfe._tables.table import Table


class _Member(NamedTuple):
    """A model's form, why it has none, and the threshold that it must reach."""

    form: Form | None
    why: str
    threshold: float | None

    @classmethod
    def of(
        cls, model: Any, oracle: Oracle, space: FeatureSpace, train: Table, threshold: float | None
    ) -> _Member:
        form, why = compile_model(model, oracle, space, train, threshold)
        return cls(form, why, threshold)


@dataclass(frozen=True)
class FittedRobust:
    asked: Robust
    snapshot: tuple[ModelSnapshot, ...]  # of each further model
    form: Form | None  # None if the black-box search must take it
    why: str  # a clause that says why, or nothing

    @classmethod
    def learn(
        cls,
        settings: Settings,
        model: Any,
        oracle: Oracle,
        form: Form | None,
        space: FeatureSpace,
        train: Table,
    ) -> FittedRobust:
        """`form` is the model's own, for its plain decision."""
        asked = settings.robust
        assert asked is not None
        threshold, probability = settings.threshold, asked.probability
        if probability is not None and not oracle.has_probabilities:
            advice = "Narrow the Range" if oracle.classes is None else "Calibrate the model"
            raise ValueError(
                f"Robust's probability needs probabilities, and this {type(model).__name__} gives "
                f"none. {advice}, or use tolerance or models."
            )
        members = [_Member(form, "", threshold)]
        if form is not None and probability is not None:
            highest = max(probability, threshold or 0)
            members = [_Member.of(model, oracle, space, train, highest)]
            # Only a probability over a half settles the decision, and not against a wrapper's cut.
            if threshold is None and (probability <= 0.5 or unwrap(model).decision is not None):
                members.append(_Member(form, "", None))
        snapshot = []
        for at, other in enumerate(asked.models):
            name, compiled = f"Robust's models[{at}]", None
            try:
                theirs = _oracle_like(oracle, other, settings, train)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{name}: {error}") from error
            if all(member.form is not None for member in members):
                members.append(_Member.of(other, theirs, space, train, threshold))
                compiled = members[-1].form
            learnt = ModelSnapshot.learn(other, compiled, theirs, space, train)
            snapshot.append(replace(learnt, name=name))
        joint, why = _joined(members, asked)
        return cls(asked, tuple(snapshot), joint, why)

    @property
    def oracles(self) -> tuple[Oracle, ...]:
        return tuple(each.oracle for each in self.snapshot)

    def applied_to(self, plain: Requirement) -> Requirement:
        goal, probability = plain.goal, self.asked.probability
        if isinstance(goal, ClassGoal) and probability is not None:
            goal = ClassGoal(goal.index, max(probability, goal.threshold or 0))
        robustness = Robustness(plain.goal, self.asked.tolerance, self.oracles)
        return replace(plain, goal=goal, robustness=robustness)


def _joined(members: list[_Member], asked: Robust) -> tuple[Form | None, str]:
    forms = []
    for member in members:
        if member.form is None:
            return None, member.why
        forms.append(member.form)
    joint = forms[0] if len(forms) == 1 else least(forms, [each.threshold for each in members])
    if joint is None:
        return None, "their forms cannot be joined"
    if asked.tolerance and joint.head is None:
        return None, "a model's own gradients know nothing of perturbations"
    return joint, ""


def _oracle_like(first: Oracle, model: Any, settings: Settings, train: Table) -> Oracle:
    oracle = make_oracle(model, settings.model_output)
    oracle.prepare(train, None)
    oracle = oracle.read_as(oracle.reading.kind_for(first.classes is None, has_target=True))
    check_steady(oracle, train)
    ours, theirs = first.classes, oracle.classes
    if (ours is None) != (theirs is None) or not np.array_equal(ours, theirs):  # type: ignore[arg-type]
        kinds = ["no classes" if c is None else f"the classes {c.tolist()}" for c in (theirs, ours)]
        raise ValueError(f"It has {kinds[0]}, and the explained model has {kinds[1]}.")
    if settings.threshold is not None and not oracle.has_probabilities:
        raise ValueError("It gives no probabilities, which threshold needs.")
    return oracle
