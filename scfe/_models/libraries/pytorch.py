"""PyTorch: a module as it is called, and through autograd. pytorch_trace.py reads its layers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._libraries import is_instance, optional_module
from scfe._models import NotCompilable
from scfe._models.eval_mode import evaluating
from scfe._models.frameworks import NetworkAdapter, NetworkCall, Pullback, WrongInputs
from scfe._models.head import Perceptron
from scfe._models.libraries.pytorch_trace import Tracer, argument, as_array, intercepting
from scfe._models.oracle import Oracle
from scfe._models.outputs import as_columns
from scfe._models.stack import Stack
from scfe._tables import as_table
from scfe._typing import Floats

_LOOK_UPS = ("embedding", "embedding_bag")
_LINKS = ("softmax", "sigmoid")


class ModuleCall(NetworkCall):
    """A module's inputs are a row's cells, and then the vectors that it embeds them as."""

    name = "module"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._takes_indices = False
        # By its place among a pass's look-ups: the shape and the inputs of each that reads the row.
        self._vectors: dict[int, tuple[tuple[int, ...], slice]] = {}

    def try_rows(self, rows: Floats) -> None:
        try:
            self.run(rows)
        except RuntimeError as error:
            # An embedding refuses floats, so whole numbers get a second try as integers.
            self._takes_indices = bool((rows == np.round(rows)).all())
            try:
                self.run(rows)
            except (RuntimeError, IndexError):
                raise WrongInputs(
                    f"The module cannot take rows of shape {self.shape}. Pass X in the shape that "
                    f"it was trained on. It said: {error}"
                ) from error
        except TypeError as error:
            if "required positional argument" not in str(error):
                raise
            raise WrongInputs(
                f"The module's {error}. Pass a module that takes one tensor and hands its columns "
                "on, such as `self.inner(x[:, :4], x[:, 4:].long())`."
            ) from error

    def has_embedding(self) -> bool:
        parts = self.model.modules()
        return any(is_instance(part, "torch.nn", "Embedding", "EmbeddingBag") for part in parts)

    def forward(self, rows: Floats) -> NDArray[Any]:
        torch = optional_module("torch", "torch")
        with evaluating(self.model), torch.no_grad():
            output = self.model(self._cells(self.tensor(rows)))
        columns = as_columns(output, len(rows))
        is_integer = torch.is_tensor(output) and not output.is_floating_point()
        return columns.astype(np.int64) if is_integer else columns

    def open(self, rows: Floats) -> None:
        if not self.has_embedding():
            return
        rows, n = next(self.batches(rows))
        start = rows.shape[1]
        for place, found in enumerate(self._results(rows, _LOOK_UPS)):
            vectors = as_array(found)
            # Others, such as those of positions, are the same for every row.
            if len(vectors) == n and (vectors != vectors[0]).any():
                self._vectors[place] = vectors.shape[1:], slice(start, start + vectors[0].size)
                start += vectors[0].size
        self.step = _WithVectors(self) if self._vectors else None

    def with_vectors(self, rows: Floats) -> Floats:
        parts = []
        for batch, n in self.batches(rows):
            found = self._results(batch, _LOOK_UPS)
            vectors = (as_array(found[place]).reshape(n, -1) for place in self._vectors)
            parts.append(np.hstack([batch, *vectors]))
        return np.concatenate(parts)

    def final_link(self, rows: Floats) -> bool:
        rows, _ = next(self.batches(rows))
        outputs, found = self.forward(rows), self._results(rows, _LINKS)
        return bool(found) and np.array_equal(as_array(found[-1]).ravel(), outputs.ravel())

    def read_stack(self, rows: Floats) -> Stack:
        torch, rows = optional_module("torch", "torch"), next(self.batches(rows))[0]
        if any(isinstance(part, torch.jit.ScriptModule) for part in self.model.modules()):
            raise NotCompilable("TorchScript does not show the functions that it calls")
        spans = {place: span for place, (_, span) in self._vectors.items()}
        # In inference mode, a tensor would not show that it has been overwritten.
        with evaluating(self.model), torch.inference_mode(False), torch.no_grad():
            cells = self._cells(self.tensor(rows))
            tracer = Tracer(cells, spans)
            with intercepting(tracer):
                output = self.model(cells)
        return tracer.stack_of(output)

    def scores(self, inputs: Floats, skips_link: bool) -> Floats:
        with optional_module("torch", "torch").no_grad():
            return as_array(self._pass(self.tensor(inputs), skips_link))

    def differentiate(self, inputs: Floats, skips_link: bool) -> tuple[Floats, Pullback]:
        return by_autograd(lambda: self.tensor(inputs), lambda x: self._pass(x, skips_link))

    def _pass(self, inputs: Any, skips_link: bool) -> Any:
        """The module's outputs, with the vectors that it looks up taken from `inputs`."""
        places, before_link = count(), []

        def substitute(name: str, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
            if name in _LINKS:
                before_link.append(argument(args, kwargs, 0, "input").clone())
            elif name in _LOOK_UPS and (place := next(places)) in self._vectors:
                shape, span = self._vectors[place]
                return inputs[:, span].reshape(-1, *shape).clone()
            return run()

        with (
            evaluating(self.model),
            intercepting(substitute if skips_link or self._vectors else None),
        ):
            output = self.model(self._cells(inputs))
        return (before_link[-1] if skips_link else output).reshape(len(inputs), -1)

    def _results(self, rows: Floats, names: tuple[str, ...]) -> list[Any]:
        """Of each call of these functions in one pass."""
        torch, found = optional_module("torch", "torch"), []

        def record(name: str, run: Callable[[], Any], *_: Any) -> Any:
            result = run()
            if name in names:
                found.append(result.clone())
            return result

        with evaluating(self.model), torch.no_grad(), intercepting(record):
            self.model(self._cells(self.tensor(rows)))
        return found

    def tensor(self, inputs: Floats) -> Any:
        """A copy on the module's device, and in its dtype."""
        torch = optional_module("torch", "torch")
        tensors = chain(self.model.parameters(), self.model.buffers())
        like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
        return torch.from_numpy(np.array(inputs, order="C")).to(dtype=like.dtype).to(like.device)

    def _cells(self, inputs: Any) -> Any:
        """What the module is given. The clone lets a first layer work in place."""
        cells = inputs[:, : int(np.prod(self.shape))].reshape(-1, *self.shape)
        return cells.round().long() if self._takes_indices else cells.clone()


def by_autograd(
    make_inputs: Callable[[], Any], run: Callable[[Any], Any]
) -> tuple[Floats, Pullback]:
    """`NetworkCall.differentiate`, whatever mode of torch's the caller is in."""
    torch = optional_module("torch", "torch")
    with torch.inference_mode(False), torch.enable_grad():
        inputs = make_inputs().requires_grad_()
        outputs = run(inputs)

    def pullback(slopes: Floats) -> Floats:
        with torch.inference_mode(False):
            # Unlike `backward`, this leaves the parameters' own gradients alone.
            given = torch.from_numpy(slopes).to(outputs).reshape(outputs.shape)
            return as_array(torch.autograd.grad(outputs, inputs, given)[0]).reshape(len(slopes), -1)

    return as_array(outputs).reshape(len(inputs), -1), pullback


@dataclass(frozen=True)
class _WithVectors:
    call: ModuleCall

    def transform(self, data: Any) -> Floats:
        return self.call.with_vectors(as_table(data).to_floats())


class PyTorchAdapter(NetworkAdapter):
    call = ModuleCall

    def owns(self, model: Any) -> bool:
        return is_instance(model, "torch.nn", "Module") and not hasattr(model, "margin_and_grad")

    def oracle(self, model: Any, output: str) -> Oracle:
        if any(map(optional_module("torch", "torch").nn.parameter.is_lazy, model.parameters())):
            raise ValueError("The module is not fitted: a lazy layer is empty. Train it first.")
        return super().oracle(model, output)

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        if hasattr(estimator[0].model, "predict") and not isinstance(oracle.call, ModuleCall):
            raise NotCompilable("a Pipeline calls the module's own predict")
        return super().read_network(estimator, oracle)
