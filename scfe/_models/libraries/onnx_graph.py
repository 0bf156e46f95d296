"""Read an ONNX graph as steps, and after them trees, a linear model or a stack of dense layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scfe._libraries import optional_module
from scfe._models import NotCompilable
from scfe._models.adapter import LibraryTrees, Tree
from scfe._models.head import Head, Layer, Perceptron
from scfe._models.stack import Stack, combined, not_plain
from scfe._typing import Floats

_TREES = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
_LINEAR = ("LinearClassifier", "LinearRegressor")
_IDLE = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ZipMap"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
# Steps of these alone do nothing between the values that scfe tries.
_MEASURABLE = (
    _IDLE | _ARITHMETIC | {"Constant", "Concat", "Gather", "Slice", "ArrayFeatureExtractor"}
)
_MEASURABLE |= {"Scaler", "Imputer", "OneHotEncoder", "LabelEncoder", "FeatureVectorizer"}
_ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "logistic"}
_LINKS = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}
_FLOAT_TYPES = 1, 11  # of `TensorProto`


class _Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    def numbers(self, name: str) -> Floats:
        """An attribute that newer versions may give as a tensor of doubles."""
        given = self.attributes.get(f"{name}_as_tensor", self.attributes.get(name, ()))
        return np.array(given, dtype=np.float64).ravel()

    def listed(self, *names: str) -> list[Any] | None:
        """The first of these attributes that it has."""
        return next((self.attributes[name] for name in names if name in self.attributes), None)


def _plain(value: Any) -> Any:
    onnx = optional_module("onnx", "onnx")
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list):
        return list(map(_plain, value)) if value and isinstance(value[0], bytes) else value
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


class Graph:
    def __init__(self, proto: Any) -> None:
        read = optional_module("onnx", "onnx").helper.get_attribute_value
        self._proto = proto
        self._nodes = [
            _Node(
                node.op_type
                if node.domain in ("", "ai.onnx", "ai.onnx.ml")
                else f"{node.domain}.{node.op_type}",
                list(node.input),
                list(node.output),
                {each.name: _plain(read(each)) for each in node.attribute},
            )
            for node in proto.graph.node
        ]
        self._constants = {each.name: _plain(each) for each in proto.graph.initializer}
        for node in self._nodes:
            if node.op == "Constant" and "value" in node.attributes:
                self._constants[node.outputs[0]] = node.attributes["value"]
            elif node.op == "Identity" and node.inputs[0] in self._constants:
                self._constants[node.outputs[0]] = self._constants[node.inputs[0]]

    def labels(self) -> NDArray[Any] | None:
        """In the order of the scores."""
        for node in reversed(self._nodes):
            labels = node.listed("classlabels_strings", "classlabels_int64s", "classlabels_ints")
            if labels:
                return np.array(labels)
        return None

    def gives_raw_scores(self) -> bool:
        linear = (node for node in self._nodes if node.op == "LinearClassifier")
        return any(node.attributes.get("post_transform", "NONE") == "NONE" for node in linear)

    def levels(self, widths: Mapping[str, int]) -> dict[int, list[Any]]:
        """By the position of each column that reaches an encoder as it is, that one's levels."""
        places = iter(range(sum(widths.values())))
        columns = {name: [next(places) for _ in range(width)] for name, width in widths.items()}
        found = {}
        for node in self._nodes:
            read = [columns.get(name) for name in node.inputs]
            if not read or not read[0]:
                continue
            known = node.listed(
                "cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats"
            )
            if node.op in ("OneHotEncoder", "LabelEncoder") and known and len(read[0]) == 1:
                found[read[0][0]] = known
            elif node.op in _IDLE | {"Imputer"}:
                columns[node.outputs[0]] = read[0]
            elif node.op == "Concat" and all(read):
                columns[node.outputs[0]] = [at for part in read for at in part or ()]
            elif (
                node.op in ("Gather", "ArrayFeatureExtractor") and node.inputs[1] in self._constants
            ):
                columns[node.outputs[0]] = (
                    np.take(read[0], self._constants[node.inputs[1]]).ravel().tolist()
                )
        return found

    def core(self, is_single: bool) -> tuple[str, LibraryTrees | Perceptron | Stack]:
        """The tensor at which the steps end, and what reads it. Or `NotCompilable`."""
        models = [node for node in self._nodes if node.op in (*_TREES, *_LINEAR)]
        if len(models) > 1:
            raise NotCompilable("its graph holds several models")
        if not models:
            return self._dense()
        (model,) = models
        outputs = set(model.outputs)
        for node in self._nodes:
            if outputs.intersection(node.inputs):
                if node.op not in _IDLE and (node.op, node.attributes) != (
                    "Normalizer",
                    {"norm": "L1"},
                ):
                    raise NotCompilable(f"its graph goes on to a {node.op}")
                outputs.update(node.outputs)
        if not outputs.issuperset(each.name for each in self._proto.graph.output):
            raise NotCompilable("its outputs are not those of its model")
        return model.inputs[0], _trees(model, is_single) if model.op in _TREES else _linear(model)

    def up_to(self, tensor: str) -> tuple[Any, bool] | None:
        """The graph that gives this tensor, if it is no input, and whether it can be measured."""
        onnx, needed, kept = optional_module("onnx", "onnx"), {tensor}, list[int]()
        for at, node in reversed(list(enumerate(self._nodes))):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.insert(0, at)
        whole = self._proto.graph
        if not kept and len(whole.input) == 1:
            return None
        graph = onnx.helper.make_graph(
            [
                *(whole.node[at] for at in kept),
                onnx.helper.make_node("Identity", [tensor], [f"{tensor}/steps"]),
            ],
            "steps",
            [each for each in whole.input if each.name not in self._constants],
            [onnx.helper.make_empty_tensor_value_info(f"{tensor}/steps")],
            [each for each in whole.initializer if each.name in needed],
        )
        versions = {each.domain: each.version for each in self._proto.opset_import}
        opsets = [onnx.helper.make_opsetid(*pair) for pair in ({"": 13} | versions).items()]
        proto = onnx.helper.make_model(
            graph, opset_imports=opsets, ir_version=self._proto.ir_version
        )
        return proto, all(self._nodes[at].op in _MEASURABLE for at in kept)

    def _dense(self) -> tuple[str, Stack]:
        products = (node for node in self._nodes if node.op in ("Gemm", "MatMul"))
        first = next((node for node in products if node.inputs[1] in self._constants), None)
        if first is None:
            raise NotCompilable("its graph holds no trees, linear model or dense layers")
        weights = self._constants[first.inputs[1]]
        values: dict[str, Any] = dict(self._constants)
        values[first.inputs[0]] = Stack.start(weights.shape[first.attributes.get("transB", 0)])
        for node in self._nodes:
            read = [values.get(name) for name in node.inputs if name]
            if any(isinstance(each, Stack | NotCompilable) for each in read):
                try:
                    values[node.outputs[0]] = _after(node, read)
                except NotCompilable as fault:  # which does not matter on the way to the label
                    values[node.outputs[0]] = fault
        scores = values.get(self._proto.graph.output[-1].name)
        if isinstance(scores, Stack):
            return first.inputs[0], scores
        raise (
            scores
            if isinstance(scores, NotCompilable)
            else NotCompilable("its graph is not one stack")
        )


