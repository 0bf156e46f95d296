"""Every release must open these files. Never write them again: add new ones beside them."""

from pathlib import Path

import numpy as np
import pytest

import scfe

pytest.importorskip("pandas")
from support import lenders

FOLDER = Path(__file__).parent / "format_1"
X = lenders.table()
MODELS = {
    "linear": (lenders.linear(X), "yes", "gradient"),
    "network": (lenders.network(X), "yes", "gradient"),
    "tree": (lenders.tree(X), "yes", "trees"),
    "regressor": (lenders.regressor(X), scfe.Range(low=0), "gradient"),
    "function": (lenders.function, 1, "black box"),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model(name):
    model, target, search = MODELS[name]
    loaded = scfe.load(FOLDER / f"{name}.scfe", model)
    assert loaded.search_.startswith(search)
    assert loaded.policy == {"cap": "loan <= 25000"} and loaded.max_changes == 2
    assert loaded.constraints == scfe.Constraints(
        bounds={"income": (None, 95_000)}, combinations=[["job", "age"]]
    )
    features = loaded.features_.set_index("column")
    assert features["moves"].to_dict() == {
        **dict.fromkeys(["income", "loan", "late", "job"], "freely"),
        "ssn": "no",
        "age": "up",
        "sex": "fixed",
        "total": "follows",
    }
    assert (features.loc["loan", "step"], features.loc["late", "codes"]) == ("500", "-9")

    result = loaded.explain(X[:10], target)
    new = result.counterfactuals
    assert result.valid.all() and 0 < result.n_changes.max() <= 2
    assert (new["loan"] <= 25_000).all() and (new["total"] == new["income"] + new["loan"]).all()
    assert np.isfinite(result.plausibility).all()


def test_a_module_on_an_array_with_further_models():
    torch = pytest.importorskip("torch")
    modules = [torch.nn.Linear(2, 1) for _ in range(2)]
    for module, bias in zip(modules, (-1.0, -1.5), strict=True):
        module.load_state_dict({"weight": torch.tensor([[1.0, 0.0]]), "bias": torch.tensor([bias])})
    loaded = scfe.load(FOLDER / "module.scfe", modules[0], models=modules[1:])
    assert (loaded.penalty, loaded.robust.tolerance) == (scfe.Lp(0, 0.5), 0.25)
    answer = loaded.explain(np.zeros(2, np.float32), 1).counterfactuals
    assert answer.dtype == np.float32 and answer[0] == pytest.approx([1.5, 0], abs=0.02)
