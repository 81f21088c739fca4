"""Mahalanobis out-of-distribution detection. docs/python.md describes these names.

They are imported on first use, so that each command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from mahalcli.detection.auditing import audit as audit
    from mahalcli.detection.comparison import compare as compare
    from mahalcli.detection.detector import Detector as Detector
    from mahalcli.detection.evaluation import evaluate as evaluate
    from mahalcli.detection.fitting import fit as fit
    from mahalcli.detection.gate import check as check
    from mahalcli.detection.growing import merge as merge
    from mahalcli.detection.growing import update as update
    from mahalcli.detection.model_file import load as load
    from mahalcli.detection.model_file import save as save
    from mahalcli.detection.recalibration import calibrate as calibrate
    from mahalcli.detection.scores import Scores as Scores
    from mahalcli.detection.scoring import score as score
    from mahalcli.detection.scoring import stream_scores as stream_scores
    from mahalcli.engines.cluster import Cluster as Cluster
    from mahalcli.engines.threads import Threads as Threads
    from mahalcli.errors import MahalError as MahalError
    from mahalcli.errors import MahalWarning as MahalWarning
    from mahalcli.head import NumpyMahalanobisHead as NumpyMahalanobisHead
    from mahalcli.output.check_reports import junit_report as junit_report
    from mahalcli.output.check_reports import markdown_report as markdown_report
    from mahalcli.output.plot import save_plot as save_plot
    from mahalcli.output.scores import write_scores as write_scores

_MODULES = {
    "Cluster": "engines.cluster",
    "Detector": "detection.detector",
    "MahalError": "errors",
    "MahalWarning": "errors",
    "NumpyMahalanobisHead": "head",
    "Scores": "detection.scores",
    "Threads": "engines.threads",
    "audit": "detection.auditing",
    "calibrate": "detection.recalibration",
    "check": "detection.gate",
    "compare": "detection.comparison",
    "evaluate": "detection.evaluation",
    "fit": "detection.fitting",
    "junit_report": "output.check_reports",
    "load": "detection.model_file",
    "markdown_report": "output.check_reports",
    "merge": "detection.growing",
    "save": "detection.model_file",
    "save_plot": "output.plot",
    "score": "detection.scoring",
    "stream_scores": "detection.scoring",
    "update": "detection.growing",
    "write_scores": "output.scores",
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
