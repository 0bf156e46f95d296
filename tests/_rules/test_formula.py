"""The formula language: what each form means, and what each mistake is told."""

import math
import re
import warnings
from functools import cache

import numpy as np
import pytest

import scfe
from scfe._features.space import FeatureSpace
from scfe._limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH
from scfe._rules.formula import Formula
from scfe._rules.relations import related_names
from scfe._rules.rules import Rules
from scfe._tables import as_table

pd = pytest.importorskip("pandas")

GRADES = ["C", "B", "A"]


def draw(seed, n=120):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(0, 5, n),
            "loan": rng.integers(1, 9, n) / 4,
            "2nd floor": rng.integers(-2, 3, n),
            "µ größe": rng.uniform(0, 3, n),
            "µ": rng.uniform(0, 3, n),
            "job": rng.choice(["clerk", "cook", "nurse"], n),
            "wish": rng.choice(["cook", "pilot"], n),
            "grade": pd.Categorical(rng.choice(GRADES, n), GRADES, ordered=True),
            "rooms": pd.Categorical(rng.choice([1, 2, 8], n), ordered=True),
            "owner": rng.random(n) < 0.5,
            "flag": rng.integers(0, 2, n),
        }
    )


OLD, NEW = draw(0), draw(1)


@cache
def space():
    return FeatureSpace.fit(as_table(OLD))


def codes(frame):
    return space().encode(space().conform(as_table(frame)))


def by_row(meaning):
    pairs = zip(OLD.to_dict("records"), NEW.to_dict("records"), strict=True)
    return [meaning(old, new) for old, new in pairs]


VALUES = {
    "age + loan * 2 - 1e-1": lambda o, n: n["age"] + n["loan"] * 2 - 0.1,
    "-age ** 2 / +loan": lambda o, n: -(n["age"] ** 2) / n["loan"],
    "`2nd floor` - old(`2nd floor`)": lambda o, n: n["2nd floor"] - o["2nd floor"],
    "`µ größe` * µ": lambda o, n: n["µ größe"] * n["µ"],
    "abs(change(loan))": lambda o, n: abs(n["loan"] - o["loan"]),
    "change(grade)": lambda o, n: GRADES.index(n["grade"]) - GRADES.index(o["grade"]),
    "change(rooms)": lambda o, n: [1, 2, 8].index(n["rooms"]) - [1, 2, 8].index(o["rooms"]),
    "rooms * 2": lambda o, n: n["rooms"] * 2,
    "min(age, loan, 2) + max(age, 1)": lambda o, n: min(n["age"], n["loan"], 2) + max(n["age"], 1),
    "log(loan) + exp(age)": lambda o, n: math.log(n["loan"]) + math.exp(n["age"]),
    "round(loan) + round(µ, 2)": lambda o, n: round(n["loan"]) + round(n["µ"], 2),
    "owner + changed(job) + (age > 2)": lambda o, n: (
        n["owner"] + (n["job"] != o["job"]) + (n["age"] > 2)
    ),
    "change(owner)": lambda o, n: n["owner"] - o["owner"],
}
CONDITIONS = {
    "age < loan": lambda o, n: n["age"] < n["loan"],
    "age >= loan": lambda o, n: n["age"] >= n["loan"],
    "0 < age <= old(age) != 3": lambda o, n: 0 < n["age"] <= o["age"] != 3,
    "loan == 0.75 or 2 == age": lambda o, n: n["loan"] == 0.75 or n["age"] == 2,
    "loan in [0.5, 2] and age not in (1, 2)": lambda o, n: (
        n["loan"] in (0.5, 2) and n["age"] not in (1, 2)
    ),
    "job == 'cook'": lambda o, n: n["job"] == "cook",
    '"cook" != old(job)': lambda o, n: o["job"] != "cook",
    "job in ['cook', 'nurse']": lambda o, n: n["job"] != "clerk",
    "job == wish": lambda o, n: n["job"] == n["wish"],
    "job == old(job)": lambda o, n: n["job"] == o["job"],
    "grade >= 'B'": lambda o, n: n["grade"] != "C",
    "grade > old(grade)": lambda o, n: GRADES.index(n["grade"]) > GRADES.index(o["grade"]),
    "rooms > 2": lambda o, n: n["rooms"] > 2,
    "rooms < 5": lambda o, n: n["rooms"] < 5,
    "owner and not flag": lambda o, n: n["owner"] and not n["flag"],
    "owner == False": lambda o, n: not n["owner"],
    "if changed(job):\n change(age) >= 2": lambda o, n: (
        n["job"] == o["job"] or n["age"] - o["age"] >= 2
    ),
    "age * 0.1 + 0.2 <= 0.3": lambda o, n: n["age"] <= 1,  # which floats alone get wrong
    "loan / age < 1": lambda o, n: n["age"] != 0 and n["loan"] / n["age"] < 1,
    "not loan / age < 1": lambda o, n: n["age"] != 0 and n["loan"] / n["age"] >= 1,
    "age == 0 or loan / age < 1": lambda o, n: n["age"] == 0 or n["loan"] / n["age"] < 1,
    "log(`2nd floor`) != 0": lambda o, n: n["2nd floor"] == 2,
}


