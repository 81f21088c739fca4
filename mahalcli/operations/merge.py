"""Merge: one model from models of separate rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import MahalError, listed, warn
from mahalcli.inputs.labels import positions_in
from mahalcli.model.detector import Detector
from mahalcli.model.settings import Settings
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
            first, whole, taught = detector, part, detector.classes[detector.taught].tolist()
            continue
        _check_alike(first, names[0] if names else "model 0", detector, name)
        if whole.provenance.overlaps(part.provenance):
            warn(f"{name} shares rows with an earlier model, so those count more than once.")
        first = _merged_facts(first, detector)
        if first.settings.clusters:  # the same number stands for another cluster in each model
            part = part._replace(classes=_renumbered(part.classes, whole.classes))
        taught += part.classes[detector.taught].tolist()
        part = _aligned(_following(part, whole.moments.rows), detector.columns, first.columns)
        whole = whole.joined(part, first.settings)
    if first is None:
        raise MahalError("There are no models to merge.")
    merged = whole.finish(first)
    places = positions_in(merged.classes, np.array(taught))
    return replace(merged, taught=np.unique(places[places >= 0]))


def _merged_facts(first: Detector, other: Detector) -> Detector:
    """The template for the merged model. Where --auto chose differently, clusters win."""
    chosen = other if other.settings.clusters and not first.settings.clusters else first
    ours, theirs = first.history, other.history
    return replace(
        first,
        settings=chosen.settings,
        auto_reason=chosen.auto_reason,
        columns=first.columns or other.columns,
        schema=first.schema or other.schema,
        encoder=first.encoder or other.encoder,
        taught_values=first.taught_values | other.taught_values,
        history=ours + theirs if ours and theirs else ours or theirs,
    )


def _following(part: Part, earlier_rows: int) -> Part:
    """With its stored rows named as if they followed the earlier models' rows, and drawn afresh."""
    if not part.stored:
        return part
    names = [name + earlier_rows if isinstance(name, int) else name for name in part.names]
    return part._replace(stored=part.stored.redrawn(earlier_rows), stored_names=as_objects(names))


def _renumbered(classes: Array, earlier: Array) -> Array:
    """Clusters follow on from the earlier ones. Classes that were given names keep them."""
    following = 1 + max((int(c) for c in map(str, earlier.tolist()) if c.isdecimal()), default=-1)
    labels = [int(c) + following if c.isdecimal() else c for c in map(str, classes.tolist())]
    return np.array(labels)


def _check_alike(first: Detector, first_name: str, other: Detector, name: str) -> None:
    if other.dim != first.dim:
        difference = f"{other.dim:,} columns", f"{first.dim:,}"
    elif first.encoder and other.encoder and not first.encoder.matches(other.encoder):
        difference = f"the encoder {other.encoder}", str(first.encoder)
    elif _must_agree(other.settings) != _must_agree(first.settings):
        difference = f"the settings '{other.settings.flags}'", f"'{first.settings.flags}'"
    elif other.columns and first.columns and set(other.columns) != set(first.columns):
        difference = f"the columns {listed(other.columns)}", listed(first.columns)
    elif _categories(other) != _categories(first):
        difference = f"the categories [{_categories(other)}]", f"[{_categories(first)}]"
    else:
        return
    raise MahalError(
        f"{name} has {difference[0]}, but {first_name} has {difference[1]}.",
        "Merge only models fitted on the same kind of features with the same flags.",
    )


def _must_agree(settings: Settings) -> Settings:
    """Without what --auto chooses by the number of rows, which shards may differ in."""
    if not settings.auto:
        return settings
    return replace(settings, method="mahalanobis", clusters=None, neighbours=0)


def _categories(detector: Detector) -> str:
    return ", ".join(sorted(detector.schema.names("category"))) if detector.schema else ""


def _aligned(part: Part, columns: tuple[str, ...] | None, wanted: tuple[str, ...] | None) -> Part:
    """With its named columns in the first model's order."""
    if not (columns and wanted) or columns == wanted:
        return part
    position = {name: index for index, name in enumerate(columns)}
    order, counts = [position[name] for name in wanted], part.column_counts
    return part._replace(
        moments=part.moments if counts else part.moments.of_columns(order),
        column_counts=counts and counts.reordered(order),
        stored=part.stored and part.stored._replace(features=part.stored.features[:, order]),
    )
