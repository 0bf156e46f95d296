"""Hold a PyTorch module in eval mode while it is called, and then put its modes back."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from scfe._libraries import is_instance, loaded_class


class _Hold(NamedTuple):
    """Running calls whose modules overlap.

    `train` recurses, so no part may be restored until the last of these calls has ended.
    """

    calls: set[object]
    modes: dict[int, tuple[Any, bool]]  # by id, each submodule and its mode before the first call


_FORWARDED = {"mode", "args", "kwargs"}  # what an override passes on to torch's own method

_lock = threading.RLock()
_holds: list[_Hold] = []


def evaluating(model: Any) -> AbstractContextManager[None]:
    """Eval mode for a module, or for the module of a bound method. Nothing for other models."""
    module = model.__self__ if inspect.ismethod(model) else model
    return _held(module) if is_instance(module, "torch.nn", "Module") else nullcontext()


@contextmanager
def _held(module: Any) -> Iterator[None]:
    call = object()
    try:
        with _lock:
            _enter(module, call)
        yield
    finally:
        with _lock:
            _leave(call)


def _enter(module: Any, call: object) -> None:
    hold = _Hold({call}, {id(part): (part, part.training) for part in module.modules()})
    new = set(hold.modes)
    for other in [other for other in _holds if not new.isdisjoint(other.modes)]:
        _holds.remove(other)
        hold.calls.update(other.calls)
        hold.modes.update(other.modes)
        new -= other.modes.keys()
    _holds.append(hold)
    if any(hold.modes[key][1] for key in new):
        _set_mode(module, training=False)


def _leave(call: object) -> None:
    for hold in [hold for hold in _holds if call in hold.calls]:
        hold.calls.remove(call)
        if hold.calls:
            return
        _holds.remove(hold)
        if all(part.training == mode for part, mode in hold.modes.values()):
            return
        # A parent goes before its children, since it sets their modes too.
        for part, mode in sorted(hold.modes.values(), key=lambda pair: -_size(pair[0])):
            if part.training != mode:
                _set_mode(part, training=mode)


def _size(module: Any) -> int:
    return sum(1 for _ in module.modules())


def _set_mode(module: Any, *, training: bool) -> None:
    if all(map(_train_sets_mode, module.modules())):
        with suppress(NotImplementedError):  # as an exported program raises
            (module.train if training else module.eval)()
            return
    for part in module.modules():
        part.training = training


def _train_sets_mode(module: Any) -> bool:
    """False if the user has given the name `train` or `eval` to a loop over data."""
    base, own = loaded_class("torch.nn.Module"), type(module)
    if own.eval is not base.eval and set(inspect.signature(module.eval).parameters) - _FORWARDED:
        return False
    if own.train is base.train:
        return True
    parameters = list(inspect.signature(module.train).parameters.values())
    return any(first.default is True or first.name in _FORWARDED for first in parameters[:1])
