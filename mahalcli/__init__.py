"""Mahalanobis out-of-distribution detection. docs/python.md describes these names.

They are imported on first use, so that each command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from mahalcli.engines.cluster import Cluster as Cluster
    from mahalcli.engines.threads import Threads as Threads
    from mahalcli.errors import MahalError as MahalError
    from mahalcli.errors import MahalWarning as MahalWarning
    from mahalcli.head import NumpyMahalanobisHead as NumpyMahalanobisHead
    from mahalcli.model.detector import Detector as Detector
    from mahalcli.model.scores import Scores as Scores
    from mahalcli.operations.audit import audit as audit
    from mahalcli.operations.calibrate import calibrate as calibrate
    from mahalcli.operations.compare import compare as compare
    from mahalcli.operations.evaluate import evaluate as evaluate
    from mahalcli.operations.fit import fit as fit
    from mahalcli.operations.gate.check import check as check
    from mahalcli.operations.score import score as score
    from mahalcli.operations.score import stream_scores as stream_scores
    from mahalcli.operations.update import merge as merge
    from mahalcli.operations.update import update as update
    from mahalcli.output.reports.check_reports import junit_report as junit_report
    from mahalcli.output.reports.check_reports import markdown_report as markdown_report
    from mahalcli.output.reports.plot import save_plot as save_plot
    from mahalcli.output.rows.score_files import write_scores as write_scores
    from mahalcli.storage.model_file import load as load
    from mahalcli.storage.model_file import save as save

_MODULES = {
    "Cluster": "engines.cluster",
    "Detector": "model.detector",
    "MahalError": "errors",
    "MahalWarning": "errors",
    "NumpyMahalanobisHead": "head",
    "Scores": "model.scores",
    "Threads": "engines.threads",
    "audit": "operations.audit",
    "calibrate": "operations.calibrate",
    "check": "operations.gate.check",
    "compare": "operations.compare",
    "evaluate": "operations.evaluate",
    "fit": "operations.fit",
    "junit_report": "output.reports.check_reports",
    "load": "storage.model_file",
    "markdown_report": "output.reports.check_reports",
    "merge": "operations.update",
    "save": "storage.model_file",
    "save_plot": "output.reports.plot",
    "score": "operations.score",
    "stream_scores": "operations.score",
    "update": "operations.update",
    "write_scores": "output.rows.score_files",
}

if not TYPE_CHECKING:
    # `import *` must work without the dask extra.
    __all__ = [name for name in _MODULES if name != "Cluster"]

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*_MODULES, "__version__"]
