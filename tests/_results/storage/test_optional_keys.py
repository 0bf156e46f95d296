"""`limits` and `lower_bound`, which the earliest files of format 1 lack."""

import json

import numpy as np
import pytest
from support.results import answered

from scfe import Explanations
from scfe._results.record import Limit, Termination

ROWS = np.arange(8.0).reshape(4, 2)
BOUNDS = [0.1, np.inf, -np.inf, 0.0]
WIDER = "setting bounds wider than the training range."


def document(**details):
    return json.loads(answered(ROWS, [{0: 5}], **details).to_json())


def opened(stored):
    return Explanations.from_json(json.dumps(stored, allow_nan=False))


def test_a_bound_on_the_objective_survives():
    result = opened(document(lower_bound=BOUNDS))
    assert result._record.figures["lower_bound"].tolist() == BOUNDS
    assert result[[1, 0]]._record.figures["lower_bound"].tolist() == [np.inf, 0.1]
    assert "lower_bound" not in result.to_frame()


def test_an_absent_or_null_lower_bound_claims_nothing():
    stored = document()
    assert "lower_bound" not in stored["answers"][0]
    assert opened(stored)._record.figures["lower_bound"].tolist() == [-np.inf] * 4
    stored["answers"][0]["lower_bound"] = [None, 1, None, 2.5]
    assert opened(stored)._record.figures["lower_bound"].tolist() == [-np.inf, 1, -np.inf, 2.5]


@pytest.mark.parametrize("limits", [[], *([limit] for limit in Limit), list(Limit)])
def test_limits_survive_whatever_the_options_say(limits):
    options = {"penalty": "LpBall(p=1, radius=2.0)", "search": "blackbox"}
    assert opened(document(limits=limits, options=options))._record.limits == set(limits)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, WIDER),
        ({"penalty": "L1()", "search": "gradient"}, WIDER),
        ({"penalty": "LpBall(p=1, radius=2.0)"}, f"widening the LpBall or {WIDER}"),
        ({"search": "blackbox"}, f"raising max_model_calls or {WIDER}"),
        (
            {"penalty": "LpBall(p=1, radius=2.0)", "search": "blackbox"},
            f"widening the LpBall, raising max_model_calls or {WIDER}",
        ),
    ],
)
def test_a_file_without_limits_gives_the_advice_that_it_always_did(options, advice):
    stored = document(options=options, reasons=[Termination.FOUND] + [Termination.NOT_FOUND] * 3)
    del stored["limits"]
    expected = f"No way to get 'yes' was found, though one may exist. Try {advice}"
    assert str(opened(stored)[1]) == expected
    assert str(Explanations.from_json(opened(stored).to_json())[1]) == expected


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("ball", "expected a list"),
        (None, "expected a list"),
        (["sphere"], "'sphere' is not one of ball, model_calls"),
        ([["ball"]], r"\['ball'\] is not one of"),
    ],
)
def test_damaged_limits_are_named(limits, message):
    with pytest.raises(ValueError, match=f"is damaged: limits: {message}"):
        opened({**document(), "limits": limits})


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (0.5, "lower_bound: expected a list"),
        ([0.5], "'lower_bound' has 1 entries for 4 rows"),
        (["0.5"] * 4, "lower_bound: expected a fraction"),
        ([True] * 4, "lower_bound: expected a fraction"),
        ([{"$float": "much"}] * 4, "lower_bound: .*much"),
    ],
)
def test_a_damaged_lower_bound_is_named(bounds, message):
    stored = document()
    stored["answers"][0]["lower_bound"] = bounds
    with pytest.raises(ValueError, match=rf"is damaged: answers\[0\].*{message}"):
        opened(stored)
