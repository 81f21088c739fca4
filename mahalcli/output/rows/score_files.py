"""Scores to one file, to a file per shard, or to a pipe as they come."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mahalcli.engines.base import Engine
from mahalcli.errors import MahalError, warn
from mahalcli.inputs import location
from mahalcli.inputs.dataset import Dataset, PathLike
from mahalcli.inputs.names import public_name
from mahalcli.inputs.partitions import path_columns
from mahalcli.model.detector import Detector
from mahalcli.model.scores import Scores
from mahalcli.operations.stream import BadLine, Listing, ScoreCounts, ScoreStream
from mahalcli.output.rows.columns import score_columns
from mahalcli.output.rows.formats import format_for, write_rows
from mahalcli.output.rows.text import write_jsonl
from mahalcli.storage.atomic import STANDARD_OUTPUT, check_output, open_output
from mahalcli.storage.columns import Column


def is_directory(name: str) -> bool:
    with suppress(location.Denied):  # credentials may permit writing alone
        return name.endswith(("/", os.sep)) or location.is_folder(name)
    return False


def write_scores(stream: ScoreStream, path: PathLike, format: str | None = None) -> None:
    """Write atomically, in the format given or else the extension's. "-" is standard output.

    A directory gets one file per input shard, written by whichever worker scores it.
    """
    name = public_name(path)
    form = format or ("csv" if is_directory(name) else format_for(name))
    if form == "npy" and (stream.ids or stream.data.side or stream.selection.explain):
        raise MahalError(
            "npy holds the scores alone, with no room for --ids, --keep or --explain.",
            "Use csv, jsonl or parquet.",
        )
    if form == "npy" and (stream.selection.only_ood or stream.selection.top):
        warn(
            "npy holds no row numbers, so nothing says which rows --only-ood or --top chose. Use "
            "csv, jsonl or parquet."
        )
    if is_directory(name):
        _write_shards(stream, name, form)
    else:
        check_output(name, stream.data.paths)
        _write(stream, name, form, stream.data.stored_types)
    stream.warn()


def write_answers(answers: Iterator[Scores | BadLine], name: str | None) -> None:
    """Writes each answer at once, as JSON Lines. The first has no rows, and gives the columns."""
    with open_output(name or STANDARD_OUTPUT) as output:

        def rows() -> Iterator[list[Column]]:
            for answer in answers:
                if isinstance(answer, BadLine):
                    line = json.dumps(answer._asdict(), separators=(",", ":"))
                    output.write(f"{line}\n".encode())
                else:
                    yield score_columns(answer)

        batches = rows()
        write_jsonl(output, next(batches), batches)


def _write(stream: ScoreStream, name: str, form: str, types: dict[str, Any]) -> None:
    # Parquet readers take a partition's column from the path, and refuse a second one.
    in_path = (
        set(stream.data.side) & set(path_columns(name)) - {"file"} if form == "parquet" else ()
    )

    def columns(scores: Scores) -> list[Column]:
        return [column for column in score_columns(scores, types) if column.name not in in_path]

    write_rows(name, form, columns(stream.empty()), map(columns, stream.selected()))


def _write_shards(stream: ScoreStream, directory: str, form: str) -> None:
    data = stream.data
    if stream.ids or stream.selection.top or not data.paths:
        raise MahalError(
            "A file per shard needs input files, and cannot be combined with --ids or --top.",
            "Give -o one file.",
        )
    paths = [location.absolute(path) for path in data.paths[: len(data.shards)]]
    stems = [f"{stem.as_posix()}.{form}" for stem in _stems(list(map(Path, paths)))]
    names = [location.join(location.absolute(directory), stem) for stem in stems]
    if _folders(names) & _folders(paths):
        raise MahalError(
            f"{directory} holds the features, and the scores would be mixed in with them.",
            "Give -o another directory, or a file.",
        )
    if repeated := [Path(stem) for stem, count in Counter(stems).items() if count > 1]:
        raise MahalError(
            f"Several shards are named {repeated[0].stem}, so their scores would share a file.",
            "Score them in separate runs, or give -o one file.",
        )
    for name in names[:1] if location.is_url(directory) else names:
        if not location.is_url(name):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
        check_output(name, data.paths if Path(name).exists() else ())
    job = partial(_write_shard, stream.detector, stream.selection, names, form, data.stored_types)
    for tally in stream.engine.each_shard(job, data.counted() if len(names) > 1 else data):
        stream.tally.merge(tally)


def _folders(names: list[str]) -> set[str]:
    return {location.parent(location.resolved(name)) for name in names}


def _stems(paths: list[Path]) -> list[Path]:
    """Names the outputs after the inputs, with their folders where the names would repeat."""
    stems = [
        Path("stdin" if p.name == "-" else Path(p.name.removesuffix(".gz")).stem) for p in paths
    ]
    is_partitioned = len({path.parent for path in paths if "=" in path.parent.name}) > 1
    if len(set(stems)) == len(stems) and not is_partitioned:
        return stems
    common = os.path.commonpath([os.path.normpath(path.parent) for path in paths])
    pairs = zip(paths, stems, strict=True)
    return [Path(os.path.relpath(path.parent, common)) / stem for path, stem in pairs]


def _write_shard(
    detector: Detector,
    selection: Listing,
    names: list[str],
    form: str,
    types: dict[str, Any],
    part: Dataset,
    engine: Engine,
) -> ScoreCounts:
    stream = ScoreStream(detector, part, selection, None, engine)
    _write(stream, names[part.shards[0].index], form, part.stored_types | types)
    return stream.tally
