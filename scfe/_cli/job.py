"""What the commands share: from a saved model, two tables and the settings to an explainer."""

from __future__ import annotations

import re
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scfe._cli.commands import COMMANDS
from scfe._cli.inputs import Inputs, naming_lines, typed_tables
from scfe._cli.model_files import (
    also_read_by,
    load_model,
    naming_model,
    schema_of,
    with_original_names,
)
from scfe._cli.output import check_output
from scfe._cli.saved import as_training, check_agrees, feature_columns, reading_settings
from scfe._cli.settings import (
    CONSTRAINTS,
    EXPLAINER,
    named_columns,
    pick,
    read_settings,
    with_model_names,
)
from scfe._cli.sheets import Sheet, Source, read_sheet
from scfe._cli.tables import Tables
from scfe._cli.text import Spellings, find_column, find_label, listing, name_key
from scfe._explainer.explainer import Explainer, restored
from scfe._goal import Range
from scfe._models.adapter import Schema
from scfe._models.calls import make_oracle
from scfe._results.letter import Wording
from scfe._robust import Robust
from scfe._rules.constraints import Constraints
from scfe._rules.policy import policy_names
from scfe._rules.relations import related_names
from scfe._saving.archive import is_archive
from scfe._saving.reading import read_explainer

ROWS_SHOWN, _CLASSES_SHOWN = 5, 20


class Job(NamedTuple):
    settings: dict[str, Any]
    explainer: Explainer  # fitted
    target: Any
    tables: Tables  # its rows are indexed by their positions among the records of their file
    sheet: Sheet  # all of those records
    reference: Any  # of `scfe reasons`: a table, "all" or None

    def naming_lines(self) -> AbstractContextManager[None]:
        return naming_lines(self.sheet, self.tables.rows.index)

    def plain_names(self, headings: dict[Any, str]) -> Wording:
        """The names and levels of [wording]. Any other column of `headings` goes by its heading."""
        given, columns = self.settings.get("wording", {}), Spellings(self.tables.rows, name_key)
        names, levels = (
            {find_column(name, columns): words for name, words in given.get(key, {}).items()}
            for key in ("names", "levels")
        )
        names = {name: heading for name, heading in headings.items() if heading} | names
        return Wording.read(names=names, levels=levels)


def prepare(arguments: Namespace) -> Job:
    command, settings = COMMANDS[arguments.command], read_settings(arguments)
    further, reference = settings["robust"]["models"], settings.get("reference")
    if arguments.output:
        files = [arguments.model, *further, arguments.training, arguments.rows, arguments.config]
        files += [arguments.result, reference if isinstance(reference, Path) else None]
        check_output(arguments.output, filter(None, files), command.formats)
    related = related_names(Constraints(**pick(settings, CONSTRAINTS)))
    related += policy_names(settings.get("policy", {}))
    trust = arguments.trust or (), arguments.allow_pickle
    model, *others = (load_model(path, *trust) for path in (arguments.model, *further))
    robust = Robust(**settings["robust"] | {"models": others})
    with naming_model(arguments.model):
        oracle, schema = make_oracle(model), schema_of(model)
    for path, other in zip(further, others, strict=True):
        with naming_model(path):
            schema = also_read_by(schema, schema_of(other))

    def sheet(role: str, path: Path | None) -> Sheet | None:
        return None if path is None else read_sheet(_source(arguments, role, path), schema)

    loaded, in_force = None, settings
    if is_archive(arguments.training):
        saved, rows = read_explainer(arguments.training), sheet("rows", arguments.rows)
        with _naming_files(further):
            loaded = restored(saved, model, others, **pick(settings, ["n_threads"]))
        training, schema = as_training(saved, loaded, schema, rows)
        related, in_force = [*feature_columns(saved)], settings | reading_settings(saved)
    else:
        training = read_sheet(_source(arguments, "training", arguments.training), schema)
        training = training.without(training.empty_records())  # they say nothing of what is typical
        rows = sheet("rows", arguments.rows)
    has_peers = arguments.command == "reasons" and isinstance(reference, Path)
    peers = sheet("reference", reference if has_peers else None)
    schema = with_original_names(schema, model, training.header)
    inputs = Inputs(schema, training, rows or training, peers, related)
    tables, known, peer_rows = typed_tables(inputs, oracle, in_force, arguments)

    target = None
    if command.has_rows:
        target = _choose_target(in_force, oracle.classes, arguments.command)
    explainer = _make_explainer(model, robust, settings, tables)
    if loaded is not None:
        check_agrees(loaded, explainer, settings, arguments.training)
    else:
        labels = None
        if tables.label_at is not None and oracle.classes is not None:
            labels = _training_labels(training, tables.label_at, oracle.classes, schema)
        if not command.needs_density:
            explainer.set_params(density=None, min_plausibility=None)
        if command.fits_read_columns and schema.names:
            needed = tables.read | named_columns(explainer.get_params(deep=False))
            known = known[[name for name in known if name in needed]]
        with naming_lines(training, known.index), _naming_files(further):
            explainer.fit(known, None if labels is None else labels[known.index])
    reference = peer_rows if has_peers else reference
    return Job(settings, loaded or explainer, target, tables, inputs.rows, reference)


