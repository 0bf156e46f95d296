"""scikit-learn: its linear models, perceptrons and trees, and what they remember of a table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn import ensemble, preprocessing
from sklearn import linear_model as linear
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.tree import BaseDecisionTree

from scfe._libraries import comes_from, defining_class
from scfe._models import NotCompilable
from scfe._models.adapter import (
    Adapter,
    CategorySplit,
    LibraryTrees,
    Schema,
    Tree,
    directions,
    set_bits,
)
from scfe._models.head import Head, Layer, Perceptron
from scfe._models.libraries.damage import check_positions, check_splits
from scfe._models.libraries.svm import KERNEL_MACHINES, read_kernel_machine
from scfe._models.oracle import Oracle
from scfe._models.pipelines import ENCODERS, SCALERS, Parts, branches, flatten, unwrap
from scfe._typing import Floats, Ints

_GLMS = (linear.PoissonRegressor, linear.GammaRegressor, linear.TweedieRegressor)
_LINKS = {
    "IdentityLink": "identity",
    "LogLink": "exp",
    "LogitLink": "logistic",
    "HalfLogitLink": "logistic",
    "MultinomialLogit": "softmax",
}
_TAKE_NUMBERS = (*SCALERS, preprocessing.PowerTransformer, preprocessing.QuantileTransformer)
_VOTING = (ensemble.VotingClassifier, ensemble.VotingRegressor)
_STACKING = (ensemble.StackingClassifier, ensemble.StackingRegressor)
_HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)

# Trees. All send an input left when it is at most the threshold. Histogram boosting compares in
# float64, and the others round inputs to float32 first.


def _read_forest(estimator: Any) -> LibraryTrees:
    """One tree, or the mean of many."""
    if estimator.n_outputs_ != 1:
        raise NotCompilable("it has several outputs")
    members = [member.tree_ for member in getattr(estimator, "estimators_", [estimator])]
    values = [tree.value[:, 0, :] / len(members) for tree in members]
    link = "identity"
    if is_classifier(estimator) and estimator.n_classes_ == 2:
        values, link = [shares[:, 1:] - shares[:, :1] for shares in values], "ramp"
    trees = [_tree(*pair) for pair in zip(members, values, strict=True)]
    return LibraryTrees(trees, np.zeros(values[0].shape[1]), link, single=True)


def _read_boosting(estimator: Any) -> LibraryTrees:
    start = estimator.init_
    is_dummy = type(start) in (DummyClassifier, DummyRegressor)
    if start != "zero" and (not is_dummy or start.strategy == "stratified"):
        raise NotCompilable(f"it starts from the predictions of a {type(start).__name__}")
    base = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))[0]
    unit = 2.0 if estimator.loss == "exponential" else 1.0  # its scores are half the log-odds
    trees = [
        _tree(member.tree_, unit * estimator.learning_rate * member.tree_.value[:, 0, :], output)
        for stage in estimator.estimators_
        for output, member in enumerate(stage)
    ]
    link = _loss_link(estimator)
    return LibraryTrees(trees, unit * base, link, single=True, tie_winner=1, decision_unit=unit)


def _read_histogram_boosting(estimator: Any) -> LibraryTrees:
    inputs = np.arange(estimator.n_features_in_)
    if estimator.is_categorical_ is not None:  # its own encoder moves these to the front
        inputs = np.argsort(~estimator.is_categorical_, kind="stable")
    trees = [
        _histogram_tree(predictor, inputs, output)
        for stage in estimator._predictors
        for output, predictor in enumerate(stage)
    ]
    base = np.ravel(estimator._baseline_prediction).astype(np.float64)
    return LibraryTrees(trees, base, _loss_link(estimator), single=False)


def _loss_link(estimator: Any) -> str:
    name = type(estimator._loss.link).__name__
    if name not in _LINKS:
        raise NotCompilable(f"its loss uses a {name}")
    return _LINKS[name]


def _tree(tree: Any, values: Floats, output: int = 0) -> Tree:
    left, right, missing_left = tree.children_left, tree.children_right, tree.missing_go_to_left
    return Tree(left, right, tree.feature, tree.threshold, missing_left > 0, values, {}, output)


def _histogram_tree(predictor: Any, inputs: Ints, output: int) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"] > 0
    splits = {
        node: CategorySplit(
            set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]), True
        )
        for node in np.flatnonzero((nodes["is_categorical"] > 0) & ~is_leaf).tolist()
    }
    return Tree(
        left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        input=inputs[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"] > 0,
        values=nodes["value"][:, None],
        category_splits=splits,
        output=output,
    )


class SklearnAdapter(Adapter):
    """Also the adapter for any other estimator, since most follow scikit-learn's conventions."""

    package = "sklearn"
    tree_readers: ClassVar[Mapping[str, Callable[[Any], LibraryTrees]]] = {
        f"sklearn.{family}{task}": reader
        for family, reader in {
            "tree.DecisionTree": _read_forest,
            "ensemble.RandomForest": _read_forest,
            "ensemble.ExtraTrees": _read_forest,
            "ensemble.GradientBoosting": _read_boosting,
            "ensemble.HistGradientBoosting": _read_histogram_boosting,
        }.items()
        for task in ("Classifier", "Regressor")
    }
    trusted_types = r"""
    sklearn\.(
          tree\._tree\.Tree
        | ensemble\._hist_gradient_boosting\.(predictor\.TreePredictor | binning\._BinMapper)
        | _loss\.(_loss\.Cy\w+ | loss\.\w+(Loss|Error) | link\.(\w+Link|Interval|MultinomialLogit))
        | compose\._column_transformer\.(make_column_selector | _RemainderColsList)
        | neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer
        | calibration\._(CalibratedClassifier | SigmoidCalibration | TemperatureScaling)
        | feature_selection\._univariate_selection\.(f_classif | f_regression | chi2)
        | metrics\._scorer\._(Passthrough|Curve|)Scorer
        | metrics\._(classification|ranking|regression)\.[a-z]\w+_(score|loss|error)
        | model_selection\._split\.\w*(KFold|Split)
        | utils\.(_bunch\.Bunch | validation\.check_array)
        | utils\._metadata_requests\.(Method)?MetadataRequest
    )
    """

    def owns(self, model: Any) -> bool:
        return True

    def categorical_inputs(self, estimator: Any) -> list[int]:
        if isinstance(estimator, ENCODERS):
            return list(range(getattr(estimator, "n_features_in_", 0)))
        listed = _encoded_names(estimator)
        if listed:
            names = self.input_names(estimator) or ()
            return [position for position, name in enumerate(names) if name in listed]
        mask = getattr(estimator, "is_categorical_", None)
        return [] if mask is None else np.flatnonzero(mask).tolist()

    def known_levels(self, estimator: Any) -> list[tuple[int | None, Sequence[Any]]]:
        if isinstance(estimator, ENCODERS):
            return [(at, levels.tolist()) for at, levels in enumerate(estimator.categories_)]
        positions = self.categorical_inputs(estimator)
        if isinstance(estimator, _HISTOGRAM) and positions:
            lists = estimator._preprocessor.named_transformers_["encoder"].categories_
            return [(at, levels.tolist()) for at, levels in zip(positions, lists, strict=True)]
        names, by_name = self.input_names(estimator) or [], _levels_by_name(estimator)
        return [(at, by_name[names[at]]) for at in positions if names and names[at] in by_name]

    def special_codes(self, estimator: Any) -> dict[int, list[float]]:
        code = estimator.missing_values if isinstance(estimator, SimpleImputer) else None
        if not isinstance(code, Real) or code != code:
            return {}
        return {at: [float(code)] for at in range(estimator.n_features_in_)}

    def monotone_inputs(self, estimator: Any) -> dict[int, int]:
        return directions(getattr(estimator, "monotonic_cst", None), self.input_names(estimator))

    def members(self, estimator: Any) -> list[Any]:
        kind = type(estimator)
        if kind is CalibratedClassifierCV:
            return [member.estimator for member in estimator.calibrated_classifiers_]
        if kind is TransformedTargetRegressor:
            return [estimator.regressor_]
        stacked = kind in _STACKING and not estimator.passthrough
        return estimator.estimators_ if stacked or kind in _VOTING else []

    def fill_schema(self, parts: Parts, schema: Schema) -> None:
        _follow_columns(schema, _steps(parts), range(schema.width))

    def as_numbers(self, data: Any, estimator: Any) -> Floats:
        if getattr(estimator, "is_categorical_", None) is None or comes_from(data, "scipy"):
            return super().as_numbers(data, estimator)
        # Histogram boosting encodes its categories itself, and moves them to the front.
        order = np.argsort(~estimator.is_categorical_, kind="stable")
        return np.asarray(estimator._preprocess_X(data, reset=False)[:, np.argsort(order)], float)

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        name, is_mlp = type(estimator).__name__, isinstance(estimator, MLPClassifier | MLPRegressor)
        if not (is_mlp or _is_linear(estimator) or isinstance(estimator, KERNEL_MACHINES)):
            return super().read_network(estimator, oracle)
        for method in ("predict", "predict_proba", "decision_function"):
            owner = defining_class(type(estimator), method)
            if method in vars(estimator) or (owner and not owner.__module__.startswith("sklearn.")):
                raise NotCompilable(f"{name} has a {method} of its own")
        if not (is_mlp or _is_linear(estimator)):
            network, clause = read_kernel_machine(estimator)
            return network, f"{name} {clause}"
        network = _read_mlp(estimator) if is_mlp else _read_linear(estimator)
        return network, f"{name} is {'linear' if len(network.layers) == 1 else 'a perceptron'}"

    def check_loaded(self, part: Any) -> None:
        # scikit-learn follows a tree's indices unchecked, which is why skops distrusts its trees.
        if isinstance(part, BaseDecisionTree) and hasattr(part, "tree_"):
            left, right = part.tree_.children_left, part.tree_.children_right
            splits = left != -1
            children, inputs = np.r_[left[splits], right[splits]], part.tree_.feature[splits]
            check_splits(children, len(left), inputs, part.n_features_in_)
        elif isinstance(part, _HISTOGRAM):
            for iteration in getattr(part, "_predictors", ()):
                for predictor in iteration:
                    _check_predictor(predictor, part.n_features_in_)


