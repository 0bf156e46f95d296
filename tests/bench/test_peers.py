"""The side-by-side benchmark's scorer and plumbing. A made-up peer stands in for the others."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pandas")
sys.path.append(str(Path(__file__).parents[2]))

from bench.peers import compare, report, timing
from bench.peers.case import load, save
from bench.peers.cases import catalogue
from bench.peers.environments import Peer, PeerFailed, runners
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


def scored(loans, edits, ms_a_row=(1.0,)):
    row = [40, 30_000, 5000, 24, 0.5, 1, 0, 0, 0, 0]
    case = replace(loans, classifier=Rich(loans), rows=np.tile(row, (len(edits), 1)))
    answers = case.rows.copy()
    for answer, edit in zip(answers, edits, strict=True):
        answer[list(map(case.names.index, edit))] = list(edit.values())
    return Scorer(case).score("method", answers, np.array(ms_a_row), 1)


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
    ours, bulk = scored(loans, [near, {}, far], [1, 2, 4]), scored(loans, [near], [1, 1, 0.5])
    peers = [scored(loans, [far, far], [20, 20, 60]), scored(loans, [near], [9, 90, 90])]
    ratio = against_fastest(ours, bulk, np.ones(3) / 2, [*peers, scored(loans, [{}], [0.1] * 3)])
    assert ratio["predict_ratios"] == [40, 40, 120]
    assert (ratio["speed_ratios"], ratio["bulk_ratios"]) == ([20, 10, 15], [20, 20, 120])
    assert ratio["rows_both_solved"] == 1
    assert ratio["peer_distance"] == pytest.approx(2 * ratio["distance"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wine-mlp", "loans-linear"])
def test_a_case_holds_rows_that_its_model_rejects(name):
    case, model = catalogue(None, None)[name](7)
    assert model.predict(to_frame(case, case.rows)).tolist() == [0] * 7


def test_a_method_stops_at_its_limit(loans):
    result = timing.run(timing.Method(lambda rows, _: rows, 10), loans, limit=-1)
    np.testing.assert_array_equal(result["answers"], loans.rows[:10])


def test_a_large_call_has_different_rows_that_all_need_an_answer(loans):
    rows = compare.bulk(loans, 300).rows
    assert len(rows) == len(np.unique(rows, axis=0)) == 300
    assert not loans.classifier.predict(loans.encode(rows)).any()
    assert (rows[:, loans.whole] % 1 == 0).all()
    with pytest.raises(ValueError, match="different refused rows"):
        compare.bulk(loans.take([0]), 300)


PEER = """
import time
from bench.peers.timing import Method

now = [0.0]
time.process_time = lambda: now[0]

def fit(case, setting):
    def explain(rows, _):
        print("chatter")
        now[0] += float(setting)  # seconds a row
        rows[:, 1:3] = case.train[:, 1].max(), case.train[:, 2].min()
        return rows
    return Method(explain, 1)
"""


@pytest.fixture
def peer(tmp_path, monkeypatch):
    (tmp_path / "made_up.py").write_text(PEER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return Peer("Peer", "", "made_up", (), ("1.25", "1", "2"))


@pytest.mark.slow
def test_only_the_settings_that_may_be_fastest_are_repeated(peer, monkeypatch):
    monkeypatch.setattr(timing, "_LONG_ENOUGH", 0)  # scfe's own times play no part here
    every, model = catalogue(None, None)["loans-linear"](8)
    pythons = {peer: Path(sys.executable)}
    results = compare.compare(every.take(slice(3)), every, model, pythons, np.inf, 2)
    got = [(s["method"], s["rows"], s["passes"], s["ms_a_row"]) for s in results["scores"][4:]]
    assert got == [("Peer, 1.25", 3, 2, 1250), ("Peer, 1", 3, 2, 1000), ("Peer, 2", 3, 1, 2000)]
    assert [(r["peer"], len(r["bulk_ratios"])) for r in results["ratios"]] == [("Peer, 1", 2)] * 2


@pytest.mark.slow
def test_a_peer_that_crashes_says_why(peer, loans):
    with runners(peer._replace(settings=("odd",)), Path(sys.executable), loans) as sides:
        for _ in range(2):
            with pytest.raises(PeerFailed, match="could not convert string"):
                sides["Peer, odd"]()


def results(case, small, large, machine="one"):
    figures = dict.fromkeys(["usable_percent", "peer_usable_percent", "peer_ms_a_row"], 1)
    figures |= {
        "case": case,
        "peer": "Peer",
        "distance": 1,
        "peer_distance": 1,
        "predict_ratios": [9],
    }
    ratios = [
        figures | {"method": "scfe, distance", "speed_ratios": small, "bulk_ratios": [99]},
        figures | {"method": "scfe, defaults", "speed_ratios": [99], "bulk_ratios": large},
    ]
    setup = {"machine": machine, "versions": [], "rows": None}
    return {"setup": setup, "scores": [{"case": case}], "ratios": ratios, "failures": []}


def test_merged_parts_end_with_the_least_medians():
    parts = [results("a", [1], [1]), results("b", [2, 8, 9], [21, 22, 30])]
    text = report.digest(report.merge([*parts, results("a", [5, 6, 7], [3, 40, 50])]))
    assert text.endswith(
        "over 2 cases is 6.0× (5.0–7.0) at 50 rows a call (a; scfe, distance), "
        "and 22× (21–30) at 2,000 rows a call (b; scfe, defaults)."
    )
    with pytest.raises(ValueError, match="differ in machine"):
        report.merge([*parts, results("c", [1], [1], machine="another")])


def test_a_case_travels_without_numpy_s_pickles(loans, tmp_path):
    save(loans, tmp_path / "case")
    assert b"multiarray" not in (tmp_path / "case").read_bytes()
    copy = load(tmp_path / "case")
    np.testing.assert_array_equal(copy.probabilities(copy.rows), loans.probabilities(loans.rows))
