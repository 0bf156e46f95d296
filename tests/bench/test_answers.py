"""Freezing a build's answers, and comparing another's with them."""

import json
import sys
from pathlib import Path

import pytest

pytest.importorskip("pandas")
sys.path.append(str(Path(__file__).parents[2]))

import scfe
from bench.answers.__main__ import main

CASE = "wine/linear/closest"


def run(action, path):
    return main([action, str(path), "-k", f"^{CASE}$"])


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    path = tmp_path_factory.mktemp("answers") / "frozen.json"
    assert run("freeze", path) == 0
    return path


def test_a_build_agrees_with_its_own_frozen_answers(frozen, capsys):
    assert list(json.loads(frozen.read_text("utf-8"))) == [CASE]
    assert run("compare", frozen) == 0
    assert "All 1 cases: valid 60, found 60" in capsys.readouterr().out


def test_a_lost_row_gives_status_1(frozen, monkeypatch, capsys):
    statuses = scfe.Explanations.status.func
    losing = property(lambda result: ["not_found", *statuses(result)[1:]])
    monkeypatch.setattr(scfe.Explanations, "status", losing)
    assert run("compare", frozen) == 1
    assert f"{CASE}: valid 60 → 59, found 60 → 59" in capsys.readouterr().out


@pytest.mark.parametrize(("growth", "status"), [(1.005, 0), (1.02, 1)])
def test_the_mean_distance_may_grow_by_one_percent(frozen, growth, status, tmp_path):
    answers = json.loads(frozen.read_text("utf-8"))
    answers[CASE]["distance"] = [distance / growth for distance in answers[CASE]["distance"]]
    (tmp_path / "closer.json").write_text(json.dumps(answers), "utf-8")
    assert run("compare", tmp_path / "closer.json") == status
