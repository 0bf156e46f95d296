"""Match a typed target, and a column of labels, to the model's own classes."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from scfe._cli.sheets import Sheet
from scfe._cli.spelling import find_label, listing
from scfe._goal import Range


def choose_target(settings: dict[str, Any], classes: Any) -> Any:
    """A class, a Range, or None for each row's likeliest other class."""
    text = settings.get("target")
    ends: list[Any] = [settings.get("at_least"), settings.get("at_most")]
    if classes is None:
        if text is not None or ends == [None, None]:
            raise ValueError("The model predicts a number. Aim it with --at-least or --at-most.")
        return Range(*ends)
    if ends != [None, None]:
        raise ValueError(
            "--at-least and --at-most are for regressors. "
            f"Give --target, one of {listing(classes, 20)}."
        )
    if text is None:
        return None
    target = find_label(str(text), classes)
    if target is None:
        raise ValueError(f"The model has no class {text!r}. Its classes: {listing(classes, 20)}.")
    return target


def training_labels(sheet: Sheet, at: int, classes: Any) -> Any:
    """A column as the model's classes, or None if it names them in another way altogether."""
    codes, texts = pd.factorize(sheet.columns[at], use_na_sentinel=False)
    labels = [find_label(str(text), classes) for text in texts]
    unknown = [code for code, label in enumerate(labels) if label is None]
    if len(unknown) == len(labels):
        warnings.warn(
            f"Column {sheet.header[at]!r} holds {listing(texts)}, but the model's classes are "
            f"{listing(classes)}. Its predictions group the training rows instead.",
            stacklevel=1,
        )
        return None
    if unknown:
        raise ValueError(
            f"{sheet.cell(at, codes == unknown[0])} is not one of the model's classes "
            f"({listing(classes)})."
        )
    return np.array(labels, dtype=classes.dtype)[codes]
