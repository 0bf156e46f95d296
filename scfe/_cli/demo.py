"""`scfe demo`: a small network on the Wine data, with the required dependencies alone."""

from __future__ import annotations

import time
from argparse import Namespace

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from scfe._explainer.explainer import Explainer

_SHOWN = 5


def run(_: Namespace) -> None:
    wine = load_wine()
    cultivars = np.array(["cultivar 1", "cultivar 2", "cultivar 3"])[wine.target]
    X_train, X_test, y_train, y_test = train_test_split(
        wine.data, cultivars, test_size=0.3, stratify=cultivars, random_state=0
    )
    network = MLPClassifier((20, 20), solver="lbfgs", alpha=1.0, max_iter=2000, random_state=0)
    model = make_pipeline(StandardScaler(), network).fit(X_train, y_train)
    print(
        f"A small network learned the cultivars of {len(X_train)} wines. "
        f"It gets {model.score(X_test, y_test):.0%} of {len(X_test)} others right.\n"
        "Which two measurements, at most, would change its mind?\n"
    )

    explainer = Explainer(model, max_changes=2, threshold=0.6)
    explainer.fit(X_train, y_train)
    start = time.perf_counter()
    result = explainer.explain(X_test)
    seconds = time.perf_counter() - start

    before, after = model.predict(X_test), result.counterfactuals
    for row in np.flatnonzero(result.valid)[:_SHOWN]:
        print(
            f"Wine {row}: {before[row]} -> {result.target[row]} "
            f"(probability {result.probability[row]:.2f})"
        )
        for column in np.flatnonzero(after[row] != X_test[row]):
            name = wine.feature_names[column]
            print(f"    {name:<30}{X_test[row, column]:>7g} -> {after[row, column]:g}")
    print(
        f"\nExplained {result.valid.sum()} of {len(X_test)} wines in {1e3 * seconds:.0f} ms, "
        f"with {result.n_changes[result.valid].mean():.1f} changes on average."
    )
