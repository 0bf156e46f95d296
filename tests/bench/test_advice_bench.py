"""The benchmarks of pruning and survival."""

import sys
from pathlib import Path

import pytest

pd = pytest.importorskip("pandas")
pytest.importorskip("matplotlib")
sys.path.append(str(Path(__file__).parents[2]))

from bench import pages  # noqa: E402
from bench.advice import pruning, survival  # noqa: E402
from bench.advice.__main__ import PARTS  # noqa: E402


def test_only_moves_slip_and_whole_numbers_by_whole_steps():
    old = pd.DataFrame({"a": [0.0], "b": [0], "c": [0], "d": [5.0], "e": ["x"]})
    slipped = survival.slipped(old, old.assign(a=10.0, b=9, c=50, e="y"))
    assert 9 <= slipped.a.min() < 10 < slipped.a.max() <= 11
    assert set(slipped.c) <= set(range(45, 56)) and slipped.c.nunique() > 1
    assert slipped[["b", "d", "e"]].drop_duplicates().to_numpy().tolist() == [[9, 5.0, "y"]]


@pytest.mark.slow
def test_the_sides_of_the_pruning_table_differ_in_pruning():
    unpruned, pruned = pruning.report({"linear": 40}).splitlines()[2].split("|")[-3:-1]
    assert float(pruned) < float(unpruned)


def test_the_page_has_a_section_for_each_part():
    content = pages.FIGURES.read_text("utf-8")
    assert [part for part in PARTS if f"<!-- generated: {part} -->" not in content] == []
