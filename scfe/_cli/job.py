"""What the commands share: from a saved model, two tables and the settings to an explainer."""

from __future__ import annotations

import re
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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
from scfe._cli.tables import Tables, make_tables
from scfe._cli.text import Spellings, find_column, find_label, listing, name_key
from scfe._explainer.explainer import Explainer, restored
from scfe._goal import Range
from scfe._infer.unread import tied_columns
from scfe._models.adapter import Schema
from scfe._models.calls import make_oracle
from scfe._models.oracle import Oracle
from scfe._results.letter import Wording
from scfe._robust import Robust
from scfe._rules.constraints import Constraints
from scfe._rules.policy import policy_names
from scfe._rules.relations import related_names
from scfe._saving.archive import is_archive
from scfe._saving.reading import read_explainer
from scfe._tables import as_table
from scfe._typing import Bools

ROWS_SHOWN, _CLASSES_SHOWN = 5, 20


class Job(NamedTuple):
    settings: dict[str, Any]
    explainer: Explainer  # fitted
    target: Any
    tables: Tables  # its rows are indexed by their positions among the records of their file
    sheet: Sheet  # all of those records
    reference: Any  # of `scfe reasons`: a table, "all" or None

    def naming_lines(self) -> AbstractContextManager[None]:
        return _naming_lines(self.sheet, self.tables.rows.index)

    def plain_names(self, headings: dict[Any, str]) -> Wording:
        """The names and levels of [wording]. Any other column of `headings` goes by its heading."""
        given, columns = self.settings.get("wording", {}), Spellings(self.tables.rows, name_key)
        names, levels = (
            {find_column(name, columns): words for name, words in given.get(key, {}).items()}
            for key in ("names", "levels")
        )
        names = {name: heading for name, heading in headings.items() if heading} | names
        return Wording.read(names=names, levels=levels)


class _Inputs(NamedTuple):
    """The files, read as far as that needs no types."""

    schema: Schema
    training: Sheet
    rows: Sheet  # the training table again, for a command that has no others
    peers: Sheet | None  # the reference rows of `scfe reasons`
    related: list[Any]  # the columns to read, even if the model does not


def prepare(arguments: Namespace, formats: Sequence[str]) -> Job:
    """`formats` are the suffixes of the files that the command can write."""
    settings = read_settings(arguments)
    further, reference = settings["robust"]["models"], settings.get("reference")
    if arguments.output:
        files = [arguments.model, *further, arguments.training, arguments.rows, arguments.config]
        files += [arguments.result, reference if isinstance(reference, Path) else None]
        check_output(arguments.output, filter(None, files), formats)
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
    inputs = _Inputs(schema, training, rows or training, peers, related)
    tables, known, peer_rows = _typed_tables(inputs, oracle, in_force, arguments)

    target = _choose_target(in_force, oracle.classes, arguments.command)
    explainer = _make_explainer(model, robust, settings, tables)
    if loaded is not None:
        check_agrees(loaded, explainer, settings, arguments.training)
    else:
        labels = None
        if tables.label_at is not None and oracle.classes is not None:
            labels = _training_labels(training, tables.label_at, oracle.classes, schema)
        if arguments.command in ("draft", "check"):  # neither has any use for a density
            explainer.set_params(density=None, min_plausibility=None)
        if arguments.command in ("fit", "check") and schema.names:  # rows may lack the others
            needed = tables.read | named_columns(explainer.get_params(deep=False))
            known = known[[name for name in known if name in needed]]
        with _naming_lines(training, known.index), _naming_files(further):
            explainer.fit(known, None if labels is None else labels[known.index])
    reference = peer_rows if has_peers else reference
    return Job(settings, loaded or explainer, target, tables, inputs.rows, reference)


def _typed_tables(
    inputs: _Inputs, oracle: Oracle, settings: dict[str, Any], arguments: Namespace
) -> tuple[Tables, Any, Any]:
    """The tables, the training rows that the model takes, and any reference rows."""
    schema, training, rows, peers, related = inputs
    continuous = settings.get("continuous", ())
    read = partial(
        make_tables,
        training,
        schema=schema,
        label=settings.get("label"),
        decimal=arguments.decimal,
        percent=arguments.percent,
        categorical=settings.get("categorical", ()),
        levels=arguments.levels or (),
        continuous=() if isinstance(continuous, bool) else continuous,
        related=related,
    )
    if settings.get("infer", True):
        read = partial(read, related=[*related, *_tied(read, schema, training, rows, related)])
    tables = read(rows)
    try:
        known = _usable_training_rows(oracle, tables.training, training, arguments.model)
    except ValueError:
        # A user's own step does not say whether it takes "$5" or 5, so the text was tried first.
        read = partial(read, signed_numbers=True)
        tables = read(rows)
        known = _usable_training_rows(oracle, tables.training, training, arguments.model)
    left_out = _refused_empty_records(oracle, tables, rows)
    if left_out.any():
        tables = read(rows.without(left_out))
        tables.rows.index = np.flatnonzero(~left_out)
    if peers is None:
        return tables, known, None
    peers = peers.without(peers.empty_records())
    reference = read(peers).rows
    with _naming_lines(peers, reference.index):
        oracle.judge(as_table(reference[list(tables.training)]))
    return tables, known, reference


