"""The formula language: from text to an `Expression`, or to an error that points at the fault.

Python's `ast` parses the text. Only the forms listed here are taken from it, and nothing is run.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any, NamedTuple, NoReturn

from scfe._features.feature import Feature, Kind
from scfe._features.space import FeatureSpace
from scfe._limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH
from scfe._rules.expression import Expression
from scfe._tables.names import suggestion

# Quoted text is matched too, so that a backtick inside it starts no name.
_QUOTED = re.compile(r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*"|`[^`]*`""")
_POSITION = re.compile(r"x(0|[1-9][0-9]{0,8})")
_SHOWN = 60  # characters on each side of a fault

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_INSTEAD = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "**"}
_CELLS = ("old", "change", "changed", "missing")
_FUNCTIONS = ("abs", "min", "max", "log", "exp", "round", *_CELLS)
_MOST_DIGITS = 15
_MOST_OPERATIONS = 2 * MAX_FORMULA_LENGTH


class _Levels(NamedTuple):
    """The cell of a feature with levels. It is no number until it is used as one."""

    codes: Expression
    feature: Feature


class Formula:
    """One formula of the option that `option` names, such as "rules"."""

    def __init__(self, text: str, option: str) -> None:
        self.option = option
        self.text = re.sub(r"[\r\n\t\f\v]", " ", text).strip()
        if len(self.text) > MAX_FORMULA_LENGTH:
            fault = f"{len(self.text):,} characters is over scfe's limit of {MAX_FORMULA_LENGTH:,}"
            self.fail(None, f"{fault}. Split it into several.")
        # A name in backticks becomes a plain one of the same length, so that positions hold.
        self._source = _QUOTED.sub(lambda m: "_" * len(m[0]) if m[0][0] == "`" else m[0], self.text)
        self._statement = self._parse()

    def _parse(self) -> ast.stmt:
        too_deep = f"It nests over {MAX_FORMULA_DEPTH} deep, which is scfe's limit. Split it."
        bare = _QUOTED.sub(lambda m: " " * len(m[0]), self._source)
        if "#" in bare:
            self._fail_at(bare.index("#"), 1, "Put a column's name in backticks if it holds a #.")
        try:
            body = ast.parse(self._source).body
        except (RecursionError, MemoryError):
            self.fail(None, too_deep)
        except (SyntaxError, ValueError) as error:
            if "nested" in str(error):
                self.fail(None, too_deep)
            self._fail_at(
                max((getattr(error, "offset", None) or len(self.text) + 1) - 1, 0),
                1,
                "It cannot be read from here. Compare with ==, and put a column's name in "
                "backticks if it has spaces or signs, or is a word of Python's.",
            )
        if len(body) != 1:
            self.fail(body[1] if body else None, "Give one formula in each string.")
        level: list[ast.AST] = [body[0]]
        for _ in range(MAX_FORMULA_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            self.fail(None, too_deep)
        return body[0]

    def fail(self, node: ast.expr | ast.stmt | None, fault: str) -> NoReturn:
        """Raise an error that quotes the formula, and points at `node` or at all of it."""
        start, end = (0, len(self.text)) if node is None else self._span(node)
        self._fail_at(start, end - start, fault)

    def _fail_at(self, start: int, length: int, fault: str) -> NoReturn:
        first, length = max(start - _SHOWN, 0), min(length, 2 * _SHOWN)
        shown = "".join(c if c.isprintable() else "?" for c in self.text[first:][: 4 * _SHOWN])
        marks = " " * (start - first) + "^" * max(length, 1)
        raise ValueError(f"{self.option}: {fault}\n    {shown}\n    {marks}") from None

    def _span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        encoded = self._source.encode()  # ast counts bytes
        start, end = (len(encoded[:at].decode()) for at in (node.col_offset, node.end_col_offset))
        return start, end

    def name_of(self, node: ast.Name) -> str:
        """As it was typed, since Python would turn the µ of a name into another letter."""
        typed = self.text[slice(*self._span(node))]
        return typed[1:-1] if typed[0] == typed[-1] == "`" else typed

    def names(self) -> list[Hashable]:
        """Every name that may stand for a column, with the position that x3 may stand for."""
        names = list(map(self.name_of, self._columns()))
        return [*names, *(int(name[1:]) for name in names if _POSITION.fullmatch(name))]

    def _columns(self) -> list[ast.Name]:
        nodes = list(ast.walk(self._statement))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return [node for node in nodes if isinstance(node, ast.Name) and node not in called]

    def respelled(self, spell: Callable[[str], str]) -> str:
        """The text, with each column's name as `spell` gives it."""
        text = self.text
        for node in sorted(self._columns(), key=self._span, reverse=True):
            name = spell(self.name_of(node))
            if name != self.name_of(node):
                start, end = self._span(node)
                text = f"{text[:start]}`{name}`{text[end:]}"
        return text

    def rule(self, space: FeatureSpace) -> Expression:
        """The formula as a condition."""
        reader = _Reader(self, space)
        match self._statement:
            case ast.If(test, [ast.Expr(then)], []):
                unless = Expression.of("not", reader.condition(test))
                return self._with_columns(Expression.of("or", unless, reader.condition(then)))
            case ast.Expr(value):
                return self._with_columns(reader.condition(value))
        self.fail(None, "A rule is a condition, such as a <= b or a == b, or else `if A: B`.")

    def value(self, space: FeatureSpace) -> Expression:
        """The formula as a number."""
        if not isinstance(self._statement, ast.Expr):
            self.fail(None, "A derived column's formula is its value alone, such as a + b.")
        return self._with_columns(_Reader(self, space).number(self._statement.value))

    def _with_columns(self, expression: Expression) -> Expression:
        if not expression.features:
            self.fail(None, "It reads no column. A column's name takes no quotes.")
        return expression


class _Reader:
    """Turns each allowed form into an `Expression`, and checks the types of its parts."""

    def __init__(self, formula: Formula, space: FeatureSpace) -> None:
        self._formula, self._space = formula, space

    def _fail(self, node: ast.expr, fault: str) -> NoReturn:
        self._formula.fail(node, fault)

    def condition(self, node: ast.expr) -> Expression:
        term = self._term(node)
        if isinstance(term, Expression) and term.is_condition:
            return term
        is_flag = isinstance(term, _Levels) and _is_flag(term.feature)
        if isinstance(term, Expression) and term.operation in ("old", "new"):
            feature = self._space.features[term.value]
            is_flag = feature.whole and feature.low >= 0 and feature.high <= 1
        if not is_flag:
            self._fail(node, "This must be a condition. Compare it with something.")
        return Expression.of("==", self._as_number(node, term), Expression.number(1))

    def number(self, node: ast.expr) -> Expression:
        return self._as_number(node, self._term(node))

    def _as_number(self, node: ast.expr, term: Expression | _Levels | str) -> Expression:
        if isinstance(term, str):
            self._fail(node, "Text is no number. A column's name takes backticks, not quotes.")
        if isinstance(term, Expression):
            return Expression.of("count", term) if term.is_condition else term
        name, levels = term.feature.name, term.feature.levels
        if term.feature.kind is Kind.CATEGORY and not _is_flag(term.feature):
            self._fail(
                node,
                f"{name!r} is a category, which has no arithmetic and no order. "
                "Use ==, !=, in or changed(), or list its levels in the explainer's `ordinal`.",
            )
        if not all(isinstance(level, Real) for level in levels):
            self._fail(
                node,
                f"The levels of {name!r} are not numbers, so it has no arithmetic. "
                "Compare it with a level, or count levels with change().",
            )
        numbers = tuple(map(float, levels))
        return Expression("lookup", (term.codes,), numbers, all(n.is_integer() for n in numbers))

    def _term(self, node: ast.expr) -> Expression | _Levels | str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Constant(int(value) | float(value)):
                if not abs(value) < 1e300:
                    self._fail(node, "This number is too large.")
                return Expression.number(value)
            case ast.Name():
                return self._cell(node, "new")
            case ast.Call():
                return self._call(node)
            case ast.UnaryOp(ast.Not(), operand):
                return Expression.of("not", self.condition(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.number(operand)
            case ast.UnaryOp(ast.USub(), operand):
                inner = self.number(operand)
                is_plain = inner.constant is not None
                return Expression.number(-inner.value) if is_plain else Expression.of("neg", inner)
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return Expression.of(_ARITHMETIC[type(sign)], self.number(left), self.number(right))
            case ast.BinOp(_, sign, _) if type(sign) in _INSTEAD:
                self._fail(node, f"Write `{_INSTEAD[type(sign)]}` for this operator.")
            case ast.BoolOp(joint, parts):
                word = "and" if isinstance(joint, ast.And) else "or"
                return Expression.of(word, *map(self.condition, parts))
            case ast.Compare(left, signs, rest):
                links = list(map(self._comparison, [left, *rest], signs, rest))
                test = links[0] if len(links) == 1 else Expression.of("and", *links)
                # Comparisons within comparisons can double the work at each level.
                if test.size > _MOST_OPERATIONS or test.depth > MAX_FORMULA_DEPTH:
                    self._fail(node, "Its comparisons nest past scfe's limit. Split it.")
                return test
        self._fail(
            node,
            "A formula cannot hold this. It takes columns, numbers, + - * / **, comparisons, in, "
            f"and, or, not, and {', '.join(_FUNCTIONS)}. Put an unusual name in backticks.",
        )

    def _cell(self, node: ast.expr, when: str) -> Expression | _Levels:
        if not isinstance(node, ast.Name):
            self._fail(node, "This must be the name of one column.")
        name: Hashable = self._formula.name_of(node)
        if _POSITION.fullmatch(str(name)) and name not in (self._space.names or ()):
            is_unnamed = int(str(name)[1:]) in (self._space.names or range(10**9))
            name = int(str(name)[1:]) if is_unnamed else name
        try:
            at = related_feature(self._space, name, "The formula")
        except ValueError as error:
            hint = " An array's columns are x0, x1, ..." if self._space.names is None else ""
            self._fail(node, f"{error}{hint}")
        feature = self._space.features[at]
        is_number = feature.kind is Kind.NUMBER
        cell = Expression(when, (), at, feature.whole or not is_number)
        return cell if is_number else _Levels(cell, feature)

    def _call(self, node: ast.Call) -> Expression | _Levels:
        name = self._formula.name_of(node.func) if isinstance(node.func, ast.Name) else None
        if name not in _FUNCTIONS:
            self._fail(node.func, f"This is not a function here. {suggestion(name, _FUNCTIONS)}")
        count, arguments = len(node.args), node.args
        if node.keywords:
            self._fail(node, f"{name}() takes no keywords.")
        if name in ("min", "max"):
            if count < 2:
                self._fail(node, f"{name}() takes two values or more.")
            return Expression.of(name, *map(self.number, arguments))
        if name == "round" and count in (1, 2):
            digits = self.number(arguments[1]).constant if count == 2 else 0.0
            if digits is None or not digits.is_integer() or abs(digits) > _MOST_DIGITS:
                self._fail(arguments[1], f"The digits must be a whole number to {_MOST_DIGITS}.")
            return Expression.of(name, self.number(arguments[0]), value=int(digits))
        if count != 1:
            self._fail(node, f"{name}() takes one {'column' if name in _CELLS else 'value'}.")
        if name not in _CELLS:
            return Expression.of(name, self.number(arguments[0]))
        if name == "missing":
            cell = self._cell(arguments[0], "new")
            return Expression.of(name, cell.codes if isinstance(cell, _Levels) else cell)
        if self._formula.option == "policy":
            self._fail(node, "A policy reads a row as it is. A limit on its moves goes in rules.")
        return self._past(name, arguments[0])

    def _past(self, function: str, column: ast.expr) -> Expression | _Levels:
        old, new = self._cell(column, "old"), self._cell(column, "new")
        if function == "old":
            return old
        codes = [cell.codes if isinstance(cell, _Levels) else cell for cell in (new, old)]
        if function == "changed":
            return Expression.of("not", Expression.of("in", Expression.of("-", *codes), value=(0,)))
        if isinstance(new, _Levels) and new.feature.kind is Kind.CATEGORY:
            codes = [self._as_number(column, cell) for cell in (new, old)]
        return Expression.of("-", *codes)

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Expression:
        if isinstance(sign, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set):
                self._fail(right, "`in` takes a list, such as ['cook', 'nurse'].")
            test = self._membership(left, self._term(left), right.elts)
        elif isinstance(sign, ast.Eq | ast.NotEq):
            test = self._equality(left, right)
        elif isinstance(sign, ast.Is | ast.IsNot):
            self._fail(right, "Compare with == or !=, or ask missing(column).")
        else:
            low, high = (left, right) if isinstance(sign, ast.Lt | ast.LtE) else (right, left)
            test = Expression.of(
                "<" if isinstance(sign, ast.Lt | ast.Gt) else "<=", *self._ranks(low, high)
            )
        return Expression.of("not", test) if isinstance(sign, ast.NotIn | ast.NotEq) else test

    def _membership(
        self, node: ast.expr, term: Expression | _Levels | str, items: list[ast.expr]
    ) -> Expression:
        values = [self._constant(item) for item in items]
        if isinstance(term, _Levels):
            codes = tuple(self._code(*pair, term) for pair in zip(items, values, strict=True))
            return Expression.of("in", term.codes, value=codes)
        number = self._as_number(node, term)
        for item, value in zip(items, values, strict=True):
            if isinstance(value, str):
                self._fail(item, "This is text, and what it is compared with is a number.")
            if number.whole and not value.is_integer():
                self._fail(item, "This is a fraction, and what it must equal is a whole number.")
        if number.whole or not values:
            return Expression.of("in", number, value=tuple(values))
        tests = (Expression.of("==", number, Expression.number(value)) for value in values)
        return Expression.of("or", *tests)

    def _constant(self, node: ast.expr) -> Any:
        term = self._term(node)
        value = _literal(term)
        if value is None:
            self._fail(node, "This must be a number, or a level in quotes.")
        return value

    def _code(self, node: ast.expr, level: Any, cell: _Levels) -> float:
        code = self._space.code_of(cell.codes.value, level)
        if code is None:
            shown = int(level) if isinstance(level, float) and level.is_integer() else level
            self._fail(
                node,
                f"{shown!r} is not a level of {cell.feature.name!r} in the training rows. "
                + suggestion(level, cell.feature.levels),
            )
        return code

    def _equality(self, left: ast.expr, right: ast.expr) -> Expression:
        first, second = self._term(left), self._term(right)
        if _literal(first) is not None:
            left, right, first, second = right, left, second, first
        if _literal(second) is not None and (
            not isinstance(first, Expression) or first.whole or isinstance(second, str)
        ):
            return self._membership(left, first, [right])
        if isinstance(first, _Levels) and isinstance(second, _Levels):
            # Each of the second's levels as the first's code. −2 is no code, not even UNSEEN.
            own = (self._space.code_of(first.codes.value, v) for v in second.feature.levels)
            codes = tuple(-2.0 if code is None else code for code in own)
            same = first.feature is second.feature
            other = second.codes if same else Expression("lookup", (second.codes,), codes, True)
            return Expression.of("==", first.codes, other)
        return Expression.of("==", self._as_number(left, first), self._as_number(right, second))

    def _ranks(self, left: ast.expr, right: ast.expr) -> list[Expression]:
        """Both sides of < or <=. An ordinal goes by its rank, against one of its own levels."""
        nodes, terms = (left, right), (self._term(left), self._term(right))
        for side, (cell, other) in enumerate((terms, terms[::-1])):
            if not isinstance(cell, _Levels) or cell.feature.kind is not Kind.ORDINAL:
                continue
            if isinstance(other, _Levels) and other.feature.levels == cell.feature.levels:
                return [cell.codes, other.codes]
            level = _literal(other)
            if isinstance(level, str) or level in cell.feature.levels:
                pair = [cell.codes, Expression.number(self._code(nodes[1 - side], level, cell))]
                return pair[::-1] if side else pair
        return list(map(self._as_number, nodes, terms))


def _literal(term: Expression | _Levels | str) -> float | str | None:
    if isinstance(term, _Levels):
        return None
    return term if isinstance(term, str) else term.constant


def _is_flag(feature: Feature) -> bool:
    """Whether its levels are False and True, or 0 and 1."""
    return all(isinstance(level, Real) and level in (0, 1) for level in feature.levels)


def related_feature(space: FeatureSpace, name: Hashable, option: str) -> int:
    """The position of a feature that a relation names."""
    at = space.find(name, option)
    if at is None:
        raise ValueError(
            f"{option} names {name!r}, which is not a feature. A date or an identifier never is. "
            "A column that the model does not read is one only if the Explainer's own "
            "constraints name it, not those given to explain."
        )
    return at