def _source(arguments: Namespace, role: str, path: Path) -> Source:
    """A flag for this table outranks one for all."""
    encodings, sheets = dict(arguments.encoding), dict(arguments.sheet)
    if len(encodings) < len(arguments.encoding) or len(sheets) < len(arguments.sheet):
        raise ValueError("A table takes one --sheet and one --encoding. Run once for each sheet.")
    encoding = encodings.get(role, encodings.get(None, "utf-8"))
    return Source(path, role, encoding, sheets.get(role, sheets.get(None)))


def _make_explainer(
    model: Any, robust: Robust, settings: dict[str, Any], tables: Tables
) -> Explainer:
    settings = with_model_names(settings, Spellings(tables.training, name_key))
    constraints = Constraints(**pick(settings, CONSTRAINTS))
    return Explainer(
        model, constraints=constraints, robust=robust or None, **pick(settings, EXPLAINER)
    )


@contextmanager
def _naming_files(further: Sequence[Path]) -> Iterator[None]:
    """Give the file of a further model that an error names by its position."""
    try:
        yield
    except (ValueError, TypeError) as error:
        named = re.match(r"Robust's models\[(\d+)\]", str(error))
        if named is None:
            raise
        raise ValueError(f"{further[int(named[1])]}{str(error)[named.end() :]}") from error


def _choose_target(settings: dict[str, Any], classes: Any, command: str) -> Any:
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
            f"Give --target, one of {listing(classes, _CLASSES_SHOWN)}."
        )
    if text is None and (COMMANDS[command].needs_target or settings.get("policy")):
        raise ValueError(
            f"scfe {command} must know the good outcome, to tell who is refused. "
            f"Give --target, one of {listing(classes, _CLASSES_SHOWN)}."
        )
    if text is None:
        return None
    target = find_label(str(text), classes)
    if target is None:
        raise ValueError(
            f"The model has no class {text!r}. Its classes: {listing(classes, _CLASSES_SHOWN)}."
        )
    return target


def _training_labels(sheet: Sheet, at: int, classes: Any, schema: Schema) -> Any:
    """A column as the model's classes, or None if it names them in another way altogether."""
    codes, texts = pd.factorize(sheet.columns[at], use_na_sentinel=False)
    labels = [find_label(str(text), classes) for text in texts]
    unknown = [code for code, label in enumerate(labels) if label is None]
    if len(unknown) == len(labels):
        fault = (
            f"Column {sheet.header[at]!r} holds {listing(texts)}, but the model's classes are "
            f"{listing(classes)}."
        )
        if schema.names is not None:
            raise ValueError(f"{fault} Leave out --label, and its predictions serve instead.")
        # Without names, the flag is also the only way to tell that column from the inputs.
        warnings.warn(f"{fault} Its predictions group the training rows instead.", stacklevel=1)
        return None
    if unknown:
        raise ValueError(
            f"{sheet.cell(at, codes == unknown[0])} is not one of the model's classes "
            f"({listing(classes)})."
        )
    return np.array(labels, dtype=classes.dtype)[codes]
