import math
import os
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import width_of
from mahalcli.cli.display.terminal import histogram_lines, show, show_json, show_table
from mahalcli.cli.session import check_outputs, open_engine
from mahalcli.errors import counted
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.text import LISTED

if TYPE_CHECKING:
    from mahalcli.operations.evaluate import Evaluation, Scored

METRICS = {
    "auroc": "AUROC",
    "aupr": "AUPR, with OOD as positive",
    "fpr95": "FPR95: OOD accepted when 95% of in-dist. rows are",
    "fpr95_ood_positive": "other FPR95: in-dist. flagged when 95% of OOD is",
}

MAIN = "model", "recall", "alpha", "labels", "plot"


def command(
    in_features: Annotated[
        str, Argument(metavar="IN_FEATURES", help="In-distribution rows that the fit did not see.")
    ],
    ood_features: Annotated[
        list[str], Argument(metavar="OOD_FEATURES", help="Each gets its own result.")
    ],
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    labels: Annotated[
        str | None,
        shared.file("--labels", help="Of IN_FEATURES, for accuracy and false alarms by class."),
    ] = None,
    alpha: shared.Alpha = DEFAULT_ALPHA,
    recall: Annotated[
        float | None,
        Option(metavar="SHARE", help="Find the --alpha that flags this share of the OOD rows."),
    ] = None,
    plot: Annotated[
        str | None, shared.file("--plot", help="Draw the scores and ROC curves, as PNG or SVG.")
    ] = None,
    form: shared.ReportFormat = "table",
    labels_key: shared.LabelsKey = None,
    reading: shared.Reading,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Measure detection: AUROC, AUPR and FPR95.

    \b
    Example:
      mahal eval test.npy outliers.npy --labels test_labels.npy --plot eval.png
    """
    from mahalcli.output.reports.plot import plot_format

    detector = mahalcli.load(model)
    check_outputs([plot], in_features, *ood_features, labels, model)
    if plot:
        plot_format(plot)
    options: Any = {"labels": labels, "labels_key": labels_key, "alpha": alpha, "recall": recall}
    with open_engine(quiet, threads) as engine:
        options |= {"engine": engine, **reading}
        evaluation = mahalcli.evaluate(detector, in_features, ood_features, **options)
    if plot:
        mahalcli.save_plot(evaluation, plot)
    if form == "json":
        show_json(evaluation.to_dict())
    else:
        _show(evaluation, with_histograms=os.isatty(1) and not quiet)


def _show(evaluation: "Evaluation", with_histograms: bool) -> None:
    def about(rows: "Scored") -> str:
        size = f"{rows.file}: {counted(len(rows.scores), 'row')}"
        if rows.flagged is None:
            return size
        return f"{size}, {rows.flagged:.1%} flagged at alpha {evaluation.alpha:g}"

    show(f"In-distribution {about(evaluation.inside)}")
    if evaluation.accuracy is not None:
        show(f"Nearest-class accuracy: {evaluation.accuracy:.2%}")
    if len(by_class := evaluation.by_class) > 1:
        is_cut = len(by_class) > LISTED
        some = f", the highest {LISTED} of {len(by_class):,}" if is_cut else ""
        show("", f"False alarms by class{some}:")
        alarms = [
            {"class": str(label), "rows": f"{count:,}", "flagged": f"{share:.1%}"}
            for label, count, share in by_class[:LISTED]
        ]
        show_table(alarms, ("rows", "flagged"))
    for result in evaluation.results:
        rows, metrics, intervals = result
        show("", f"OOD {about(rows)}")
        table = [
            {
                "metric": title,
                "%": f"{100 * getattr(metrics, key):.2f}",
                "95% interval": " to ".join(f"{100 * end:.2f}" for end in intervals[key]),
            }
            for key, title in METRICS.items()
        ]
        show_table(table, ("%", "95% interval"))
        if wanted := evaluation.for_recall(result):
            show(
                f"To flag {evaluation.recall:.0%} of them, use --alpha {_rounded_up(wanted[0])}, "
                f"which flags {wanted.false_alarms_for_recall:.1%} of the in-distribution rows."
            )
        if with_histograms:
            groups = {"in-distribution": evaluation.inside.scores, "OOD": rows.scores}
            show("", *histogram_lines(groups, evaluation.threshold, width_of(1)))


def _rounded_up(alpha: float) -> str:
    """A p-value that is printed a little too low would not flag its own row."""
    return f"{math.ceil(alpha * 1e5) / 1e5:g}"
