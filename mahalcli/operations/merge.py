"""Merge: one model from models of separate rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array, as_objects
from mahalcli.errors import MahalError, listed, warn
from mahalcli.model.detector import Detector
from mahalcli.model.settings import Settings
from mahalcli.training.pooling import Part, check_poolable, pooled


def merge(detectors: Iterable[Detector], names: Sequence[str] | None = None) -> Detector:
    """One detector, whose Gaussians are those of one fit on all their rows.

    `detectors` is read one at a time, and `names` are for messages.
    """
    whole: Detector | None = None
    for index, detector in enumerate(detectors):
        name = names[index] if names else f"Model {index}"
        check_poolable(detector, name)
        if whole is None:
            whole = detector
            continue
        _check_alike(whole, names[0] if names else "model 0", detector, name)
        if whole.provenance.overlaps(detector.provenance):
            warn(f"{name} shares rows with an earlier model, so those count more than once.")
        whole = _with_facts_of(whole, detector)
        if whole.settings.clusters:  # the same number stands for another cluster in each model
            detector = detector.with_scorer(classes=_renumbered(detector.classes, whole.classes))
        first = Part.of(whole)
        second = Part.of(detector, _order(detector.columns, whole.columns))
        whole = pooled(first, _following(second, first.moments.rows))
    if whole is None:
        raise MahalError("There are no models to merge.")
    return whole


def _with_facts_of(first: Detector, other: Detector) -> Detector:
    """Fills in what the first model lacks. Where --auto chose differently, clusters win."""
    ours, theirs = first.history, other.history
    first = first.with_encoding(
        columns=first.columns or other.columns,
        schema=first.schema or other.schema,
        encoder=first.encoding.encoder or other.encoding.encoder,
    )
    if other.settings.clusters and not first.settings.clusters:
        first = first.with_scorer(settings=other.settings)
        first = first.with_provenance(auto_reason=other.provenance.auto_reason)
    return replace(first, history=ours + theirs if ours and theirs else ours or theirs)


def _following(part: Part, earlier_rows: int) -> Part:
    """Numbers a part's stored rows on from the earlier models' rows, and draws them afresh."""
    if not part.rows or part.names is None:
        return part
    names = [name + earlier_rows if isinstance(name, int) else name for name in part.names]
    return replace(part, rows=part.rows.redrawn(earlier_rows), names=as_objects(names))


def _renumbered(classes: Array, earlier: Array) -> Array:
    """Clusters follow on from the earlier ones. Classes that were given names keep them."""
    following = 1 + max((int(c) for c in map(str, earlier.tolist()) if c.isdecimal()), default=-1)
    labels = [int(c) + following if c.isdecimal() else c for c in map(str, classes.tolist())]
    return np.array(labels)


def _check_alike(first: Detector, first_name: str, other: Detector, name: str) -> None:
    ours, theirs = first.encoding.encoder, other.encoding.encoder
    periods = [model.history.period for model in (other, first) if model.history]
    if other.dim != first.dim:
        difference = f"{other.dim:,} columns", f"{first.dim:,}"
    elif ours and theirs and not ours.matches(theirs):
        difference = f"the encoder {theirs}", str(ours)
    elif len(set(periods)) > 1:
        difference = f"past batches by {periods[0]}", f"them by {periods[1]}"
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
    """Blanks what --auto chooses by the number of rows, since shards may differ in that."""
    if not settings.auto:
        return settings
    return replace(settings, method="mahalanobis", clusters=None, neighbours=0)


def _categories(detector: Detector) -> str:
    return ", ".join(sorted(detector.schema.names("category"))) if detector.schema else ""


def _order(columns: tuple[str, ...] | None, wanted: tuple[str, ...] | None) -> list[int] | None:
    position = {name: index for index, name in enumerate(columns or ())}
    return [position[name] for name in wanted] if columns and wanted else None
