"""The judge of the benchmark with relations, and scfe's side of it. No peer is run here."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pandas")
sys.path.append(str(Path(__file__).parents[2]))

from bench.peers.case import Case
from bench.peers.relations import credit, with_scfe
from bench.peers.relations.actions import NAMES, legal, positions, reachable
from bench.peers.relations.scores import Score, least_distances, score

START = {"age": 40, "cards": 3, "cards_with_balance": 2, "card_use_geq_10": 1, "card_use_geq_20": 1}


def row(**cells):
    values = np.zeros(len(NAMES))
    values[positions([*START | cells])] = [*(START | cells).values()]
    return values


@pytest.mark.parametrize(
    ("cells", "allowed"),
    [
        ({}, True),
        ({"savings_geq_10": 1}, True),
        ({"savings_geq_10": 2}, False),
        ({"savings_geq_30": 1}, False),
        ({"card_use_geq_10": 0}, False),
        ({"card_use_geq_50": 1}, False),
        ({"bureau_score_geq_10": 1}, False),
        ({"cards": 1, "cards_with_balance": 1}, True),
        ({"cards_with_balance": 1}, False),
        ({"cards": 2.5}, False),
        ({"cards": -1}, False),
        ({"years_since_arrears_geq_1": 1, "years_since_arrears_geq_3": 1, "age": 43}, True),
        ({"years_since_arrears_geq_1": 1}, False),
        ({"age": 41}, False),
    ],
)
def test_legal(cells, allowed):
    assert legal(row(), row(**cells)[None]).tolist() == [allowed]


def test_reachable_lists_each_legal_row_once():
    rows = reachable(row())
    assert legal(row(), rows).all()
    # Three amounts may rise by 0 to 3 steps, and one may fall by 0 to 2. Cards have 4 + 3 + 2 ways.
    assert len(rows) == len(np.unique(rows, axis=0)) == 4**3 * 3 * 9


class Saver:
    """Approves savings, unless there is a write-off."""

    def predict(self, rows):
        saves, written_off = rows[:, positions(["savings_geq_10", "write_offs_geq_50"])].T
        return (saves > written_off).astype(int)


def test_each_kind_of_answer_is_counted():
    none, proof = np.full(len(NAMES), np.nan), np.full(len(NAMES), np.inf)
    answers = [row(savings_geq_10=1, cards=2), row(savings_geq_10=1, age=41), row(cards=2)]
    answers += [none, proof, proof]
    rows = np.array([row()] * 5 + [row(write_offs_geq_50=1)])
    train = np.array([row(), row() + 2])
    case = Case("", "", Saver(), NAMES, train, None, rows, None, [], None, None)
    result = score(case, np.array(answers), least_distances(case))
    assert result == Score(1, 1, 1, 4, 2, 1, pytest.approx(np.sqrt(2)))


@pytest.mark.slow
def test_scfe_is_given_the_rules_that_the_judge_reads():
    case, model = credit.make("linear")
    case = replace(case, rows=case.rows[:30], targets=case.targets[:30])
    least = least_distances(case)

    def scored(relations):
        method = with_scfe.fit(case, model, "distance", relations=relations)
        result = method.explain(method.prepare(case.rows), case.targets)
        return score(case, method.answers(result), least)

    stuck = np.isinf(least).sum()
    assert 0 < stuck < 30
    assert scored(True) == Score(30 - stuck, 0, 0, 0, stuck, 0, pytest.approx(1, abs=0.01))
    assert scored(False).illegal > 0
