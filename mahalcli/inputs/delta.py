"""Replaying the log of a Delta table, as its PROTOCOL.md describes."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from mahalcli.errors import MahalError
from mahalcli.inputs import location

LOG = "_delta_log"
# The first two are refused where a table uses them. The others ask nothing more of a reader.
KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "vacuumProtocolCheck"}
NEWEST_READER = 3
_COMMIT = re.compile(r"([0-9]{20})\.json")
_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint(?:\.[0-9]{10}\.([0-9]{10}))?\.parquet")


class Unreadable(Exception):
    """The table cannot be read. The error's text ends the phrase "a Delta table"."""


class Snapshot(NamedTuple):
    files: dict[str, dict[str, str]]  # each one's partition values. Empty text is null
    columns: tuple[str, ...]


def snapshot(root: str) -> Snapshot | None:
    """The table as it is now. None if it has no commits."""
    log = location.join(root, LOG)
    if not (names := location.entries(log)):
        return None
    files: dict[tuple[str, str | None], dict[str, Any]] = {}
    protocol, about = dict[str, Any](), dict[str, Any]()
    try:
        for action in _actions(log, sorted(names)):
            protocol, about = action.get("protocol") or protocol, action.get("metaData") or about
            if removed := action.get("remove"):
                files.pop(_identity(removed), None)
            if added := action.get("add"):
                files[_identity(added)] = added
        _check_supported(protocol, about)
        if any(file.get("deletionVector") for file in files.values()):
            raise Unreadable("with deletion vectors")
        fields = json.loads(about.get("schemaString", "{}")).get("fields", ())
        return Snapshot(
            {path: _partition_values(file) for (path, _), file in files.items()},
            tuple(field["name"] for field in fields),
        )
    except MahalError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Unreadable("whose log is damaged") from error


def _actions(log: str, names: list[str]) -> Iterator[dict[str, Any]]:
    """Yields the actions of the newest whole checkpoint, and of every commit since."""
    checkpoints: dict[tuple[int, int], list[str]] = {}  # by version and number of parts
    for found in filter(None, map(_CHECKPOINT.fullmatch, names)):
        checkpoints.setdefault((int(found[1]), int(found[2] or 1)), []).append(found[0])
    whole = {version: parts for (version, n), parts in checkpoints.items() if len(parts) == n}
    start = max(whole, default=-1)
    commits = [n for n in names if _COMMIT.fullmatch(n) and int(n[:20]) > start]
    versions = [int(name[:20]) for name in commits]
    if not (whole or commits) or versions != list(range(start + 1, start + 1 + len(commits))):
        raise Unreadable("whose log lacks some commits")
    for name in whole.get(start, ()):
        import pyarrow.parquet

        part = pyarrow.parquet.ParquetFile(
            io.BytesIO(location.read_bytes(location.join(log, name)))
        )
        # A checkpoint's removals only remember files that are gone.
        yield from part.read(["add", "metaData", "protocol"]).to_pylist()
    for name in commits:
        lines = location.read_bytes(location.join(log, name)).splitlines()
        actions = [json.loads(line) for line in lines if line.strip()]
        yield from sorted(actions, key=lambda action: "add" in action)


def _identity(file: dict[str, Any]) -> tuple[str, str | None]:
    return unquote(file["path"]), (file.get("deletionVector") or {}).get("pathOrInlineDv")


def _partition_values(file: dict[str, Any]) -> dict[str, str]:
    return {key: value or "" for key, value in dict(file.get("partitionValues") or {}).items()}


def _check_supported(protocol: dict[str, Any], about: dict[str, Any]) -> None:
    if protocol.get("minReaderVersion", 1) > NEWEST_READER:
        raise Unreadable(f"that needs reader version {protocol['minReaderVersion']}")
    if lacking := sorted(set(protocol.get("readerFeatures") or ()) - KNOWN_FEATURES):
        raise Unreadable(f"that needs the reader feature {lacking[0]}")
    if dict(about.get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        raise Unreadable("with mapped columns")
