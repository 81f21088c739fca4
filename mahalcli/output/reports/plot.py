"""The picture of an evaluation: score distributions and ROC curves."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mahalcli.errors import MahalError, require
from mahalcli.inputs.dataset import PathLike
from mahalcli.inputs.names import public_name
from mahalcli.operations.evaluate import Evaluation
from mahalcli.output.reports.histogram import bin_edges, shares
from mahalcli.stats.metrics import roc
from mahalcli.storage.atomic import open_output
from mahalcli.text import visible

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_format(name: str) -> str:
    """Gives the format that a name asks for, and checks that a plot can be made at all."""
    form = Path(name).suffix.lower()[1:]
    if form not in ("png", "svg"):
        raise MahalError(f"{name}: a plot is PNG or SVG.", "End the name in .png or .svg.")
    require("matplotlib", "plot", "--plot")
    return form


def save_plot(evaluation: Evaluation, path: PathLike) -> None:
    name = public_name(path)
    form = plot_format(name)
    from matplotlib import rc_context

    picture = io.BytesIO()
    # File names are not formulas, and one in a script that the font lacks is no cause for alarm.
    style: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with rc_context(style), warnings.catch_warnings(action="ignore"):
        _draw(evaluation).savefig(picture, format=form, dpi=110)
    with open_output(name) as output:
        output.write(picture.getvalue())


def _short(name: str) -> str:
    return visible(name if len(name) <= 40 else f"…{name[-39:]}")


def _draw(evaluation: Evaluation) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    inside, threshold = evaluation.inside, evaluation.threshold
    groups = [inside.scores, *(result.rows.scores for result in evaluation.results)]
    edges = bin_edges(groups, 50, threshold)
    handles: list[Any] = [
        left.stairs(100 * shares(scores, edges), edges, fill=True, alpha=0.55, color=f"C{index}")
        for index, scores in enumerate(groups)
    ]
    labels = [f"{_short(inside.file)} (in-distribution)"]
    for index, (rows, metrics, _) in enumerate(evaluation.results, 1):
        right.plot(*roc(inside.scores, rows.scores), color=f"C{index}")
        labels.append(f"{_short(rows.file)} (AUROC {metrics.auroc:.1%}, FPR95 {metrics.fpr95:.1%})")
    if threshold is not None:
        handles.append(left.axvline(threshold, color="black", linestyle="--", linewidth=1))
        labels.append(f"flagged to the left, at alpha {evaluation.alpha:g}")
    left.set(title="Scores", ylabel="% of rows", xlim=(edges[0], edges[-1]))
    left.set_xlabel("score (higher is more in-distribution; end bins hold the tails)")
    right.plot([0, 1], [0, 1], color="grey", linestyle=":", linewidth=1)
    right.set(title="ROC", xlabel="OOD rows accepted", ylabel="in-distribution rows accepted")
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(
        handles, ["-"] * len(labels), loc="outside lower center", ncols=2, frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # afterwards, since a legend drops labels that start with _
    return figure
