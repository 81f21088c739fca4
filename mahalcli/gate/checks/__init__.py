"""The gate's tests, in the order of a report."""

from mahalcli.gate.base import GateTest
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
