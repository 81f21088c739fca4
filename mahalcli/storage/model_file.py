"""The model file: a versioned, pickle-free .npz. docs/model-file.md describes every array."""

import os
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, listed
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.moments import Moments
from mahalcli.gaussian.subspace import FixedDirections
from mahalcli.gaussian.whitening import is_positive_semidefinite, split_precision
from mahalcli.inputs.arrays import npz
from mahalcli.inputs.arrays.shapes import check_width
from mahalcli.inputs.dataset import PathLike
from mahalcli.inputs.formats import as_file, first_bytes
from mahalcli.inputs.labels import check_class_limit
from mahalcli.inputs.paths import File
from mahalcli.model.calibration import Calibration
from mahalcli.model.detector import FORMAT_VERSION, Detector
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import Settings
from mahalcli.storage.atomic import is_stream, open_output

REFIT = "Copy the model again, or make a new one with `mahal fit`."


def save(detector: Detector, path: PathLike, *, force: bool = False) -> None:
    """Write atomically to exactly this path. Only `force` replaces a file that is no model."""
    name = os.fspath(path)
    check_replaceable(name, force)
    # Not numpy.savez: in NumPy 2.0 it leaves the archive open on an error, which adds a traceback.
    with open_output(name, durable=True) as output, ZipFile(output, "w") as archive:
        for key, value in _to_arrays(detector).items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)


def check_replaceable(name: str, force: bool) -> None:
    path = Path(name)
    if force or is_stream(name) or not path.is_file():
        return
    try:
        with npz.open_archive(File(name, path)) as archive:
            if npz.is_model(npz.array_names(archive)):
                return
    except MahalError:
        pass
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
        arrays |= {f"calibration_{key}": value for key, value in vars(calibration).items()}
    arrays = {key: value for key, value in arrays.items() if value is not None}
    return {"contents": list(arrays), **arrays}


def load(path: PathLike) -> Detector:
    """Read a model, or a bare .npz of `means` and `precision`."""
    name = os.fspath(path)
    if name != "-" and (not Path(name).exists() or Path(name).is_dir()):
        raise MahalError(
            f"No model at {name}.",
            "Make one with `mahal fit`, or point to one with -m/--model or MAHAL_MODEL.",
        )
    arrays = _Arrays(as_file(name))
    means = arrays.get("means", "fiu", (None, None)).astype(np.float64, copy=False)
    classes, dim = means.shape
    precision = arrays.get("precision", "fiu", (dim, dim)).astype(np.float64, copy=False)
    labels = np.arange(classes)
    if "classes" in arrays.values:
        labels = arrays.get("classes", "biufUS", (classes,))
        labels = labels.astype(str) if labels.dtype.kind == "S" else labels
    if not means.size:
        raise arrays.damaged("'means' is empty")
    if "format_version" not in arrays.values:
        return _bare(name, labels, means, precision)
    return _from_arrays(arrays, labels, precision)


class _Arrays:
    """A model file's arrays, each checked as it is taken out."""

    def __init__(self, file: File) -> None:
        self.name = file.name
        self.values: dict[str, Array] = {}
        not_a_model = "Make a model with `mahal fit`, and give features as arguments, not with -m."
        if not first_bytes(file).startswith(npz.MAGICS):
            raise MahalError(f"{file.name}: not a model, which is an .npz archive.", not_a_model)
        with npz.open_archive(file) as archive:
            keys = npz.array_names(archive)
            if "format_version" in keys:
                self._read(file, archive, "format_version")
                self._check_version()
            elif "whitening" in keys:  # read as a bare model, it would forget its settings
                raise self.damaged("'format_version' is missing")
            elif npz.is_model(keys):
                keys = [key for key in keys if key in ("means", "precision", "classes")]
            else:
                raise MahalError(
                    f"{file.name}: not a model: it needs 'means' and 'precision', but holds "
                    f"{listed(keys) or 'no arrays'}.",
                    not_a_model,
                )
            for key in sorted(keys, key=lambda key: key != "means"):
                self._read(file, archive, key)
            if "contents" in self.values:
                self._check_contents(keys)

    def _read(self, file: File, archive: Any, key: str) -> None:
        with npz.open_member(file, archive, key) as (reader, layout):
            if layout.dtype.hasobject:
                raise MahalError(
                    f"{reader.name}: an object array, which is a pickle, and is never loaded.",
                    "Save it again as numbers or strings.",
                )
            if key in ("means", "precision") and len(layout.shape) == 2 and all(layout.shape):
                check_width(reader.name, layout.shape[1])
                check_class_limit(reader.name, layout.shape[0])
            self.values[key] = reader.array(layout)

    def _check_version(self) -> None:
        version = self.get("format_version", "iu", ()).item()
        if version > FORMAT_VERSION:
            raise MahalError(
                f"{self.name}: has format version {version}, but this mahal reads up to "
                f"{FORMAT_VERSION}.",
                "Upgrade mahal to open it.",
            )

    def _check_contents(self, keys: list[str]) -> None:
        """A damaged zip index can hide arrays without failing any checksum."""
        for key in self.get("contents", "U", (None,)).tolist():
            if key not in keys:
                raise self.damaged(f"'{key}' is missing")

    def damaged(self, problem: str) -> MahalError:
        return MahalError(f"{self.name}: the model is damaged: {problem}.", REFIT)

    def get(
        self, key: str, kinds: str, shape: tuple[int | None, ...], finite: bool = True
    ) -> Array:
        """None in `shape` allows any length."""
        if key not in self.values:
            raise self.damaged(f"'{key}' is missing")
        value = self.values[key]
        fits = value.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, value.shape, strict=True)
        )
        if value.dtype.kind not in kinds or not fits:
            raise self.damaged(f"'{key}' is {value.dtype} of shape {value.shape}")
        if value.dtype.kind == "f" and not (np.isfinite(value) if finite else value == value).all():
            raise self.damaged(f"'{key}' holds NaN or infinity")
        return value

    def scalar(self, key: str, kinds: str) -> Any:
        return self.get(key, kinds, ()).item()


