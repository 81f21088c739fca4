"""Merge: one model from models of separate rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, listed, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.model.detector import Detector
from mahalcli.training.pooling import Part


def merge(detectors: Iterable[Detector], names: Sequence[str] | None = None) -> Detector:
    """One detector, equal to one fit on all their rows. It is calibrated if all store rows.

    `detectors` is read one at a time, and `names` are for messages.
    """
    first: Detector | None = None
    for index, detector in enumerate(detectors):
        name = names[index] if names else f"Model {index}"
        part = Part.of(detector, name)
        if first is None:
            first, whole = detector, part
            continue
        _check_alike(first, names[0] if names else "model 0", detector, name)
        if whole.provenance.overlaps(part.provenance):
            warn(f"{name} shares rows with an earlier model, so those count more than once.")
        if first.settings.clusters:  # the same number stands for another cluster in each model
            part = part._replace(classes=_renumbered(part.classes, whole.classes))
        part = part._replace(stored=part.stored and part.stored.redrawn(whole.moments.rows))
        whole = whole.joined(_aligned(part, detector.columns, first.columns))
        first = replace(first, columns=first.columns or detector.columns)
    if first is None:
        raise MahalError("There are no models to merge.")
    return whole.finish(first)


def _renumbered(classes: Array, earlier: Array) -> Array:
    """Clusters follow on from the earlier ones. Classes that were given names keep them."""
    following = 1 + max((int(c) for c in map(str, earlier.tolist()) if c.isdecimal()), default=-1)
    labels = [int(c) + following if c.isdecimal() else c for c in map(str, classes.tolist())]
    return np.array(labels)


def _check_alike(first: Detector, first_name: str, other: Detector, name: str) -> None:
    if other.dim != first.dim:
        difference = f"{other.dim:,} columns", f"{first.dim:,}"
    elif other.settings != first.settings:
        difference = f"the settings '{other.settings.flags}'", f"'{first.settings.flags}'"
    elif other.columns and first.columns and set(other.columns) != set(first.columns):
        difference = f"the columns {listed(other.columns)}", listed(first.columns)
    else:
        return
    raise MahalError(
        f"{name} has {difference[0]}, but {first_name} has {difference[1]}.",
        "Merge only models fitted on the same kind of features with the same flags.",
    )


def _aligned(part: Part, columns: tuple[str, ...] | None, wanted: tuple[str, ...] | None) -> Part:
    """With its named columns in the first model's order."""
    if not (columns and wanted) or columns == wanted:
        return part
    position = {name: index for index, name in enumerate(columns)}
    order, old = [position[name] for name in wanted], part.moments
    return part._replace(
        moments=Moments(old.counts, old.means[:, order], old.scatter[np.ix_(order, order)]),
        stored=part.stored and part.stored._replace(features=part.stored.features[:, order]),
    )
