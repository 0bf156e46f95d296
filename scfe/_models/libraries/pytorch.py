"""PyTorch: a module as an oracle, as layers that the kernels can run, or through autograd."""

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
from scfe._libraries import is_instance, optional_module
from scfe._limits import MAX_WEIGHTS
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, GradientRequest, MarginAndGrad
from scfe._models.base_oracle import Oracle, OutputOracle, as_columns
from scfe._models.head import Head, Layer, Perceptron, finite
from scfe._rows import slices
from scfe._tables.table import Table
from scfe._typing import Floats

_ACTIVATIONS = {"ReLU": "relu", "LeakyReLU": "relu", "Tanh": "tanh", "Sigmoid": "logistic"}
_NO_OPS = ("Identity", "Dropout", "AlphaDropout")  # in eval mode
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_SUM_TOLERANCE = 1e-3  # outputs that add up to 1 within this look like probabilities
_BATCH_CELLS = 128 * 784  # on a CPU, larger batches of images are no quicker
_BATCH_ROWS = 2048

_lock = threading.Lock()
# By the id of each submodule that was in training mode, how many calls now hold it in eval mode.
_eval_counts: dict[int, int] = {}


class PyTorchAdapter(Adapter):
    def owns(self, model: Any) -> bool:
        return is_instance(model, "torch.nn", "Module") and not hasattr(model, "margin_and_grad")

    def oracle(self, model: Any, output: str) -> Oracle:
        return ModuleOracle(model, output)

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        if not isinstance(oracle, ModuleOracle):  # a Pipeline calls the module's own `predict`
            return super().read_network(estimator, oracle)
        if oracle.takes_indices:
            raise NotCompilable("it takes integer indices, which have no gradient")
        stack = _read_stack(estimator, oracle.shape, oracle.output)
        return stack, "the module is a plain stack of Linear layers"

    def gradients(self, estimator: Any, request: GradientRequest) -> tuple[MarginAndGrad, str]:
        if not isinstance(request.oracle, ModuleOracle) or request.oracle.takes_indices:
            return super().gradients(estimator, request)
        clause = f"the module supplies gradients by autograd, since {request.no_network}"
        return Autograd.of(request.oracle, request.spread), clause

    @contextmanager
    def trying_gradients(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            said = str(error).partition("\n")[0]
            raise NotCompilable(f"autograd gives no gradient for it ({said})") from error


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Hold a module in eval mode. The last thread to leave puts each submodule's mode back."""
    with _lock:
        held = [part for part in module.modules() if part.training or id(part) in _eval_counts]
        for part in held:
            _eval_counts[id(part)] = _eval_counts.get(id(part), 0) + 1
            part.training = False
    try:
        yield
    finally:
        with _lock:
            for part in held:
                _eval_counts[id(part)] -= 1
                if not _eval_counts[id(part)]:
                    del _eval_counts[id(part)]
                    part.training = True


def _batches(module: Any, inputs: Floats, shape: tuple[int, ...]) -> Iterator[Any]:
    """Copies of the rows, a few at a time, on the module's device and in its dtype."""
    torch = optional_module("torch", "torch")
    tensors = chain(module.parameters(), module.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    for part in slices(len(inputs), min(_BATCH_ROWS, _BATCH_CELLS // inputs.shape[1])):
        rows = np.array(inputs[part], order="C").reshape(-1, *shape)
        yield torch.from_numpy(rows).to(dtype=like.dtype).to(like.device)


class ModuleOracle(OutputOracle):
    """A module, which returns logits unless the user or its last layer says otherwise."""

    def __init__(self, model: Any, output: str) -> None:
        if any(map(optional_module("torch", "torch").nn.parameter.is_lazy, model.parameters())):
            raise ValueError("The module is not fitted: a lazy layer is empty. Train it first.")
        self._guessed = output == "auto"
        if self._guessed:
            output = "probabilities" if _final_link(model) else "logits"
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
        adds_up = outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=_SUM_TOLERANCE)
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
        link = _final_link(module) if oracle.output == "probabilities" else None
        if (
            link
            and _is_plain_sequence(module)
            and len(module) > 1
            and not list(module[-1].children())
        ):
            # Leave out the last layer: its gradient vanishes where probabilities round to 0 or 1.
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


def _is_plain_sequence(module: Any) -> bool:
    """Whether a module just runs its children in turn."""
    return _kind(module) == "Sequential"


def _final_link(module: Any) -> str | None:
    """The link by which a stack's last layer makes probabilities, if it does."""
    last = (_leaves(module) or [None])[-1]
    if _kind(last) == "Softmax" and last.dim in (1, -1, None):
        return "softmax"
    return "logistic" if _kind(last) == "Sigmoid" else None


def _read_stack(module: Any, shape: tuple[int, ...], output: str) -> Perceptron:
    """The layers and head of a module that takes rows of `shape`, or `NotCompilable`."""
    if sum(tensor.numel() for tensor in module.parameters()) > MAX_WEIGHTS:
        raise NotCompilable("it is too large to copy")
    leaves = _leaves(module)
    link = _final_link(module) if output == "probabilities" else None
    if output == "probabilities" and link is None:
        raise NotCompilable("its probabilities do not come from a last Softmax or Sigmoid")
    if link or (output == "logits" and leaves and _is_log_softmax(leaves[-1])):
        leaves.pop()
    layers = _layers(leaves, shape)
    width = len(layers[-1].biases)
    if output == "logits":
        link = "softmax" if width > 1 else "logistic"
    return Perceptron(tuple(layers), Head(width, link or "identity"))


def _kind(module: Any) -> str | None:
    """The name of the torch.nn class that a module is, if nothing has changed what it does."""
    nn = optional_module("torch", "torch").nn
    if not isinstance(module, nn.Module) or "forward" in vars(module):
        return None
    everywhere = nn.modules.module
    if any(getattr(module, hooks) or getattr(everywhere, f"_global{hooks}") for hooks in _HOOKS):
        return None
    cls = type(module)
    if cls.forward is nn.Sequential.forward and cls.__call__ is nn.Module.__call__:
        return "Sequential"
    return cls.__name__ if getattr(nn, cls.__name__, None) is cls else None


def _leaves(module: Any) -> list[Any]:
    if _is_plain_sequence(module):
        return [leaf for child in module for leaf in _leaves(child)]
    return [module]


def _is_log_softmax(module: Any) -> bool:
    return _kind(module) == "LogSoftmax" and module.dim in (1, -1, None)


def _layers(leaves: list[Any], shape: tuple[int, ...]) -> list[Layer]:
    layers: list[Layer] = []
    flat, pending = len(shape) == 1, None  # `pending` is a BatchNorm1d that waits for a Linear
    for leaf in leaves:
        kind = _kind(leaf)
        ends_linear = bool(layers) and layers[-1].activation == "identity"
        if kind == "Flatten" and (leaf.start_dim, leaf.end_dim) == (1, -1):
            flat = True
        elif kind == "Linear" and flat:
            layers.append(_linear(leaf, pending))
            pending = None
        elif kind in _ACTIVATIONS and ends_linear and pending is None:
            leak = float(getattr(leaf, "negative_slope", 0))
            layers[-1] = layers[-1]._replace(activation=_ACTIVATIONS[kind], leak=leak)
        elif kind == "BatchNorm1d" and flat and pending is None and leaf.running_var is not None:
            factor, shift = _batch_norm(leaf)
            if ends_linear:
                layers[-1] = Layer(layers[-1].weights * factor, layers[-1].biases * factor + shift)
            else:
                pending = factor, shift
        elif kind not in _NO_OPS:
            raise NotCompilable(f"its {type(leaf).__name__} is not part of a plain stack")
    if not layers or pending is not None:
        raise NotCompilable("it does not end in a Linear layer")
    return layers


def _linear(leaf: Any, before: tuple[Floats, Floats] | None) -> Layer:
    weights = np.ascontiguousarray(_array(leaf.weight).T)
    biases = np.zeros(weights.shape[1]) if leaf.bias is None else _array(leaf.bias)
    if before is None:
        return Layer(weights, biases)
    factor, shift = before
    return Layer(factor[:, None] * weights, shift @ weights + biases)


def _batch_norm(leaf: Any) -> tuple[Floats, Floats]:
    factor = 1 / np.sqrt(_array(leaf.running_var) + leaf.eps)
    if leaf.weight is not None:
        factor *= _array(leaf.weight)
    shift = -factor * _array(leaf.running_mean)
    return factor, shift if leaf.bias is None else shift + _array(leaf.bias)


def _array(tensor: Any) -> Floats:
    return np.array(tensor.detach().cpu().double().numpy())
