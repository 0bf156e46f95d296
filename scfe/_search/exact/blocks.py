"""A *block* is a set of features that relations join, or one feature alone.

Its menu is built one feature at a time, and each relation prunes it as soon as it can.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from scfe import _relations
from scfe._memo import Memo
from scfe._rows import mask_of
from scfe._rules.box import ChoiceList, Domain
from scfe._rules.expression import Expression
from scfe._rules.program import COMPARISONS
from scfe._rules.rule import Combination, Derived, Relation, Rule
from scfe._rules.rules import Rules
from scfe._typing import Bools, Ints

_MOST_LISTED_ROOTS = 8  # of the values after an `in`


class Boundary(NamedTuple):
    """Where `gap` is 0, a rule starts or stops holding. The best move often ends there."""

    gap: Expression
    is_straight: bool
    reads_derived: bool


class BlockStep(NamedTuple):
    """One feature of a block, and what can be checked once it and the earlier ones are set."""

    feature: int
    due: list[Relation]
    boundaries: list[Boundary]


class RelatedBlock(NamedTuple):
    steps: list[BlockStep]
    derived: list[Derived]
    always: list[Rule]  # those that bind even if the block stays
    members: Ints  # the features that can change, derived or not, in the order that they are set


class Blocks:
    """The features that may change, in blocks. Those of `related` come first."""

    def __init__(self, rules: Rules, mixed: Sequence[Ints] = ()) -> None:
        """Each of `mixed` lists features from which the model's steps compute an input."""
        relations, movable = rules.joint_relations, rules.movable
        variable = movable | rules.is_derived
        # A rule that always binds needs a block, so that a row which cannot keep to it is stuck.
        variable[[at for rule in _always(relations) for at in rule.features]] = True
        joined = [*(each.features for each in relations), *(each.tolist() for each in mixed)]
        sets = DisjointSet(at for features in joined for at in features if variable[at])
        for features in joined:
            members = [at for at in features if variable[at]]
            for at in members[1:]:
                sets.merge(members[0], at)
        is_fine = rules.readable_domain.is_fine(rules.embedding)
        self.related: list[RelatedBlock] = []
        for subset in sorted(sets.subsets(), key=min):
            own = [each for each in relations if subset.intersection(each.features)]
            self.related.append(_block(own, subset, movable, is_fine))
        self.is_related = mask_of(list(sets), len(movable))
        inputs = [at for r in relations if isinstance(r, Derived) for at in r.inputs]
        self.is_input = mask_of(inputs, len(movable))  # of a derived feature
        is_alone = movable & ~self.is_related
        self.of_feature = np.where(is_alone, len(self.related) + np.cumsum(is_alone) - 1, -1)
        self.count = len(self.related) + int(is_alone.sum())
        self._combinations = [each for each in relations if isinstance(each, Combination)]
        self._lists = Memo()

    @cached_property
    def builder(self) -> _relations.MenuBuilder:
        return _relations.MenuBuilder(self.related, self.of_feature, self.count)

    def lists(self, domain: Domain) -> ChoiceList:
        """The only values that some features may take: their choices, in some combination."""
        return self._lists.get(domain, self._seen_choices, domain)

    def _seen_choices(self, domain: Domain) -> ChoiceList:
        lists = dict(domain.choices)
        for combination in self._combinations:
            for at in combination.features:
                seen = combination.values(at)
                lists[at] = np.intersect1d(lists.get(at, domain.grid.round(seen, at)), seen)
        return ChoiceList.of(lists, len(self.of_feature))


def _always(relations: list[Relation]) -> list[Rule]:
    return [each for each in relations if isinstance(each, Rule) and each.always]


def _block(
    relations: list[Relation], members: set[int], movable: Bools, is_fine: Bools
) -> RelatedBlock:
    derived = [relation for relation in relations if isinstance(relation, Derived)]
    sources = {at: {at} for at in members if movable[at]}  # what each feature moves with

    def sources_of(features: Iterable[int]) -> set[int]:
        return {source for at in features for source in sources.get(at, ())}

    for each in derived:
        sources[each.feature] = sources_of(each.inputs)
    needs = [sources_of(relation.features) for relation in relations]
    # The smallest relations come first, so that they prune early.
    order = list(dict.fromkeys(at for need in sorted(needs, key=len) for at in sorted(need)))
    order += sorted(at for at in members.difference(order) if movable[at])
    # Only the last of a rule's features is put on its boundary, and a fine one lands closest to it.
    order.sort(key=lambda at: bool(is_fine[at]))
    rules = [relation for relation in relations if isinstance(relation, Rule)]
    gaps = list(dict.fromkeys(gap for rule in rules for gap in _gaps(rule.expression)))
    followers = {each.feature for each in derived}

    steps, are_set = [], list[int]()
    for at in order:
        are_set.append(at)
        due: list[Relation] = []
        for relation, need in zip(relations, needs, strict=True):
            if at in need and isinstance(relation, Combination):
                known = [f for f in relation.features if f in are_set or not sources.get(f)]
                due += [relation.among(known)] if known else []
            elif at in need and need.issubset(are_set):
                due.append(relation)
                are_set += [relation.feature] if isinstance(relation, Derived) else []
        boundaries = [
            Boundary(gap, gap.is_affine(at), not followers.isdisjoint(gap.variables))
            for gap in gaps
            if at in sources_of(gap.variables)
        ]
        steps.append(BlockStep(at, due, boundaries))
    return RelatedBlock(steps, derived, _always(relations), np.array(are_set, np.int64))


def _gaps(rule: Expression) -> list[Expression]:
    found = []
    for part in rule.parts():
        if part.operation in COMPARISONS:
            found.append(part.difference())
        elif part.operation == "in":
            listed = map(Expression.number, part.value[:_MOST_LISTED_ROOTS])
            found += [Expression.of("-", *part.operands, value) for value in listed]
    return found