@pytest.mark.slow
@pytest.mark.parametrize("text", VALUES)
def test_values(text):
    values = Formula(text, "derived").value(space())(codes(OLD), codes(NEW))
    np.testing.assert_allclose(values, by_row(VALUES[text]), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("text", CONDITIONS)
def test_conditions(text):
    holds = Formula(text, "rules").rule(space())(codes(OLD), codes(NEW)) == 1
    assert holds.tolist() == by_row(CONDITIONS[text])
    assert 0 < holds.sum() < len(holds)


def relations(**fields):
    return Rules.resolve(space(), as_table(OLD), scfe.Constraints(**fields)).relations


def test_a_rule_binds_only_on_a_change_and_passes_on_a_missing_cell():
    old = codes(OLD.head(4).assign(age=4, loan=[1, 1, 1, np.nan]))
    new = old.copy()
    new[:, 0] = 4, 3, 1, 3
    broken = relations(rules=["age <= loan"]).broken(old, new)
    assert broken.ravel().tolist() == [False, True, False, False]


def test_derived_columns_follow_in_order_and_division_by_zero_is_illegal():
    chain = relations(derived={"µ": "loan * 2", "loan": "1 / age"})
    old = codes(OLD.head(3))
    old[:, [0, 1, 4]] = 1, 7, 9
    new = old.copy()
    new[:, 0] = 1, 4, 0
    new = chain.complete(old, new)
    assert new[:2, [1, 4]].tolist() == [[7, 9], [0.25, 0.5]]
    assert chain.broken(old, new).any(axis=1).tolist() == [False, False, True]


def fit(table=OLD, **fields):
    def model(rows):
        return 1.0 * (np.asarray(rows)[:, 0].astype(float) > 2)

    return scfe.Explainer(model, density=None, constraints=scfe.Constraints(**fields)).fit(table)


def test_an_arrays_columns_go_by_position():
    X = OLD[["age", "flag", "2nd floor"]].assign(total=OLD.age + OLD.flag).to_numpy()
    explainer = fit(X, derived={3: "x0 + x1"}, rules=["change(x1) >= change(x0) / 3"])
    assert explainer.explain(np.array([0, 0, 0, 0]), 1).counterfactuals.tolist() == [[3, 1, 0, 4]]
    with pytest.raises(ValueError, match="x0, x1"):
        fit(X, rules=["x4 > 0"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "fault", "advice"),
    [
        ("age > laon", "laon", "Did you mean 'loan'"),
        ("`µ größe` + µ > `2nd flor`", "`2nd flor`", "2nd floor"),
        ("job == 'cok'", "'cok'", "not a level.*cook"),
        ("job in ['cook', 'vet']", "'vet'", "not a level"),
        ("grade > 'Z'", "'Z'", "not a level"),
        ("job + 1 > 2", "job", "is a category"),
        ("1 < change(job)", "job", "is a category"),
        ("grade * 2 > 1", "grade", "not numbers"),
        ("age == 2.5", "2.5", "fraction"),
        ("age == 'old'", "'old'", "text"),
        ("age > 1 and loan", "loan", "must be a condition"),
        ("sqrt(age) > 1", "sqrt", "not a function"),
        ("old(age + 1) > 1", "age + 1", "one column"),
        ("min(age) > 1", "min(age)", "two values"),
        ("round(loan, age) > 1", "age", "digits"),
        ("age.real > 1", "age.real", "cannot hold"),
        ("(age > 1) & owner", "(age > 1) & owner", "`and`"),
        ("age > 1e999", "1e999", "too large"),
        ("age > 1 # why", "#", "backticks"),
        ("µ > $5", "$", "cannot be read"),
        ("age = 1", "age = 1", "is a condition"),
        ("age > 1; loan > 1", "loan > 1", "one formula"),
        ("1 < 2", "1 < 2", "no column"),
        ("f'{age}' == job", "f'{age}'", "cannot hold"),
    ],
)
def test_a_mistake_is_quoted_and_pointed_at(text, fault, advice):
    with pytest.raises(ValueError, match=f"^rules: .*{advice}") as caught:
        fit(rules=[text])
    *_, quoted, marks = str(caught.value).split("\n")
    assert quoted.strip() == text
    assert quoted[marks.index("^") : len(marks)] == fault


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"derived": {"loan": "µ + 1", "µ": "loan - 1"}}, r"cycle.*loan = µ \+ 1"),
        ({"derived": {"loan": "loan + 1"}}, r"(?s)cycle.*loan \+ 1"),
        ({"derived": {"loan": "age"}, "immutable": ["loan"]}, "both derived and immutable"),
        ({"derived": {"age": "flag / 2"}}, "(?s)fraction.*flag / 2"),
        ({"derived": {"job": "age"}}, "text levels"),
        ({"derived": {"laon": "age"}}, "Did you mean 'loan'"),
        ({"combinations": [["job", "grde"]]}, "Did you mean 'grade'"),
        ({"mutable": ["aeg"]}, "aeg"),
    ],
)
def test_mistakes_between_fields(fields, message):
    with pytest.raises(ValueError, match=message):
        fit(**fields)


