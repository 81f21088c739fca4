"""The model file: a versioned, pickle-free .npz. docs/model-file.md describes every array."""

from contextlib import suppress

import numpy as np

from mahalcli.errors import MahalError, warn
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.whitening import is_positive_semidefinite, split_precision
from mahalcli.inputs import location
from mahalcli.inputs.arrays import npz
from mahalcli.inputs.dataset import PathLike
from mahalcli.inputs.file import File, as_file
from mahalcli.inputs.names import public_name
from mahalcli.model.detector import Detector
from mahalcli.model.provenance import Provenance
from mahalcli.model.saved import FORMAT_VERSION, Saved
from mahalcli.model.scorer import Scorer
from mahalcli.model.settings import Settings
from mahalcli.storage.archive import read_arrays, write_arrays
from mahalcli.storage.atomic import Guard, is_stream, open_output


def save(detector: Detector, path: PathLike, *, force: bool = False) -> None:
    """Write atomically to exactly this path. Only `force` replaces a file that is no model."""
    save_guarded(detector, public_name(path), force)


def save_guarded(detector: Detector, name: str, force: bool, guard: Guard | None = None) -> None:
    check_replaceable(name, force)
    arrays = {"format_version": FORMAT_VERSION, **detector.to_arrays()}
    with open_output(name, durable=True, guard=guard) as output:
        write_arrays(output, {"contents": list(arrays), **arrays})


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


def load(path: PathLike) -> Detector:
    """Read a model, or a bare .npz of `means` and `precision`."""
    name = public_name(path)
    if name != "-" and (not location.exists(name) or location.is_folder(name)):
        raise MahalError(
            f"No model at {name}.",
            "Make one with `mahal fit`, or point to one with -m/--model or MAHAL_MODEL.",
        )
    saved = read_arrays(as_file(name, read_at_once=True))
    if not saved.get("means", "fiu", (None, None)).size:
        raise saved.damaged("'means' is empty")
    if "format_version" not in saved:
        return _bare(saved)
    if saved.scalar("format_version", "iu") == FORMAT_VERSION:
        detector = Detector.from_arrays(saved)
    else:
        from mahalcli.storage.migrate import migrated

        detector = migrated(saved)
    if flaw := detector.provenance.flaw:
        warn(f"{name}: fit this model again. {flaw}")
    return detector


def _bare(saved: Saved) -> Detector:
    means = saved.values["means"].astype(np.float64, copy=False)
    count, dim = means.shape
    precision = saved.get("precision", "fiu", (dim, dim)).astype(np.float64, copy=False)
    classes = saved.optional("classes", "biufUS", (count,))
    if classes is None:
        classes = np.arange(count)
    elif classes.dtype.kind == "S":
        classes = classes.astype(str)
    factor = split_precision(precision)[0] if is_positive_semidefinite(precision) else None
    if factor is None or not factor.size:
        problem = "is not symmetric positive semi-definite" if factor is None else "has rank 0"
        raise MahalError(
            f"{saved.name}: the precision {problem}, so its distances would mean nothing.",
            "Export the inverse of a covariance, in float64, or fit with `mahal fit`.",
        )
    scorer = Scorer(Settings(), classes, Gaussian(means, factor))
    return Detector(scorer, provenance=Provenance(format_version=1))
