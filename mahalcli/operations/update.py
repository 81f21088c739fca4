"""Growing a model without its training rows: more rows, or other models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, listed, warn
from mahalcli.gaussian.moments import Moments
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.labels import Label, check_class_limit, sorted_classes
from mahalcli.inputs.source import Request
from mahalcli.model.detector import Detector
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import MERGEABLE
from mahalcli.training.covariance import estimate
from mahalcli.training.totals import Rows, Summary, check_finite, open_training


def update(
    detector: Detector,
    features: Data,
    labels: Data | None = None,
    *,
    ignore_labels: Iterable[Label] = (),
    drop_invalid: bool = False,
    features_key: str | None = None,
    labels_key: str | None = None,
    engine: Engine | None = None,
) -> Detector:
    """A new detector, equal to one fit on the old rows and these. It has no calibration."""
    old = detector.classes, _exact_moments(detector, "The model")
    engine = engine or Threads()
    needs_labels = not detector.settings.no_labels
    if labels is not None and not needs_labels:
        raise MahalError("The model was fitted with --no-labels.", "Update it without labels.")
    request = Request(features_key, labels_key, needs_labels, detector.dim, detector.columns)
    training = open_training(features, labels, request, engine, ignore_labels, drop_invalid)
    name = training.data.name
    new = training.add_up(engine, detector.settings, 0).apply(lambda totals: totals.summary(name))
    epsilon = max(detector.epsilon, training.data.epsilon)
    template = replace(detector, columns=detector.columns or training.data.columns)
    return _combine(template, [old, (new.classes, new.moments)], epsilon)


def merge(detectors: Iterable[Detector], names: Sequence[str] | None = None) -> Detector:
    """One detector, equal to one fit on all their rows. It has no calibration.

    `detectors` is read one at a time, and `names` are for error messages.
    """
    first: Detector | None = None
    epsilon, classes, moments = 0.0, np.empty(0), Moments.empty(0, 0)
    for index, detector in enumerate(detectors):
        name = names[index] if names else f"Model {index}"
        part = detector.classes, _exact_moments(detector, name)
        if first is None:
            first, (classes, moments) = detector, part
        else:
            _check_alike(first, names[0] if names else "model 0", detector, name)
            first = replace(first, columns=first.columns or detector.columns)
            classes, moments = _pool([(classes, moments), (part[0], _aligned(detector, first))])
        epsilon = max(epsilon, detector.epsilon)
    if first is None:
        raise MahalError("There are no models to merge.")
    return _combine(first, [(classes, moments)], epsilon)


def _exact_moments(detector: Detector, name: str) -> Moments:
    settings = detector.settings
    if detector.moments is None:
        raise MahalError(
            f"{name} holds only means and a precision, without the statistics to add to.",
            "Fit it again with `mahal fit`.",
        )
    if settings.covariance not in MERGEABLE:
        raise MahalError(
            f"{name} uses {settings.covariance}, which cannot merge exactly without the rows.",
            "Fit with --covariance oas: OAS shrinks too, and merges exactly.",
        )
    if METHODS[settings.method].learn:
        raise MahalError(
            f"{name} uses --method {settings.method}, whose scale comes from leave-one-out scores "
            "of the training rows, so it cannot merge exactly.",
            "Fit once on all the rows, or grow a model with --method relative or mahalanobis.",
        )
    return detector.moments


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


def _aligned(detector: Detector, first: Detector) -> Moments:
    """With its named columns in the first model's order."""
    moments = detector.moments
    assert moments is not None
    if not (detector.columns and first.columns):
        return moments
    position = {name: index for index, name in enumerate(detector.columns)}
    order = [position[name] for name in first.columns]
    return Moments(moments.counts, moments.means[:, order], moments.scatter[np.ix_(order, order)])


def _pool(parts: list[tuple[Array, Moments]]) -> tuple[Array, Moments]:
    if len({classes.dtype.kind == "U" for classes, _ in parts}) > 1:
        warn("Some labels are numbers and some are text. They were matched as text.")
    classes, positions = sorted_classes([label for names, _ in parts for label in names.tolist()])
    check_class_limit("The combined model", len(classes))
    pooled = Moments.empty(len(classes), len(parts[0][1].scatter))
    for names, moments in parts:
        pooled.merge(moments, positions[: len(names)])
        positions = positions[len(names) :]
    return classes, pooled


def _combine(template: Detector, parts: list[tuple[Array, Moments]], epsilon: float) -> Detector:
    classes, moments = _pool(parts)
    name, nothing = "The combined model", np.empty(0, int)
    check_finite(name, moments)
    summary = Summary(name, classes, moments, Rows(nothing, nothing, nothing))
    detector = estimate(summary, template.settings, epsilon).detector
    warn(
        "The new model has no calibration, since the old one no longer fits it. Run "
        "`mahal calibrate` on held-out rows to get verdicts."
    )
    return replace(detector, columns=template.columns)
