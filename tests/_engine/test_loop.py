"""The loop, against searches that propose what they must not."""

import numpy as np
import pytest
from support.grid import with_searches

import scfe
from scfe._problem.search import Found, Search

X = np.array([[0.0, 0, 0], [10, 10, 10], [5, 5, 5], [2, 8, 3]])
ROW, SPREAD = np.array([[1.0, 1, 1]]), X.std(axis=0)


def total_over_six(rows):
    return 1.0 * (np.nansum(rows, axis=1) > 6)


class Proposes(Search):
    """Gives each of `proposals` in turn, and then the last again. None is no answer."""

    name = "stub"

    def __init__(self, *proposals, lower_bound=-np.inf, objection=None):
        self.proposals, self.lower_bound, self.objection = proposals, lower_bound, objection
        self.clearances = []

    def declines(self, objective, rules):
        return self.objection

    def __call__(self, task):
        proposal = self.proposals[min(len(self.clearances), len(self.proposals) - 1)]
        self.clearances.append(task.requirement.clearance.tolist())
        found = Found.nothing(task)
        if proposal is None:
            found.lower_bound[:] = self.lower_bound
        else:
            found.codes[:], found.solved[:] = proposal, True
        return found


def explain(*searches, rows=ROW, model=total_over_six, **options):
    explainer = scfe.Explainer(model, density=None, prune=False, **options).fit(X)
    return with_searches(explainer, *searches).explain(rows, 1)


def limits(**fields):
    return {"constraints": scfe.Constraints(**fields)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "legal", "illegal"),
    [
        (limits(immutable=[0]), [1, 8, 1], [8, 1, 1]),
        (limits(increase_only=[0]), [2, 8, 1], [0, 8, 1]),
        (limits(decrease_only=[0]), [0, 8, 1], [2, 8, 1]),
        (limits(bounds={0: (0, 7)}), [7, 1, 1], [8, 1, 1]),
        (limits(bounds={1: (2, 7)}), [8, 2, 1], [8, 1, 1]),
        (limits(max_step={0: 5}), [6, 1, 1], [7, 1, 1]),
        (limits(multiple_of={0: 2}), [8, 1, 1], [7, 1, 1]),
        (limits(allowed={0: [6, 9]}), [9, 1, 1], [8, 1, 1]),
        ({"integer": [0]}, [8, 1, 1], [7.5, 1, 1]),
        ({}, [10, 1, 1], [11, 1, 1]),
        ({"max_changes": 1}, [8, 1, 1], [8, 2, 1]),
        ({"penalty": scfe.LpBall(0, 1)}, [8, 1, 1], [8, 2, 1]),
        ({"penalty": scfe.LpBall(1, 6 / SPREAD[0])}, [6, 1, 1], [8, 1, 1]),
    ],
)
def test_a_row_that_breaks_a_rule_is_refused(options, legal, illegal, monkeypatch):
    # Rounding would itself move some of these back inside the rules.
    monkeypatch.setattr("scfe._engine.attempts.rounded", lambda _, changes: changes)
    assert total_over_six(np.array([legal, illegal])).all()
    assert explain(Proposes(legal), **options).counterfactuals.tolist() == [legal]
    result = explain(Proposes(illegal), **options)
    assert result.status.tolist() == ["not_found"]
    np.testing.assert_array_equal(result.counterfactuals, ROW)


def test_a_row_that_the_model_refuses_is_searched_again_further_in():
    search = Proposes([2, 1, 1], [3, 1, 1], [8, 1, 1])
    assert explain(search).counterfactuals.tolist() == [[8, 1, 1]]
    first, second, third = search.clearances
    assert [0] == first < second < third


def test_the_next_search_takes_over_without_a_clearance():
    first, second = Proposes([2, 1, 1]), Proposes([8, 1, 1])
    second.name = "another"
    assert explain(first, second).counterfactuals.tolist() == [[8, 1, 1]]
    assert (len(first.clearances), second.clearances) == (3, [[0]])


def test_a_search_that_declines_is_passed_over_and_says_why():
    first = Proposes([9, 1, 1], objection="it is too hard")
    result = explain(first, Proposes([8, 1, 1]))
    assert result.counterfactuals.tolist() == [[8, 1, 1]]
    assert result.options["search"] == "stub: it is too hard"


def test_only_a_first_try_proves_anything():
    assert explain(Proposes(None, lower_bound=np.inf)).status[0] == "infeasible"
    assert explain(Proposes(None, lower_bound=3.0)).status[0] == "not_found"
    assert explain(Proposes([2, 1, 1], None, lower_bound=np.inf)).status[0] == "not_found"
    assert explain(Proposes([2, 1, 1]), Proposes(None, lower_bound=np.inf)).status[0] == "not_found"


