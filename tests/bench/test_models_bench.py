"""The benchmark of each kind of model."""

import re
import sys
from pathlib import Path

import pytest

pytest.importorskip("pandas")
sys.path.append(str(Path(__file__).parents[2]))

from bench import pages
from bench.models import table
from bench.models.kinds import KINDS


def test_the_page_lists_the_kinds_that_are_timed():
    content = (pages.BENCH.parent / "docs" / "models.md").read_text("utf-8")
    section = content.partition("<!-- generated: models -->\n")[2].partition("<!-- end -->")[0]
    assert section.strip() == table.for_manual()


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)
    with pytest.raises(ModuleNotFoundError, match="needs catboost"):
        table.report(["linear", "catboost"])


@pytest.mark.slow
def test_a_kind_is_timed_only_on_the_search_that_it_lists(monkeypatch):
    assert re.search(r"\d× \(.+–.+\) linear \|", table.report(["calibrated"], 3))
    monkeypatch.setitem(KINDS, "linear too", KINDS["linear"]._replace(search="trees"))
    with pytest.raises(RuntimeError, match="wrong about"):
        table.report(["linear too"], 3)
