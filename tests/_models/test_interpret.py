import numpy as np
import pytest

pd = pytest.importorskip("pandas")
glassbox = pytest.importorskip("interpret.glassbox")

from support.compiling import applicants  # noqa: E402
from support.trees import Compiled, scores  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Missing values detected")]

X, Y = applicants()
X.loc[::9, "income"], X.loc[::13, "city"] = np.nan, None
X["branch"] = np.arange(len(X)) % 3 * 10
TYPES = ["continuous", "nominal", "continuous", "continuous", ["Rome", "Oslo", "Pisa"], "nominal"]
QUICK = {"outer_bags": 1, "max_rounds": 20, "smoothing_rounds": 5, "n_jobs": 1, "max_bins": 32}


@pytest.mark.filterwarnings("ignore:Detected multiclass")
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        ("Classifier", Y, {}),
        ("Classifier", Y + (X.age > 50), {}),
        ("Regressor", Y + X.ratio, {"objective": "poisson_deviance"}),
    ],
)
def test_the_trees_give_its_scores(kind, y, options, named):
    def table(frame):
        return frame if named else frame.to_numpy()

    model = getattr(glassbox, f"ExplainableBoosting{kind}")(
        feature_types=TYPES,
        interactions=[(0, 1), (0, 2), (1, 4)],
        max_interaction_bins=8,
        interaction_smoothing_rounds=5,
        **QUICK,
        **options,
    ).fit(table(X), y)
    model.term_scores_[1][-1] = 0.25  # the score of an unseen job, which is 0 after training
    compiled, rows = Compiled.of(model, table(X)), X.copy()
    assert compiled.trees is not None and "3 of them joint" in compiled.why, compiled.why

    cuts = np.concatenate(model.bins_[0])
    near = np.concatenate([cuts, np.nextafter(cuts, 0)])
    rows.loc[: len(near) - 1, "income"], rows.loc[::7, "job"] = near, "pilot"
    theirs = model.eval_terms(table(rows)).sum(axis=1) + model.intercept_
    ours = scores(compiled.trees, table(rows))
    np.testing.assert_allclose(ours, theirs.reshape(len(rows), -1), atol=1e-12)