def _tied(
    read: Callable[..., Tables], schema: Schema, training: Sheet, rows: Sheet, related: list[Any]
) -> list[str]:
    """The columns that the model ignores and `fit` will not. Others stay as they are written."""
    names = [schema.names[at] for at in schema.unused] if schema.names else []
    unread = [name for name in names if None not in (training.find(name), rows.find(name))]
    if not unread:
        return []
    try:
        frame = read(training, related=[*related, *unread]).training
    except ValueError:  # they need not be readable as numbers, or as anything
        return []
    places = [at for at, name in enumerate(frame) if name in unread and name not in related]
    return [frame.columns[at] for at in sorted(tied_columns(as_table(frame), places))]


def _source(arguments: Namespace, role: str, path: Path) -> Source:
    """A flag for this table outranks one for all."""
    encodings, sheets = dict(arguments.encoding), dict(arguments.sheet)
    if len(encodings) < len(arguments.encoding) or len(sheets) < len(arguments.sheet):
        raise ValueError("A table takes one --sheet and one --encoding. Run once for each sheet.")
    encoding = encodings.get(role, encodings.get(None, "utf-8"))
    return Source(path, role, encoding, sheets.get(role, sheets.get(None)))


def _usable_training_rows(oracle: Oracle, frame: Any, sheet: Sheet, model: Path) -> Any:
    """Prepare the oracle, and leave out the rows with a missing cell that the model refuses.

    People often drop such rows to train, and yet keep them in the file.
    """
    missing = frame.isna()
    incomplete = missing.any(axis=1)
    sample = frame if incomplete.all() else frame[~incomplete]
    with _naming_lines(sheet, sample.index), naming_model(model):
        oracle.prepare(as_table(sample))
    if _can_judge(oracle, frame[incomplete]):
        return frame
    needed = []  # a model may fill in or drop some columns, and not others
    for name in frame.columns[missing.any()]:
        probe = sample.head(1).copy()
        probe[name] = frame[name][missing[name]].head(1).set_axis(probe.index)
        if not _can_judge(oracle, probe):
            needed.append(name)
    refused = missing[needed].any(axis=1)
    if refused.any():
        warnings.warn(
            f"{sheet.place(refused.argmax())}: the model takes no missing cells in "
            f"{listing(needed)}, so training rows that have them are left out "
            f"({refused.sum():,} of {len(frame):,}).",
            stacklevel=1,
        )
    return frame[~refused]


def _can_judge(oracle: Oracle, frame: Any) -> bool:
    try:
        oracle.judge(as_table(frame))
    except (ValueError, TypeError):
        return False
    return True


def _refused_empty_records(oracle: Oracle, tables: Tables, sheet: Sheet) -> Bools:
    """The empty records, which spreadsheets often add, if the model cannot judge them."""
    empty = sheet.empty_records()
    if not empty.any():
        return empty
    if _can_judge(oracle, tables.rows.loc[empty, list(tables.training)]):
        fate, left_out = "are explained as rows of missing cells", np.zeros_like(empty)
    else:
        fate, left_out = "get no advice, since the model takes no missing cells", empty
    warnings.warn(
        f"{sheet.place(int(empty.argmax()))}: records with only empty fields {fate} "
        f"({empty.sum():,} of {len(empty):,}).",
        stacklevel=1,
    )
    return left_out


def _make_explainer(
    model: Any, robust: Robust, settings: dict[str, Any], tables: Tables
) -> Explainer:
    settings = with_model_names(settings, Spellings(tables.training, name_key))
    constraints = Constraints(**pick(settings, CONSTRAINTS))
    return Explainer(
        model, constraints=constraints, robust=robust or None, **pick(settings, EXPLAINER)
    )


@contextmanager
def _naming_lines(sheet: Sheet, rows: Sequence[int]) -> Iterator[None]:
    """Add the file and the line to an error that names a row by its position."""
    try:
        yield
    except ValueError as error:
        named = re.search(r"\b[Rr]ow (\d+)\b", str(error))
        if named is None or int(named[1]) >= len(rows):
            raise
        message = str(error).replace(named[0], f"{named[0][:3]} {rows[int(named[1])]}", 1)
        raise ValueError(f"{sheet.place(rows[int(named[1])])}: {message}") from error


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
    if command in ("draft", "fit", "check"):
        return None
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
    if text is None and (command != "explain" or settings.get("policy")):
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
