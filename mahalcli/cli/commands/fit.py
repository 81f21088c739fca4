from typing import Annotated

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.session import model_output, open_engine
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.methods import METHODS
from mahalcli.model.settings import COVARIANCES


def command(
    features: shared.Features,
    labels: shared.Labels = None,
    output: Annotated[
        str, shared.file("-o", "--output", help="Where to save the model.")
    ] = shared.DEFAULT_MODEL,
    covariance: Annotated[
        str, shared.choice("--covariance", COVARIANCES, "How to estimate the shared covariance.")
    ] = "empirical",
    method: Annotated[
        str, shared.choice("--method", tuple(METHODS), "How to score; see `mahal compare`.")
    ] = "mahalanobis",
    normalize: shared.Normalize = False,
    rcond: shared.Rcond = None,
    no_labels: shared.NoLabels = False,
    ignore_label: shared.IgnoreLabel = None,
    drop_invalid: shared.DropInvalid = False,
    calibration_rows: Annotated[
        int, Option(metavar="N", help="Calibrate on at most N rows. More allow a finer --alpha.")
    ] = CALIBRATION_ROWS,
    features_key: shared.FeaturesKey = None,
    labels_key: shared.LabelsKey = None,
    force: shared.Force = False,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Fit, calibrate and save a model.

    \b
    Example:
      mahal fit train.npy labels.npy
      mahal fit train.npz --method combined --normalize -o intents.npz
    """
    model_output(output, output, force, features, labels)
    with open_engine(quiet, threads, scheduler) as engine:
        detector = mahalcli.fit(
            features,
            labels,
            covariance=covariance,
            method=method,
            normalize=normalize,
            rcond=rcond,
            no_labels=no_labels,
            ignore_labels=ignore_label or (),
            drop_invalid=drop_invalid,
            calibration_rows=calibration_rows,
            features_key=features_key,
            labels_key=labels_key,
            engine=engine,
        )
        save_model(detector, output, force, quiet)