def _encoded_names(step: Any) -> list[Any]:
    """The columns of an encoder that picks its own, as in category_encoders and feature-engine."""
    kinds = type(getattr(step, "transformer_", step)).__mro__  # it may wrap another's encoder
    if not any(kind.__name__.endswith("Encoder") for kind in kinds):
        return []
    listed = getattr(step, "variables_", getattr(step, "cols", None))
    return list(listed) if np.ndim(listed) == 1 else []  # type: ignore[arg-type]


def _levels_by_name(encoder: Any) -> dict[Any, list[Any]]:
    """Of an encoder of feature-engine, or of category_encoders."""
    if hasattr(encoder, "encoder_dict_"):
        return {name: list(levels) for name, levels in encoder.encoder_dict_.items()}
    mapping = getattr(getattr(encoder, "ordinal_encoder", encoder), "mapping", None)
    entries = mapping if isinstance(mapping, list) else ()
    return {entry["col"]: list(entry["mapping"].keys()) for entry in entries}


def _is_linear(estimator: Any) -> bool:
    if isinstance(estimator, SVC | NuSVC | SVR | NuSVR):  # over two classes, pairs vote
        return estimator.kernel == "linear" and len(getattr(estimator, "classes_", ())) <= 2
    return isinstance(estimator, (LinearClassifierMixin, LinearModel, linear.SGDRegressor, *_GLMS))


