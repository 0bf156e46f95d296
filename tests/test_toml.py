import tomllib

import pytest

from scfe._toml import read_toml

DOTS = "a." * 50


@pytest.mark.parametrize("part", ["a.", '"=" . ', "'#'.", '"\\"".'])
@pytest.mark.parametrize("line", ["{}z = 1", "[{}z]", "[[{}z]]", "x = {{ y = ''''''', {}z = 1 }}"])
def test_a_long_dotted_key_is_refused(tmp_path, part, line):
    (tmp_path / "a.toml").write_text(line.format(part * 50))
    with pytest.raises(ValueError, match=r"a\.toml: 51 parts in a dotted key"):
        read_toml(tmp_path / "a.toml", dict)


def test_other_dots_are_not_keys(tmp_path):
    text = f'# {DOTS}\n"{DOTS}".b.c = [{"1.5, " * 50}]\nd = """\n"{DOTS}\n{DOTS}"""\n'
    (tmp_path / "a.toml").write_text(text)
    assert read_toml(tmp_path / "a.toml", dict) == tomllib.loads(text)
