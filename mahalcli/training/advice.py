"""Warnings of settings that the shape of the data defeats."""

import numpy as np

from mahalcli.errors import counted, listed, warn
from mahalcli.gaussian.whitening import live_columns
from mahalcli.model.detector import Detector

DROWNED = 10  # times its own variance, that shrinkage adds to a column which then hardly counts
UNLIKE_UNITS = 100  # between the deviations of the largest and the smallest column
AUTO = "--auto chooses settings that suit the data."


def warn_of_unsuited_settings(name: str, detector: Detector) -> None:
    settings, moments = detector.settings, detector.scorer.moments
    if moments is None or settings.table or settings.auto:
        return
    if moments.rows < detector.dim and settings.no_labels and len(detector.classes) > 1:
        warn(
            f"{name}: with {counted(moments.rows, 'row')} of {detector.dim:,} columns, clusters "
            f"mostly split noise, and one Gaussian usually detects more. {AUTO}"
        )
    # An embedding's tiny columns are rounding noise. A table's just have other units.
    if detector.is_of_embedding:
        return
    variances = np.diag(moments.covariance)
    varies = variances > (detector.scorer.epsilon * np.abs(moments.means).max(axis=0)) ** 2
    amount = detector.gaussian.shrinkage
    if settings.normalize:
        sizes = variances + (moments.counts @ moments.means**2) / moments.rows
        faint, why = sizes * UNLIKE_UNITS**2 < sizes.max(), "--normalize lets the largest decide"
        faint &= np.mean(faint[varies]) > 0.2 if varies.any() else False
    elif amount:
        # A column that is mostly one value shows by the size of its other values.
        baseline = detector.calibration and detector.calibration.baseline
        moving = (1 - baseline.profiles[0].ties).clip(1 / moments.rows) if baseline else 1.0
        faint = amount * variances.mean() > DROWNED * variances / moving
        why = f"--covariance {settings.covariance} shrinks them all to one unit"
    else:
        faint, why = ~live_columns(np.sqrt(variances)), "these pass for rounding noise"
    if (blind := np.flatnonzero(faint & varies)).size:
        warn(
            f"{name}: the model hardly sees {listed(detector.column_names[j] for j in blind)}. The "
            f"columns' units differ widely, and {why}. Standardise the columns, or pass --auto."
        )