def nested(template, times, core="age"):
    for _ in range(times):
        core = template.format(core)
    return core


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "age > " + "1" * MAX_FORMULA_LENGTH,
        "age" + " + 1" * MAX_FORMULA_DEPTH + " > 0",
        "-" * 3000 + "age > 0",
        nested("({})", 900) + " > 0",
        # Each of these levels reads the one inside it twice.
        nested("(0 < {} < 2)", 60),
        nested("({} / 2 in [0.5, 1])", 50),
        nested("({} != 1)", MAX_FORMULA_DEPTH - 4),
    ],
    ids=range(7),
)
def test_limits(text):
    with pytest.raises(ValueError, match="scfe's limit") as caught:
        fit(rules=[text])
    assert len(str(caught.value)) < 700


@pytest.mark.slow
def test_a_formula_near_the_limits_works():
    long_sum = "age" + " + flag" * (MAX_FORMULA_DEPTH - 5) + " >= 0"
    pairs = "max(" + "age," * 450 + ") <= min(" + "age," * 450 + ")"
    explainer = fit(rules=[long_sum, pairs, nested("({} != 1)", 30) + " >= 0"])
    assert explainer.explain(OLD[OLD.age == 2].head(1), 1).valid.all()


def test_fit_names_relations_that_the_training_rows_break():
    table = OLD.assign(third=(OLD.loan / 3).round(3))
    with pytest.raises(ValueError, match="contradict the derived column `third = loan / 2`"):
        fit(table, derived={"third": "loan / 2"})
    with pytest.warns(UserWarning, match="contradict the derived column `third = loan / 3`"):
        fit(
            table.assign(third=table.third.mask(table.index % 5 == 0, 1)),
            derived={"third": "loan / 3"},
        )
    with pytest.warns(UserWarning, match=f"^{(OLD.age > 1).mean():.0%} .* rule `age <= 1`"):
        fit(table, rules=["age <= 1"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit(table, derived={"third": "loan / 3"}, rules=["change(age) > 0", "µ < 2.8"])


TOKENS = [
    *("age", "loan", "job", "grade", "owner", "rooms", "x0", "µ", "`2nd floor`", "`", "``", "'"),
    *("'cook'", "'B'", '"', "b'a'", "f'{age}'", "f'{µ!r:>{é}}'", "'''", "1", "0", "-1", "2.5"),
    *("1e308", "1j", "True", "None", "...", "9" * 400, "(", ")", "[", "]", "{", "}", ",", ":", ";"),
    *("+", "-", "*", "/", "**", "//", "%", "<", ">=", "==", "!=", "=", ":=", "~", "@", ".", "#"),
    *("and", "or", "not", "in", "is", "if", "else", "for", "lambda", "await", "yield", "import"),
    *("old(", "change(", "changed(", "abs(", "min(", "round(", "log(", "\\", "\n", "\0", "\ud800"),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_any_text_gives_a_formula_or_an_error_that_quotes_it():
    rng, old, new, n_read = np.random.default_rng(0), codes(OLD), codes(NEW), 0
    seeds = [re.findall(r"`.*?`|'.*?'|[\w.]+|[<>=!*]+|\S", text) for text in (*VALUES, *CONDITIONS)]
    for _ in range(2500):
        words = list(seeds[rng.integers(len(seeds))])
        for _ in range(rng.integers(1, 3)):
            at = rng.integers(len(words) + 1)
            words[at : at + rng.integers(3)] = [TOKENS[rng.integers(len(TOKENS))]] * rng.integers(2)
        text = (" " if rng.random() < 0.8 else "").join(words)
        for read in (Formula.rule, Formula.value):
            try:
                related_names(scfe.Constraints(rules=[text]))
                expression = read(Formula(text, "rules"), space())
            except ValueError as error:
                assert re.match(r"(?s)rules: .*\n    .*\n +\^+$", str(error)), text
            else:
                n_read += 1
                assert expression(old, new).shape == (len(OLD),), text
                expression.compiled.span(old, old, new)
    assert n_read > 300
