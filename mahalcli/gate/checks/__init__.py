"""The gate's tests, in the order of a report, and which of them a model can run."""

from mahalcli.gate.base import Gate, GateTest
from mahalcli.gate.checks import (
    categories,
    classes,
    columns,
    deliveries,
    encoder,
    flagged,
    groups,
    invalid,
    relations,
    repeated,
    rules,
)
from mahalcli.gate.metrics import METRICS
from mahalcli.model.saved import FORMAT_VERSION

_MODULES = (
    categories,
    classes,
    columns,
    encoder,
    flagged,
    groups,
    invalid,
    relations,
    repeated,
    rules,
)
TESTS: list[GateTest] = [*deliveries.TESTS, *(module.TEST for module in _MODULES)]
TESTS.sort(key=lambda test: test.rank)


def runnable_tests(gate: Gate) -> tuple[list[GateTest], list[str]]:
    """Also the names of those that a new fit would add to an old model."""
    detector, schema = gate.detector, gate.detector.schema
    with_metrics = {metric.test for metric in METRICS.values()}
    can_run = [
        t
        for t in TESTS
        if t.needs in ("", *gate.abilities) or (t.name in with_metrics and gate.plan.fields)
    ]
    lacking = [t.name for t in TESTS if t.needs == "baseline" and gate.abilities == {"calibration"}]
    if schema and not schema.from_archive and detector.provenance.format_version < FORMAT_VERSION:
        lacking += ["schema", "times", "formats", "keys"] * (detector.provenance.format_version < 4)
        lacking += ["segments"] * bool(detector.history)
    return [test for test in can_run if test.applies(gate)], lacking
