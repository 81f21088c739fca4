"""The scoring methods. Each module here that is not `base` defines a METHOD of its own name."""

import pkgutil
from importlib import import_module

from mahalcli.model.methods.base import Method

METHODS: dict[str, Method] = {
    module.name: import_module(f"{__name__}.{module.name}").METHOD
    for module in pkgutil.iter_modules(__path__)
    if module.name != "base"
}
