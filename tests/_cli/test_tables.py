"""Files as people save them give the clean table, or a message that names the cause."""

import csv
import io
import unicodedata
from decimal import Decimal

import numpy as np
import pytest

pd = pytest.importorskip("pandas")

from sklearn.linear_model import LogisticRegression  # noqa: E402
from support.applicants import NUMBERS, applicants, pipeline  # noqa: E402

from scfe._cli.model_files import schema_of  # noqa: E402
from scfe._cli.sheets import Source, read_sheet  # noqa: E402
from scfe._cli.tables import make_tables  # noqa: E402
from scfe._cli.text import to_number  # noqa: E402
from scfe._models.adapter import Schema  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error")

X, Y = applicants(30)
SCHEMA = schema_of(pipeline().fit(X, Y))
CLEAN = X.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(rows, training=None, schema=SCHEMA, encoding="utf-8", **options):
        sheets = []
        for name, content in (("training.csv", training or rows), ("rows.csv", rows)):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
            sheets.append(read_sheet(Source(tmp_path / name, "rows", encoding), schema))
        return make_tables(*sheets, schema, **options)

    return read


def saved(frame=X, **options):
    return frame.to_csv(index=False, **options)


def with_cell(column, text):
    """The clean file, with another cell on line 4."""
    frame = X.astype(object)
    frame.loc[2, column] = text
    return saved(frame)


def incomes(thousands, mark):
    texts = [f"{v:,}".translate({44: thousands, 46: mark}) for v in X["annual_income"]]
    return X.assign(annual_income=texts)


SAME = {
    "clean": CLEAN,
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "spaces": saved(sep=" "),
    "quoted": saved(quoting=csv.QUOTE_ALL),
    "padded": CLEAN.replace(",", ", "),
    "decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "thousands commas": saved(incomes(",", ".")),
    "thousands points": saved(incomes(".", ","), sep=";", decimal=","),
    "thousands spaces": saved(incomes("\u202f", ","), sep=";", decimal=","),
    "dollars": saved(X.assign(annual_income=X["annual_income"].map("${:,}".format))),
    "euros": saved(incomes(".", ",").replace({"annual_income": "$"}, " €", regex=True), sep=";"),
    "parquet decimals": X.assign(
        **{name: [Decimal(str(value)) for value in X[name]] for name in NUMBERS}
    ).to_parquet(),
    "whole floats": saved(X.astype({"age": float})),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "blank rows": "\n".join([HEADER, "", "  ", *LINES, ",,", ""]),
    "title": f"Applicants; by age, 2024\n\n{CLEAN}",
    "sep line": "sep=;\n" + saved(sep=";"),
    "joined files": "\n".join([HEADER, *LINES[:5], HEADER, *LINES[5:]]),
    "header words": saved(X.rename(columns=lambda name: name.replace("_", " ").title() + " ")),
    "upper case": CLEAN.upper().replace("NONE", "None"),
    "column order": saved(X.iloc[:, ::-1]),
    "extra columns": saved(X.assign(note="see, above", decision=Y)),
    "pandas index": X.to_csv(),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "parquet": X.to_parquet(),
    "parquet with an index": X.set_index("id").to_parquet(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAME)
def test_other_spellings_give_the_clean_table(read, name):
    for tables in (read(CLEAN, training=SAME[name]), read(SAME[name], training=CLEAN)):
        for frame in (tables.training, tables.rows):
            assert frame[list(X)].to_dict("list") == X.to_dict("list")
            assert [frame[column].dtype.kind for column in [*NUMBERS, "owner"]] == list("fifb")


REFUSED = {
    "line 4, column 'age': 'about 40' is not a finite": with_cell("age", "about 40"),
    "line 4, column 'ratio': 'inf' is not a finite": with_cell("ratio", "inf"),
    "line 4, column 'ratio': '1e999' is not a finite": with_cell("ratio", "1e999"),
    "line 4, column 'annual_income': '1,5' has another": with_cell("annual_income", "1,5"),
    "line 4, column 'owner': 'maybe' is not true": with_cell("owner", "maybe"),
    "line 2, column 'annual_income': 'EUR'": "\n".join([HEADER, ",EUR,years,,,,", *LINES]),
    "line 32 looks like a row of totals": CLEAN + "Total,900000,1200,60,,,\n",
    "line 32 looks like a row of totals.": CLEAN
    + f"Summe,{X['annual_income'].sum():.2f},{X['age'].sum()},,None,007,True\n",
    "line 32 looks like a note": CLEAN + "Exported today,,,,,,\n",
    "line 32 has 1 cell,": CLEAN + "Exported today\n",
    "line 32 has 8 cells": CLEAN + "1,30000,5,40,1.5,None,007,True\n",
    "line 32 has a stray or unclosed quote": CLEAN + '1,30000,40,1.5,"None,007,True\n',
    "lacks the model's column 'age'. It also has 'years'": CLEAN.replace(",age,", ",years,"),
    "2 columns called 'age'": CLEAN.replace("id,", "age,", 1),
    "no header that names": "\n".join(LINES),
    "is empty": "\n",
    "cannot be read as .xlsx": b"PK\x03\x04 and so on",
    "cannot be read as Parquet": X.to_parquet()[:200],
}


@pytest.mark.slow
@pytest.mark.parametrize("message", REFUSED)
def test_faults_are_named(read, message):
    with pytest.raises(ValueError, match=f"training.csv.*{message}"):
        read(CLEAN, training=REFUSED[message])
    with pytest.raises(ValueError, match=f"rows.csv.*{message}"):
        read(REFUSED[message], training=CLEAN)


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("1,234", 1234, 1.234),
        ("0,123", None, 0.123),
        ("1234.567", 1234.567, None),
        ("−1.234,5", None, -1234.5),
        ("1'234.5", 1234.5, None),
        ("1,5E+3", None, 1500),
        ("\uff11\uff12", 12, 12),
        ("1,234 567", None, None),
        ("1_000", None, None),
        ("10²", None, None),
        ("12%", None, None),
    ],
)
def test_each_decimal_mark(text, point, comma):
    assert (to_number(text, "point"), to_number(text, "comma")) == (point, comma)


