"""JAX: a function of one array, read from its jaxpr or differentiated by `jax.vjp`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._features.space import FeatureSpace
from scfe._libraries import comes_from, is_instance
from scfe._memo import Memo
from scfe._models import NotCompilable
from scfe._models.adapter import Opened
from scfe._models.frameworks import NetworkAdapter, NetworkCall, Pullback, output_columns
from scfe._models.libraries.plain import FunctionAdapter, FunctionCall
from scfe._models.oracle import Call, Oracle
from scfe._models.outputs import Outputs, Reading
from scfe._models.stack import Stack, combined, not_plain
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Floats

_N_ROWS = 7  # of a traced batch
_CALLS = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call")


class JaxGradients:
    """`NetworkCall.differentiate` for a function that JAX can trace. Each pass is compiled once."""

    def __init__(self) -> None:
        self._passes = Memo()

    def __call__(self, function: Callable[[Any], Any], rows: Floats) -> tuple[Floats, Pullback]:
        forward, backward = self._passes.get(None, self._compiled, function)

        def pullback(slopes: Floats) -> Floats:
            return np.asarray(backward(rows, slopes), np.float64).reshape(len(rows), -1)

        return np.asarray(forward(rows), np.float64), pullback

    @staticmethod
    def _compiled(function: Callable[[Any], Any]) -> tuple[Any, Any]:
        jax = sys.modules["jax"]

        def forward(rows: Any) -> Any:
            return function(rows).reshape(len(rows), -1)

        def backward(rows: Any, slopes: Any) -> Any:
            outputs, pullback = jax.vjp(forward, rows)
            return pullback(slopes.astype(outputs.dtype))[0]

        return jax.jit(forward), jax.jit(backward)


class JaxCall(NetworkCall):
    name = "JAX function"
    pads = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._gradients = JaxGradients()
        self._dtype: Any = np.float64

    def adopt(self, sample: Table) -> bool:
        self._dtype = sample.native.dtype if isinstance(sample.native, np.ndarray) else np.float64
        return super().adopt(sample)

    def forward(self, rows: Floats) -> NDArray[Any]:
        cast = rows.astype(self._dtype)  # a function that indexes by its cells needs integers
        is_kept = np.array_equal(cast, rows) or np.dtype(self._dtype).kind == "f"
        output = self.model((cast if is_kept else rows.copy()).reshape(-1, *self.shape))
        return output_columns(output, len(rows))

    def differentiate(self, inputs: Floats, skips_link: bool) -> tuple[Floats, Pullback]:
        return self._gradients(self.model, inputs.reshape(-1, *self.shape))

    def scores(self, inputs: Floats, skips_link: bool) -> Floats:
        return self.differentiate(inputs, skips_link)[0]

    def read_stack(self, rows: Floats) -> Stack:
        jax = sys.modules["jax"]
        try:
            traced = jax.make_jaxpr(self.model)(np.zeros((_N_ROWS, *self.shape)))
        except Exception as error:
            raise NotCompilable("JAX cannot trace it") from error
        (output,) = _interpret(traced, [Stack.start(rows.shape[1])])
        if not isinstance(output, Stack):
            raise NotCompilable("its outputs do not depend on the row")
        return output


def _interpret(closed: Any, inputs: Sequence[Any]) -> list[Any]:
    """Run a jaxpr on `Stack`s for what depends on the row, and on arrays for the rest."""
    jaxpr = getattr(closed, "jaxpr", closed)
    given = [*getattr(closed, "consts", ()), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(variable: Any) -> Any:
        return variable.val if hasattr(variable, "val") else values[variable]

    for at, equation in enumerate(jaxpr.eqns):
        name, params = equation.primitive.name, equation.params
        arguments = list(map(read, equation.invars))
        if name == "reduce_max" and isinstance(arguments[0], Stack):
            return [_linked(arguments[0], jaxpr, at)]
        if (
            name in _CALLS
            and params.get("name") == "leaky_relu"
            and isinstance(arguments[0], Stack)
        ):
            results = [
                arguments[0].activated("relu", float(arguments[1]) if arguments[1:] else 0.01)
            ]
        elif name in _CALLS:
            results = _interpret(params.get("jaxpr") or params["call_jaxpr"], arguments)
        elif any(isinstance(each, Stack) for each in arguments):
            results = [_operation(equation, arguments)]
        else:
            found = equation.primitive.bind(*arguments, **params)
            results = found if equation.primitive.multiple_results else [found]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _linked(scores: Stack, jaxpr: Any, first: int) -> Stack:
    """The rest of a jaxpr must be the very steps into which JAX expands one of the two links."""
    jax, source = sys.modules["jax"], jaxpr.eqns[first].invars[0]
    for link in ("softmax", "log_softmax"):
        usual = jax.make_jaxpr(getattr(jax.nn, link))(source.aval).jaxpr
        while len(usual.eqns) == 1:
            usual = usual.eqns[0].params["jaxpr"].jaxpr
        if _steps(jaxpr.eqns[first:], source, jaxpr.outvars) == _steps(
            usual.eqns, usual.invars[0], usual.outvars
        ):
            return scores.activated(link)
    raise not_plain("reduce_max")


def _steps(equations: Sequence[Any], source: Any, outputs: Sequence[Any]) -> list[Any]:
    """Equations as plain data, in which a variable is the number of the step that made it."""
    numbers = {source: -1} | {each.outvars[0]: at for at, each in enumerate(equations)}

    def named(variables: Sequence[Any]) -> list[Any]:
        return [str(each.val) if hasattr(each, "val") else numbers.get(each) for each in variables]

    steps = [(each.primitive.name, named(each.invars), str(each.params)) for each in equations]
    return [*steps, named(outputs)]


def _operation(equation: Any, arguments: list[Any]) -> Stack:
    name, params = equation.primitive.name, equation.params
    before, after = equation.invars[0].aval, equation.outvars[0].aval
    first = arguments[0]
    is_by_row = (
        after.shape[:1] == (_N_ROWS,) and after.dtype.kind == "f" and after.dtype.itemsize >= 4
    )
    if is_by_row and name in ("add", "sub", "mul", "div", "max"):
        shapes = {
            each.aval.shape
            for each, value in zip(equation.invars, arguments, strict=True)
            if isinstance(value, Stack)
        }
        if shapes == {after.shape}:
            return _arithmetic(name, *arguments, shape=after.shape)
    elif is_by_row and isinstance(first, Stack):
        keeps_order = name in ("squeeze", "convert_element_type", "copy", "broadcast_in_dim")
        if (
            keeps_order or (name == "reshape" and not params["dimensions"])
        ) and before.size == after.size:
            return first
        if name in ("tanh", "logistic"):
            return first.activated(name)
        if name == "neg":
            return first.scaled(-1.0)
        if name == "slice" and before.ndim == 2 and not params["strides"]:
            return first.cells(np.arange(params["start_indices"][1], params["limit_indices"][1]))
        is_product = name == "dot_general" and params["dimension_numbers"] == (
            ((1,), (0,)),
            ((), ()),
        )
        if is_product and before.ndim == 2 and not isinstance(arguments[1], Stack):
            return first.times(arguments[1])
    raise not_plain(name)


def _arithmetic(name: str, left: Any, right: Any, *, shape: tuple[int, ...]) -> Stack:
    def constant(value: Any) -> Floats:
        return np.asarray(np.broadcast_to(np.asarray(value, np.float64), shape)[0])

    sides = [each if isinstance(each, Stack) else constant(each) for each in (left, right)]
    if name != "max":
        return combined(name, *sides)
    stack, floor = sides if isinstance(left, Stack) else sides[::-1]
    if not isinstance(stack, Stack) or isinstance(floor, Stack) or floor.any():
        raise not_plain("max")
    return stack.activated("relu")


class _AnyFunctionCall(Call):
    """Whether a function that is not jitted is JAX's shows only in what it returns."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._call: Call = FunctionCall(function)

    def __call__(self, table: Table) -> Outputs:
        return self._call(table)

    def prepare(self, sample: Table, train: Table) -> None:
        if _is_jax(self._function, sample.native):
            self._call = JaxCall(self._function)
            self._call.prepare(sample, train)


def _is_jax(function: Any, rows: Any) -> bool:
    if comes_from(function, "jaxlib") or comes_from(function, "jax"):
        return True
    try:
        return isinstance(rows, np.ndarray) and is_instance(
            FunctionCall(function)(as_table(rows)).main, "jax", "Array"
        )
    except Exception:  # the oracle meets the same error, and names the row
        return False


class JaxAdapter(NetworkAdapter):
    call = JaxCall

    def owns(self, model: Any) -> bool:
        return "jax" in sys.modules and FunctionAdapter().owns(model)

    def oracle(self, model: Any, output: str) -> Oracle:
        return Oracle(_AnyFunctionCall(model), Reading(output))

    def opened(self, estimator: Any, sample: Callable[[], Any], space: FeatureSpace) -> Opened:
        if not _is_jax(estimator, sample()):
            return FunctionAdapter().opened(estimator, sample, space)
        return super().opened(estimator, sample, space)
