"""The side-by-side benchmark's scorer and plumbing. No peer is installed or run here."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pandas")
sys.path.append(str(Path(__file__).parents[2]))

from bench.peers import timing
from bench.peers.case import load, save
from bench.peers.cases import catalogue
from bench.peers.frames import to_frame
from bench.peers.scores import Scorer, against_fastest


class Rich:
    """Approves an income over 40,000, whatever else the row holds."""

    def __init__(self, case):
        self.cut = (40_000 - case.mean[1]) / case.scale[1]

    def predict(self, inputs):
        return (inputs[:, 1] > self.cut).astype(int)


@pytest.fixture(scope="module")
def loans():
    return catalogue(None, None)["loans-linear"](50)[0]


def scored(loans, edits, seconds=1.0):
    row = [40, 30_000, 5000, 24, 0.5, 1, 0, 0, 0, 0]
    case = replace(loans, classifier=Rich(loans), rows=np.tile(row, (len(edits), 1)))
    answers = case.rows.copy()
    for answer, edit in zip(answers, edits, strict=True):
        answer[list(map(case.names.index, edit))] = list(edit.values())
    return Scorer(case).score("method", answers, seconds, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "usable"),
    [
        ({}, True),
        ({"age": 41, "job": 2}, True),
        ({"income": 39_000}, False),
        ({"income": 1e9}, False),
        ({"income": np.nan}, False),
        ({"age": 39}, False),
        ({"months": 24.5}, False),
        ({"region": 1}, False),
        ({"job": -1}, False),
        ({"age": 41, "job": 2, "home": 1}, False),
    ],
)
def test_usable(loans, edit, usable):
    assert scored(loans, [{"income": 41_000} | edit]).usable.tolist() == [usable]


def test_a_changed_level_is_a_step_of_one(loans):
    result = scored(loans, [{"income": 41_000, "job": 4}])
    assert result.changes[0] == 2
    assert result.distance[0] == pytest.approx(np.hypot(11_000 / loans.train[:, 1].std(), 1))


def test_the_ratio_is_against_the_fastest_that_answers_over_shared_rows(loans):
    near, far = {"income": 41_000}, {"income": 52_000}
    ours = scored(loans, [near, {}, far], seconds=3)
    peers = [scored(loans, [far, far], 40), scored(loans, [near], 90), scored(loans, [{}], 0.1)]
    ratio = against_fastest(ours, peers)
    assert (ratio["speed_ratio"], ratio["rows_both_solved"]) == (20, 1)
    assert ratio["peer_distance"] == pytest.approx(2 * ratio["distance"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wine-mlp", "loans-linear"])
def test_a_case_holds_rows_that_its_model_rejects(name):
    case, model = catalogue(None, None)[name](7)
    assert model.predict(to_frame(case, case.rows)).tolist() == [0] * 7


def test_a_method_stops_at_its_limit(loans):
    result = timing.run(timing.Method(lambda rows, _: rows, 10), loans, limit=-1)
    np.testing.assert_array_equal(result["answers"], loans.rows[:10])


def test_a_case_travels_without_numpy_s_pickles(loans, tmp_path):
    save(loans, tmp_path / "case")
    assert b"multiarray" not in (tmp_path / "case").read_bytes()
    copy = load(tmp_path / "case")
    np.testing.assert_array_equal(copy.probabilities(copy.rows), loans.probabilities(loans.rows))
