"""A library is one adapter in one table."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import scfe
from scfe._models import libraries
from scfe._models.adapter import Adapter, LibraryTrees, Tree

pd = pytest.importorskip("pandas")

from support.command import main  # noqa: E402

from scfe._cli import model_files  # noqa: E402

X = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (100, 2)), columns=["a", "b"])


class Stump:
    """A model of a made-up library. It takes the columns (b, a), and accepts where b is high."""

    classes_ = np.array([0, 1])
    columns = ("b", "a")

    def __init__(self, cut):
        self.cut = cut

    def predict(self, X):
        return (np.asarray(X)[:, 0] > self.cut).astype(int)


def read_stump(stump):
    left, right, inputs = np.array([[1, -1, -1], [2, -1, -1], [0, 0, 0]])
    values = np.array([[0.0], [-1.0], [1.0]])
    tree = Tree(left, right, inputs, np.full(3, stump.cut), np.ones(3, bool), values, {})
    return LibraryTrees([tree], np.zeros(1), None, single=False)


class StumpAdapter(Adapter):
    tree_readers: ClassVar = {f"{__name__}.Stump": read_stump}
    file_signatures = (b"stump",)

    def owns(self, model):
        return isinstance(model, Stump)

    def input_names(self, estimator):
        return list(estimator.columns)

    def n_inputs(self, estimator):
        return len(estimator.columns)

    def load(self, path):
        return Stump(float(path.read_text().split()[1]))


@pytest.fixture
def listed(monkeypatch):
    adapters = (StumpAdapter(), *libraries.ADAPTERS)
    for module in (libraries, model_files):
        monkeypatch.setattr(module, "ADAPTERS", adapters)


def test_a_listed_adapter_puts_its_models_on_the_tree_search(listed):
    explainer = scfe.Explainer(Stump(5.0), density=None).fit(X)
    assert "Stump is made of trees" in explainer.search_
    rows = X[X.b < 5]
    answers = explainer.explain(rows, 1).counterfactuals
    np.testing.assert_array_equal(answers.a, rows.a)
    assert answers.b.between(5, 5.1, inclusive="right").all()


def test_the_command_line_opens_a_listed_adapters_files(listed, tmp_path, capsys):
    model, table = tmp_path / "model", tmp_path / "table.csv"
    model.write_text("stump 5")
    X.to_csv(table, index=False)
    output = tmp_path / "answers.json"
    assert main(["explain", *map(str, (model, table, table)), "-o", str(output)]) == 0
    answers = scfe.Explanations.from_json(output).counterfactuals
    np.testing.assert_array_equal(answers.b > 5, X.b <= 5)


@pytest.mark.slow
def test_no_import_circle_joins_the_models_and_the_command_line():
    root = Path(scfe.__file__).parents[1]
    paths = [path for part in ("_models", "_cli") for path in (root / "scfe" / part).rglob("*.py")]
    imports = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): {
            node.module
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.ImportFrom)
        }
        for path in paths
    }
    assert set(imports) <= set(TopologicalSorter(imports).static_order())  # or CycleError
