"""`sentences` and `to_dict`: a result for the person concerned."""

import json
import re
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.results import answered, filled, loans, record, related

from scfe import Explanations, Range
from scfe._results.amounts import NumberFormat, move_texts

pd = pytest.importorskip("pandas")
WORDS = {
    "outcome": "be approved",
    "names": {"income": "your income", "job": "your job"},
    "levels": {"job": {"none": "unemployed", "nurse": "nursing"}},
    "formats": {"income": "${:,.0f}"},
}


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_letter(library):
    result = loans(library)
    assert result.sentences(**WORDS, figures=False) == [
        "To be approved, raise your income from $3,200 to about $4,101.",
        "To be approved, change your job from unemployed to nursing and lower your income from "
        "$1,800 to $1,500.",
        "Nothing needs to change to be approved.",
        "None of the changes that were considered is enough to be approved.",
    ]
    assert result.sentences(**WORDS) == [row.sentence(**WORDS) for row in result]
    assert "The probability becomes 50.3%" in result[0].sentence(**WORDS)
    assert "raising max_changes" in result[3].sentence(**WORDS)


def test_importance_orders_the_changes_and_follows_a_selection():
    plain = record(np.zeros((2, 3)), [{0: 1, 1: 3, 2: 2}, {0: 1, 2: 2}], fit={"scale": None})
    weighed = Explanations(replace(plain, importance=np.array([0.9, 0.1, np.nan, 0.5, 0.5])))

    def order(result):
        return ["".join(re.findall(r"feature (\d)", text)) for text in result.sentences()]

    assert order(Explanations(plain)) == ["120", "20"]
    assert order(weighed[[1, 0, 0]]) == ["20", "012", "012"]


def test_a_letter_has_every_change():
    (text,) = answered(np.zeros((1, 12)), [dict.fromkeys(range(12), 1)]).sentences()
    assert text.count("raise") == 12


@pytest.mark.parametrize(
    ("old", "new", "form", "texts"),
    [
        (15.0, 11.999992007532972, None, ("15", "about 11.99")),
        (0.1 + 0.2, 0.5, None, ("0.3", "0.5")),
        (0.1, 0.1 + 0.2, None, ("0.1", "about 0.3")),
        (1 / 3, 0.34, None, ("0.3333", "0.34")),
        (3200.0, 3210.5, "${:,.0f}", ("$3,200.00", "$3,210.50")),
        (3200.0, 2100.75, "${:,.0f}", ("$3,200", "about $2,100")),
        (170.37, 177.95, "{:.0f}", ("170", "about 178")),
        (3, 2, "{:d} loans", ("3 loans", "2 loans")),
        (0.45, 0.3, "{:.0%}", ("45%", "30%")),
        (np.float32(0.45), np.float32(0.3), "{:.0%}", ("45%", "30%")),
        (-0.001, -500.0, "${:.0f}", ("$0", "-$500")),
        (Decimal("1.50"), Decimal("1200.25"), "{{{:,}}}", ("{1.5}", "{1,200.25}")),
        (2**60, 2**60 + 1, "{:.0f}", (str(2**60), str(2**60 + 1))),
        (10.0, 123.41, "{:.3g}", ("10", "about 124")),
    ],
)
def test_numbers(old, new, form, texts):
    assert move_texts(old, new, form and NumberFormat.parse(form, "formats")) == texts


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.floats(-1e12, 1e12),
    st.floats(-1e12, 1e12),
    st.sampled_from(["{:.0f}", "{:,.2f}", "{:.1%}"]),
)
def test_a_formatted_value_never_falls_short_and_says_when_it_is_rounded(old, new, form):
    assume(old != new)
    texts = move_texts(old, new, NumberFormat.parse(form, "formats"))
    start, end = (Decimal(re.sub("about |,", "", t).replace("%", "e-2")) for t in texts)
    checked = Decimal(str(new))
    assert start < checked <= end if new > old else start > checked >= end
    assert texts[1].startswith("about") == (end != checked)


def test_a_unit_is_said_once():
    row = answered(np.array([[3.0, 3.0]]), [{0: 5, 1: 5}])[0]
    text = row.sentence(formats={0: "{:.0f} months", 1: "{:.0f}%"})
    assert "from 3 to 5 months" in text and "from 3% to 5%" in text


