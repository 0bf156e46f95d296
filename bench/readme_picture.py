"""Draw docs/images/changes.png, the README's picture, from scikit-learn's Wine data."""

from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import scfe

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "images" / "changes.png"


def main() -> None:
    wine = load_wine(as_frame=True)
    labels = wine.target.map({0: "cultivar 1", 1: "cultivar 2", 2: "cultivar 3"})
    X_train, X_test, y_train, _ = train_test_split(wine.data, labels, random_state=0)
    network = MLPClassifier((20, 20), max_iter=1000, random_state=0)
    model = make_pipeline(StandardScaler(), network).fit(X_train, y_train)

    decimals = scfe.Constraints(multiple_of={name: 0.01 for name in X_train if name != "proline"})
    explainer = scfe.Explainer(model, max_changes=3, integer=["proline"], constraints=decimals)
    row = X_test[model.predict(X_test) == "cultivar 2"].head(1)
    answer = explainer.fit(X_train, y_train).explain(row, target="cultivar 1")[0]

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    scfe.plot.changes(answer, X_train, y_train, ax=figure.subplots())
    PICTURE.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(PICTURE, dpi=110)
    print(answer)


if __name__ == "__main__":
    main()
