"""Mahalanobis out-of-distribution detection. docs/python.md describes these names.

They are imported on first use, so that each command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mahalcli.version import __version__ as __version__

if TYPE_CHECKING:
    from mahalcli.engines.cluster import Cluster as Cluster
    from mahalcli.engines.threads import Threads as Threads
    from mahalcli.errors import MahalError as MahalError
    from mahalcli.errors import MahalWarning as MahalWarning
    from mahalcli.estimator import MahalanobisDetector as MahalanobisDetector
    from mahalcli.head import NumpyMahalanobisHead as NumpyMahalanobisHead
    from mahalcli.model.detector import Detector as Detector
    from mahalcli.model.scores import Scores as Scores
    from mahalcli.operations.audit import audit as audit
    from mahalcli.operations.calibrate import calibrate as calibrate
    from mahalcli.operations.check import check as check
    from mahalcli.operations.compare import compare as compare
    from mahalcli.operations.discover import discover as discover
    from mahalcli.operations.embed import embed as embed
    from mahalcli.operations.evaluate import evaluate as evaluate
    from mahalcli.operations.fit import fit as fit
    from mahalcli.operations.merge import merge as merge
    from mahalcli.operations.monitor import monitor as monitor
    from mahalcli.operations.scan import scan as scan
    from mahalcli.operations.scan import stream_scan as stream_scan
    from mahalcli.operations.score import score as score
    from mahalcli.operations.score import stream_scores as stream_scores
    from mahalcli.operations.update import update as update
    from mahalcli.output.clean import clean as clean
    from mahalcli.output.reports.html import html_report as html_report
    from mahalcli.output.reports.junit import junit_report as junit_report
    from mahalcli.output.reports.markdown import markdown_report as markdown_report
    from mahalcli.output.reports.plot import save_plot as save_plot
    from mahalcli.output.reports.review import review_report as review_report
    from mahalcli.output.rows.score_files import write_scores as write_scores
    from mahalcli.storage.model_file import load as load
    from mahalcli.storage.model_file import save as save

_MODULES = {
    "Cluster": "engines.cluster",
    "Detector": "model.detector",
    "MahalError": "errors",
    "MahalWarning": "errors",
    "MahalanobisDetector": "estimator",
    "NumpyMahalanobisHead": "head",
    "Scores": "model.scores",
    "Threads": "engines.threads",
    "audit": "operations.audit",
    "calibrate": "operations.calibrate",
    "check": "operations.check",
    "clean": "output.clean",
    "compare": "operations.compare",
    "discover": "operations.discover",
    "embed": "operations.embed",
    "evaluate": "operations.evaluate",
    "fit": "operations.fit",
    "html_report": "output.reports.html",
    "junit_report": "output.reports.junit",
    "load": "storage.model_file",
    "markdown_report": "output.reports.markdown",
    "merge": "operations.merge",
    "monitor": "operations.monitor",
    "review_report": "output.reports.review",
    "save": "storage.model_file",
    "save_plot": "output.reports.plot",
    "scan": "operations.scan",
    "score": "operations.score",
    "stream_scan": "operations.scan",
    "stream_scores": "operations.score",
    "update": "operations.update",
    "write_scores": "output.rows.score_files",
}

if not TYPE_CHECKING:
    # `import *` should not take the second that scikit-learn needs.
    __all__ = [name for name in _MODULES if name != "MahalanobisDetector"]

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*_MODULES, "__version__"]
