# Sourced by each check, which runs in the clone's root and is given an empty folder.
# shellcheck shell=bash
set -euo pipefail
scratch=$(realpath "$1")

# Runs pytest, and fails on a skip for any reason but a table that the project does not ship.
pytest_without_skips() {
  pytest "$@" | tee "$scratch/pytest.log"
  if grep '^SKIPPED' "$scratch/pytest.log" | grep -Ev '(table|data|folder).* absent$'; then
    echo "These tests must not be skipped. Add what they need to .ci/requirements.txt."
    return 1
  fi
}

# Builds scfe with these Meson options, and puts that build before the installed one.
use_build() {
  pip install --quiet --no-compile --no-deps --target "$scratch/site" . "${@/#/-Csetup-args=}"
  export PYTHONPATH=$scratch/site
}

# shellcheck disable=SC2034
kernel_tests=(-n0 -p no:cacheprovider tests/kernels tests/test_solver.py tests/_rules
  tests/_search/trees tests/_search/exact)
