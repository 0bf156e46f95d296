import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.results import answered, loans

from scfe import Range
from scfe._results.record import Limit, Termination
from scfe._results.wording import percent

pd = pytest.importorskip("pandas")
ROWS = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_wording(library):
    result = loans(library)
    assert str(result[1]) == (
        "To get 'approved', lower income from 1800.5 to 1500 and change job from 'none' to "
        "'nurse'. The probability becomes 62.0%. The new row is more typical than 20% of the "
        "target's training rows."
    )
    assert str(result[2]).startswith(
        "Nothing needs to change: this row already gets 'approved'. The probability is 90.0%."
    )
    assert str(result[3]) == (
        "This row cannot get 'approved': no allowed change is enough. Try raising max_changes "
        "(now 2), relaxing the constraints (immutable sex) or setting bounds wider than the "
        "training range."
    )


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.floats(-(2.0**60), 2.0**60), st.floats(-(2.0**60), 2.0**60), st.booleans(), st.booleans())
def test_printed_advice_is_the_checked_value_and_looks_like_a_move(old, new, single, adjacent):
    kind = np.float32 if single else np.float64
    old = kind(old)
    new = np.nextafter(old, kind(new)) if adjacent else kind(new)
    assume(old != new)
    text = str(answered(np.array([[old]]), [{0: new}], fit={"scale": None})[0])
    verb, before, after = re.search(r"(\w+) feature 0 from (\S+) to (\S+)\.$", text).groups()
    assert kind(after) == new
    assert verb == ("raise" if new > old else "lower")
    assert (float(after) > float(before)) if new > old else (float(after) < float(before))


def test_only_a_long_old_value_is_shortened():
    assert "from 0.333333 to 0.5." in str(answered(np.array([[1 / 3]]), [{0: 0.5}])[0])
    assert "from 1234567.89 to" in str(answered(np.array([[1234567.89]]), [{0: 2e6}])[0])


def test_groups_ordinals_and_flags_go_by_their_names():
    old = pd.DataFrame({"red": [1, 0], "blue": [0, 1], "size": ["S", "L"], "vip": [False, True]})
    fit = {"one_hot_groups": {"colour": ["red", "blue"]}, "ordinal": {"size": ["S", "L"]}}
    result = answered(old, [{"colour": "blue", "size": "L", "vip": True}], fit=fit, target=1)
    assert str(result[0]) == (
        "To get class 1, change colour from 'red' to 'blue', change size from 'S' to 'L' and "
        "change vip from False to True."
    )


def test_an_image_gets_a_short_answer():
    text = str(answered(np.zeros((1, 1, 28, 28)), [dict.fromkeys(range(100), 0.5)], target=7)[0])
    assert "change 100 features" in text and "97 more" in text
    assert len(text) < 200


def test_a_rounded_prediction_stays_inside_its_range():
    result = answered(
        ROWS, [{0: 2.0}], target=Range(100.00001), prediction=[100.000012, 250.123456]
    )
    assert str(result[0]).startswith("To get a prediction of at least 100.00001, raise")
    assert str(result[0]).endswith("The prediction becomes 100.00001.")
    assert str(result[1]).endswith("The prediction is 250.12.")


def test_certainty_is_never_claimed_by_rounding():
    shares = [0.99999, 1.0, 1e-9, 0.0]
    assert [percent(share) for share in shares] == ["over 99.9%", "100.0%", "under 0.1%", "0.0%"]


@pytest.mark.parametrize(
    ("reason", "options", "said", "unsaid"),
    [
        (Termination.NOT_FOUND, {"threshold": 0.9}, "lowering threshold (now 0.9)", "max_changes"),
        (Termination.NOT_FOUND, {"limits": [Limit.MODEL_CALLS]}, "max_model_calls", "cannot"),
        (Termination.NOT_FOUND, {"max_changes": 3}, "one may exist", "max_changes"),
        (Termination.PROVED, {"limits": [Limit.BALL]}, "LpBall", "may exist"),
        (Termination.OUT_OF_TIME, {}, "Raise time_limit", "bounds"),
        (Termination.NO_MORE, {"max_changes": 1}, "No further way", "cannot"),
        (Termination.UNCONFIRMED, {}, "did not confirm", "cannot"),
        (Termination.NO_MOVE, {"max_changes": 0}, "raising max_changes", "immutable"),
        (
            Termination.NO_MOVE,
            {"max_changes": 1, "constraints": [{"costs": {"0": 2}}, {"immutable": [0]}]},
            "constraints (immutable feature 0)",
            "max_changes",
        ),
        (
            Termination.STUCK,
            {"constraints": [{"bounds": {"0": [0, "inf"], "1": [3, None]}}]},
            "Outside their bounds: feature 1.",
            "feature 0",
        ),
        (Termination.TOO_MANY_FORCED, {"constraints": [{"bounds": [7, 8]}]}, "Widen", "feature"),
        (
            Termination.IMPLAUSIBLE,
            {"min_plausibility": 0.05},
            "under min_plausibility=0.05",
            "Nothing",
        ),
    ],
)
def test_a_failure_message_names_only_what_could_help(reason, options, said, unsaid):
    edits = [{0: 2.0}] if reason is Termination.IMPLAUSIBLE else []
    limits = options.get("limits", ())
    text = str(answered(ROWS, edits, reasons=[reason] * 2, options=options, limits=limits)[0])
    assert said in text and unsaid not in text


def test_a_printed_batch_is_short():
    lines = str(answered(np.arange(500.0)[:, None])).splitlines()
    assert (lines[0], lines[-1], len(lines)) == (
        "500 rows: 500 already",
        "... and 490 more rows",
        12,
    )


def test_users_text_is_escaped_in_html():
    old = pd.DataFrame({"<b>x</b>": ["<i>", "<u>&"]}, index=["<s>", "<q>"])
    result = answered(old, [{"<b>x</b>": "<u>&"}], target="<em>")
    for shown in (result, result[0], result.summary(by="<b>x</b>")):
        html = shown._repr_html_()
        tags = set(re.findall(r"</?(\w+)", html))
        assert tags == {"table", "caption", "thead", "tbody", "tr", "th", "td"}
        assert "&lt;b&gt;x" in html and "&lt;u&gt;&amp;" in html