def _read_mlp(mlp: Any) -> Perceptron:
    activations = [mlp.activation] * (len(mlp.coefs_) - 1) + ["identity"]
    layers = tuple(
        Layer(np.array(weights, dtype=np.float64), np.array(biases, dtype=np.float64), activation)
        for weights, biases, activation in zip(
            mlp.coefs_, mlp.intercepts_, activations, strict=True
        )
    )
    return Perceptron(layers, Head(len(layers[-1].biases), mlp.out_activation_))


def _read_linear(estimator: Any) -> Perceptron:
    coef = estimator.coef_.toarray() if hasattr(estimator.coef_, "toarray") else estimator.coef_
    weights = np.array(np.atleast_2d(coef).T, dtype=np.float64, order="C")
    n_scores = weights.shape[1]
    biases = np.zeros(n_scores) + np.ravel(estimator.intercept_)
    return Perceptron((Layer(weights, biases),), Head(n_scores, _linear_link(estimator, n_scores)))


def _linear_link(estimator: Any, n_scores: int) -> str | None:
    """The likely link. Compiling checks it against the estimator's own output."""
    if isinstance(estimator, _GLMS):
        return _LINKS.get(type(estimator._base_loss.link).__name__)
    if not hasattr(estimator, "classes_"):
        return "identity"
    if isinstance(estimator, SVC | NuSVC) or not hasattr(estimator, "predict_proba"):
        return None
    if isinstance(estimator, linear.SGDClassifier):
        return None if n_scores > 1 else "logistic" if estimator.loss == "log_loss" else "ramp"
    return "softmax" if n_scores > 1 else "logistic"


def _steps(parts: Parts) -> list[Any]:
    steps, estimator, _ = parts
    if isinstance(estimator, CalibratedClassifierCV):
        return [*steps, *_steps(unwrap(estimator.calibrated_classifiers_[0].estimator))]
    # Histogram boosting has an encoder of its own for categories.
    return [*steps, *flatten(getattr(estimator, "_preprocessor", None))]


def _follow_columns(schema: Schema, steps: Sequence[Any], columns: Sequence[int]) -> None:
    """Follow `columns` through `steps`, until one shows what they hold or may alter them."""
    if not steps or not len(columns):
        return
    step = steps[0]
    if isinstance(step, ColumnTransformer):
        for _, branch, inputs in branches(step):
            _follow_columns(schema, branch, [columns[position] for position in inputs])
    elif isinstance(step, ENCODERS) and len(step.categories_) == len(columns):
        for column, levels in zip(columns, step.categories_, strict=True):
            schema.levels[column] = levels.tolist()
    elif isinstance(step, _TAKE_NUMBERS):
        schema.numbers.update(columns)
    elif isinstance(step, SimpleImputer):
        if step.strategy in ("mean", "median"):
            schema.numbers.update(columns)
        elif not isinstance(step.missing_values, str):  # else its marker looks like a new level
            _follow_columns(schema, steps[1:], columns)


def _check_predictor(predictor: Any, n_features: int) -> None:
    nodes = predictor.nodes
    splits = nodes[nodes["is_leaf"] == 0]
    children = np.r_[splits["left"], splits["right"]]
    check_splits(children, len(nodes), splits["feature_idx"], n_features)
    level_sets = splits["bitset_idx"][splits["is_categorical"] != 0]
    check_positions(level_sets, len(predictor.raw_left_cat_bitsets))
