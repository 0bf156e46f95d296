"""A file that is damaged, too large or too new gets a ValueError that names it."""

import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import scfe

pytest.importorskip("pandas")
from support import lenders

X = lenders.table()
MODEL = lenders.linear(X)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "sound.scfe"
    limits = scfe.Constraints(combinations=[["job", "late"]])
    scfe.Explainer(MODEL, constraints=limits, density=None).fit(X).save(path)
    return path


def rewritten(sound, path, edit=None, **members):
    with zipfile.ZipFile(sound) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(content["explainer.json"])
    if edit:
        edit(document)
    content |= {"explainer.json": json.dumps(document)} | members
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, each in content.items():
            archive.writestr(name, each)
    return path


def test_a_newer_format_asks_for_a_newer_scfe(sound, tmp_path):
    path = rewritten(sound, tmp_path / "f", lambda d: d.update(format=99, scfe_version="9.0"))
    with pytest.raises(ValueError, match=r"format 99, from scfe 9\.0.*Upgrade"):
        scfe.load(path, MODEL)


def test_other_files_and_cut_ones(sound, tmp_path):
    path, content = tmp_path / "cut.scfe", sound.read_bytes()
    for broken in (b"", b"\x80\x04N.", b"{}", content[: len(content) // 2], content[:-1]):
        path.write_bytes(broken)
        with pytest.raises(ValueError, match=r"cut\.scfe is damaged, or is not a saved"):
            scfe.load(path, MODEL)


def test_a_flipped_byte_is_refused_or_harmless(sound, tmp_path):
    path, content, n_refused = tmp_path / "flipped.scfe", sound.read_bytes(), 0
    expected = scfe.load(sound, MODEL).to_toml()
    for at in np.random.default_rng(0).integers(len(content), size=40):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            assert scfe.load(path, MODEL).to_toml() == expected
        except ValueError as error:
            assert "flipped.scfe" in str(error)
            n_refused += 1
    assert n_refused > 20


def test_an_oversized_file_is_refused_before_it_is_unpacked(sound, tmp_path):
    path = tmp_path / "large.scfe"
    path.write_bytes(sound.read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more", b"")
        archive.getinfo("more").file_size = 2 * 10**9
    with pytest.raises(ValueError, match=r"unpacked bytes in .*large\.scfe is over scfe's limit"):
        scfe.load(path, MODEL)


def npy(array=None, **header):
    file = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(file, {"fortran_order": False, **header})
    else:
        np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [npy(np.array([print], dtype=object)), npy(descr="<f8", shape=(10**14,)), npy(np.eye(2)), b""],
)
def test_an_array_holds_only_what_the_document_says(content, sound, tmp_path):
    path = rewritten(sound, tmp_path / "f", **{"arrays/1.npy": content})
    with pytest.raises(ValueError, match="is damaged"):
        scfe.load(path, MODEL)


@pytest.mark.parametrize(
    "edit",
    [
        lambda d: d["features"][0].update(scale=0),
        lambda d: d["features"][0].update(columns=[99]),
        lambda d: d["features"][4].update(seen=[7]),
        lambda d: d["inferred"].update(rising=[99]),
        lambda d: d["options"].update(density={"class": "os.system", "arguments": {}}),
        lambda d: d["options"].update(max_changes={"value": -1}),
        lambda d: d["options"].update(colour={"value": 1}),
        lambda d: d["options"].pop("scale"),
        lambda d: d.update(order=d["groups"]),
        lambda d: d.update(models=[]),
    ],
)
def test_damage_is_named(edit, sound, tmp_path):
    with pytest.raises(ValueError, match=r"edited\.scfe is damaged"):
        scfe.load(rewritten(sound, tmp_path / "edited.scfe", edit), MODEL)


def places(node, path=()):
    items = node.items() if isinstance(node, dict) else enumerate(node[:6])
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


@pytest.mark.slow
def test_any_wrong_value_is_a_value_error_or_works(sound, tmp_path):
    with zipfile.ZipFile(sound) as archive:
        every = list(places(json.loads(archive.read("explainer.json"))))
    rng, n_loaded = np.random.default_rng(0), 0
    wrong = [None, -1, 10**9, 0.5, "x", [], {}, [[]], True]
    for _ in range(150):
        (*parents, last), value = every[rng.integers(len(every))], wrong[rng.integers(len(wrong))]

        def edit(node, parents=parents, last=last, value=value):
            for key in parents:
                node = node[key]
            node[last] = value

        with suppress(ValueError):
            scfe.load(rewritten(sound, tmp_path / "f", edit), MODEL).explain(X[:2], "yes")
            n_loaded += 1
    assert 0 < n_loaded < 100
