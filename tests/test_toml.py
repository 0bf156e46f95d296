import pytest

from scfe import Constraints

DOTS = "a." * 50


@pytest.mark.parametrize("part", ["a.", '"=" . ', "'#'.", '"\\"".'])
@pytest.mark.parametrize("line", ["{}z = 1", "[{}z]", "[[{}z]]", "x = {{ y = ''''''', {}z = 1 }}"])
def test_a_long_dotted_key_is_refused(tmp_path, part, line):
    (tmp_path / "a.toml").write_text(line.format(part * 50))
    with pytest.raises(ValueError, match=r"a\.toml: 51 parts in a dotted key"):
        Constraints.from_toml(tmp_path / "a.toml")


def test_other_dots_are_not_keys(tmp_path):
    names = f'''["""\n"{DOTS}\n{DOTS}"""]'''
    text = f'# {DOTS}\nallowed."{DOTS}" = [{"1.5, " * 50}]\nimmutable = {names}\n'
    (tmp_path / "a.toml").write_text(text + f'bounds."{DOTS}".high = 2.5\n')
    assert Constraints.from_toml(tmp_path / "a.toml") == Constraints(
        allowed={DOTS: [1.5] * 50}, immutable=[f'"{DOTS}\n{DOTS}'], bounds={DOTS: (None, 2.5)}
    )
