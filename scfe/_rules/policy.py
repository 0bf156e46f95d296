"""`policy`: conditions that are part of the decision, and so bind whether or not a row changes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import product
from typing import Any

from scfe._rules.expression import Expression
from scfe._rules.formula import Formula
from scfe._rules.relations import Relations
from scfe._rules.rule import Derived, Rule
from scfe._typing import Bools

# A policy on more numbers than this is stated only where all moves fall short, or all overshoot.
_MOST_PERTURBED = 4


def read_policy(given: Any) -> dict[str, str]:
    """Each formula under its name. One without a name goes by its own text."""
    if given is None or isinstance(given, str):
        given = [] if given is None else [given]
    if not isinstance(given, Iterable):
        raise TypeError(f"policy must be a list or a dict of formulas, not {given!r}.")
    pairs = given.items() if isinstance(given, Mapping) else [(text, text) for text in given]
    for name, text in pairs:
        if not isinstance(text, str):
            raise TypeError(f"Each of policy must be a formula in a string, not {text!r}.")
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f"Each name in policy must be text, not {name!r}.")
    return dict(pairs)


def policy_names(policy: Mapping[str, str]) -> list[Hashable]:
    """The names of the columns that it reads, which must therefore be features."""
    return [name for text in policy.values() for name in Formula(text, "policy").names()]


def perturbed_policy(
    relations: Relations, tolerance: float, is_perturbable: Bools, is_whole: Bools
) -> list[Rule]:
    """The policy at each corner of an answer's perturbations, as rules on the answer itself."""
    formulas: dict[int, Expression] = {}
    for derived in relations.derived:
        if isinstance(derived, Derived) and not relations.has_levels(derived.feature):
            formulas[derived.feature] = derived.expression.substituted(formulas)
    rules = []
    for rule in relations.policy:
        condition = rule.expression.substituted(formulas)
        numbers = [at for at in sorted(condition.variables) if is_perturbable[at]]
        corners = [(-tolerance,) * len(numbers), (tolerance,) * len(numbers)]
        if len(numbers) <= _MOST_PERTURBED:
            corners = list(product((-tolerance, tolerance), repeat=len(numbers)))
        for corner in corners if numbers else ():
            pairs = zip(numbers, corner, strict=True)
            cells = {at: _perturbed(at, share, bool(is_whole[at])) for at, share in pairs}
            rules.append(Rule(rule.text, condition.substituted(cells)))
    return rules


def _perturbed(feature: int, share: float, is_whole: bool) -> Expression:
    """As `perturbed_ends`, for one cell."""
    new, old = Expression("new", (), feature, is_whole), Expression("old", (), feature, is_whole)
    move = Expression.of("-", new, old)
    if not is_whole:
        return Expression.of("+", old, Expression.of("*", Expression.number(1 + share), move))
    error = Expression.of("*", Expression.number(share * (1 + 1e-12)), move)
    return Expression.of("+", new, Expression("trunc", (error,), whole=True))
