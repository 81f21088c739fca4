"""The model file: a versioned, pickle-free .npz. docs/model-file.md describes every array."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.subspace import FixedDirections
from mahalcli.gaussian.whitening import is_positive_semidefinite, split_precision
from mahalcli.inputs import location
from mahalcli.inputs.arrays import npz
from mahalcli.inputs.dataset import PathLike
from mahalcli.inputs.file import File, as_file
from mahalcli.inputs.names import public_name
from mahalcli.model.calibration import Baseline, Calibration, Records, ScoredRows
from mahalcli.model.detector import FORMAT_VERSION, Detector
from mahalcli.model.groups.by_size import SUSPECT_LEVELS
from mahalcli.model.history import History
from mahalcli.model.provenance import Provenance
from mahalcli.model.settings import Settings
from mahalcli.schema import EncoderRecord, Schema
from mahalcli.stats.column_profile import QUANTILES, Profile
from mahalcli.storage.atomic import Guard, is_stream, open_output
from mahalcli.storage.model_arrays import REFIT, ModelArrays, write_arrays
from mahalcli.storage.stored_rows import read_table, stored_arrays, with_stored_rows


def save(detector: Detector, path: PathLike, *, force: bool = False) -> None:
    """Write atomically to exactly this path. Only `force` replaces a file that is no model."""
    save_guarded(detector, public_name(path), force)


def save_guarded(detector: Detector, name: str, force: bool, guard: Guard | None = None) -> None:
    check_replaceable(name, force)
    with open_output(name, durable=True, guard=guard) as output:
        write_arrays(output, _to_arrays(detector))


def is_model_file(name: str) -> bool:
    if location.is_file(name):
        file = File(name, name, read_at_once=True)
        with suppress(MahalError, OSError), npz.open_archive(file) as archive:
            return npz.is_model(npz.array_names(archive))
    return False


def check_replaceable(name: str, force: bool) -> None:
    if not (force or is_stream(name) or not location.is_file(name) or is_model_file(name)):
        raise MahalError(
            f"{name} exists and is not a model.",
            "Write to another path, or pass --force to replace it.",
        )


def _to_arrays(detector: Detector) -> dict[str, Any]:
    settings = detector.settings
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": detector.classes,
        "precision": detector.precision,
        "method": settings.method,
        "covariance": settings.covariance,
        "normalize": settings.normalize,
        "no_labels": settings.no_labels,
        "epsilon": detector.epsilon,
        "method_constants": detector.constants,
        "rcond": settings.rcond,
        "columns": detector.columns,
        "clusters": settings.clusters and str(settings.clusters),
        "schema": detector.schema and detector.schema.to_json(),
        "encoder": detector.encoder and detector.encoder.encoder,
        "taught_classes": detector.taught if len(detector.taught) else None,
        "taught_values": json.dumps(sorted(values)) if (values := detector.taught_values) else None,
        "auto": detector.auto_reason if settings.auto else None,
        "neighbours": settings.neighbours or None,
        "layers": json.dumps(settings.layers) if settings.layers else None,
        **_provenance_arrays(detector.provenance),
        **stored_arrays(detector),
        **(detector.history.to_arrays() if detector.history else {}),
    }
    for prefix, gaussian in (("", detector.gaussian), ("background_", detector.background)):
        if gaussian:
            arrays[f"{prefix}means"] = gaussian.means
            arrays[f"{prefix}whitening"] = gaussian.factor
            arrays[f"{prefix}shrinkage"] = gaussian.shrinkage
    if moments := detector.moments:
        arrays |= {"counts": moments.counts, "scatter": moments.scatter}
    if fixed := detector.fixed:
        arrays |= {"fixed_basis": fixed.basis, "fixed_tolerance": fixed.tolerance}
    if calibration := detector.calibration:
        arrays |= _calibration_arrays(calibration)
    arrays = {key: value for key, value in arrays.items() if value is not None}
    return {"contents": list(arrays), **arrays}


def _provenance_arrays(provenance: Provenance) -> dict[str, Any]:
    return {
        "mahal_version": provenance.version,
        "input_files": np.array([name for name, _ in provenance.inputs], str),
        "input_rows": np.array([rows for _, rows in provenance.inputs], np.int64),
        "training_hashes": provenance.hashes,
        "training_hash_chance": provenance.chance,
        "fit_digests": provenance.parts,
    }


def _calibration_arrays(calibration: Calibration) -> dict[str, Any]:
    keys = "scores", "distances", "lengths", "kind", "flags_movement"
    arrays = {f"calibration_{key}": getattr(calibration, key) for key in keys}
    if baseline := calibration.baseline:
        arrays |= {
            "calibration_records": np.array(calibration.records, np.float64).T,
            "baseline_rows": baseline.rows,
            "baseline_column_edges": [profile.edges for profile in baseline.profiles],
            "baseline_column_shares": [profile.shares for profile in baseline.profiles],
            "baseline_group_shares": baseline.group_shares,
            "baseline_occurrences": baseline.occurrences,
        }
        if baseline.held_out:
            arrays |= {f"held_out_{key}": v for key, v in baseline.held_out._asdict().items()}
    return arrays


def load(path: PathLike) -> Detector:
    """Read a model, or a bare .npz of `means` and `precision`."""
    name = public_name(path)
    if name != "-" and (not location.exists(name) or location.is_folder(name)):
        raise MahalError(
            f"No model at {name}.",
            "Make one with `mahal fit`, or point to one with -m/--model or MAHAL_MODEL.",
        )
    arrays = ModelArrays(as_file(name, read_at_once=True))
    means = arrays.get("means", "fiu", (None, None)).astype(np.float64, copy=False)
    classes, dim = means.shape
    precision = arrays.get("precision", "fiu", (dim, dim)).astype(np.float64, copy=False)
    labels = np.arange(classes)
    if "classes" in arrays:
        labels = arrays.get("classes", "biufUS", (classes,))
        labels = labels.astype(str) if labels.dtype.kind == "S" else labels
    if not means.size:
        raise arrays.damaged("'means' is empty")
    if "format_version" not in arrays:
        return _bare(name, labels, means, precision)
    return _from_arrays(arrays, labels, precision)


def _bare(name: str, classes: Array, means: Array, precision: Array) -> Detector:
    factor = split_precision(precision)[0] if is_positive_semidefinite(precision) else None
    if factor is None or not factor.size:
        problem = "is not symmetric positive semi-definite" if factor is None else "has rank 0"
        raise MahalError(
            f"{name}: the precision {problem}, so its distances would mean nothing.",
            "Export the inverse of a covariance, in float64, or fit with `mahal fit`.",
        )
    return Detector(Settings(), classes, Gaussian(means, factor), format_version=1)


def _settings(arrays: ModelArrays) -> Settings:
    has, layers = arrays.__contains__, []
    if has("layers"):
        with arrays.parsing("layers") as text:
            layers = [(str(name), int(width)) for name, width in json.loads(text)]
    try:
        return Settings(
            arrays.scalar("covariance", "U"),
            arrays.scalar("method", "U"),
            arrays.scalar("normalize", "biu"),  # format 1 kept normalize=1 as it came
            arrays.scalar("rcond", "fi") if has("rcond") else None,
            arrays.scalar("no_labels", "biu"),
            arrays.scalar("clusters", "U") if has("clusters") else None,
            arrays.scalar("neighbours", "i") if has("neighbours") else 0,
            has("auto"),
            tuple(layers),
            has("table_columns"),
        )
    except MahalError as error:
        raise MahalError(
            f"{arrays.name}: cannot read the settings: {error.args[0]}",
            f"Upgrade mahal if a newer one wrote it. {REFIT}",
        ) from error


def _from_arrays(arrays: ModelArrays, classes: Array, precision: Array) -> Detector:
    dim, has, settings = len(precision), arrays.__contains__, _settings(arrays)

    def gaussian(prefix: str, count: int) -> Gaussian:
        means = arrays.get(f"{prefix}means", "f", (count, dim))
        factor = arrays.get(f"{prefix}whitening", "f", (dim, None))
        return Gaussian(means, factor, arrays.scalar(f"{prefix}shrinkage", "f"))

    shared = gaussian("", len(classes))
    if not _agree(precision, shared.factor):
        raise arrays.damaged("'precision' and 'whitening' disagree")
    moments = fixed = schema = history = None
    if has("counts"):
        counts = arrays.get("counts", "i", (len(classes),))
        moments = Moments(counts, shared.means, arrays.get("scatter", "f", (dim, dim)))
    if has("fixed_basis"):
        basis = arrays.get("fixed_basis", "f", (dim, None))
        fixed = FixedDirections(basis, arrays.get("fixed_tolerance", "f", basis.shape[1:]))
    if has("schema"):
        with arrays.parsing("schema") as text:
            schema = Schema.from_json(text)
    if has("history_by"):
        with arrays.parsing("history_by"):
            history = History.from_arrays(arrays.values)
    table = read_table(arrays, dim) if settings.table else None
    width = len(table.names) if table else dim  # of the rows as they are read
    terms = settings.term_count
    taught = arrays.get("taught_classes", "i", (None,)) if has("taught_classes") else np.empty(0)
    taught_values = []
    if has("taught_values"):
        with arrays.parsing("taught_values") as text:
            taught_values = [(str(column), str(value)) for column, value in json.loads(text)]
    detector = Detector(
        settings,
        classes,
        shared,
        gaussian("background_", 1) if settings.gaussian_terms.uses_background else None,
        arrays.get("method_constants", "f", (terms, 2) if terms > 1 else (0,)),
        _calibration(arrays, len(classes), width, settings) if has("calibration_scores") else None,
        tuple(arrays.get("columns", "U", (width,)).tolist()) if has("columns") else None,
        arrays.scalar("epsilon", "f"),
        moments,
        fixed,
        _provenance(arrays, moments),
        format_version=arrays.scalar("format_version", "iu"),
        schema=schema,
        encoder=EncoderRecord(arrays.scalar("encoder", "U")) if has("encoder") else None,
        taught=arrays.classes(taught, len(classes)),
        taught_values=frozenset(taught_values),
        table=table,
        auto_reason=arrays.scalar("auto", "U") if settings.auto else "",
        history=history,
    )
    return with_stored_rows(detector, arrays)


def _calibration(arrays: ModelArrays, classes: int, dim: int, settings: Settings) -> Calibration:
    scores = arrays.get("calibration_scores", "f", (None,), finite=False)
    baseline = None
    if "calibration_records" in arrays:
        table = arrays.get("calibration_records", "f", (len(scores), 4), finite=False).T
        records = Records(table[0], table[1], table[2], arrays.classes(table[3], classes))
        shape = 1 + settings.normalize, dim, 2 * QUANTILES
        edges, shares = (
            arrays.get(f"baseline_column_{k}", "f", shape) for k in ("edges", "shares")
        )
        baseline = Baseline(
            arrays.scalar("baseline_rows", "i"),
            tuple(map(Profile, edges, shares)),
            arrays.get("baseline_group_shares", "f", (len(SUSPECT_LEVELS),)),
            arrays.get("baseline_occurrences", "i", (None,)),
            _held_out(arrays, classes, dim) if "held_out_score" in arrays else None,
        )
    else:  # format 1
        distances, lengths = (
            arrays.get(f"calibration_{key}", "f", scores.shape, finite=False)
            for key in ("distances", "lengths")
        )
        records = Records(scores, distances, lengths, None)
    kind = arrays.scalar("calibration_kind", "U")
    return Calibration(records, kind, arrays.scalar("calibration_flags_movement", "b"), baseline)


def _held_out(arrays: ModelArrays, classes: int, dim: int) -> ScoredRows:
    scores = arrays.get("held_out_score", "f", (None,), finite=False)
    features = arrays.get("held_out_features", "biuf", (len(scores), dim), has_gaps=True)
    nearest = arrays.classes(arrays.get("held_out_nearest", "i", scores.shape), classes)
    return ScoredRows(features, scores, nearest)


def _provenance(arrays: ModelArrays, moments: Moments | None) -> Provenance:
    if "input_files" not in arrays:  # format 1
        return replace(Provenance.of(moments), version=None) if moments else Provenance()
    files = arrays.get("input_files", "U", (None,))
    rows = arrays.get("input_rows", "i", files.shape)
    return Provenance(
        arrays.scalar("mahal_version", "U") if "mahal_version" in arrays else None,
        tuple(zip(files.tolist(), rows.tolist(), strict=True)),
        moments.rows if moments else 0,
        arrays.get("training_hashes", "u", (None,)),
        arrays.scalar("training_hash_chance", "f"),
        arrays.get("fit_digests", "u", (None,)),
    )


@np.errstate(all="ignore")
def _agree(precision: Array, factor: Array) -> bool:
    """Scores come from the factor, so an edit to the precision must not pass unnoticed."""
    scale = np.sqrt(np.abs(np.diag(precision)))
    probe = np.cos(np.arange(len(scale))) / np.where(scale > 0, scale, 1.0)
    difference = precision @ probe - factor @ (probe @ factor)
    return bool((np.abs(difference) <= 1e-8 * scale).all())
