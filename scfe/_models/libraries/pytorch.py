"""PyTorch: a module as it is called, as layers that the kernels can run, or through autograd."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._goal import Goal
from scfe._libraries import is_instance, optional_module
from scfe._limits import MAX_WEIGHTS
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, GradientRequest, MarginAndGrad
from scfe._models.eval_mode import evaluating
from scfe._models.head import Head, Layer, Perceptron, finite
from scfe._models.oracle import Call, Oracle
from scfe._models.outputs import Outputs, Reading, as_columns
from scfe._rows import evenly_spaced, slices
from scfe._tables.table import Table
from scfe._typing import Floats

_ACTIVATIONS = {"ReLU": "relu", "LeakyReLU": "relu", "Tanh": "tanh", "Sigmoid": "logistic"}
_NO_OPS = ("Identity", "Dropout", "AlphaDropout")  # in eval mode
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_PROBE_ROWS = 64
_STRETCHES = (-30.0, 30.0)  # of a row's offset from the mean: far enough for logits to leave [0, 1]
_BATCH_CELLS = 128 * 784  # on a CPU, larger batches of images are no quicker
_BATCH_ROWS = 2048


class PyTorchAdapter(Adapter):
    def owns(self, model: Any) -> bool:
        return is_instance(model, "torch.nn", "Module") and not hasattr(model, "margin_and_grad")

    def oracle(self, model: Any, output: str) -> Oracle:
        if any(map(optional_module("torch", "torch").nn.parameter.is_lazy, model.parameters())):
            raise ValueError("The module is not fitted: a lazy layer is empty. Train it first.")
        if output == "auto" and _final_link(model):
            output = "probabilities"
        return Oracle(ModuleCall(model), Reading(output, usual="logits"))

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        call = oracle.call
        if not isinstance(call, ModuleCall):  # a Pipeline calls the module's own `predict`
            return super().read_network(estimator, oracle)
        _check_has_gradient(call, oracle.reading)
        with evaluating(estimator):
            stack = _read_stack(estimator, call.shape, oracle.reading.kind)
        return stack, "the module is a plain stack of Linear layers"

    def gradients(self, estimator: Any, request: GradientRequest) -> tuple[MarginAndGrad, str]:
        call, reading = request.oracle.call, request.oracle.reading
        if not isinstance(call, ModuleCall):
            return super().gradients(estimator, request)
        _check_has_gradient(call, reading)
        clause = f"the module supplies gradients by autograd, since {request.no_network}"
        return Autograd.of(estimator, call.shape, reading, request.spread), clause

    @contextmanager
    def trying_gradients(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            said = str(error).partition("\n")[0]
            raise NotCompilable(f"autograd gives no gradient for it ({said})") from error


def _batches(module: Any, inputs: Floats, shape: tuple[int, ...]) -> Iterator[Any]:
    """Copies of the rows, a few at a time, on the module's device and in its dtype."""
    torch = optional_module("torch", "torch")
    tensors = chain(module.parameters(), module.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    for part in slices(len(inputs), min(_BATCH_ROWS, _BATCH_CELLS // inputs.shape[1])):
        rows = np.array(inputs[part], order="C").reshape(-1, *shape)
        yield torch.from_numpy(rows).to(dtype=like.dtype).to(like.device)


class ModuleCall(Call):
    refusals = (ValueError, TypeError, IndexError)  # an embedding raises the last for a new code

    def __init__(self, module: Any) -> None:
        self.module = module
        self.shape: tuple[int, ...] = ()
        self.takes_indices = False
        self.has_flat_columns = False  # which change the outputs, and whose gradient is always 0

    def __call__(self, table: Table) -> Outputs:
        return Outputs(len(table), self._run(table.to_floats()))

    def prepare(self, sample: Table, train: Table) -> None:
        self.shape = sample.row_shape
        try:
            inputs = sample.to_floats()
        except (TypeError, ValueError) as error:
            raise TypeError(
                "A PyTorch module takes only numbers, and X holds something else. Pass a "
                "function that encodes the table and calls the module."
            ) from error
        try:
            self._run(inputs)
        except RuntimeError as error:
            self._try_indices(inputs, error)
        except self.refusals:
            return  # the oracle meets the same error, and names the row
        if self.takes_indices:
            self.code_columns = tuple(range(train.n_columns))
        elif not all(map(_kind, self.module.modules())):  # torch's own layers cast no input
            self._find_flat_columns(train)

    def _try_indices(self, inputs: Floats, error: Exception) -> None:
        """An embedding refuses floats, so whole numbers get a second try as integers."""
        self.takes_indices = bool((inputs == np.round(inputs)).all())
        try:
            self._run(inputs)
        except (RuntimeError, IndexError):
            raise ValueError(
                f"The module cannot take rows of shape {self.shape}. Pass X in the shape that it "
                f"was trained on. It said: {error}"
            ) from error

    def far_outputs(self, train: Table) -> Iterator[Outputs]:
        rows = _probe_rows(train)
        offsets = rows - rows.mean(axis=0)
        if _has_embedding(self.module):
            offsets[:, (rows == np.rint(rows)).all(axis=0)] = 0
        for stretch in _STRETCHES:
            try:
                output = self._run(rows + stretch * offsets)
            except (RuntimeError, ValueError, IndexError, AssertionError):  # it checks its inputs
                return
            yield Outputs(len(rows), output)

    def _find_flat_columns(self, train: Table) -> None:
        rows = _probe_rows(train)
        try:
            flat = np.flatnonzero(~_has_gradient(self.module, rows, self.shape))
        except RuntimeError:  # no gradient at all, which compiling reports
            return
        if not len(flat):
            return
        before = self._run(rows)

        def matters(columns: Any) -> bool:
            moved = rows.copy()
            for column in columns:  # to both ends of its range, which the probe rows may miss
                cells = train.column(column).astype(np.float64)
                moved[::2, column], moved[1::2, column] = np.nanmin(cells), np.nanmax(cells)
            return not np.array_equal(self._run(moved), before, equal_nan=True)

        if not matters(flat):
            return
        self.has_flat_columns = True
        if _has_embedding(self.module):
            whole = (column for column in flat.tolist() if _holds_codes(train.column(column)))
            self.code_columns = tuple(column for column in whole if matters([column]))

    def _run(self, inputs: Floats) -> NDArray[Any]:
        """The outputs as columns. Integers stay integers, since they may be labels."""
        torch = optional_module("torch", "torch")
        parts = []
        with evaluating(self.module), torch.no_grad():
            for batch in _batches(self.module, inputs, self.shape):
                output = self.module(batch.long() if self.takes_indices else batch)
                columns = as_columns(output, len(batch))
                is_integer = torch.is_tensor(output) and not output.is_floating_point()
                parts.append(columns.astype(np.int64) if is_integer else columns)
        return np.concatenate(parts)


def _check_has_gradient(call: ModuleCall, reading: Reading) -> None:
    if call.takes_indices:
        raise NotCompilable("it takes integer indices, which have no gradient")
    if reading.kind == "labels":
        raise NotCompilable("it returns labels, which have no gradient")
    if call.has_flat_columns:
        raise NotCompilable("it reads a column that has no gradient, such as an embedding's index")


def _probe_rows(train: Table) -> Floats:
    picked = evenly_spaced(len(train), min(len(train), _PROBE_ROWS))
    return train.take(picked).to_floats()


def _has_embedding(module: Any) -> bool:
    parts = module.modules()
    return any(is_instance(part, "torch.nn", "Embedding", "EmbeddingBag") for part in parts)


def _holds_codes(cells: NDArray[Any]) -> bool:
    codes = cells.astype(np.float64)
    return bool((codes == np.rint(codes)).all())


def _has_gradient(module: Any, rows: Floats, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """For each column, whether the outputs have a gradient by it in any of the rows."""
    torch, found = optional_module("torch", "torch"), np.zeros(rows.shape[1], dtype=bool)
    with evaluating(module), torch.inference_mode(False), torch.enable_grad():
        for batch in _batches(module, rows, shape):
            output = module(batch.requires_grad_().clone())
            if not torch.is_tensor(output):
                raise RuntimeError("its output is not a tensor")
            output = output.reshape(len(batch), -1)
            # Unequal weights, since the plain sum of a softmax is constant.
            weights = torch.arange(1, output.shape[1] + 1, device=output.device).sqrt()
            (gradient,) = torch.autograd.grad((output * weights).sum(), batch)
            found |= (gradient != 0).reshape(len(batch), -1).any(0).cpu().numpy()
    return found


@dataclass(frozen=True)
class Autograd:
    """A module's margin and its gradient."""

    module: Any
    shape: tuple[int, ...]
    head: Head
    takes_log: bool = False  # whether the module gives probabilities, and not the head's scores
    skips_last: bool = False  # whether the head stands for the last layer of a Sequential

    @classmethod
    def of(cls, module: Any, shape: tuple[int, ...], reading: Reading, spread: float) -> Autograd:
        width = reading.n_columns
        if reading.kind == "value":
            return cls(module, shape, Head(1, "identity", spread=spread))
        link = _final_link(module) if reading.kind == "probabilities" else None
        if (
            link
            and _is_plain_sequence(module)
            and len(module) > 1
            and not list(module[-1].children())
        ):
            # Leave out the last layer: its gradient vanishes where probabilities round to 0 or 1.
            return cls(module, shape, Head(width, link), skips_last=True)
        if reading.kind == "logits":
            return cls(module, shape, Head(width, "softmax" if width > 1 else "logistic"))
        return cls(module, shape, Head(width, "exp" if width > 1 else "logistic"), takes_log=True)

    def __call__(self, inputs: Floats, goal: Goal) -> tuple[Floats, Floats]:
        torch = optional_module("torch", "torch")
        layer, soft = self.head.shortfalls(goal)
        margins, gradients = np.empty(len(inputs)), np.empty(inputs.shape)
        done = 0
        with evaluating(self.module), torch.inference_mode(False), torch.enable_grad():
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
        output = batch.clone()
        for layer in list(self.module)[:-1] if self.skips_last else [self.module]:
            output = layer(output)
        output = output.reshape(len(batch), -1).cpu().double()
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
