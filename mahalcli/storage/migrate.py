"""From a model file of an earlier format to today's model. No other code knows of formats."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.moments import SIMULATED_ROWS
from mahalcli.model.baseline import UsualCells
from mahalcli.model.detector import Detector
from mahalcli.model.encoding import Facts
from mahalcli.model.methods import term_weights
from mahalcli.model.provenance import Provenance
from mahalcli.model.reference import Prototypes, Reference, Stored
from mahalcli.model.saved import Arrays, Saved
from mahalcli.model.search import residuals_of
from mahalcli.model.settings import Settings
from mahalcli.model.space import space_of
from mahalcli.schema import category_code
from mahalcli.stats.groups import MOST_ALIKE, SIZES, Chance, chance_of
from mahalcli.stats.sampling import Rows

SWAPPED_RANKS = (
    "Under shrinkage, an earlier release gave its relative score a background by which very "
    "strange rows can look normal."
)
NATURAL_GROWTH = 2  # times the largest natural group's share, that a batch's may have


def migrated(old: Saved) -> Detector:
    if old.scalar("format_version", "iu") == 4:
        return _from_format_4(old.name, old.values)
    arrays = old.values | _scoring(old) | _calibration(old) | _provenance(old)
    for key, part in (("table_columns", _table), ("history_by", _history)):
        if key in old:
            arrays |= part(old)
    detector = _from_format_4(old.name, arrays)
    if not detector.provenance.parts.size and (moments := detector.scorer.moments):
        detector = detector.with_provenance(parts=Provenance.of(moments).parts)
    return _with_baseline(_with_reference(detector, old), old)


def _from_format_4(name: str, arrays: Arrays) -> Detector:
    saved = Saved(name, {key: np.asarray(value) for key, value in arrays.items()})
    settings = Settings.from_arrays(saved)
    layout = settings.gaussian_terms, len(settings.spans), bool(settings.neighbours)
    saved.values["term_weights"] = term_weights(*layout)
    if "schema" in saved:
        with saved.parsing("schema") as schema:
            saved.values["schema"] = np.array(json.dumps(_with_traits(schema)))
    if "facts" in saved:
        with saved.parsing("facts") as facts:
            saved.values["facts"] = np.array(json.dumps(_with_metrics(facts)))
    detector = Detector.from_arrays(saved)
    if (table := detector.table) and not detector.encoding.facts:
        shares = (table.counts.missing / table.counts.rows).tolist()
        gaps = {name: [share, 0] for name, share in zip(table.names, shares, strict=True)}
        return detector.with_encoding(facts=Facts(table.counts.rows, {}, {"missing: share": gaps}))
    return detector


def _with_metrics(facts: dict[str, Any]) -> dict[str, Any]:
    """Format 4 kept shares of rows, and knew the unique keys by name."""
    shares, learnt = facts.pop("shares"), facts["learnt"]
    shares["keys: repeats"] = dict.fromkeys(learnt.get("keys") or (), 0.0)
    metrics = {name: {c: [share, 0] for c, share in own.items()} for name, own in shares.items()}
    return facts | {"metrics": metrics}


def _with_traits(schema: dict[str, Any]) -> dict[str, Any]:
    """Gives each column the traits that format 4 told only in its reason."""
    for field in schema["fields"]:
        field["is_code"] = "identifier" in field["reason"]
        field["grows"] = field["reason"].startswith("a clock")
        field["recurs"] = field["role"] == "category"
    reading = [(key.removeprefix("usual_"), value) for key, value in schema.get("reading", ())]
    return schema | {"reading": reading}


def _scoring(old: Saved) -> Arrays:
    kinds = {"covariance": "U", "method": "U", "normalize": "biu", "no_labels": "biu"}
    optional = {"rcond": "fi", "clusters": "U", "neighbours": "i"}
    kinds |= {key: kind for key, kind in optional.items() if key in old}
    settings = {key: old.scalar(key, kind) for key, kind in kinds.items()}
    settings |= {"auto": "auto" in old, "table": "table_columns" in old}
    widths = [old.values["means"].shape[1]]
    if "layers" in old:
        with old.parsing("layers") as layers:
            settings["layers"], widths = layers, [width for _, width in layers]
    arrays = {
        "settings": json.dumps(settings),
        "term_scales": old.values.get("method_constants", 0),
        "taught_classes": old.values.get("taught_classes", np.empty(0, int)),
        "space_unit_widths": np.array(widths if settings["normalize"] else [], int),
    }
    if "encoder" in old:
        arrays["encoder"] = json.dumps({"encoder": old.scalar("encoder", "U")})
    return arrays


def _calibration(old: Saved) -> Arrays:
    if "calibration_records" not in old:
        return {}
    table = old.get("calibration_records", "f", (None, 4), finite=False).T
    values = *table[:3], table[3].astype(np.int64)
    keys = "scores", "distances", "lengths", "nearest"
    return {f"calibration_{key}": value for key, value in zip(keys, values, strict=True)}


def _provenance(old: Saved) -> Arrays:
    def scalar(key: str, kinds: str, default: Any) -> Any:
        return old.scalar(key, kinds) if key in old else default

    inputs = []
    if (files := old.optional("input_files", "U", (None,))) is not None:
        rows = old.get("input_rows", "i", files.shape)
        inputs = list(zip(files.tolist(), rows.tolist(), strict=True))
    is_flawed = "background_means" in old and (
        old.scalar("shrinkage", "f") or old.scalar("covariance", "U") != "empirical"
    )
    about = {
        "version": scalar("mahal_version", "U", None),
        "inputs": inputs,
        "rows": int(old.get("counts", "i", (None,)).sum()) if "counts" in old else 0,
        "chance": scalar("training_hash_chance", "f", 0.0),
        "auto_reason": scalar("auto", "U", ""),
        "flaw": SWAPPED_RANKS if is_flawed else "",
    }
    hashes = ("training_hashes", "fit_digests")
    arrays = {key: old.values.get(key, np.empty(0, np.uint64)) for key in hashes}
    return arrays | {"provenance": json.dumps(about)}


def _table(old: Saved) -> Arrays:
    taught = []
    if "taught_values" in old:
        with old.parsing("taught_values") as pairs:
            taught = [(column, category_code(text), 0.0) for column, text in pairs]
    rows = old.get("stored_features", "biuf", (None, None), has_gaps=True)
    with old.parsing("table_columns") as about:
        for column, cells in zip(about["columns"], rows.T, strict=True):
            values = dict(column["values"]).items()
            column["values"] = [(category_code(text), count, text) for text, count in values]
            column["common"] = column["common"] and [*map(category_code, column["common"])]
            column["never_negative"] = not (cells < 0).any()
        about |= {"most_gaps": len(about["columns"]), "taught": taught}
    return {"table_columns": json.dumps(about)}


def _history(old: Saved) -> Arrays:
    names, columns, statistics = (
        old.get(f"history_{key}", "U", (None,)).tolist()
        for key in ("batches", "columns", "statistics")
    )
    widths = old.get("history_widths", "i", (len(statistics),)).tolist()
    pairs = zip(statistics, widths, strict=True)
    about = {
        "by": old.scalar("history_by", "U"),
        "batches": names,
        "statistics": {name: columns if width > 1 else [""] for name, width in pairs},
    }
    return {"history": json.dumps(about), "history_fingerprints": np.zeros(len(names), np.uint64)}


def _with_reference(detector: Detector, old: Saved) -> Detector:
    """Gives an old model a reference, from its stored rows or else from its classes."""
    moments, settings = detector.scorer.moments, detector.settings
    if detector.reference or not moments or not {"stored_numbers", "baseline_rows"} & {*old.values}:
        return detector
    space = space_of(moments, settings, detector.gaussian.shrinkage)
    if "stored_numbers" not in old:
        lengths = np.ones(len(moments.means))
        means = Prototypes(moments.means, lengths, np.arange(len(lengths)))
        return replace(detector, reference=Reference(settings, space, means))
    numbers = old.get("stored_numbers", "i", (None,))
    features = old.get("stored_features", "biuf", (len(numbers), detector.dim))
    rows = Rows(numbers, features, old.class_indices("stored_labels", len(numbers)))
    stored = Stored(rows, old.scalar("stored_limit", "i"))
    reference = Reference.of_stored(settings, space, stored, detector.prepare)
    return replace(detector, reference=reference)


def _with_baseline(detector: Detector, old: Saved) -> Detector:
    """Measures what today's tests need to know of clean rows, on those that the file holds."""
    calibration, stored = detector.calibration, detector.stored
    if not (calibration and calibration.baseline and detector.reference):
        return detector
    baseline = calibration.baseline
    if "held_out_features" in old:
        rows = old.get("held_out_features", "biuf", (None, detector.dim), has_gaps=True)
    else:
        rows = stored.rows.sample(SIMULATED_ROWS).features if stored else _simulated(detector)
    chance = chance_of(residuals_of(detector, rows, -detector.measure(rows, 0.0).distance))
    if chance and not stored:
        chance = _with_lumps(chance, float(old.get("baseline_group_shares", "f", (None,)).max()))
    cells = UsualCells.of(detector.table, rows) if detector.table else None
    baseline = baseline._replace(groups=chance, cells=cells)
    return replace(detector, calibration=replace(calibration, baseline=baseline))


def _simulated(detector: Detector) -> Array:
    assert detector.scorer.moments
    return detector.scorer.moments.simulated(SIMULATED_ROWS)[0]


def _with_lumps(chance: Chance, share: float) -> Chance:
    """Real classes have lumps that a Gaussian lacks. The file knows the largest one's share."""
    batches = np.array([100, 250])  # no surer than so few real rows would make it
    members = np.minimum(NATURAL_GROWTH * share * batches[:, None], SIZES)
    lumps = np.sqrt(MOST_ALIKE * members**2 / SIZES)
    return Chance(batches, np.maximum([chance.at(rows) for rows in batches], lumps))
