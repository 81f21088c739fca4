"""`check`'s report as one web page."""

from functools import partial
from typing import Any

import numpy as np

from mahalcli.errors import counted, listed
from mahalcli.gate.checks import RANKS, TESTS
from mahalcli.gate.figures import Quantiles, Shares, figure, percent
from mahalcli.gate.groups import class_name
from mahalcli.gate.result import CheckResult, DatabaseResult, Failure
from mahalcli.gate.story import batch_rows, example_parts, new_groups, presence, unexplained
from mahalcli.model.detector import Detector
from mahalcli.output.reports import content
from mahalcli.output.reports.content import LONGEST_LINE
from mahalcli.output.reports.group_map import colour, draw_map
from mahalcli.output.reports.histogram import bin_edges, shares
from mahalcli.output.reports.pages import render
from mahalcli.output.reports.trend import trends
from mahalcli.text import LISTED

BINS = 36


def html_report(result: CheckResult | DatabaseResult) -> str:
    """A page for a teammate: the verdict, what changed, and the rows that show it."""
    verdict = content.verdict(result)
    if isinstance(result, CheckResult):
        title = content.headline(result)
        return render("report.html", verdict=verdict, title=title, body=_body(result, ""))
    tables = [(*pair, _body(pair[1], f"t{k}-")) for k, pair in enumerate(result.tables.items())]
    about = {"title": content.tables_headline(result), "lines": content.table_lines(result)}
    return render("database.html", verdict=verdict, result=result, tables=tables, **about)


def error_report(name: str, lines: list[str]) -> str:
    title = f"{name} could not be checked."
    return render("report.html", verdict="error", title=title, body="", lines=lines)


def _body(result: CheckResult, prefix: str) -> str:
    """Renders one result. `prefix` keeps its sections' ids apart from another table's."""
    evidence, detector = result.evidence, result.evidence.gate.detector
    groups = new_groups(result)
    # A table's rows have no kinds to lay out, unless some are new.
    has_map = groups or (detector.dim and not detector.table)
    dots, captions = draw_map(evidence, groups[:LISTED]) if has_map else ([], [])
    lines, changes = [*evidence.story, *evidence.warning_story], _changes(result)
    checked = [field.name for field in evidence.gate.plan.fields]
    encoder = detector.encoding.encoder
    paths = (encoder and encoder.kind == "image" and encoder.column) or ""
    return render(
        "verdict.html",
        result=result,
        prefix=prefix,
        advice=result.advice,
        topics={test.name: test.topic for test in TESTS},
        is_table=bool(detector.table or not detector.dim),
        warnings=content.warnings(result),
        summary=content.summary(result),
        own=(*content.OWN_HEADINGS, "file", "batch", "class"),
        numeric=content.NUMERIC_HEADINGS,
        longest_reason=LONGEST_LINE,
        trends=trends(result, lines),
        batches=content.batches(result),
        batches_title=content.batches_title(result),
        shards=content.shards(result),
        group_count=len(groups),
        groups=[
            {
                "group": g,
                "colour": colour(g),
                "examples": [example_parts(e) for e in g.examples],
                "images": [e[paths] for e in g.examples if paths in e],
                "presence": presence(g, batch_rows(result)) if g.by_batch else "",
                "nearest": class_name(evidence.gate.detector, g.nearest_class),
            }
            for g in groups[:LISTED]
        ],
        dots=dots,
        captions=captions,
        scores=_scores(result),
        changes=changes[:LISTED],
        change_count=len(changes),
        classes=_classes(result),
        worst=content.worst_rows(result, evidence.worst),
        left_out=listed((name for name in evidence.left_out if name not in (*checked, paths)), 30),
        constant=listed(_constant_columns(detector), 30),
        model=_model(detector),
        worst_images=[row.kept[paths] for row in evidence.worst if paths in row.kept],
    )


def _percent(share: float) -> float:
    return round(100 * float(share), 2)


def _scores(result: CheckResult) -> dict[str, Any] | None:
    sampled = result.evidence.overview.scores.columns()
    calibration = result.evidence.gate.detector.calibration
    if not (calibration and sampled and len(sampled[1])):
        return None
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


