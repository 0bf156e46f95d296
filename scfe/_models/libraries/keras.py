"""Keras 3: a model of one input, read as layers or differentiated by its backend."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scfe._libraries import is_instance, keeps_methods_of, loaded_class
from scfe._models import NotCompilable
from scfe._models.frameworks import NetworkAdapter, NetworkCall, Pullback, output_columns
from scfe._models.libraries.jax import JaxGradients
from scfe._models.libraries.pytorch import by_autograd
from scfe._models.stack import Stack, not_plain
from scfe._typing import Floats

# By the name of the function, a `Stack`'s activation and its leak.
_ACTIVATIONS = {
    "relu": ("relu", 0.0),
    "leaky_relu": ("relu", 0.2),
    "tanh": ("tanh", 0.0),
    "sigmoid": ("logistic", 0.0),
    "softmax": ("softmax", 0.0),
    "log_softmax": ("log_softmax", 0.0),
}
_IDLE = ("InputLayer", "Identity", "Dropout", "AlphaDropout", "GaussianNoise", "GaussianDropout")


class KerasCall(NetworkCall):
    name = "Keras model"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._backend = sys.modules["keras"].backend.backend()
        self.pads = self._backend in ("jax", "tensorflow")
        self._gradients = JaxGradients()

    def has_embedding(self) -> bool:
        layers = self.model._flatten_layers()
        return any(is_instance(layer, "keras.layers", "Embedding") for layer in layers)

    def forward(self, rows: Floats) -> NDArray[Any]:
        output = self.model.predict_on_batch(self._batch(rows))  # `predict` prints a progress bar
        return output_columns(output, len(rows))

    def differentiate(self, inputs: Floats, skips_link: bool) -> tuple[Floats, Pullback]:
        keras, batch = sys.modules["keras"], self._batch(inputs)
        run = partial(self.model, training=False)
        if self._backend == "jax":
            return self._gradients(run, batch)
        if self._backend == "torch":
            return by_autograd(lambda: keras.ops.convert_to_tensor(batch), run)
        if self._backend != "tensorflow":
            raise NotCompilable(f"Keras has no gradients on {self._backend}")
        tensorflow = sys.modules["tensorflow"]
        cells = tensorflow.constant(batch)
        with tensorflow.GradientTape() as tape:
            tape.watch(cells)
            outputs = tensorflow.reshape(run(cells), (len(batch), -1))

        def pullback(slopes: Floats) -> Floats:
            given = tensorflow.cast(slopes, outputs.dtype)
            found = tape.gradient(outputs, cells, given, unconnected_gradients="zero")
            return _array(tensorflow.convert_to_tensor(found)).reshape(len(batch), -1)

        return _array(outputs), pullback

    def read_stack(self, rows: Floats) -> Stack:
        if not keeps_methods_of(self.model, "keras", "predict_step"):
            raise NotCompilable("it has its own predict_step")
        return _after(self.model, Stack.start(rows.shape[1]), is_flat=len(self.shape) == 1)[0]

    def _batch(self, rows: Floats) -> Floats:
        return rows.reshape(-1, *self.shape).astype(
            np.float64 if self.model.dtype == "float64" else np.float32
        )


def _array(tensor: Any) -> Floats:
    return np.array(sys.modules["keras"].ops.convert_to_numpy(tensor), dtype=np.float64)


def _after(layer: Any, stack: Stack, is_flat: bool) -> tuple[Stack, bool]:
    """The output of a layer or a model, and whether it has one axis besides the rows."""
    kind = type(layer).__name__
    if not type(layer).__module__.startswith("keras.") or getattr(layer, "quantization_mode", None):
        raise not_plain(kind)
    if kind in ("Sequential", "Functional"):
        for inner in _chain(layer):
            stack, is_flat = _after(inner, stack, is_flat)
        return stack, is_flat
    if kind in _IDLE:
        return stack, is_flat
    if kind == "Flatten" and layer.data_format == "channels_last":
        return stack, True
    if not is_flat:
        raise NotCompilable(f"its {kind} works on more than one axis")
    return _after_flat(kind, layer, stack), True


def _chain(model: Any) -> list[Any]:
    """The operations of a model in which each reads the one before it, and nothing else."""
    if type(model).__name__ == "Sequential":
        return list(model.layers)
    depths = sorted(model._nodes_by_depth, reverse=True)
    nodes = [node for depth in depths for node in model._nodes_by_depth[depth]]
    has_options = any(node.arguments.kwargs.get("training") for node in nodes)
    if (
        len(nodes) > len(depths)
        or has_options
        or any(len(node.input_tensors) > 1 for node in nodes)
    ):
        raise NotCompilable("its layers are not one chain")
    return [node.operation for node in nodes]


def _after_flat(kind: str, layer: Any, stack: Stack) -> Stack:
    if kind == "Dense":
        shift = _array(layer.bias) if layer.use_bias else 0.0
        return _activated(stack.times(_array(layer.kernel)).scaled(1.0, shift), layer.activation)
    if kind == "Activation":
        return _activated(stack, layer.activation)
    if kind == "LeakyReLU" or (kind == "ReLU" and layer.max_value is None and not layer.threshold):
        return stack.activated("relu", layer.negative_slope)
    if kind == "Softmax" and layer.axis in (1, -1):
        return stack.activated("softmax")
    if kind == "BatchNormalization":
        return stack.normalised(
            _array(layer.moving_mean),
            _array(layer.moving_variance) + layer.epsilon,
            _array(layer.gamma) if layer.scale else 1.0,
            _array(layer.beta) if layer.center else 0.0,
        )
    if kind == "Normalization" and not layer.invert:
        least = sys.modules["keras"].backend.epsilon() ** 2
        return stack.normalised(
            _array(layer.mean), np.maximum(_array(layer.variance), least), 1.0, 0.0
        )
    if kind == "Rescaling":
        return stack.scaled(layer.scale, layer.offset)
    raise not_plain(kind)


def _activated(stack: Stack, function: Any) -> Stack:
    name = getattr(function, "__name__", type(function).__name__)
    if getattr(sys.modules["keras"].activations, name, None) is function:
        if name == "linear":
            return stack
        if name in _ACTIVATIONS:
            return stack.activated(*_ACTIVATIONS[name])
    raise not_plain(name)


class KerasAdapter(NetworkAdapter):
    call = KerasCall

    def owns(self, model: Any) -> bool:
        """A subclass that has its own `predict` is asked as any estimator is."""
        if not isinstance(model, loaded_class("keras.Model")) or hasattr(model, "margin_and_grad"):
            return False
        return keeps_methods_of(model, "keras", "predict")
