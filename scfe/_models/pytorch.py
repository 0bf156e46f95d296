"""PyTorch modules: as judges, and as sources of gradients."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from scfe._goal import Goal
from scfe._libraries import optional_module
from scfe._models.head import Head, finite
from scfe._models.output_oracle import OutputOracle, as_columns
from scfe._models.torch_stack import final_link, is_plain_sequence
from scfe._tables.table import Table
from scfe._typing import Floats

_BATCH_CELLS = 128 * 784  # on a CPU, larger batches of images are no quicker
_BATCH_ROWS = 2048

_lock = threading.Lock()
_borrowers: dict[int, int] = {}  # by id, for each submodule that is owed its training mode back


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Hold a module in eval mode. The last thread to leave puts each submodule's mode back."""
    with _lock:
        borrowed = [part for part in module.modules() if part.training or id(part) in _borrowers]
        for part in borrowed:
            _borrowers[id(part)] = _borrowers.get(id(part), 0) + 1
            part.training = False
    try:
        yield
    finally:
        with _lock:
            for part in borrowed:
                _borrowers[id(part)] -= 1
                if not _borrowers[id(part)]:
                    del _borrowers[id(part)]
                    part.training = True


def _batches(module: Any, inputs: Floats, shape: tuple[int, ...]) -> Iterator[Any]:
    """Copies of the rows, a few at a time, on the module's device and in its dtype."""
    torch = optional_module("torch", "torch")
    tensors = chain(module.parameters(), module.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    size = max(1, min(_BATCH_ROWS, _BATCH_CELLS // inputs.shape[1]))
    for start in range(0, len(inputs), size):
        rows = np.array(inputs[start : start + size], order="C").reshape(-1, *shape)
        yield torch.from_numpy(rows).to(dtype=like.dtype).to(like.device)


class ModuleOracle(OutputOracle):
    """A module, which returns logits unless the user or its last layer says otherwise."""

    def __init__(self, model: Any, output: str) -> None:
        if any(map(optional_module("torch", "torch").nn.parameter.is_lazy, model.parameters())):
            raise ValueError("The module is not fitted: a lazy layer is empty. Train it first.")
        self._guessed = output == "auto"
        if self._guessed:
            output = "probabilities" if final_link(model) else "logits"
        super().__init__(model, output)
        self.shape: tuple[int, ...] = ()
        self.takes_indices = False

    def _learn(self, sample: Table) -> None:
        self.shape = sample.row_shape
        try:
            inputs = sample.to_floats()
        except (TypeError, ValueError) as error:
            raise TypeError(
                "A PyTorch module takes only numbers, and X holds something else. Pass a "
                "function that encodes the table and calls the module."
            ) from error
        try:
            super()._learn(sample)
        except RuntimeError as error:
            self._learn_with_indices(sample, inputs, error)
        if self._guessed and self.output == "logits":
            self._warn_of_probabilities(self._call(sample))

    def _learn_with_indices(self, sample: Table, inputs: Floats, error: Exception) -> None:
        """An embedding refuses floats, so whole numbers get a second try as integers."""
        self.takes_indices = bool((inputs == np.round(inputs)).all())
        try:
            super()._learn(sample)
        except (RuntimeError, IndexError):
            raise ValueError(
                f"The module cannot take rows of shape {self.shape}. Pass X in the shape that it "
                f"was trained on. It said: {error}"
            ) from error

    def _warn_of_probabilities(self, outputs: Floats) -> None:
        adds_up = outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=1e-3)
        if adds_up and ((outputs >= 0) & (outputs <= 1)).all():
            warnings.warn(
                "The module's outputs look like probabilities, but are read as logits. "
                "Pass model_output='probabilities', or model_output='logits' if they are.",
                stacklevel=2,
            )

    def _call(self, table: Table) -> Floats:
        parts = []
        with _evaluating(self.model), optional_module("torch", "torch").no_grad():
            for batch in _batches(self.model, table.to_floats(), self.shape):
                output = self.model(batch.long() if self.takes_indices else batch)
                parts.append(as_columns(output, len(batch)))
        return np.concatenate(parts)


@dataclass(frozen=True)
class Autograd:
    """A module's margin and its gradient."""

    module: Any
    shape: tuple[int, ...]
    head: Head
    takes_log: bool = False  # whether the module gives probabilities, and not the head's scores

    @classmethod
    def of(cls, oracle: ModuleOracle, spread: float) -> Autograd:
        module, width = oracle.model, oracle.n_outputs
        if oracle.output == "value":
            return cls(module, oracle.shape, Head(1, "identity", spread=spread))
        link = final_link(module) if oracle.output == "probabilities" else None
        if (
            link
            and is_plain_sequence(module)
            and len(module) > 1
            and not list(module[-1].children())
        ):
            # Behind the last layer, gradients live on where probabilities round to 0 or 1.
            return cls(module[:-1], oracle.shape, Head(width, link))
        if oracle.output == "logits":
            return cls(module, oracle.shape, Head(width, "softmax" if width > 1 else "logistic"))
        return cls(module, oracle.shape, Head(width, "exp" if width > 1 else "logistic"), True)

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        torch = optional_module("torch", "torch")
        layer, soft = self.head.shortfalls(goal)
        margins, gradients = np.empty(len(inputs)), np.empty(inputs.shape)
        done = 0
        with _evaluating(self.module), torch.inference_mode(False), torch.enable_grad():
            weights, biases = torch.tensor(layer.weights), torch.tensor(layer.biases)
            for batch in _batches(self.module, inputs, self.shape):
                shortfalls = self._scores(batch.requires_grad_()) @ weights + biases
                margin = -(shortfalls.logsumexp(1) if soft else shortfalls.max(1).values)
                # Unlike `backward`, this leaves the parameters' own gradients alone.
                (gradient,) = torch.autograd.grad(margin.sum(), batch)
                rows = slice(done, done + len(batch))
                margins[rows] = margin.detach().numpy()
                gradients[rows] = gradient.cpu().double().reshape(len(batch), -1).numpy()
                done += len(batch)
        return finite(margins, gradients)

    def _scores(self, batch: Any) -> Any:
        # The clone lets a first layer work in place.
        output = self.module(batch.clone()).reshape(len(batch), -1).cpu().double()
        if not self.takes_log:
            return output
        tiny = float(np.finfo(np.float32).tiny)
        scores = output.clamp(min=tiny).log()
        return scores if self.head.n_scores > 1 else scores - (1 - output).clamp(min=tiny).log()