def _after(node: _Node, read: list[Any]) -> Stack:
    op, given, first = node.op, node.attributes, read[0]
    for each in read:
        if isinstance(each, NotCompilable):
            raise each
    if op in _IDLE | {"Dropout"} and isinstance(first, Stack):
        if op != "Cast" or given["to"] in _FLOAT_TYPES:
            return first
    elif any(each is None for each in read):
        raise NotCompilable("its graph is not one stack")
    elif op in _ARITHMETIC:
        return combined(
            op.lower(),
            *(each if isinstance(each, Stack) else each.astype(np.float64) for each in read),
        )
    elif (
        op == "Concat"
        and given["axis"] in (1, -1)
        and all(isinstance(each, Stack) for each in read)
    ):
        return Stack.joined(read)
    elif isinstance(first, Stack) and not any(isinstance(each, Stack) for each in read[1:]):
        if op in _ACTIVATIONS:
            return first.activated(_ACTIVATIONS[op])
        if op == "LeakyRelu":
            return first.activated("relu", given.get("alpha", 0.01))
        if op in _LINKS and given.get("axis", -1) in (1, -1):
            return first.activated(_LINKS[op])
        if op in ("Gemm", "MatMul") and not given.get("transA"):
            weights = read[1].T if given.get("transB") else read[1]
            if weights.ndim <= 2 and len(weights) == first.width:
                shift = given.get("beta", 1.0) * read[2] if read[2:] else 0.0
                return first.times(weights).scaled(given.get("alpha", 1.0), shift)
        if op == "BatchNormalization" and not given.get("training_mode"):
            gain, shift, mean, variance = (each.astype(np.float64) for each in read[1:])
            return first.normalised(mean, variance + given.get("epsilon", 1e-5), gain, shift)
    raise not_plain(op)


