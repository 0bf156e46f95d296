"""The tables and models. Each case comes with the model as its user would hold it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_wine
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bench.peers.case import Case
from bench.peers.frames import to_codes

KINDS = "linear", "mlp", "forest", "boosting"
_REJECTED_ROWS = 50

Maker = Callable[[int | None], tuple[Case, Any]]  # takes the most rows to explain


class Source(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    hidden: tuple[int, ...] = (64, 32)
    epochs: int = 60
    immutable: Sequence[str] = ()
    increase_only: Sequence[str] = ()


def catalogue(tables: Path | None, frozen: Path | None) -> dict[str, Maker]:
    """Every case at hand, by name. Nothing is trained until its maker is called."""
    sources: dict[str, Callable[[], Source]] = {"boston": _boston, "loans": loans}
    for name, read in (("german", _german), ("adult", _adult)):
        if tables and (tables / f"{name}.data").exists():
            sources[name] = partial(read, tables / f"{name}.data")
    makers: dict[str, Maker] = {"wine-mlp": partial(_train, "wine", _wine, "mlp")}
    for name, source in sources.items():
        makers |= {f"{name}-{kind}": partial(_train, name, source, kind) for kind in KINDS}
    for path in sorted(frozen.glob("*.npz")) if frozen else ():
        with np.load(path) as saved:
            if "W0" in saved:  # the others are convolutional, which no peer takes
                makers[f"frozen-{path.stem}"] = partial(_frozen, path)
    return makers


def _wine() -> Source:
    X, cultivar = load_wine(return_X_y=True, as_frame=True)
    return Source(X, cultivar == 1, hidden=(20, 20), epochs=500)


def _boston() -> Source:
    """As in the paper. Column b is racially loaded, and is here only to match that set-up."""
    from mlxtend.data import boston_housing_data

    values, price = boston_housing_data()
    names = "crim zn indus chas nox rm age dis rad tax ptratio b lstat".split(" ")  # noqa: SIM905
    X = pd.DataFrame(values, columns=names).drop(columns="chas")
    return Source(X, pd.Series(price > price.mean()), hidden=(20, 20), epochs=500)


def loans(n: int = 3000) -> Source:
    """Made-up applicants: floats, whole numbers and text, with one interaction."""
    rng = np.random.default_rng(0)
    age, job = rng.integers(19, 70, n), rng.integers(0, 6, n)
    X = pd.DataFrame(
        {
            "age": age,
            "income": np.round(rng.lognormal(9.8 + 0.008 * age + 0.08 * job, 0.35), 2),
            "amount": 100 * rng.integers(5, 300, n),
            "months": rng.integers(6, 73, n),
            "utilisation": np.round(rng.beta(2, 3, n), 3),
            "late_payments": rng.poisson(0.8, n),
            "job": np.array(["none", "casual", "manual", "clerk", "trade", "manager"])[job],
            "home": rng.choice(["rent", "own", "family"], n),
            "purpose": rng.choice(["car", "study", "repairs", "debt", "other"], n),
            "region": rng.choice(["north", "south", "east", "west"], n),
        }
    )
    score = 3.2 - 3 * X.amount / X.income - 3 * X.utilisation - 0.7 * X.late_payments
    score += 0.15 * job - 0.01 * X.months + 0.7 * (X.home == "own") - 0.8 * (X.purpose == "debt")
    return Source(X, score + rng.logistic(0, 0.4, n) > 0, (64, 32), 60, ["region"], ["age"])


def _german(path: Path) -> Source:
    names = """checking duration history purpose amount savings employment rate sex debtors
        residence property age plans housing credits job liable phone foreign risk"""
    X = pd.read_csv(path, sep=" ", names=names.split())
    return Source(X, X.pop("risk") == 1, immutable=["sex", "foreign"], increase_only=["age"])


def _adult(path: Path) -> Source:
    names = """age workclass fnlwgt education edu_num marital occupation relationship race sex
        gain loss hours country income"""
    X = pd.read_csv(path, names=names.split(), skipinitialspace=True)
    high = X.pop("income") == ">50K"
    X = X.drop(columns=["fnlwgt", "education"])  # a sampling weight, and edu_num again
    return Source(X, high, epochs=10, immutable=["sex", "race", "country"], increase_only=["age"])


def _classifier(kind: str, source: Source) -> Any:
    if kind == "linear":
        return LogisticRegression(max_iter=1000)
    if kind == "mlp":
        return MLPClassifier(source.hidden, max_iter=source.epochs, random_state=0)
    if kind == "forest":
        return RandomForestClassifier(100, max_depth=8, random_state=0)
    return HistGradientBoostingClassifier(early_stopping=False, random_state=0)


def fit_briefly(model: Any, X: Any, y: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(X, y)


def _train(
    table: str, read: Callable[[], Source], kind: str, n_rows: int | None
) -> tuple[Case, Pipeline]:
    """Fit on 70% of the rows, and explain rejected ones, those unseen first."""
    source = read()
    X, names = source.X, list(source.X)
    shuffled, cut = np.random.RandomState(0).permutation(len(X)), int(0.7 * len(X))
    train, labels = X.iloc[shuffled[:cut]], source.y.iloc[shuffled[:cut]].to_numpy(dtype=int)
    numbers = list(X.select_dtypes("number"))
    texts = [name for name in names if name not in numbers]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    prepare = ColumnTransformer([("numbers", StandardScaler(), numbers), ("texts", one_hot, texts)])
    model = Pipeline([("prepare", prepare), ("classify", _classifier(kind, source))])
    fit_briefly(model, train, labels)
    candidates = X.iloc[np.roll(shuffled, -cut)]
    for name in texts:  # DiCE refuses a level that it never saw
        candidates = candidates[candidates[name].isin(train[name].unique())]
    rows = candidates[model.predict(candidates) == 0].head(n_rows or _REJECTED_ROWS)

    levels = {names.index(name): sorted(train[name].unique()) for name in texts}
    scaler = prepare.named_transformers_["numbers"]
    case = Case(
        name=f"{table}-{kind}",
        kind=kind,
        classifier=model[-1],
        names=names,
        train=to_codes(train, names, levels),
        labels=labels,
        rows=to_codes(rows, names, levels),
        targets=np.ones(len(rows), dtype=int),
        numbers=[names.index(name) for name in numbers],
        mean=scaler.mean_,
        scale=scaler.scale_,
        levels=levels,
        whole=[names.index(name) for name in X.select_dtypes("integer")],
        immutable=[names.index(name) for name in source.immutable],
        increase_only=[names.index(name) for name in source.increase_only],
    )
    np.testing.assert_allclose(case.probabilities(case.rows), model.predict_proba(rows), atol=1e-9)
    return case, model


def _frozen(path: Path, n_rows: int | None) -> tuple[Case, MLPClassifier]:
    """A ReLU network (W0, b0, W1, ...) on rows that are already standardised."""
    saved = dict(np.load(path))
    layers = range(sum(key.startswith("W") for key in saved))
    weights, biases = ([saved[f"{part}{layer}"] for layer in layers] for part in "Wb")
    network = MLPClassifier([len(bias) for bias in biases[:-1]], max_iter=1, random_state=0)
    fit_briefly(network, saved["X_train"], saved["y_train"])  # sets the other fitted attributes
    network.coefs_, network.intercepts_ = weights, biases
    width = saved["X_train"].shape[1]
    case = Case(
        name=f"frozen-{path.stem}",
        kind="mlp",
        classifier=network,
        names=[f"x{at}" for at in range(width)],
        train=saved["X_train"].astype(float),
        labels=saved["y_train"],
        rows=saved["X_test"][:n_rows].astype(float),
        targets=saved["target"][:n_rows],
        numbers=list(range(width)),
        mean=np.zeros(width),
        scale=np.ones(width),
        bounds=(saved["lower"], saved["upper"]),
    )
    return case, network
