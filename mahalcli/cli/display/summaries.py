"""A model in words."""

import os
import shlex

from mahalcli.cli.display.messages import say
from mahalcli.cli.options import DEFAULT_MODEL
from mahalcli.errors import counted, listed
from mahalcli.model.detector import Detector
from mahalcli.storage.atomic import Guard
from mahalcli.storage.model_file import save_guarded


def model_lines(detector: Detector) -> list[str]:
    about = detector.describe()
    rank = f"{about['rank']:,}"
    if about["rank"] < about["dim"]:
        rank += f" ({counted(about['dim'] - about['rank'], 'direction')} with no real variance)"
    covariance = about["covariance"] or "supplied with the model"
    if about["shrinkage"]:
        covariance += f", shrinkage {about['shrinkage']:.3g}"
    if about["rcond"] is not None:
        covariance += f", rcond {about['rcond']:g}"
    calibration = "none"
    if about["calibration"]:
        calibration = (
            f"{about['calibration_rows']:,} {about['calibration']} scores, for alpha down to "
            f"{about['finest_alpha']:.2g}"
        )
    facts = {
        "rows": "unknown" if about["rows"] is None else f"{about['rows']:,}",
        "columns": f"{about['dim']:,}"
        + (f" ({listed(about['columns'], 4)})" if about["columns"] else ""),
        "classes": f"{len(about['classes']):,} ({listed(about['classes'], 4)})",
        "rank": rank,
        "method": about["method"] + (", on normalised rows" if about["normalize"] else ""),
        "covariance": covariance,
        "calibration": calibration,
    }
    if about["clusters"]:
        facts["classes"] = f"{len(about['classes']):,} clusters (--clusters {about['clusters']})"
    elif detector.settings.no_labels and len(detector.classes) == 1 and not about["auto"]:
        facts["classes"] = "1. For data of several kinds, --auto detects more"
    if detector.table:  # whose Gaussian is a detail
        del facts["rank"], facts["covariance"]
        if len(detector.classes) == 1 or about["clusters"]:
            del facts["classes"]
    if schema := detector.schema:
        roles = {"categories": "category", "labels": "label", "left out": "unused"}
        facts |= {title: listed(names) for title, r in roles.items() if (names := schema.names(r))}
    optional = {
        "layers": listed(about["layers"] or ()),
        "neighbours": about["neighbours"],
        "encoder": about["encoder"],
        "--auto saw": detector.provenance.auto_reason,
        "and chose": about["auto"] and detector.settings.flags,
        "batches": detector.history and "; ".join(detector.history.summary()),
    }
    facts |= {name: value for name, value in optional.items() if value}
    if about["stored_rows"]:
        facts["stored rows"] = f"{about['stored_rows']:,}: the model holds data, so guard it alike"
    if about["inputs"]:
        facts["fitted on"] = listed((source["file"] for source in about["inputs"]), 4)
    return [f"  {name:12} {value}" for name, value in facts.items()]


def model_flag(path: str) -> str:
    """What a suggested command needs, to read this model."""
    default = os.environ.get("MAHAL_MODEL") or DEFAULT_MODEL
    return "" if path == default else f" -m {shlex.quote(path)}"


def save_model(
    detector: Detector, path: str, force: bool, quiet: bool, guard: Guard | None = None
) -> None:
    save_guarded(detector, path, force, guard)
    if not quiet:
        step = "score FEATURES" if detector.calibration else "calibrate HELD_OUT_FEATURES"
        say(f"Saved {path}", *model_lines(detector), f"Next: mahal {step}{model_flag(path)}")
