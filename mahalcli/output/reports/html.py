"""`check`'s report as one web page, without scripts or anything to fetch."""

import re
from itertools import takewhile
from typing import Any

import numpy as np

from mahalcli.errors import counted, listed
from mahalcli.model.detector import Detector
from mahalcli.operations.gate.changed_columns import ColumnChange
from mahalcli.operations.gate.result import CheckResult
from mahalcli.output.reports import content
from mahalcli.output.reports.group_map import colour, draw_map
from mahalcli.output.reports.histogram import bin_edges, shares
from mahalcli.text import as_text, shortened, visible
from mahalcli.version import __version__

# These keep the page small whatever the batch.
MOST_GROUPS = 12
MOST_CHANGES = 8
MOST_CLASSES = 15
MOST_BATCHES = 400
MOST_CELLS = 14  # in a row of a table
LONGEST_TEXT = 200
LONGEST_REASON = 1500
BINS = 36

QUESTIONS = {
    "rows": "Enough rows",
    "invalid": "No missing values",
    "flagged": "Few strange rows",
    "encoder": "A working encoder",
    "groups": "No new class",
    "columns": "Columns as usual",
    "classes": "The usual mix of classes",
    "duplicates": "Few repeated rows",
}


def html_report(result: CheckResult) -> str:
    """A page for a teammate: the verdict, what changed, and the rows that show it."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("mahalcli.output.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = lambda v, most=LONGEST_TEXT: shortened(visible(as_text(v)), most)
    environment.filters["counted"] = counted
    evidence = result.evidence
    groups = [group for group in result.groups if group.significant]
    dots, captions = draw_map(evidence, groups[:MOST_GROUPS])
    worst = content.worst_rows(result, evidence.worst)
    return environment.get_template("report.html").render(
        result=result,
        name=content.batch_name(result),
        questions=QUESTIONS,
        reasons=dict(
            zip((test.name for test in result.tests), result.failures.values(), strict=True)
        ),
        own=(*content.OWN_HEADINGS, "file", "class"),
        numeric=content.NUMERIC_HEADINGS,
        longest_reason=LONGEST_REASON,
        trend=_trend(result),
        batches=content.batches(result)[:MOST_BATCHES],
        shards=content.shards(result),
        group_count=len(groups),
        groups=[
            {
                "group": g,
                "colour": colour(g),
                "examples": [content.example_parts(e) for e in g.examples],
            }
            for g in groups[:MOST_GROUPS]
        ],
        dots=dots,
        captions=captions,
        scores=_scores(result),
        changes=[_change(change) for change in evidence.changes[:MOST_CHANGES]],
        classes=_classes(result),
        worst=[dict(list(row.items())[:MOST_CELLS]) for row in worst],
        left_out=listed(evidence.left_out, 30),
        constant=listed(_constant_columns(evidence.detector), 30),
        model=_model(evidence.detector),
        version=__version__,
    )


def _percent(share: float) -> float:
    return round(100 * float(share), 2)


def _shared_start(names: list[str]) -> int:
    """The length of the whole words that they all begin with."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return len(re.sub(r"[^\W_]*$", "", "".join(letters[0] for letters in shared)))


def _trend(result: CheckResult) -> dict[str, Any] | None:
    """The arguments, or else the files of the one directory, in order."""
    parts = list(result.batches) if len(result.batches) > 1 else result.files
    if not 1 < len(parts) <= MOST_BATCHES:
        return None
    limits = [part.max_flagged / max(part.rows, 1) for part in parts]
    top = min(1.15 * max(*map(content.share, parts), *limits, 0.01), 1)
    step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if top / step <= 5)
    names = [visible(part.file) for part in parts]
    # Day after day, names differ in a few characters.
    start = _shared_start(names)
    end = _shared_start([name[start:][::-1] for name in names])
    bars = [
        {
            "name": shortened(name[start : len(name) - end], 14),
            "part": part,
            "failed": getattr(part, "failed", []),
            "height": _percent(content.share(part) / top),
            "limit": _percent(min(limit / top, 1)),
        }
        for part, name, limit in zip(parts, names, limits, strict=True)
    ]
    ticks = [(_percent(value / top), f"{value:.0%}") for value in np.arange(0, top, step)]
    return {"bars": bars, "ticks": ticks, "every": -(-len(bars) // 16)}


def _scores(result: CheckResult) -> dict[str, Any] | None:
    sampled = result.evidence.overview.scores.columns()
    if not (sampled and len(sampled[1])):
        return None
    calibration = result.evidence.detector.require_calibration("check")
    threshold = calibration.threshold(result.alpha)
    edges = bin_edges([sampled[1], calibration.scores], BINS, threshold)
    batch, clean = shares(sampled[1], edges), shares(calibration.scores, edges)
    top = max(batch.max(), clean.max())
    return {
        "bins": [(_percent(b / top), _percent(c / top)) for b, c in zip(batch, clean, strict=True)],
        "threshold": _percent(np.clip((threshold - edges[0]) / (edges[-1] - edges[0]), 0, 1)),
        "ends": [f"{end:,.0f}" if 100 < abs(end) < 1e9 else f"{end:.3g}" for end in edges[[0, -1]]],
        "clean_rows": calibration.rows,
    }


def _change(change: ColumnChange) -> dict[str, Any]:
    """Each as a box plot: 2%, 26%, 50%, 74% and 98%."""
    boxes = np.array([change.before[::12], change.after[::12]]).clip(-1e300, 1e300)
    places = (boxes - boxes.min()) / (np.ptp(boxes) or 1)
    return {
        "name": change.name,
        "how": change.how,
        "boxes": [
            (when, [_percent(0.01 + 0.98 * p) for p in place], f"{box[0]:.3g} to {box[-1]:.3g}")
            for when, place, box in zip(("before", "after"), places, boxes, strict=True)
        ],
    }


def _classes(result: CheckResult) -> dict[str, Any] | None:
    classes = result.evidence.detector.classes
    if len(classes) < 2 or not np.any(result.evidence.overview.by_class):
        return None
    rows, flagged = np.asarray(result.evidence.overview.by_class)
    # By the flags beyond those expected, so that one row of one does not come first.
    order = np.argsort(result.alpha * rows - flagged, kind="stable")
    chosen = order[rows[order] > 0][:MOST_CLASSES]
    chosen = chosen[np.argsort(-flagged[chosen] / rows[chosen], kind="stable")]
    top = max((flagged[chosen] / rows[chosen]).max(), 2 * result.alpha)
    bars = [
        (classes[k].item(), flagged[k], rows[k], _percent(flagged[k] / rows[k] / top))
        for k in chosen
    ]
    return {"bars": bars, "present": np.count_nonzero(rows), "usual": _percent(result.alpha / top)}


def _constant_columns(detector: Detector) -> list[str]:
    baseline = detector.require_calibration("check").baseline
    constant = np.flatnonzero(baseline.profiles[0].constant if baseline else [])
    return [detector.column_names[index] for index in constant]


def _model(detector: Detector) -> dict[str, str]:
    provenance, calibration = detector.provenance, detector.require_calibration("check")
    files = listed(f"{name} ({counted(rows, 'row')})" for name, rows in provenance.inputs)
    return {
        "Fitted on": files
        or (counted(provenance.rows, "row") if provenance.rows else "unknown rows"),
        "Shape": f"{counted(len(detector.classes), 'class')}, {counted(detector.dim, 'column')}",
        "Settings": detector.settings.flags,
        "Calibration": f"{calibration.rows:,} {calibration.kind} scores",
        "Made by": f"mahal {provenance.version}" if provenance.version else "an earlier mahal",
    }