def test_a_side_effect_takes_its_name_and_format():
    text = related()[0].sentence(names={"ltv": "your ratio"}, formats={"ltv": "{:.1%}"})
    assert text.endswith("As a result, your ratio falls from 90.0% to about 66.7%.")


def test_a_side_effect_gets_more_digits_only_if_its_move_is_small():
    form = NumberFormat.parse("{:.0%}", "formats")
    assert move_texts(0.7952, 0.6563, form, follows=True) == ("80%", "about 66%")
    assert move_texts(0.7952, 0.7911, form, follows=True) == ("79.52%", "79.11%")


def test_levels_of_numbers_and_flags_may_be_keyed_by_text():
    old = pd.DataFrame({"own": [0, 1], "vip": [False, True]})
    levels = {"own": {"0": "renting", 1: "owning"}, "vip": {"false": "no", "true": "yes"}}
    text = answered(old, [{"own": 1, "vip": True}])[0].sentence(levels=levels)
    assert "change own from renting to owning" in text and "vip from no to yes" in text


def test_rows_with_different_targets_need_an_outcome_each():
    result = answered(np.eye(2), [{0: 2}, {0: 2}], target=[0, 1])
    with pytest.raises(ValueError, match="different targets"):
        result.sentences(outcome="pass")
    texts = result.sentences(outcome={0: "fail", 1: "pass"})
    assert [text[:8] for text in texts] == ["To fail,", "To pass,"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({"names": {"incme": "pay"}}, "names has 'incme', which is not a column.*income"),
        ({"names": ["pay"]}, "names must be a dict"),
        ({"levels": {"job": {"none": 0}}}, r"levels\['job'\]\['none'\] must be text"),
        ({"formats": {"job": "{}"}}, "'job' has levels"),
        *(
            ({"formats": {"age": form}}, "must be a format for one number")
            for form in (".0f", "{} {}", "{0.real}", "{:x}", "{", round)
        ),
        ({"outcome": " "}, "outcome is blank"),
        ({"outcome": {"aproved": "pass"}}, "no words for the target 'approved'"),
        ({"figures": "no"}, "True or False"),
    ],
)
def test_bad_wording_is_named(words, message):
    with pytest.raises((TypeError, ValueError), match=message):
        loans().sentences(**words)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_filled_cells_and_fragile_rows(library):
    result = filled(library)
    assert result.sentences(outcome="pass", figures=False) == [
        "To pass, provide job (it would need to be 'cook') and provide debt (it would need to be "
        "3.5). "
        "This may be only just enough.",
        "To pass, provide months (it would need to be 12).",
        "None of the changes that were considered is enough to pass. No value is on record for "
        "debt.",
    ]
    assert "meets robust" in str(result[0]) and result[0].valid
    assert "debt (missing) and months (the code -9)" in str(result[2])
    assert "fillable" in str(result[2]) and "fillable" in result[2].sentence()
    assert len(result.changes()) == 3


@pytest.mark.parametrize("option", ["fillable", "immutable"])
def test_fillable_is_not_suggested_where_it_would_not_help(option):
    assert "fillable" not in str(filled(options={"constraints": [{option: ["debt"]}]})[2])


def test_a_summary_counts_fragile_rows_only_if_there_are_some():
    assert list(filled().summary().groups["fragile"]) == [1]
    assert "fragile" not in filled()[1:].summary().groups


def test_one_row_as_plain_data():
    row = loans()[0]
    data = row.to_dict()
    assert json.loads(row.to_json()) == data
    assert data.pop("alternatives")[0]["changes"][0]["new"] == 40
    assert data == {
        "status": "found",
        "valid": True,
        "optimal": False,
        "target": "approved",
        "n_changes": 1,
        "probability": 0.503,
        "prediction": None,
        "distance": 0.5,
        "plausibility": 0.34,
        "changes": [
            {"feature": "income", "old": 3200, "new": 4100.25, "derived": False, "filled": False}
        ],
        "advice": row.sentence(figures=False),
    }


def test_plain_data_has_no_numpy_values_and_no_nan():
    row = answered(np.float32([[0.1]]), [{0: 0.7}], target=Range(low=3))[0]
    data = json.loads(row.to_json())
    assert (data["target"], data["changes"][0]["old"]) == ({"low": 3, "high": None}, 0.1)
    assert [(c["old"], c["filled"]) for c in filled()[0].to_dict()["changes"]] == [(None, True)] * 2
    assert [c["derived"] for c in json.loads(related()[0].to_json())["changes"]] == [False, True]