def _changes(result: CheckResult) -> list[dict[str, Any]]:
    """A small chart for each problem of a column, from the batch where it is greatest."""

    def change(failure: Failure, label: str) -> dict[str, Any]:
        chart = failure.worst.chart
        return {
            "clause": failure.worst.clause,
            "batch": failure.worst_batch if len(result.batches) > 1 else "",
            "label": label,
            "boxes": _boxes(chart) if isinstance(chart, Quantiles) else [],
            "bars": _bars(chart) if isinstance(chart, Shares) else [],
        }

    evidence, found = result.evidence, dict[str, dict[str, Any]]()
    told = partial(unexplained, result)
    for label, some in (
        ("", told(evidence.failures, evidence.failures)),
        ("Warning", told(evidence.warnings, evidence.failures + evidence.warnings)),
        ("Allowed", evidence.allowed),
    ):
        for failure in sorted(some, key=lambda f: (RANKS[f.test.name], -f.worst.excess)):
            if failure.worst.chart:
                found.setdefault(failure.worst.subject, change(failure, label))
    return list(found.values())


def _boxes(chart: Quantiles) -> list[tuple[str, list[float], str]]:
    """Box plots: at 2%, 26%, 50%, 74% and 98%."""
    boxes = np.array([chart.usual[::12], chart.now[::12]]).clip(-1e300, 1e300)
    places = (boxes - boxes.min()) / (np.ptp(boxes) or 1)
    return [
        (when, [_percent(0.01 + 0.98 * p) for p in place], f"{figure(box[0])} to {figure(box[-1])}")
        for when, place, box in zip(("usual", "now"), places, boxes, strict=True)
    ]


def _bars(chart: Shares) -> list[tuple[str, float, float, str]]:
    top = max(*chart.usual, *chart.now) or 1
    return [
        (label, _percent(usual / top), _percent(now / top), f"{percent(usual)} → {percent(now)}")
        for label, usual, now in zip(*chart, strict=True)
    ]


def _classes(result: CheckResult) -> dict[str, Any] | None:
    classes = result.evidence.gate.detector.classes
    are_named = not result.evidence.gate.detector.settings.no_labels
    if len(classes) < 2 or not are_named or not np.any(result.evidence.overview.by_class):
        return None
    rows, flagged = np.asarray(result.evidence.overview.by_class)
    # By the flags beyond those expected, so that one row of one does not come first.
    order = np.argsort(result.alpha * rows - flagged, kind="stable")
    chosen = order[rows[order] > 0][:LISTED]
    chosen = chosen[np.argsort(-flagged[chosen] / rows[chosen], kind="stable")]
    top = max((flagged[chosen] / rows[chosen]).max(), 2 * result.alpha)
    bars = [
        (classes[k].item(), flagged[k], rows[k], _percent(flagged[k] / rows[k] / top))
        for k in chosen
    ]
    return {"bars": bars, "present": np.count_nonzero(rows), "usual": _percent(result.alpha / top)}


def _constant_columns(detector: Detector) -> list[str]:
    baseline = detector.calibration.baseline if detector.calibration else None
    constant = np.flatnonzero(baseline.profiles[0].constant if baseline else [])
    return [detector.column_names[index] for index in constant]


def _model(detector: Detector) -> dict[str, str]:
    provenance, calibration = detector.provenance, detector.calibration
    if not calibration:
        return {"Settings": "none, since the rows are too few for one. Only the series judge"}
    files = listed(f"{name} ({counted(rows, 'row')})" for name, rows in provenance.inputs)
    return {
        "Fitted on": files
        or (counted(provenance.rows, "row") if provenance.rows else "unknown rows"),
        "Shape": f"{counted(len(detector.classes), 'class')}, {counted(detector.dim, 'column')}",
        "Settings": detector.settings.flags,
        "Calibration": f"{calibration.rows:,} {calibration.kind} scores",
        "Past batches": "; ".join(detector.history.summary()) if detector.history else "none",
        "Made by": f"mahal {provenance.version}" if provenance.version else "an earlier mahal",
    }
