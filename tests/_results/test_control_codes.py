import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import scfe

CODES = "\x1b[2J\x9b\r\u202e"


@pytest.mark.slow
def test_control_codes_are_escaped_in_print_and_kept_in_tables():
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame({f"x{CODES}": np.linspace(-1, 1, 20)}, index=[f"row{CODES}"] * 20)
    model = LogisticRegression().fit(X, np.where(X.iloc[:, 0] > 0, f"yes{CODES}", "no"))
    result = scfe.Explainer(model).fit(X).explain(X[:2])
    for shown in (result, result[0], result.summary(by=[f"a{CODES}", "b"])):
        assert str(shown).replace("\n", "").isprintable() and r"\x1b[2J" in str(shown)
    assert list(result.to_frame()["target"]) == [f"yes{CODES}"] * 2
