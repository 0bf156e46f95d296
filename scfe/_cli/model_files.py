"""Load a saved model. The file's first bytes tell its format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scfe._cli.trust import check_trees, is_ordinary
from scfe._libraries import optional_module

_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib"}
# A plain pickle, then joblib's compressors: zlib, gzip, bz2, xz and lzma.
_PICKLE_STARTS = b"\x80", b"\x78", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x5d\x00"


def load_model(path: Path, trusted: Sequence[str] = (), allow_pickle: bool = False) -> Any:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"PK\x03\x04"):
        model = _load_skops(path, trusted)
    elif start.startswith(b"{"):
        model = _load_xgboost(path)
    elif start.startswith((b"tree\n", b"tree\r")):
        model = _load_lightgbm(path)
    elif start.startswith(_PICKLE_STARTS) or path.suffix.lower() in _PICKLE_SUFFIXES:
        model = _load_pickle(path, allow_pickle)
    else:
        raise ValueError(
            f"{path} is not a skops, XGBoost, LightGBM, pickle or joblib file. "
            "The order is: scfe explain MODEL TRAINING ROWS."
        )
    if not hasattr(model, "predict"):
        raise TypeError(f"{path} holds a {type(model).__name__}, not a model that can predict.")
    return model


@contextmanager
def _reading(path: Path, form: str) -> Iterator[None]:
    """Loaders raise all sorts of things on a damaged file."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise ValueError(f"{path} cannot be read as {form}: {cause}") from error


def _load_skops(path: Path, trusted: Sequence[str]) -> Any:
    skops = optional_module("skops.io", "cli")
    content = path.read_bytes()
    with _reading(path, "a skops file"):
        doubtful = skops.get_untrusted_types(data=content)
    refused = [name for name in doubtful if not is_ordinary(name) and name not in trusted]
    if refused:
        raise ValueError(
            f"{path} holds types that could run code. If you trust the file and these types, "
            f"add: --trust {' '.join(refused)}"
        )
    with _reading(path, "a skops file"):
        model = skops.loads(content, trusted=doubtful)
        check_trees(model)
    return model


def _load_xgboost(path: Path) -> Any:
    with _reading(path, "an XGBoost model"):
        import xgboost

        content = bytearray(path.read_bytes())
        booster = xgboost.Booster(model_file=content)
        saved_by = booster.attr("scikit_learn")
        if saved_by is None:
            return booster
        # Unlike a bare booster, the estimator that saved it stops at its best iteration.
        classifier = json.loads(saved_by).get("_estimator_type") == "classifier"
        model = xgboost.XGBClassifier() if classifier else xgboost.XGBRegressor()
        model.load_model(content)
        return model.set_params(enable_categorical="c" in (booster.feature_types or ()))


def _load_lightgbm(path: Path) -> Any:
    with _reading(path, "a LightGBM model"):
        import lightgbm

        text = path.read_text(encoding="utf-8")
        if "\nend of parameters" not in text:  # LightGBM aborts the process on such a file
            raise ValueError("it is cut short.")
        return lightgbm.Booster(model_str=text)


def _load_pickle(path: Path, allowed: bool) -> Any:
    if not allowed:
        raise ValueError(
            f"{path} looks like a pickle or joblib file, which runs code when loaded. "
            "If you trust it, add --allow-pickle."
        )
    import joblib

    with _reading(path, "a pickle or joblib file"):
        return joblib.load(path)
