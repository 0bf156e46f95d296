import json
import os

import numpy as np
import pytest
from support.results import answered, assert_same, loans

from scfe import Explanations

SMALL = answered(np.array([[1, 2], [3, 4]], dtype=np.int8), [{0: 5}])


@pytest.mark.parametrize("form", [str, lambda path: path])
def test_a_file_opens_by_its_name(tmp_path, form):
    path = tmp_path / "résultat.json"
    assert SMALL.to_json(form(path)) is None
    assert_same(Explanations.from_json(form(path)), SMALL)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(encoding):
    text = json.dumps(json.loads(SMALL.to_json()), indent=2, sort_keys=True)
    assert_same(Explanations.from_json(text.encode(encoding)), SMALL)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    path = tmp_path / "result.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        SMALL.to_json(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")
def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    path, link = tmp_path / "result.json", tmp_path / "latest.json"
    path.touch(mode=0o600)
    link.symlink_to(path)
    SMALL.to_json(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert path.read_text() == SMALL.to_json()


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"result\.json"):
        SMALL.to_json(tmp_path / "absent" / "result.json")
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        Explanations.from_json(str(tmp_path / "absent.json"))
    with pytest.raises(TypeError, match="path"):
        SMALL.to_json(1)
    with pytest.raises(TypeError, match="source"):
        Explanations.from_json(None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (SMALL.to_json()[:200], "cut short"),
        ("a,b\n1,2\n", "is not JSON"),
        (b"\x80\x04\x95", "is not JSON"),
        (b"[" * 100_000, "is not JSON"),
        ('{"format": NaN}', "NaN is not a JSON value"),
        ('{"cfs_list": []}', "not an scfe result"),
    ],
    ids=range(7),
)
def test_text_that_is_no_result(text, message):
    with pytest.raises(ValueError, match=message):
        Explanations.from_json(text)


def altered(text, path, value):
    document = node = json.loads(text)
    for key in path[:-1]:
        node = node[key]
    if value is ...:
        del node[path[-1]]
    else:
        node[path[-1]] = value
    return json.dumps(document)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["format"], 5, "has format 5.*Upgrade scfe"),
        (["format"], "1", "format: expected a whole number"),
        (["answers"], [], "'answers' is empty"),
        (["features"], ..., "'features' is missing"),
        (["factuals", "shape"], [10**9, 10**9], "factuals.shape"),
        (["factuals", "dtype"], "V8", "not a known dtype"),
        (["factuals", "values", 1], 2.5, "factuals.values: expected a whole number"),
        (["factuals", "values", 1], 300, "factuals.values"),
        (["factuals", "values", 1], {"$pickle": "x"}, r"'\$pickle' is not one of"),
        (["factuals", "values", 1], 7, "differ on 1 in row 0"),
        (["features", 1, "columns"], [2], r"features\[1\]: 'columns'"),
        (["answers", 0, "distance"], [1.0], "'distance' has 1 entries for 2 rows"),
        (["answers", 0, "status", 0], "infeasible", "row 0 has status 'infeasible'"),
        (["answers", 0, "changed", 0], [0, 0], r"answers\[0\].changed"),
        (["answers", 0, "counterfactuals", "shape"], [1, 4], "differ in container, shape"),
    ],
)
def test_a_damaged_file_names_its_fault(tmp_path, path, value, message):
    file = tmp_path / "broken.json"
    file.write_text(altered(SMALL.to_json(), path, value))
    with pytest.raises(ValueError, match=rf"broken\.json .*{message}"):
        Explanations.from_json(file)


def places(node, path=()):
    """The path of each part, with only the first entry of each list of plain values."""
    for key, part in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(part, dict | list):
            yield (*path, key)
            yield from places(part, (*path, key))
        elif isinstance(key, str) or key == 0:
            yield (*path, key)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_any_damage_is_refused_or_leaves_a_result_that_works(library):
    text = Explanations(loans(library)[[1, 3]]._record).to_json()
    refused = 0
    for path in places(json.loads(text)):
        for value in (..., None, -1, "x", [[]]):
            try:
                result = Explanations.from_json(altered(text, path, value))
            except ValueError as error:
                assert str(error).startswith("The text "), path
                refused += 1
            else:
                assert len(result.to_frame()) == 2 and "2 rows" in str(result.summary()), path
    assert refused > 300
