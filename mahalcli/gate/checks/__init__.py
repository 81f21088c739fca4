"""The gate's tests, in the order of a report, and which of them a model can run."""

from mahalcli.gate.base import Gate, GateTest
from mahalcli.gate.checks.categories import Categories
from mahalcli.gate.checks.classes import Classes
from mahalcli.gate.checks.columns import Columns
from mahalcli.gate.checks.deliveries import (
    Duplicates,
    Formats,
    Keys,
    Missing,
    Rows,
    Schema,
    Segments,
    Times,
)
from mahalcli.gate.checks.encoder import Encoder
from mahalcli.gate.checks.flagged import Flagged
from mahalcli.gate.checks.groups import Groups
from mahalcli.gate.checks.invalid import Invalid
from mahalcli.gate.checks.relations import Relations
from mahalcli.gate.checks.repeated import Repeated
from mahalcli.gate.checks.rules import Rules
from mahalcli.gate.metrics import METRICS
from mahalcli.model.saved import FORMAT_VERSION

_OF_DELIVERY = Schema, Repeated, Rules, Times, Invalid, Encoder, Missing, Formats, Duplicates, Keys
_OF_VALUES = Categories, Columns, Segments, Relations, Groups, Rows, Classes, Flagged
TESTS: list[GateTest] = [test() for test in (*_OF_DELIVERY, *_OF_VALUES)]
RANKS = {test.name: rank for rank, test in enumerate(TESTS)}  # causes come before their symptoms


def runnable_tests(gate: Gate) -> tuple[list[GateTest], list[str]]:
    """Gives the tests that the model can run, and the names of those that a new fit would add."""
    detector, schema = gate.detector, gate.detector.schema
    with_metrics = {metric.test for metric in METRICS.values()}
    measured = with_metrics if gate.plan.fields else set()
    can_run = [t for t in TESTS if t.needs in ("", *gate.abilities) or t.name in measured]
    lacking = [t.name for t in TESTS if t.needs == "baseline" and gate.abilities == {"calibration"}]
    if schema and not schema.from_archive and detector.provenance.format_version < FORMAT_VERSION:
        lacking += ["schema", "times", "formats", "keys"] * (detector.provenance.format_version < 4)
        lacking += ["segments"] * bool(detector.history)
    return [test for test in can_run if test.applies(gate)], lacking
