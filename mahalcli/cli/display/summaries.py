"""A model in words."""

import os
import shlex
from typing import Any

from mahalcli.cli.display.messages import say
from mahalcli.cli.options import DEFAULT_MODEL
from mahalcli.errors import counted, listed
from mahalcli.model.detector import Detector
from mahalcli.model.settings import Settings
from mahalcli.schema import Schema
from mahalcli.storage.atomic import Guard
from mahalcli.storage.model_file import save_guarded


def model_lines(detector: Detector, in_full: bool = True) -> list[str]:
    """Describes a model. Without `in_full`, it gives only what is worth knowing after a fit."""
    about = detector.describe()
    facts = {"rows": "unknown" if about["rows"] is None else f"{about['rows']:,}"}
    facts |= _columns(detector) | _method(detector, about, in_full)
    if detector.history:
        from mahalcli.gate.base import Gate

        facts["batches"] = "; ".join(detector.history.summary())
        odd = outlook.standing_out() if (outlook := Gate(detector).outlook) else {}
        facts["not learnt"] = listed((f"{name} ({listed(odd[name], 3)})" for name in odd), 3)
    if about["facts"] and not in_full:
        facts["learnt"] = f"{_notable(detector)}. For all of it, run `mahal inspect`"
    if about["stored_rows"]:
        facts["stored rows"] = f"{about['stored_rows']:,}: the model holds data, so guard it alike"
    if about["inputs"] and in_full:
        facts["fitted on"] = listed((source["file"] for source in about["inputs"]), 4)
    return [f"  {name:12} {value}" for name, value in facts.items() if value]


def _columns(detector: Detector) -> dict[str, str]:
    """What each was taken for."""
    schema, encoder = detector.schema or Schema(()), detector.encoding.encoder
    if detector.table and detector.columns:
        facts = {"numbers": listed(schema.names("number"))}
        facts["categories"] = listed(schema.names("category"))
    else:
        names = detector.columns or schema.names("vector")
        facts = {"columns": f"{detector.dim:,}" + (f" ({listed(names, 4)})" if names else "")}
    if encoder:
        facts["encoder"] = encoder.encoder + (f", on {encoder.column}" if encoder.column else "")
    unused = [f for f in schema.fields if f.role == "unused"]
    unused = [f for f in unused if not (encoder and f.name == encoder.column)]
    return facts | {
        "labels": listed(schema.names("label")),
        "split by": listed(f"{f.name} ({f.reason})" for f in schema.fields if f.role == "batch"),
        "no features": listed(f"{f.name} ({f.reason})" for f in unused if f.kind),
        "left out": listed(f"{f.name} ({f.reason})" for f in unused if not f.kind),
    }


def _method(detector: Detector, about: dict[str, Any], in_full: bool) -> dict[str, str]:
    settings, classes, facts = detector.settings, about["classes"], {}
    if about["clusters"] and not detector.table:
        facts["classes"] = f"{len(classes):,} clusters (--clusters {about['clusters']})"
    elif not settings.no_labels or not (detector.table or settings.auto):
        facts["classes"] = f"{len(classes):,} ({listed(classes, 4)})"
    facts["method"] = about["method"] + (", on normalised rows" if about["normalize"] else "")
    if settings.auto:
        facts = {"taken for": detector.provenance.auto_reason} | facts
        facts["method"] = settings.flags.removeprefix("--auto ")
    elif not in_full and settings == Settings(no_labels=settings.no_labels):
        facts["method"] += ", the textbook one. --auto usually detects more"
    if not detector.table and (in_full or not settings.auto):
        facts["rank"] = f"{about['rank']:,}"
        if dead := about["dim"] - about["rank"]:
            facts["rank"] += f" ({counted(dead, 'direction')} with no real variance)"
        facts["covariance"] = about["covariance"] or "supplied with the model"
        if about["shrinkage"]:
            facts["covariance"] += f", shrinkage {about['shrinkage']:.3g}"
        if about["rcond"] is not None:
            facts["covariance"] += f", rcond {about['rcond']:g}"
    facts["layers"], facts["calibration"] = listed(about["layers"] or ()), "none"
    if about["calibration"]:
        facts["calibration"] = (
            f"{about['calibration_rows']:,} {about['calibration']} scores, for alpha down to "
            f"{about['finest_alpha']:.2g}"
        )
    return facts


def _notable(detector: Detector) -> str:
    """The columns of which most is known."""
    assert detector.encoding.facts
    return "; ".join(sorted(detector.encoding.facts.lines(), key=lambda line: -line.count(","))[:2])


def model_flag(path: str) -> str:
    """What a suggested command needs, to read this model."""
    default = os.environ.get("MAHAL_MODEL") or DEFAULT_MODEL
    return "" if path == default else f" -m {shlex.quote(path)}"


def save_model(
    detector: Detector, path: str, force: bool, quiet: bool, guard: Guard | None = None
) -> None:
    save_guarded(detector, path, force, guard)
    if not quiet:
        step = "check NEW_ROWS" if detector.history else "score NEW_ROWS"
        step = step if detector.calibration else "calibrate HELD_OUT_ROWS"
        lines = model_lines(detector, in_full=False)
        say(f"Saved {path}", *lines, f"Next: mahal {step}{model_flag(path)}")
