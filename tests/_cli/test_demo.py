"""What works with the required dependencies alone."""

import re
import subprocess
import sys

import pytest

import scfe

WITHOUT_EXTRAS = """
import runpy, sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars", "pyarrow", "skops", "matplotlib"):
            raise ModuleNotFoundError(name)
        if name in ("torch", "xgboost", "lightgbm"):
            sys.exit(f"{name} was imported, though no model needs it.")

sys.meta_path.insert(0, Absent())
runpy.run_module("scfe", run_name="__main__")
"""


def run(*arguments):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_demo():
    done = run("demo")
    assert (done.returncode, done.stderr) == (0, "")
    assert len(re.findall(r"cultivar (\d) -> cultivar (?!\1)", done.stdout)) == 5
    assert re.search(r"^ +[a-z_/\d]+ +[\d.]+ -> [\d.]+$", done.stdout, re.MULTILINE)
    assert int(re.search(r"Explained (\d+) of 54 wines", done.stdout)[1]) >= 45


@pytest.mark.slow
def test_version():
    assert run("--version").stdout == f"scfe {scfe.__version__}\n"


@pytest.mark.slow
def test_explain_names_its_extra():
    done = run("explain", "model.skops", "training.csv", "rows.csv")
    assert done.returncode == 2
    assert re.fullmatch("scfe: error: .*'cli' extra.\n", done.stderr)