def test_the_rows_returned_are_those_that_the_model_saw():
    seen = []

    def model(rows):
        seen.extend(map(tuple, rows))
        return total_over_six(rows)

    rows = np.array([[1, 1, 1], [9, 9, 9], [1, 0.25, 0]], np.float32)
    result = explain(Proposes([5.123456789, 1, 1]), rows=rows, model=model)
    assert result.status.tolist() == ["found", "already", "found"]
    assert result.counterfactuals.dtype == np.float32
    assert set(map(tuple, result.counterfactuals.astype(float))) <= set(seen)


def test_an_answer_that_rounding_spoils_is_returned_unrounded():
    def in_a_sliver(rows):
        return 1.0 * (np.abs(rows[:, 0] - 5.123456789) < 1e-8)

    result = explain(Proposes([5.123456789, 1, 1]), model=in_a_sliver)
    assert result.counterfactuals.tolist() == [[5.123456789, 1, 1]]
    assert explain(Proposes([5.123456789, 1, 1])).counterfactuals.tolist() == [[5.124, 1, 1]]


@pytest.mark.parametrize("height", [np.inf, 1e6])
@pytest.mark.parametrize(("wall", "expected"), [(5.1236, 5.123456789), (5.2, 5.124)])
def test_rounding_never_crosses_a_wall_in_the_users_penalty(wall, expected, height):
    class Wall:
        def value(self, delta):
            return np.where(delta[:, 0] > (wall - 1) / SPREAD[0], height, 0.0)

        def prox(self, z, step, lower, upper):
            return np.clip(z, lower, upper)

    result = explain(Proposes([5.123456789, 1, 1]), penalty=Wall())
    assert result.counterfactuals.tolist() == [[expected, 1, 1]]


@pytest.mark.slow
def test_an_unsolved_black_box_row_reports_the_best_probability_met():
    def never_enough(rows):
        return rows[:, 0] / 25

    result = scfe.Explainer(never_enough, density=None).fit(X).explain(ROW, 1)
    assert result.status[0] == "not_found" and result.probability[0] == pytest.approx(0.04)
    assert "best probability that the search met was 40.0%" in str(result[0])


def test_a_time_limit_keeps_an_answer_that_is_not_yet_robust(monkeypatch):
    clock = [0]

    class EndsLate(Proposes):
        def __call__(self, task):
            clock[0] = 9
            return super().__call__(task)

    robust = scfe.Robust(tolerance=0.5)
    explainer = scfe.Explainer(total_over_six, density=None, robust=robust).fit(X)
    with_searches(explainer, EndsLate([5, 1, 1], [9, 1, 1]))
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    result = explainer.explain(ROW, 1, time_limit=1)
    assert result.status[0] == "fragile" and result.counterfactuals.tolist() == [[5, 1, 1]]
    result = explainer.explain(ROW, 1)
    assert result.status[0] == "found" and result.counterfactuals.tolist() == [[9, 1, 1]]


def test_a_bound_counts_only_for_the_whole_problem():
    class ProvesLowCaps(Proposes):
        def __call__(self, task):
            self.lower_bound = np.inf if task.rules.max_changes < 3 else -np.inf
            return super().__call__(task)

    assert explain(ProvesLowCaps(None), max_changes=2).status[0] == "infeasible"
    assert explain(ProvesLowCaps(None), max_changes="fewest").status[0] == "not_found"


@pytest.mark.parametrize(("unproved", "status"), [(None, "infeasible"), (2, "not_found")])
def test_infeasible_needs_every_way_to_fill_a_cell_refuted(unproved, status):
    class ProvesAllBut(Proposes):
        def __call__(self, task):
            self.lower_bound = -np.inf if len(self.clearances) == unproved else np.inf
            return super().__call__(task)

    search, rows = ProvesAllBut(None), np.array([[np.nan, 0, 0]])
    assert explain(search, rows=rows, **limits(fillable=[0])).status[0] == status
    assert len(search.clearances) == 3  # with the cell empty, moved, and at its median


def test_a_shorter_answer_and_its_improvement_share_a_call_of_the_model():
    calls = []

    def model(rows):
        calls.append(rows.tolist())
        return total_over_six(rows)

    explainer = scfe.Explainer(model, density=None, ranges=False).fit(X)
    result = with_searches(explainer, Proposes([7, 2, 1], [5, 1, 1])).explain(ROW, 1)
    assert result.counterfactuals.tolist() == [[5, 1, 1]]
    assert calls[-1] == [[7, 1, 1], [5, 1, 1]]
