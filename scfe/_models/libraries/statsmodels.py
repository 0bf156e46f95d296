"""statsmodels: the results of a fit, by the formula API or the array API.

A linear model or a GLM predicts its link's inverse of design matrix @ params, in float64, and with
no offset or exposure. The design matrix stands for its inputs.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import FunctionTransformer

from scfe._features.space import FeatureSpace
from scfe._libraries import defining_class, is_instance, is_pandas
from scfe._models import NotCompilable
from scfe._models.adapter import Adapter, Opened
from scfe._models.head import Head, Layer, Perceptron
from scfe._models.oracle import Call, Oracle
from scfe._models.outputs import Outputs, Reading
from scfe._tables import as_table
from scfe._tables.table import Table
from scfe._typing import Floats

_DISCRETE = "statsmodels.discrete.discrete_model"
_ORDINAL = "statsmodels.miscmodels.ordinal_model"
# For each class that defines a `predict`: its link, if it has only one.
_MODELS = {
    **dict.fromkeys(["RegressionModel", "RLM", "MixedLM"], "identity"),
    **dict.fromkeys(["CountModel", "Poisson", "GeneralizedPoisson"], "exp"),
    **dict.fromkeys(["NegativeBinomial", "NegativeBinomialP"], "exp"),
    "MultinomialModel": "softmax",
}
# For each class that defines a `cdf` or an `inverse`. Powers go by their exponent.
_LINKS = {
    "Logit": "logistic",
    "Probit": "probit",
    "Cauchy": "cauchy",
    "CLogLog": "cloglog",
    "LogLog": "loglog",
    "Log": "exp",
}
_POWERS = {1: "identity", 0.5: "square", -1: "reciprocal", -2: "reciprocal root"}


class StatsmodelsAdapter(Adapter):
    name = "statsmodels"
    package = "statsmodels"

    def oracle(self, model: Any, output: str) -> Oracle:
        name = type(model).__name__
        if not (hasattr(model, "params") and hasattr(model, "model")):
            raise ValueError(f"The {name} is not fitted. Pass the results that its fit() returns.")
        if type(model.model).__module__.startswith("statsmodels.tsa."):
            raise TypeError(f"A {name} predicts from dates, and not from rows of features.")
        for term in ("offset", "exposure"):
            if np.any(getattr(model.model, term, None)):
                raise ValueError(
                    f"The model was fitted with an {term}, which its predict leaves out. Pass a "
                    f"function, such as lambda rows: results.predict(rows, {term}=...)."
                )
        own = "probabilities" if _classifies(model.model) else "value"
        if output == "logits":
            raise ValueError(f"A {name} does not return logits. Leave model_output at 'auto'.")
        reading = Reading(own if output == "auto" else output, classes=_labels(model.model))
        return Oracle(ResultsCall(model), reading)

    def input_names(self, estimator: Any) -> list[str] | None:
        """A formula's variables. `_ArrayDesign` matches names where there is none."""
        factors = _factors(estimator.model)
        frame = getattr(estimator.model.data, "frame", None)
        if not factors or frame is None:
            return None
        used = {name for code in factors for name in _variables(code)}
        return [name for name in frame if name in used]

    def categorical_inputs(self, estimator: Any) -> list[int]:
        codes = [code for code, is_category in _factors(estimator.model).items() if is_category]
        encoded = set(map(_encoded_variable, codes))
        return [at for at, name in enumerate(self.input_names(estimator) or ()) if name in encoded]

    def known_levels(self, estimator: Any) -> list[tuple[int | None, Sequence[Any]]]:
        spec, names = _spec(estimator.model), self.input_names(estimator) or []
        if hasattr(spec, "factor_infos"):  # patsy
            lists = {f.name(): info.categories for f, info in spec.factor_infos.items()}
        else:
            states = getattr(spec, "encoder_state", {})
            lists = {code: state.get("categories") for code, (_, state) in states.items()}
        by_name = {_encoded_variable(code): levels for code, levels in lists.items() if levels}
        return [(at, list(by_name[name])) for at, name in enumerate(names) if name in by_name]

    def as_numbers(self, data: Any, estimator: Any) -> Floats:
        table = as_table(data)
        if not hasattr(estimator.model, "formula"):
            return _ArrayDesign.of(estimator, table).matrix(table)
        design = _on_frame(estimator._transform_predict_exog, table)[0]
        return np.asarray(design, dtype=np.float64)

    def opened(self, estimator: Any, sample: Callable[[], Any], space: FeatureSpace) -> Opened:
        if _has_plain_terms(estimator.model):
            return Opened(estimator)
        step = FunctionTransformer(self.as_numbers, kw_args={"estimator": estimator})
        return Opened(estimator, step)

    def read_network(self, estimator: Any, oracle: Oracle) -> tuple[Perceptron, str]:
        model, name = estimator.model, type(estimator.model).__name__
        link = _link(model)
        if hasattr(model, "formula") and not hasattr(estimator, "_transform_predict_exog"):
            raise NotCompilable(f"its {type(estimator).__name__} does not give a design matrix")
        weights = np.array(getattr(estimator, "fe_params", estimator.params), dtype=np.float64)
        weights = weights[: len(weights) - getattr(model, "k_extra", 0)]
        weights = weights.reshape(len(weights), -1)
        if link == "softmax":  # the first class is the base, with a score of 0
            weights = np.column_stack([np.zeros(len(weights)), weights])
        elif link.startswith("reciprocal"):
            weights = -weights
        clause = f"statsmodels' {name} is linear"
        doubt = ""
        if link in ("square", "reciprocal"):
            doubt = "follows only the usual branch of its link"
        elif not _has_plain_terms(model):
            doubt = "follows the computed terms of its formula by probing"
        clause += f". The search {doubt}, and proves nothing" if doubt else ""
        layers, head = (Layer(weights, np.zeros(weights.shape[1])),), Head(weights.shape[1], link)
        return Perceptron(layers, head, is_exact=not doubt), clause


