"""Read a PyTorch module as a `Stack`, by watching the functions that one pass of it calls.

So it does not matter which class holds the layers. Any function that is not known here, on a tensor
that depends on the row, ends the trace. That includes reading a value to branch on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from scfe._libraries import optional_module
from scfe._models import NotCompilable
from scfe._models.stack import Stack, combined, not_plain
from scfe._typing import Floats

# Gets a function's name, a way to run it, and its arguments. It returns the result.
Handler = Callable[[str, Callable[[], Any], tuple[Any, ...], dict[str, Any]], Any]

_FACTS = {"shape", "size", "dim", "ndim", "len", "numel", "dtype", "device", "is_floating_point"}
_FACTS |= {"requires_grad", "grad_fn", "is_leaf", "is_cuda", "is_nested"}
_MOVES = {"getitem", "view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "cat"}
_MOVES |= {"concat", "concatenate", "hstack", "stack", "permute", "transpose", "narrow", "select"}
_MOVES |= {"index_select", "split", "chunk", "unbind", "contiguous", "clone"}
_CASTS = {"to", "type", "type_as", "float", "double", "long", "int", "round"}
_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic"}
_SYNONYMS = {"iadd": "add", "radd": "add", "isub": "sub", "imul": "mul", "rmul": "mul"}
_SYNONYMS |= dict.fromkeys(["truediv", "itruediv", "idiv", "true_divide"], "div") | {"mm": "matmul"}


def intercepting(handler: Handler | None) -> AbstractContextManager[Any]:
    """Send torch's functions to `handler`, on this thread alone. Hooks would reach every thread."""
    return nullcontext() if handler is None else _mode_class()(handler)


@cache
def _mode_class() -> Any:
    base = optional_module("torch", "torch").overrides.TorchFunctionMode

    class Mode(base):  # type: ignore[misc, valid-type]
        def __init__(self, handler: Handler) -> None:
            super().__init__()
            self.handler = handler

        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs, name = kwargs or {}, getattr(function, "__name__", "")
            name = (function.__self__.__name__ if name == "__get__" else name).strip("_")
            run = lambda *other: function(*(other or args), **kwargs)  # noqa: E731
            return self.handler(_SYNONYMS.get(name, name), run, args, kwargs)

    return Mode


def argument(args: Any, kwargs: Any, place: int, name: str, default: Any = None) -> Any:
    return args[place] if place < len(args) else kwargs.get(name, default)


def as_array(tensor: Any) -> Floats:
    return np.array(tensor.detach().cpu().double().numpy())


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    elif optional_module("torch", "torch").is_tensor(value):
        yield value


