import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.session import model_output, open_engine


def command(
    features: shared.Features,
    labels: shared.Labels = None,
    model: shared.Model = shared.DEFAULT_MODEL,
    output: shared.NewModel = None,
    no_labels: shared.NoLabels = False,
    ignore_label: shared.IgnoreLabel = None,
    drop_invalid: shared.DropInvalid = False,
    features_key: shared.FeaturesKey = None,
    labels_key: shared.LabelsKey = None,
    force: shared.Force = False,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Add rows to a model.

    The result equals one fit on all the rows, without calibration: run `mahal calibrate` next.

    \b
    Example:
      mahal update more.npy more_labels.npy
    """
    detector = mahalcli.load(model)
    if no_labels and not detector.settings.no_labels:
        raise mahalcli.MahalError(f"{model} has classes.", "Give labels, without --no-labels.")
    output = model_output(output, model, force, features, labels)
    with open_engine(quiet, threads) as engine:
        detector = mahalcli.update(
            detector,
            features,
            labels,
            ignore_labels=ignore_label or (),
            drop_invalid=drop_invalid,
            features_key=features_key,
            labels_key=labels_key,
            engine=engine,
        )
        save_model(detector, output, force, quiet)