class ResultsCall(Call):
    """A formula takes a pandas frame. Other results take a design matrix, with its constant."""

    def __init__(self, results: Any) -> None:
        self._results = results
        self._design: _ArrayDesign | None = None

    def prepare(self, sample: Table, train: Table) -> None:
        if not hasattr(self._results.model, "formula"):
            self._design = _ArrayDesign.of(self._results, sample)
        elif sample.names is None:
            raise TypeError("The model was fitted with a formula, so X must be a data frame.")

    def __call__(self, table: Table) -> Outputs:
        if self._design is None:
            return Outputs(len(table), _on_frame(self._results.predict, table))
        return Outputs(len(table), self._results.predict(self._design.matrix(table)))


def _on_frame(method: Callable[[Any], Any], table: Table) -> Any:
    """Call a method that evaluates the formula."""
    if is_pandas(table.native):
        # Rows with a missing cell are dropped and put back by index, so it must be unique.
        frame = table.native.reset_index(drop=True)
    else:
        columns = {name: table.column(at) for at, name in enumerate(table.names or ())}
        frame = import_module("pandas").DataFrame(columns)
    try:
        return method(frame)
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("patsy", "formulaic"):
            raise
        raise ValueError(str(error.__cause__ or error)) from error


class _ArrayDesign(NamedTuple):
    """Where a table has the columns of the design matrix, and the constant that it lacks."""

    columns: list[int]
    constant_at: int | None
    constant: float

    @classmethod
    def of(cls, results: Any, sample: Table) -> _ArrayDesign:
        model = results.model
        # `remove_data` drops the names. An ordered model lists its thresholds after its columns.
        names = list(map(str, model.data.xnames or range(len(results.params))))
        names = names[: getattr(model.exog, "shape", (0, None))[1]]
        constant = getattr(model.data, "const_idx", None)
        features = [name for at, name in enumerate(names) if at != constant]
        given = list(map(str, sample.names or ()))
        absent = [name for name in features if name not in given]
        # For an array, statsmodels makes up the names x1, x2, ..., which a frame may share.
        made_up = all(re.fullmatch(r"x?\d+", name) for name in features)
        by_name = given and (is_pandas(model.data.orig_exog) or not made_up)
        if by_name and not absent:
            wanted = features if constant is None or names[constant] not in given else names
            columns = [given.index(name) for name in wanted]
        elif by_name:
            raise ValueError(
                f"X lacks {len(absent)} of the columns that the model was fitted on, such as "
                f"{absent[0]!r}. Pass the columns that the model takes."
            )
        elif sample.n_columns in (len(features), len(names)):
            columns = list(range(sample.n_columns))
        else:
            raise ValueError(
                f"The model was fitted on {len(features)} features, but X has {sample.n_columns}. "
                "Pass the columns that the model takes, without the label."
            )
        constant_at = constant if len(columns) < len(names) else None
        stored = constant_at is not None and model.exog is not None
        return cls(columns, constant_at, float(model.exog[0, constant]) if stored else 1.0)

    def matrix(self, table: Table) -> Floats:
        design = table.select(np.array(self.columns)).to_floats()
        if self.constant_at is None:
            return design
        return np.insert(design, self.constant_at, self.constant, axis=1)