def _replaced(value: Any, tensors: Mapping[int, Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([_replaced(item, tensors) for item in value])
    return tensors.get(id(value), value)


class Tracer:
    """A `Handler`. `spans` has the inputs that stand for the result of each look-up of codes."""

    def __init__(self, cells: Any, spans: Mapping[int, slice]) -> None:
        self._spans, self._n_rows, self._places = spans, len(cells), count()
        n_cells = cells[0].numel()
        self._inputs = Stack.start(max([n_cells, *(span.stop for span in spans.values())]))
        # By id: each tensor that depends on the row, and what it holds. None stands for codes, or
        # for memory that has been overwritten, which no layer may read.
        self._known: dict[int, tuple[Any, Stack | None]] = {}
        self._note(
            cells, self._inputs.cells(np.arange(n_cells)) if cells.is_floating_point() else None
        )
        self._fault: NotCompilable | None = None

    def stack_of(self, output: Any) -> Stack:
        if self._fault is not None:
            raise self._fault
        return self._stack(output)

    def __call__(self, name: str, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        read = [each for each in _tensors([args, *kwargs.values()]) if id(each) in self._known]
        versions = [each._version for each in read]
        result = run()
        span = self._spans.get(next(self._places)) if name.startswith("embedding") else None
        try:
            if span is not None:
                self._note(result, self._inputs.cells(np.arange(span.start, span.stop)))
            elif read and name not in _FACTS and self._fault is None:
                stacks = self._results(name, run, args, kwargs, read, result)
                for each, version in zip(read, versions, strict=True):
                    if each._version != version:
                        self._forget_views(each)
                for tensor, stack in zip(_tensors(result), stacks, strict=True):
                    self._note(tensor, stack)
        except NotCompilable as fault:  # the module's own code might catch it
            self._fault = fault
        return result

    def _results(
        self,
        name: str,
        run: Callable[..., Any],
        args: Any,
        kwargs: Any,
        read: list[Any],
        result: Any,
    ) -> list[Stack | None]:
        outputs = list(_tensors(result))
        are_codes = [not each.is_floating_point() for each in outputs]
        if outputs and all(are_codes) and name in _MOVES | _CASTS | {"add"}:
            return [None] * len(outputs)
        if not outputs or any(are_codes) or "out" in kwargs:
            raise not_plain(name)
        if name in _MOVES:
            return list(self._moved(run, args, read))
        return [self._operation(name, args, kwargs, read, result)]

    def _moved(self, run: Callable[..., Any], args: Any, read: list[Any]) -> Iterator[Stack]:
        """Where a function only moves cells, running it on their numbers shows where to."""
        torch, whole = optional_module("torch", "torch"), Stack.joined(list(map(self._stack, read)))
        # They are far from 0, so that no constant that is joined to them can pass for one.
        numbers = -1e15 + torch.arange(
            self._n_rows * whole.width, dtype=torch.float64, device=read[0].device
        )
        parts = numbers.reshape(self._n_rows, -1).split([each[0].numel() for each in read], dim=1)
        stand_ins = {
            id(each): part.reshape(each.shape).contiguous()
            for each, part in zip(read, parts, strict=True)
        }
        for moved in _tensors(run(*_replaced(args, stand_ins))):
            is_by_row = moved.ndim > 0 and len(moved) == self._n_rows
            places = (as_array(moved) + 1e15).reshape(self._n_rows, -1) if is_by_row else None
            if places is not None:
                places -= whole.width * np.arange(self._n_rows)[:, None]
            if (
                places is None
                or (places != places[0]).any()
                or ((places < 0) | (places >= whole.width)).any()
            ):
                raise NotCompilable("it moves cells between rows, or joins constants to them")
            yield whole.cells(places[0].astype(np.intp))

    def _operation(self, name: str, args: Any, kwargs: Any, read: list[Any], result: Any) -> Stack:
        def given(place: int, key: str, default: Any = None) -> Any:
            return argument(args, kwargs, place, key, default)

        if name in ("add", "sub", "rsub", "mul", "div") and len(args) == 2 and not kwargs:
            return self._arithmetic(name, args[0], args[1], result.shape)
        cells = given(0, "input")
        is_flat = len(read) == 1 and read[0] is cells and cells.ndim == 2
        if len(read) != 1 or read[0] is not cells:
            raise not_plain(name)
        stack = self._stack(cells)
        if name in _ACTIVATIONS:
            return stack.activated(_ACTIVATIONS[name])
        if name == "leaky_relu":
            return stack.activated("relu", given(1, "negative_slope", 0.01))
        if name in ("softmax", "log_softmax") and is_flat and given(1, "dim") in (1, -1, None):
            return stack.activated(name)
        if name == "linear" and is_flat:
            bias = given(2, "bias")
            product = stack.times(as_array(given(1, "weight")).T)
            return product if bias is None else product.scaled(1.0, as_array(bias))
        if name == "matmul" and is_flat and given(1, "other").ndim <= 2:
            return stack.times(as_array(given(1, "other")))
        if name == "batch_norm" and is_flat and kwargs.get("training") is False:
            gain, shift = (kwargs.get(key) for key in ("weight", "bias"))
            return stack.normalised(
                as_array(args[1]),
                as_array(args[2]) + kwargs["eps"],
                1.0 if gain is None else as_array(gain),
                0.0 if shift is None else as_array(shift),
            )
        if name == "neg":
            return stack.scaled(-1.0)
        is_idle = name in ("dropout", "alpha_dropout") and kwargs.get("training") is False
        if is_idle or (
            name in _CASTS - {"round"} and result.element_size() >= min(cells.element_size(), 4)
        ):
            return stack
        raise not_plain(name)

    def _arithmetic(self, name: str, left: Any, right: Any, shape: Any) -> Stack:
        if name == "rsub":
            name, left, right = "sub", right, left
        if any(id(each) in self._known and each.shape != shape for each in (left, right)):
            raise NotCompilable("it broadcasts a row's cells to another shape")

        def side(value: Any) -> Stack | Floats:
            if id(value) in self._known:
                return self._stack(value)
            constants = np.broadcast_to(
                as_array(value) if hasattr(value, "detach") else value, shape
            )
            if (constants != constants[0]).any():
                raise NotCompilable("scfe cannot follow its steps")
            return np.asarray(constants[0], dtype=np.float64)

        return combined(name, side(left), side(right))

    def _stack(self, tensor: Any) -> Stack:
        stack = self._known.get(id(tensor), (None, None))[1]
        if stack is None:
            raise NotCompilable("scfe cannot follow its steps")
        return stack

    def _note(self, tensor: Any, stack: Stack | None) -> None:
        self._known[id(tensor)] = tensor, stack  # holding it keeps its id its own

    def _forget_views(self, written: Any) -> None:
        memory = written.untyped_storage().data_ptr()
        for tensor, _ in list(self._known.values()):
            if tensor.untyped_storage().data_ptr() == memory:
                self._note(tensor, None)