def _linear(node: _Node) -> Perceptron:
    transform, biases = node.attributes.get("post_transform", "NONE"), node.numbers("intercepts")
    n_scores = len(biases) or node.attributes.get("targets", 1)
    weights = node.numbers("coefficients").reshape(n_scores, -1).T
    biases = biases if len(biases) else np.zeros(n_scores)
    if node.op == "LinearRegressor":
        return Perceptron((Layer(weights, biases),), Head(n_scores, "identity"))
    are_opposite = n_scores == 2 and not (weights.sum(axis=1).any() or biases.sum())
    if transform == "LOGISTIC" and (are_opposite or n_scores == 1):
        return Perceptron((Layer(weights[:, -1:].copy(), biases[-1:]),), Head(1, "logistic"))
    link = "softmax" if transform == "SOFTMAX" else None
    return Perceptron((Layer(np.ascontiguousarray(weights), biases),), Head(n_scores, link))


def _trees(node: _Node, is_single: bool) -> LibraryTrees:
    given, is_classifier = node.attributes, node.op == "TreeEnsembleClassifier"
    leaf = "class" if is_classifier else "target"
    outputs, weights = np.array(given[f"{leaf}_ids"]), node.numbers(f"{leaf}_weights")
    base, transform = node.numbers("base_values"), given.get("post_transform", "NONE")
    n_scores = len(
        node.listed("classlabels_strings", "classlabels_int64s") or range(given.get("n_targets", 1))
    )
    link = {"NONE": "identity", "SOFTMAX": "softmax"}.get(transform)
    if is_classifier and n_scores == 2 and len(set(outputs)) == 1:
        # The leaves give one score, of the second class. With no transform it is a probability.
        n_scores, outputs, base = 1, 0 * outputs, base[-1:] if len(base) else np.zeros(1)
        link = {"NONE": "ramp", "LOGISTIC": "logistic"}.get(transform)
        if link == "ramp":
            weights, base = 2 * weights, 2 * base - 1
    how = given.get("aggregate_function", "SUM")
    if link is None or how not in ("SUM", "AVERAGE") or (n_scores > 1 and not is_classifier):
        raise NotCompilable(f"its trees end in {how} and {transform} of {n_scores} scores")

    tree_ids = np.array(given["nodes_treeids"])
    place = {
        key: at
        for at, key in enumerate(zip(tree_ids.tolist(), given["nodes_nodeids"], strict=True))
    }
    values = np.zeros((len(tree_ids), n_scores))
    leaves = [
        place[key] for key in zip(given[f"{leaf}_treeids"], given[f"{leaf}_nodeids"], strict=True)
    ]
    np.add.at(
        values,
        (np.array(leaves), outputs),
        weights / (len(set(tree_ids)) if how == "AVERAGE" else 1),
    )
    left, right, thresholds, missing_left = _splits(node, place, is_single)
    inputs, trees = np.array(given["nodes_featureids"]), []
    # A tree's nodes are listed together, and its root is the first.
    for own in np.split(np.arange(len(tree_ids)), np.flatnonzero(np.diff(tree_ids)) + 1):
        to_left, to_right = (
            np.where(side[own] < 0, -1, side[own] - own[0]) for side in (left, right)
        )
        trees.append(
            Tree(
                to_left, to_right, inputs[own], thresholds[own], missing_left[own], values[own], {}
            )
        )
    noise = float(np.finfo(np.float32).eps)  # its scores are float32 at the end, if not throughout
    base = base if len(base) else np.zeros(n_scores)
    return LibraryTrees(trees, base, link, single=is_single, noise=noise)


def _splits(node: _Node, place: Mapping[tuple[int, int], int], is_single: bool) -> tuple[Any, ...]:
    """Each node as "left if at most the threshold": its children, that, and where NaN goes."""
    given, modes = node.attributes, np.array(node.attributes["nodes_modes"])
    if np.isin(modes, ["BRANCH_EQ", "BRANCH_NEQ"]).any():
        raise NotCompilable("its trees test categories for equality")
    if_true, if_false = (
        np.array(
            [
                -1 if mode == "LEAF" else place[key]
                for mode, key in zip(
                    modes, zip(given["nodes_treeids"], given[side], strict=True), strict=True
                )
            ]
        )
        for side in ("nodes_truenodeids", "nodes_falsenodeids")
    )
    thresholds = node.numbers("nodes_values").astype(np.float32 if is_single else np.float64)
    is_strict = np.isin(modes, ["BRANCH_LT", "BRANCH_GTE"])
    thresholds = np.where(
        is_strict, np.nextafter(thresholds, thresholds.dtype.type(-np.inf)), thresholds
    )
    is_turned = np.isin(modes, ["BRANCH_GT", "BRANCH_GTE"])
    missing_is_true = np.array(
        given.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool
    )
    left, right = np.where(is_turned, if_false, if_true), np.where(is_turned, if_true, if_false)
    return left, right, thresholds.astype(np.float64), missing_is_true != is_turned