def _link(model: Any) -> str:
    """The model's link as `Head` names it, or `NotCompilable`."""
    owner, link = _own_name(model, "predict"), None
    if owner == "BinaryModel":
        link = _LINKS.get(_own_name(model, "cdf"))
    elif owner == "GLM":
        given = model.family.link
        owner = _own_name(given, "inverse")
        if owner == "CDFLink":
            link = {"norm": "probit", "cauchy": "cauchy"}.get(getattr(given.dbn, "name", ""))
        else:
            link = _POWERS.get(given.power) if owner == "Power" else _LINKS.get(owner)
        if link is None or (_classifies(model) and link in _POWERS.values()):
            raise NotCompilable(f"its link is {type(given).__name__}")
    link = link or _MODELS.get(owner)
    if link is None:
        raise NotCompilable(f"scfe has no compiled form of statsmodels' {type(model).__name__}")
    return link


def _own_name(thing: Any, method: str) -> str:
    """The name of the class that defines a method, if it is one of statsmodels' own."""
    owner = defining_class(type(thing), method)
    return owner.__name__ if owner and owner.__module__.startswith("statsmodels.") else ""


def _has_plain_terms(model: Any) -> bool:
    """Whether each term is one column or its levels. Others may bend where no probe looks."""
    spec = _spec(model)
    if spec is None:
        return not hasattr(model, "formula")
    columns = set(getattr(model.data, "frame", ()))
    names = (_encoded_variable(c if c.startswith("C(") else f"C({c})") for c in _factors(model))
    is_single = all(len(term.factors) <= 1 for term in spec.terms)
    return is_single and all(name in columns or name == "1" for name in names)


def _spec(model: Any) -> Any:
    return getattr(model.data, "model_spec", None) or getattr(model.data, "design_info", None)


def _classifies(model: Any) -> bool:
    return (
        is_instance(model, _DISCRETE, "BinaryModel")  # which MNLogit is, too
        or is_instance(model, _ORDINAL, "OrderedModel")
        or is_instance(getattr(model, "family", None), "statsmodels.genmod.families", "Binomial")
    )


def _labels(model: Any) -> NDArray[Any]:
    """The labels of a model that names its outcome's levels. Empty for other models."""
    if is_instance(model, _ORDINAL, "OrderedModel"):
        return np.array(list(model.labels))
    labels = list(getattr(model, "_ynames_map", {}).values())
    names = model.data.ynames if hasattr(model, "formula") else None
    if not labels and isinstance(names, list) and len(names) == 2 and all("[" in n for n in names):
        labels = names[::-1]  # a binomial GLM gives the probability of its outcome's first level
    if labels and all(isinstance(label, str) for label in labels):
        if hasattr(model, "formula"):  # which names the level "a" of y "y[a]"
            labels = [re.sub(r"^.*?\[(.*)\]$", r"\1", label) for label in labels]
        if set(labels) == {"True", "False"}:
            return np.array([label == "True" for label in labels])
        if all(re.fullmatch(r"0|-?[1-9]\d*", label) for label in labels):
            labels = list(map(int, labels))  # `summary` turns whole numbers into text, in place
    return np.array(labels)


def _factors(model: Any) -> dict[str, bool]:
    """The code of each factor on a formula's right side, and whether it is categorical."""
    spec = _spec(model)
    if hasattr(spec, "factor_infos"):  # patsy
        return {f.name(): info.type == "categorical" for f, info in spec.factor_infos.items()}
    if hasattr(spec, "encoder_state"):  # formulaic
        kinds = {code: kind.value for code, (kind, _) in spec.encoder_state.items()}
        codes = (factor.expr for term in spec.terms for factor in term.factors)
        return {code: kinds.get(code) == "categorical" for code in codes}
    return {}


def _variables(code: str) -> set[str]:
    """Whatever in a factor's code may name a column: itself, names and quoted text."""
    found = {code, *re.findall(r"`(.*?)`", code)}
    try:
        nodes = list(ast.walk(ast.parse(re.sub(r"`.*?`", "_", code))))
    except SyntaxError:
        return found
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Name) and node not in called:
            found.add(node.id)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Q":
            found.update(str(arg.value) for arg in node.args if isinstance(arg, ast.Constant))
    return found


def _encoded_variable(code: str) -> str:
    """The column whose own values are a categorical factor's levels: x in C(x), not in x > 0."""
    match = re.fullmatch(r"""C\(\s*(?:Q\(['"](.*?)['"]\)|`(.*?)`|(\w+))\s*(?:,.*)?\)""", code)
    return next(name for name in match.groups() if name is not None) if match else code
