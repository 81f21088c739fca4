"""The gate's tests. Each file here whose name does not start with _ holds one."""

from importlib import import_module
from pkgutil import iter_modules

from mahalcli.gate.base import GateTest

_FILES = [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]
TESTS: list[GateTest] = sorted(
    (import_module(f"{__name__}.{name}").TEST for name in _FILES), key=lambda test: test.rank
)
