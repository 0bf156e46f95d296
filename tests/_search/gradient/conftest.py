import pytest

from scfe._search.gradient.search import GradientSearch


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    """Otherwise the black-box search would mend what the gradient search gets wrong."""
    monkeypatch.setattr("scfe._engine.routes.SEARCHES", (GradientSearch,))