def _bare(name: str, classes: Array, means: Array, precision: Array) -> Detector:
    factor = split_precision(precision)[0] if is_positive_semidefinite(precision) else None
    if factor is None or not factor.size:
        problem = "is not symmetric positive semi-definite" if factor is None else "has rank 0"
        raise MahalError(
            f"{name}: the precision {problem}, so its distances would mean nothing.",
            "Export the inverse of a covariance, in float64, or fit with `mahal fit`.",
        )
    return Detector(Settings(), classes, Gaussian(means, factor))


def _from_arrays(arrays: _Arrays, classes: Array, precision: Array) -> Detector:
    dim, has = len(precision), arrays.values.__contains__
    try:
        settings = Settings(
            arrays.scalar("covariance", "U"),
            arrays.scalar("method", "U"),
            arrays.scalar("normalize", "b"),
            arrays.scalar("rcond", "fi") if has("rcond") else None,
            arrays.scalar("no_labels", "b"),
        )
    except MahalError as error:
        raise MahalError(
            f"{arrays.name}: cannot read the settings: {error.cause}",
            f"Upgrade mahal if a newer one wrote it. {REFIT}",
        ) from error

    def gaussian(prefix: str, count: int) -> Gaussian:
        means = arrays.get(f"{prefix}means", "f", (count, dim))
        factor = arrays.get(f"{prefix}whitening", "f", (dim, None))
        return Gaussian(means, factor, arrays.scalar(f"{prefix}shrinkage", "f"))

    shared = gaussian("", len(classes))
    if not _agree(precision, shared.factor):
        raise arrays.damaged("'precision' and 'whitening' disagree")
    moments = fixed = calibration = None
    if has("counts"):
        counts = arrays.get("counts", "i", (len(classes),))
        moments = Moments(counts, shared.means, arrays.get("scatter", "f", (dim, dim)))
    if has("fixed_basis"):
        basis = arrays.get("fixed_basis", "f", (dim, None))
        fixed = FixedDirections(basis, arrays.get("fixed_tolerance", "f", basis.shape[1:]))
    if has("calibration_scores"):
        scores = arrays.get("calibration_scores", "f", (None,), finite=False)
        calibration = Calibration(
            scores,
            arrays.get("calibration_distances", "f", scores.shape, finite=False),
            arrays.get("calibration_lengths", "f", scores.shape, finite=False),
            arrays.scalar("calibration_kind", "U"),
            arrays.scalar("calibration_flags_movement", "b"),
        )
    method = METHODS[settings.method]
    unlearnt = method.learn(np.empty(0), np.empty(0)) if method.learn else np.empty(0)
    return Detector(
        settings,
        classes,
        shared,
        gaussian("background_", 1) if method.uses_background else None,
        arrays.get("method_constants", "f", unlearnt.shape),
        calibration,
        tuple(arrays.get("columns", "U", (dim,)).tolist()) if has("columns") else None,
        arrays.scalar("epsilon", "f"),
        moments,
        fixed,
    )


@np.errstate(all="ignore")
def _agree(precision: Array, factor: Array) -> bool:
    """Scores come from the factor, so an edit to the precision must not pass unnoticed."""
    scale = np.sqrt(np.abs(np.diag(precision)))
    probe = np.cos(np.arange(len(scale))) / np.where(scale > 0, scale, 1.0)
    difference = precision @ probe - factor @ (probe @ factor)
    return bool((np.abs(difference) <= 1e-8 * scale).all())