def test_an_ambiguous_number_is_never_guessed(read):
    text, schema = "a;b\n1.234;5\n", Schema(["a", "b"], 2)
    with pytest.raises(ValueError, match=r"line 2, column 'a'.*1\.234 or 1234.*--decimal"):
        read(text, schema=schema)
    assert read(text, schema=schema, decimal="comma").rows["a"][0] == 1234
    assert read(text, schema=schema, decimal="point").rows["a"][0] == 1.234
    assert read("a;b\n1.234;0,5\n", schema=schema).rows["a"][0] == 1234
    assert read("a,b\n1.234,5\n", schema=schema).rows["a"][0] == 1.234


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_needs_its_flag(read, encoding):
    with pytest.raises(ValueError, match=r"training\.csv.* is not utf-8 text.*--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding).rows.to_dict("list") == X.to_dict("list")


def test_unmarked_utf_16_that_is_valid_utf_8_needs_the_flag_too(read):
    with pytest.raises(ValueError, match="--encoding"):
        read("a,name\n1,Lee\n".encode("utf-16-le"), schema=Schema(["a"], 1))


def test_an_unknown_encoding_is_named(read):
    with pytest.raises(ValueError, match="klingon is not known"):
        read(CLEAN, encoding="klingon")


def test_an_unknown_level_is_kept_with_a_warning(read):
    with pytest.warns(UserWarning, match="line 4, column 'city': 'Zurich' is not among"):
        assert read(with_cell("city", "Zurich"), CLEAN).rows["city"][2] == "Zurich"


def test_a_missing_cell_among_whole_numbers_stays_missing(read):
    assert np.isnan(read(with_cell("age", "n/a")).rows["age"][2])


def test_a_fraction_among_whole_numbers_is_not_cut(read):
    assert read(with_cell("age", 40.5), CLEAN).rows["age"][2] == 40.5


def test_mostly_numbers_are_levels_only_when_declared(read):
    text, schema = "children\n0\n1\n2\n3+\n", Schema(["children"], 1)
    with pytest.raises(ValueError, match="line 5"):
        read(text, schema=schema)
    rows = read(text, schema=schema, categorical=["children"]).rows
    assert rows["children"].tolist() == ["0", "1", "2", "3+"]


def test_a_model_without_names_takes_the_training_order(read):
    schema = schema_of(LogisticRegression().fit([[0, 1], [1, 0]], [0, 1]))
    training = "b,y,a\n1,0,2\n"
    tables = read("a,b\n3,4\n", training, schema, label="Y")
    assert list(tables.training) == ["b", "a"]
    assert tables.rows.to_dict("list") == {"a": [3], "b": [4]}
    with pytest.raises(ValueError, match=r"takes 2 columns.*gives 3.*--label"):
        read(training, schema=schema)
    assert read("a;b\n1,5;2,5\n", schema=schema).rows.to_dict("list") == {"a": [1.5], "b": [2.5]}
    with pytest.raises(ValueError, match="Add a header"):
        read("1.5,2\n3,4\n", schema=schema)


A_B = Schema(["a", "b"], 2, numbers={0, 1})


@pytest.mark.parametrize(
    ("text", "number"),
    [("-$5", -5), ("$-5", -5), ("($1200.5)", -1200.5), ("£ (5)", -5), ("R$ 5", 5), ("5\xa0€", 5)],
)
def test_currency_signs(read, text, number):
    assert read(f"a,b\n{text},1\n", schema=A_B).rows["a"][0] == number


@pytest.mark.parametrize("text", ["€5", "5%", "$", "$5k", "(-$5)", "$5$"])
def test_another_unit_than_in_training_is_refused(read, text):
    with pytest.raises(ValueError, match=r"rows\.csv, line 2, column 'a'"):
        read(f"a,b\n{text},1\n", "a,b\n$5,1\n", schema=A_B, percent="number")


def test_a_percent_sign_needs_its_flag(read):
    text = "a,b\n1.1%,1\n"
    with pytest.raises(ValueError, match=r"line 2.*0\.011 or 1\.1.*--percent"):
        read(text, schema=A_B)
    assert read(text, schema=A_B, percent="fraction").rows["a"][0] == 0.011
    assert read(text, schema=A_B, percent="number").rows["a"][0] == 1.1


@pytest.mark.slow
def test_copied_text_is_exact(read):
    notes = ["x" * 200_000, "  indented ", ' "so", he said', "two\r\nlines", " "]
    assert read(saved(X.head().assign(note=notes)), CLEAN).rows["note"].tolist() == notes
    assert read('a,b,note\n1, 2, "x, y"\n', schema=A_B).rows["note"][0] == "x, y"
    assert read("a, b, note\n1, 2, x\n", schema=A_B).rows["note"][0] == "x"


def test_sum_is_a_surname_unless_the_row_adds_up(read):
    text = "name,a,b\nLee,1,5\nDiaz,2,6\nSum,{},7\n"
    with pytest.warns(UserWarning, match="line 4 starts with 'Sum'"):
        assert read(text.format(4), schema=A_B).rows["name"][2] == "Sum"
    with pytest.raises(ValueError, match="line 4 looks like a row of totals"):
        read(text.format(3) + ",,\n", schema=A_B)


def workbook(rows, change=lambda sheet: None):
    book, file = pytest.importorskip("openpyxl").Workbook(), io.BytesIO()
    book.active.append(["Notes on the next sheet"])
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    change(sheet)
    book.save(file)
    return file.getvalue()


def test_a_workbook_gives_the_clean_table(read):
    tables = read(workbook([["Applicants"], [], list(X), *X.to_numpy().tolist()]))
    assert tables.rows.to_dict("list") == X.to_dict("list")


def test_a_workbook_s_formats_and_merged_cells(read):
    def change(sheet):
        sheet["A2"].number_format, sheet["C2"].number_format = "0.0%", "000"
        sheet.merge_cells("B2:B3")

    content = workbook([["a", "b", "id"], [0.125, 1.234, 7], ["0,5", None, 8]], change)
    with pytest.raises(ValueError, match=r"row 2.*'12\.5%' could be 0\.125 or 12\.5.*--percent"):
        read(content, schema=A_B)
    rows = read(content, schema=A_B, percent="fraction").rows
    assert rows.to_dict("list") == {"a": [0.125, 0.5], "b": [1.234, 1.234], "id": ["007", "8"]}
    assert read(content, schema=A_B, percent="number").rows["a"][0] == 12.5


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["=1+1", "#DIV/0!", "1.234"])
def test_a_workbook_s_doubtful_cells_are_named(read, cell):
    with pytest.raises(ValueError, match="row 3, column 'b'"):
        read(workbook([["a", "b"], [1, 2.5], [3, cell]]), schema=A_B)
