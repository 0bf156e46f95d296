"""An audit as one HTML page. Every piece of the user's text is escaped."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from html import escape

import numpy as np

from scfe._actions.result import ON_MOVES, SharedActions
from scfe._audit.curves import curves_of, most_refused, svg
from scfe._audit.groups import Groups
from scfe._audit.statistics import Statistics
from scfe._audit.tables import TextTable, group_tables, notes
from scfe._engine.fitted import Fitted
from scfe._reasons.ranking import Ranking
from scfe._reasons.references import NoReference
from scfe._results.record import Record
from scfe._results.wording import (
    counted,
    escaped,
    goal_name,
    html_table,
    listed,
    percent,
    short_number,
)
from scfe._typing import Ints

_GROUPS_ACROSS, _FEATURES_SHOWN = 6, 10
_SAMPLE_ROWS = 500  # of each group, whose reasons are counted
_REASONS_A_ROW = 4
_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Recourse audit</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 54rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
div { overflow-x: auto; }
h2 { margin: 2.2rem 0 .5rem; }
table { border-collapse: collapse; margin: .8rem 0; width: 100%;
  font-variant-numeric: tabular-nums; }
caption { text-align: left; font-weight: 600; padding-bottom: .3rem; }
caption:empty { display: none; }
th, td { padding: .25rem 0 .25rem 1.2rem; border-bottom: 1px solid #ddd; vertical-align: top; }
th { font-weight: 400; color: #555; border-color: #888; }
tr > :first-child { padding-left: 0; width: 25%; min-width: 8rem; }
.figures tr > :not(:first-child) { text-align: right !important; } /* over the cell's own style */
.actions tr > :first-child { width: 55%; }
svg { width: 100%; min-width: 40rem; font-size: 13px; }
</style>
</head>
<body>
<h1>Recourse audit</h1>"""


def page(
    fitted: Fitted, statistics: Statistics, groups: Groups, actions: SharedActions | None
) -> str:
    record, n_refused = statistics.record, int(statistics.refused.sum())
    targets = listed([goal_name(target) for target in dict.fromkeys(record.target.tolist())], "or")
    parts = [
        _HEAD,
        _paragraph(
            f"Of {counted(len(record), 'row')}, the decision refuses {n_refused:,}. The target is "
            f"{targets}. A row has recourse if some change that the constraints allow gets it."
        ),
        *map(_table, group_tables(statistics, groups)),
        *map(_paragraph, notes(statistics, groups)),
    ]
    if n_refused:
        shown = most_refused(statistics, _GROUPS_ACROSS)
        members = {at: np.flatnonzero(statistics.refused & (groups.of_rows == at)) for at in shown}
        parts.append("<h2>Who gets through at each cost</h2>")
        parts.append(f"<div>{svg(curves_of(statistics, groups))}</div>")
        parts.append("<h2>The commonest reasons and changes</h2>")
        if np.count_nonzero(statistics.columns["refused"]) > len(shown):
            parts.append(_paragraph(f"These are the {len(shown)} groups with the most refused."))
        parts += [_reasons(fitted, record, groups, members), _changes(record, groups, members)]
        if actions is not None:
            parts += ["<h2>A few actions for many</h2>", *_actions(actions, groups, members)]
    parts += [
        "<h2>Settings</h2>",
        _paragraph("An audit uses no density, and no default sparsity penalty."),
        f"<div>{html_table(['setting', 'value'], _settings(record), '')}</div>",
        _paragraph("These figures describe the model. They are not legal advice."),
        "</body>\n</html>\n",
    ]
    return "\n".join(parts)


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(table: TextTable) -> str:
    return f'<div class="figures">{html_table(*table)}</div>'


def _settings(record: Record) -> list[tuple[str, str]]:
    """A line for each option that is set, and for each kind of constraint."""
    options = dict(record.options)
    constraints = [item for each in options.pop("constraints", None) or [] for item in each.items()]
    return [
        (name, escaped(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)))
        for name, value in [*constraints, *options.items(), ("scfe", record.version)]
        if value is not None
        and name != "density_weight"
        and (value not in ([], {}) or name == "mutable")
    ]


def _reasons(fitted: Fitted, record: Record, groups: Groups, members: Mapping[int, Ints]) -> str:
    random = np.random.default_rng(fitted.settings.seed)
    samples = {at: random.permutation(rows)[:_SAMPLE_ROWS] for at, rows in members.items()}
    rows = np.concatenate(list(samples.values()))
    asked = record.factuals.take(rows), record.target[rows]
    ranking = Ranking(fitted, *asked, _REASONS_A_ROW, None, None)
    try:
        lines = ranking.lines()
    except NoReference:
        return _paragraph("There are no reasons, since no training row gets the target.")
    caption = f"Share of the refused who have it among their {_REASONS_A_ROW} main reasons"
    if any(len(each) > _SAMPLE_ROWS for each in members.values()):
        caption += f", in a sample of up to {_SAMPLE_ROWS} a group"
    return _commonest(ranking.names, rows[lines.row], lines.reason, groups, samples, caption)


def _changes(record: Record, groups: Groups, members: Mapping[int, Ints]) -> str:
    rows, features, _ = record.without_side_effects().changes
    answered = {at: each[record.valid[each]] for at, each in members.items()}
    names, caption = [f.name for f in record.features], "Share of the answers that change it"
    return _commonest(names, rows, features, groups, answered, caption)


def _actions(actions: SharedActions, groups: Groups, members: Mapping[int, Ints]) -> list[str]:
    texts = actions._texts(groups.wording)
    if not texts:
        return [_paragraph("No action was found that helps any refused row.")]
    taken = [actions.action[rows] for rows in members.values()]
    lines = [
        [text[0].upper() + text[1:], *(percent((each == at).mean(), 0) for each in taken)]
        for at, text in enumerate(texts)
    ]
    lines.append(["Helped by none", *(percent((each < 0).mean(), 0) for each in taken)])
    header = ["action", *(groups.names[at] for at in members)]
    table = html_table(header, lines, "Share of the refused who take it")
    summary = _paragraph(
        f"Together these help {percent(actions.coverage)} of the refused, at a mean cost of "
        f"{short_number(actions.cost)}. {ON_MOVES} Each row takes the cheapest action that gets it "
        "the target."
    )
    return [summary, f'<div class="figures actions">{table}</div>']


def _commonest(
    names: Sequence[Hashable],
    rows: Ints,
    features: Ints,
    groups: Groups,
    members: Mapping[int, Ints],
    caption: str,
) -> str:
    """How often each feature is listed, among each group's `members`."""
    among = members.values()
    counts = np.array(
        [np.bincount(features[np.isin(rows, m)], minlength=len(names)) for m in among]
    )
    totals, lines = counts.sum(axis=0), []
    for at in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)][:_FEATURES_SHOWN]:
        pairs = zip(counts[:, at], among, strict=True)
        shares = [percent(count / len(m), 0) if len(m) else "" for count, m in pairs]
        lines.append([groups.wording.name(names[at]), *shares])
    return _table((["feature", *(groups.names[at] for at in members)], lines, caption))
