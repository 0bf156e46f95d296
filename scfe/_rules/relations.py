"""Rules between features: derived columns, conditions, and the combinations that exist."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from scfe._features.feature import UNSEEN, Changes, Kind, differs
from scfe._features.space import FeatureSpace
from scfe._rows import mask_of
from scfe._rules.combinations import TrainingCodes
from scfe._rules.constraints import Constraints, function_name
from scfe._rules.formula import Formula, related_feature
from scfe._rules.rule import Column, Derived, Relation, Rule
from scfe._tables.table import Table
from scfe._typing import Bools, Floats

TableFunction = Callable[[Any, Any], Any]


class Function(NamedTuple):
    """The user's own rule, or their function for the derived `feature`. It sees whole tables."""

    text: str
    function: TableFunction
    feature: int = -1  # a rule has none

    def __call__(self, old: Table, new: Table) -> Any:
        returned = np.asarray(self.function(old.copy().native, new.copy().native))
        is_rule = self.feature < 0
        if returned.shape != (len(old),) or (is_rule and returned.dtype != bool):
            raise ValueError(
                f"{self.text} must return one {'boolean' if is_rule else 'value'} for each row. "
                f"For {len(old):,} rows it returned {returned.dtype} of shape {returned.shape}."
            )
        return returned


class Relations:
    """All the rules between the features of one call.

    `rows`, in the methods, are the old rows as a table. Without them the user's functions are left
    out, as they are by the compiled searches.
    """

    def __init__(
        self,
        space: FeatureSpace,
        constraints: Sequence[Constraints],
        policy: Mapping[str, str],
        training: TrainingCodes | None,
        column_of: Callable[[int], Column],
    ) -> None:
        self._space, self._column_of = space, column_of
        self.derived = _in_order(list(self._read_derived(constraints)))
        self.is_derived = mask_of([each.feature for each in self.derived], len(space.features))
        self.policy = [self._read_policy(name, text) for name, text in policy.items()]
        self.rules: list[Rule | Function] = [*self.policy]
        for given in constraints:
            self.rules += [self._read_rule(rule) for rule in given.rules]
            for names in given.combinations:
                assert training is not None
                features = [related_feature(space, name, "combinations") for name in names]
                self.rules.append(training.combination(features))

    def _read_policy(self, name: str, text: str) -> Rule:
        formula = Formula(text, "policy")
        return Rule(f"the policy {formula.text}", formula.rule(self._space), always=True, name=name)

    def _read_rule(self, rule: str | TableFunction) -> Rule | Function:
        if not isinstance(rule, str):
            return Function(function_name(rule), rule)
        formula = Formula(rule, "rules")
        return Rule(formula.text, formula.rule(self._space))

    def _read_derived(self, constraints: Sequence[Constraints]) -> Iterator[Derived | Function]:
        space, stated = self._space, dict[int, Any]()
        for name, how in (pair for given in constraints for pair in (given.derived or {}).items()):
            at, option = related_feature(space, name, "derived"), f"derived[{name!r}]"
            if at in stated:
                if stated[at] != how:
                    raise ValueError(f"{option} is given twice: {stated[at]!r} and {how!r}.")
                continue
            stated[at], feature = how, space.features[at]
            if not isinstance(how, str):
                yield Function(f"{name} = {function_name(how)}", how, at)
                continue
            formula = Formula(how, option)
            expression = formula.value(space)
            if space.is_group(at) or any(isinstance(level, str) for level in feature.levels):
                formula.fail(None, f"A formula gives numbers, and {name!r} has text levels.")
            if at in expression.variables:
                formula.fail(None, f"{name!r} depends on itself, which is a cycle. Use old().")
            if feature.whole and not expression.whole:
                fault = f"{name!r} holds whole numbers, and this can give a fraction. Use round()."
                formula.fail(None, fault)
            yield Derived(f"{name} = {formula.text}", expression, self._column_of(at))

    def __bool__(self) -> bool:
        return bool(self.derived or self.rules)

    @property
    def everything(self) -> list[Relation | Function]:
        return [*self.derived, *self.rules]

    @property
    def stated(self) -> list[Relation]:
        """Those that scfe can read: all but the user's functions. Derived features come first."""
        return [each for each in self.everything if not isinstance(each, Function)]

    @property
    def reads(self) -> Bools:
        """The features that some stated relation reads or sets."""
        features = [at for relation in self.stated for at in relation.features]
        return mask_of(features, len(self.is_derived))

    @property
    def conditions(self) -> list[Rule]:
        """The rules that are part of the decision: the policy, and derived features' bounds."""
        return [rule for rule in self.rules if isinstance(rule, Rule) and rule.always]

    def has_levels(self, feature: int) -> bool:
        return bool(self._space.features[feature].levels)

    def sources(self, features: Sequence[int]) -> Bools:
        """These features, and all that they follow."""
        sources = mask_of(list(features), len(self.is_derived))
        for derived in reversed(self.derived):
            if sources[derived.feature]:
                sources[list(derived.inputs) if isinstance(derived, Derived) else ...] = True
        return sources

    def following(self, moved: Bools) -> Bools:
        """For each row, the derived cells that follow some of its `moved` ones."""
        moved = moved.copy()
        for derived in self.derived:
            inputs = moved[:, list(derived.inputs)] if isinstance(derived, Derived) else moved
            moved[:, derived.feature] = inputs.any(axis=1)
        return moved & self.is_derived

    def breaks_policy(self, codes: Floats) -> Bools:
        broken = np.zeros(len(codes), dtype=bool)
        for rule in self.policy:
            broken |= rule.refuses(codes)
        return broken

    @property
    def has_function(self) -> bool:
        return any(isinstance(each, Function) for each in self.everything)

    @property
    def has_derived_function(self) -> bool:
        return any(isinstance(derived, Function) for derived in self.derived)

    def complete(self, old: Floats, new: Floats, rows: Table | None = None) -> Floats:
        """`new`, with its derived features worked out again where their inputs have changed."""
        if not self.derived:
            return new
        new = np.where(self.is_derived, old, new)
        for derived in self.derived:
            if isinstance(derived, Derived):
                new[:, derived.feature] = derived.compiled.follow(old, new)[0]
            elif rows is not None:
                new[:, derived.feature] = self._follow(derived, old, new, rows)[0]
        return new

    def is_inconsistent(self, codes: Floats) -> Bools:
        """The rows in which a derived cell is missing and its inputs are not, or the reverse.

        Also those where a rule needs the value of an unseen level, which codes do not keep.
        """
        rows = np.zeros(len(codes), dtype=bool)
        for rule in self.rules:
            for part in rule.expression.parts() if isinstance(rule, Rule) else ():
                if part.operation == "lookup":
                    rows |= part.operands[0](codes, codes) == UNSEEN
        for each in self.derived:
            if isinstance(each, Derived):
                unknown = each.compiled.reads_missing(codes, codes)
                rows |= unknown != np.isnan(codes[:, each.feature])
        return rows

    def spans(self, old: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The same bounds on new rows, with those of the derived cells worked out from the rest."""
        low, high = low.copy(), high.copy()
        for each in self.derived:
            assert isinstance(each, Derived)
            each.compiled.enter_span(old, low, high)
        return low, high

    def _follow(
        self, derived: Function, old: Floats, new: Floats, rows: Table
    ) -> tuple[Floats, Bools]:
        """As a formula's `follow`. A function's inputs have changed where its value has."""
        at = derived.feature
        own, new = old[:, at], new.copy()
        later = [each.feature for each in self.derived[self.derived.index(derived) :]]
        new[:, later] = old[:, later]
        before, after = (
            self.evaluate(derived, rows, self._table(old, x, rows)) for x in (old, new)
        )
        touched = differs(before, after)
        illegal = touched & (np.isnan(after) | np.isnan(own))
        return np.where(touched & ~illegal, after, own), illegal

    def evaluate(self, derived: Function, old: Table, new: Table) -> Floats:
        """What the user's function gives for its derived feature, as codes."""
        at, values = derived.feature, derived(old, new)
        feature = self._space.features[at]
        if feature.kind is not Kind.NUMBER:
            codes = [self._space.code_of(at, value) for value in values.tolist()]
            return np.array(codes, dtype=np.float64)
        numbers = values.astype(np.float64)
        if feature.whole and (numbers % 1 > 0).any():
            raise ValueError(
                f"derived[{feature.name!r}] returned the fraction {numbers[numbers % 1 > 0][0]}, "
                "and that column holds whole numbers. Round it."
            )
        return self._column_of(at).codes(numbers)

    def _table(self, old: Floats, new: Floats, rows: Table) -> Table:
        return rows if new is old else self._space.decode(rows, Changes.between(old, new))

    def broken(self, old: Floats, new: Floats, rows: Table | None = None) -> Bools:
        """For each row, which of `everything` it breaks."""
        broken = np.zeros((len(old), len(self.derived) + len(self.rules)), dtype=bool)
        table = None
        for at, relation in enumerate(self.everything if len(old) else ()):
            if not isinstance(relation, Function):
                broken[:, at] = relation.compiled.broken(old, new)
            elif rows is None:
                continue
            elif relation.feature < 0:
                table = self._table(old, new, rows) if table is None else table
                broken[:, at] = ~relation(rows, table) & differs(old, new).any(axis=1)
            else:
                values, illegal = self._follow(relation, old, new, rows)
                broken[:, at] = illegal | differs(values, new[:, relation.feature])
        return broken

    def in_broken(self, old: Floats, new: Floats) -> Bools:
        """For each row, the features of the stated relations that it breaks."""
        features = np.zeros(old.shape, dtype=bool)
        for relation in self.stated if len(old) else ():
            features[:, list(relation.features)] |= relation.compiled.broken(old, new)[:, None]
        return features


def _in_order(derived: list[Derived | Function]) -> list[Derived | Function]:
    """Each after those that it reads. A function comes after every formula that it can."""
    by_feature = {each.feature: each for each in derived}
    reads = {
        each.feature: [at for at in each.inputs if at in by_feature]
        if isinstance(each, Derived)
        else []
        for each in derived
    }
    try:
        order = list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        cycle = "; ".join(by_feature[at].text for at in error.args[1][1:])
        raise ValueError(f"derived has a cycle, so no order can work them out: {cycle}.") from None
    late = {at for at, each in by_feature.items() if isinstance(each, Function)}
    for at in order:
        if late.intersection(reads[at]):
            late.add(at)
    return [by_feature[at] for at in sorted(order, key=late.__contains__)]


def related_names(constraints: Constraints | None) -> list[Any]:
    """The names of the columns that relations read or set, which must therefore be features."""
    if not isinstance(constraints, Constraints):
        return []
    derived = constraints.derived or {}
    texts = [("rules", rule) for rule in constraints.rules]
    texts += [(f"derived[{name!r}]", how) for name, how in derived.items()]
    formulas = [Formula(text, option) for option, text in texts if isinstance(text, str)]
    groups = (derived, *constraints.combinations, *(formula.names() for formula in formulas))
    return [name for names in groups for name in names]
