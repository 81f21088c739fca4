"""Formats that hold columns."""

import sys

import pyarrow as pa


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError


# Arrow looks for pandas once, and importing that takes longer than a day's check. The command
# never has a frame, so there Arrow is shown none.
if "mahalcli.cli.guard" in sys.modules:
    sys.meta_path.insert(0, _NoPandas())
    pa.array([])
    del sys.meta_path[0]
