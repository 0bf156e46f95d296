"""The paper benchmark's verdicts, its page, and one small run."""

import sys
from pathlib import Path

import pytest

pytest.importorskip("mlxtend")
pytest.importorskip("matplotlib")
sys.path.append(str(Path(__file__).parents[2]))

from bench import pages
from bench.paper.__main__ import PARTS, main
from bench.paper.tables import PUBLISHED, baseline_wins, shortfalls


def test_the_verdicts_name_what_is_worse():
    assert shortfalls(PUBLISHED, PUBLISHED) == "none"
    ours = {("Wine", "KDE"): (99, 3.0, 1, 2, 0, 1.05, 0, 1)}
    assert shortfalls(ours, PUBLISHED) == "in validity, Wine KDE; in LOF, Wine KDE"
    wine = {key: line for key, line in PUBLISHED.items() if key[0] == "Wine"}
    assert baseline_wins(wine) == "in ℓ2, Wine DCFE; in time, Wine DCFE, Wine CEM"


@pytest.mark.slow
def test_a_quick_run_refreshes_only_its_own_section(tmp_path):
    main(["--quick", "--only", "gaussians", "--out", str(tmp_path / "out")])
    text, copy = (tmp_path / "out" / "gaussians.md").read_text("utf-8"), tmp_path / "paper.md"
    copy.write_text("a\n<!-- generated: gaussians -->\nold\n<!-- end -->\nb<!-- end -->")
    pages.refresh(copy, {"gaussians": text}, tmp_path / "out")
    expected = f"a\n<!-- generated: gaussians -->\n{text}\n<!-- end -->\nb<!-- end -->"
    assert copy.read_text("utf-8") == expected
    assert (tmp_path / "images" / "paper-gaussians.png").exists()
    with pytest.raises(ValueError, match="no section for 'shifts'"):
        pages.refresh(copy, {"shifts": ""}, tmp_path)


def test_the_page_has_a_section_for_each_part():
    content = (pages.BENCH / "paper" / "README.md").read_text("utf-8")
    assert [part for part in PARTS if f"<!-- generated: {part} -->" not in content] == []


def test_a_quick_run_may_not_touch_the_docs():
    with pytest.raises(SystemExit):
        main(["--quick", "--docs"])
