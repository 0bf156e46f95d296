"""What an install holds, and how a checkout finds its compiled modules."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import scfe
from scfe import _blackbox, _cells, _codes, _core, _forest, _relations, _starts

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def brought_by(extra):
    """The names of the packages that an extra asks for, through other extras too."""
    names = set()
    for requirement in EXTRAS[extra]:
        name, inner = re.match(r"([\w-]+)(?:\[(.*)\])?", requirement).groups()
        names |= set().union(*map(brought_by, inner.split(","))) if name == "scfe" else {name}
    return names


def test_every_statement_of_the_version_agrees():
    built = re.search(r"\bversion: '(.+)'", (ROOT / "meson.build").read_text("utf-8"))[1]
    cited = re.search(r"^version: (.+)$", (ROOT / "CITATION.cff").read_text("utf-8"), re.M)[1]
    assert scfe.__version__ == built == cited


def test_the_test_extra_brings_nothing_that_pulls_gpu_libraries():
    assert {"pytest", "pandas"} <= brought_by("test")
    assert not brought_by("test") & {"torch", "xgboost", "dice-ml"}


@pytest.mark.slow
def test_the_extra_that_an_error_names_brings_the_missing_library():
    calls = [
        [argument.value for argument in node.args]
        for path in (ROOT / "scfe").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) == "optional_module"
        and all(isinstance(argument, ast.Constant) for argument in node.args)
    ]
    assert calls
    for module, extra in calls:
        assert module.partition(".")[0].replace("_", "-") in brought_by(extra)


def test_the_wheel_held_no_bytecode():
    # The installer lists the bytecode that it compiles itself too, but without a hash.
    shipped = [file for file in metadata.files("scfe") if file.hash]
    assert shipped
    assert not [file for file in shipped if "__pycache__" in file.parts]


@pytest.fixture
def clone(tmp_path):
    for folder in ("scfe", "src"):
        shutil.copytree(ROOT / folder, tmp_path / "clone" / folder)
    installed = tmp_path / "site" / "scfe"
    installed.mkdir(parents=True)
    for module in (_blackbox, _cells, _codes, _core, _forest, _relations, _starts):
        (installed / Path(module.__file__).name).symlink_to(module.__file__)
    for name in ("numpy", "numpy.libs"):  # the kernels import it
        (installed.parent / name).symlink_to(Path(np.__file__).parents[1] / name)
    bundled = Path(_core.__file__).parents[1] / "scfe.libs"  # by auditwheel, in a release wheel
    (installed.parent / bundled.name).symlink_to(bundled)
    return tmp_path / "clone"


def import_in(clone):
    """Without `site`, so that the only install in sight is the one beside the clone."""
    code = "import sys; sys.path.append('../site'); import scfe; print(scfe.__file__)"
    command = [sys.executable, "-E", "-S", "-c", code]
    return subprocess.run(command, cwd=clone, capture_output=True, text=True, check=False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
class TestImportInAClone:
    def test_takes_the_binaries_from_the_install(self, clone):
        outcome = import_in(clone)
        assert outcome.stdout.strip() == str(clone / "scfe" / "__init__.py"), outcome.stderr

    def test_says_how_to_build_when_nothing_is_installed(self, clone):
        shutil.rmtree(clone.parent / "site")
        assert "not built. Run `pip install .`" in import_in(clone).stderr

    @pytest.mark.parametrize("source", ["_core.pyx", "simd/vector.h", "trees/row.c"])
    def test_refuses_binaries_from_other_sources(self, clone, source):
        with (clone / "src" / source).open("a") as file:
            file.write("\n")
        assert "built from other sources" in import_in(clone).stderr
