import shlex
from typing import TYPE_CHECKING, Annotated, Any

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.terminal import show, show_json, show_table
from mahalcli.cli.session import open_engine

if TYPE_CHECKING:
    from mahalcli.operations.compare import Comparison

MAIN = "test", "ood", "test_labels", "labels_key", "no_labels"


def command(
    features: shared.Features,
    labels: shared.Labels = None,
    *,
    test: Annotated[
        str | None, shared.file("--test", help="In-distribution rows. Default: hold 20% out.")
    ] = None,
    ood: Annotated[
        str | None, shared.file("--ood", help="OOD rows. Default: hold 20% of the classes out.")
    ] = None,
    test_labels: Annotated[
        str | None, shared.file("--test-labels", help="Labels of --test, needed without --ood.")
    ] = None,
    form: shared.ReportFormat = "table",
    no_labels: shared.NoLabels = False,
    clusters: shared.Clusters = None,
    labelling: shared.Labelling,
    reading: shared.Reading,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Rank the fit settings on your data.

    \b
    Example:
      mahal compare train.npy labels.npy --test test.npy --ood outliers.npy
    """
    options: Any = {"test": test, "ood": ood, "test_labels": test_labels, **labelling, **reading}
    options |= {"no_labels": no_labels, "clusters": clusters}
    with open_engine(quiet, threads) as engine:
        comparison = mahalcli.compare(features, labels, engine=engine, **options)
    words = ["mahal", "fit", features, *filter(None, [labels])]
    words += comparison.results[0].flags.split()
    words += [f"--ignore-label={label}" for label in labelling.pop("ignore_labels", ())]
    if reading.get("header") is False:
        words.append("--no-header")
    for key, value in (labelling | reading).items():
        flag = f"--{key.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not False:
            words += [f"{flag}={one}" for one in (value if isinstance(value, list) else [value])]
    best = shlex.join(words) if comparison.results[0].calibrates else None
    if form == "json":
        show_json({**comparison.to_dict(), "command": best})
    else:
        _show(comparison, best)


def _show(comparison: "Comparison", best: str | None) -> None:
    test = "rows held out of training" if comparison.held_out_rows else "test rows"
    ood = "rows of held-out classes" if comparison.held_out_classes else "OOD rows"
    show(f"{comparison.test_rows:,} {test} against {comparison.ood_rows:,} {ood}:", "")
    rows = [
        {
            "method": "--auto" if settings.auto else settings.method,
            "normalize": "yes" if settings.normalize else "no",
            "covariance": settings.covariance + ("" if calibrates else " *"),
            "AUROC %": f"{100 * metrics.auroc:.2f}",
            "FPR95 %": f"{100 * metrics.fpr95:.1f}",
        }
        for settings, metrics, calibrates in comparison.results
    ]
    show_table(rows, ("AUROC %", "FPR95 %"))
    if not all(result.calibrates for result in comparison.results):
        show("* Too few rows for `fit` to calibrate this.")
    show("FPR95 is the share of OOD rows accepted when 95% of in-distribution rows are.")
    show("", f"Best: {best}" if best else "No setting gives verdicts on so few rows. Add some.")
