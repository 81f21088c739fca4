"""Discover: the candidate new classes in a batch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Unpack

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, listed, warn
from mahalcli.gate.base import Gate
from mahalcli.gate.checks.groups import Groups
from mahalcli.gate.gathering import Gatherer
from mahalcli.gate.groups import Group, rescaled_sentence, with_ids
from mahalcli.gate.splitting import as_one, split_rows
from mahalcli.gate.verdict import Verdict
from mahalcli.inputs.dataset import Data, PathLike
from mahalcli.inputs.labels import Label
from mahalcli.inputs.names import public_name
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.operations.batch import Names, Reading, check_keywords, open_data, open_ids, wanted_by
from mahalcli.operations.learn import plausible_key
from mahalcli.stats.groups import FEWEST_ROWS
from mahalcli.storage.archive import save_new_classes


@dataclass(frozen=True, eq=False)
class Discovery:
    rows: int
    groups: list[Group]  # the strongest first
    searched: bool  # false where the rows were too few
    detector: Detector = field(repr=False)
    stored_types: dict[str, Any] = field(repr=False)  # of the kept columns
    batches: dict[str, int] = field(repr=False)  # the rows of each
    left_out: tuple[str, ...] = field(repr=False)  # the input's columns that are not features
    scale: float = 1.0  # by which all the rows were stretched, and were divided for the search

    def to_dict(self) -> dict[str, Any]:
        """What `mahal discover --format json` prints."""
        groups = [group.to_dict() for group in self.groups]
        return {"rows": self.rows, "searched": self.searched, "groups": groups}

    def labels(self, names: Mapping[int, Label] | None = None) -> dict[int, str]:
        """Labels the groups in `names`, or else makes up a label for each significant one."""
        if unknown := sorted(set(names or ()) - {group.group for group in self.groups}):
            raise MahalError(
                f"There is no group {listed(unknown)}: {counted(len(self.groups), 'group')} found.",
                "Name the groups by the numbers that `mahal discover` lists.",
            )
        if names:
            return {group: str(label) for group, label in names.items()}
        taken = set(map(str, self.detector.classes.tolist()))
        free = (label for number in count(1) if (label := f"new_{number}") not in taken)
        return {group.group: next(free) for group in self.groups if group.significant}

    def save(self, path: PathLike, names: Mapping[int, Label] | None = None) -> None:
        """The members' `features` and `labels` as an .npz, ready for `update`."""
        if self.detector.table and self.detector.table.is_category.any():
            raise MahalError(
                f"{public_name(path)}: an .npz cannot hold the rows of a table with categories.",
                "Give `mahal update` the batch itself, or list the groups' rows in a .csv.",
            )
        chosen = self.labels(names)
        groups = [group for group in self.groups if group.group in chosen]
        labels = np.array([chosen[group.group] for group in groups for _ in group.rows], str)
        # Numbers stay numbers, or they would turn all of a model's classes into text.
        are_numbers = all(re.fullmatch("-?[1-9][0-9]{0,17}|0", name) for name in chosen.values())
        if are_numbers and self.detector.classes.dtype.kind in "iu":
            labels = labels.astype(np.int64)
        features = [g.members.features for g in groups] or [np.empty((0, self.detector.dim))]
        save_new_classes(public_name(path), np.concatenate(features), labels)


def discover(
    detector: Detector,
    features: Data,
    *,
    by: str | None = None,
    ids: Data | None = None,
    ids_key: str | None = None,
    keep: Names = (),
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Discovery:
    """Groups of rows that one more class would explain, as `mahal discover` lists them."""
    if detector.require_calibration("discover").baseline is None:
        raise MahalError(
            "discover needs to know what clean batches look like, which this old model does not.",
            "Run `mahal calibrate` on held-out in-distribution rows, or fit again.",
        )
    engine, gate = engine or Threads(), Gate(detector, DEFAULT_ALPHA)
    check_keywords(reading)
    options = {"by": by, "ids": ids, "ids_key": ids_key, "keep": keep, **reading}
    data = open_data(features, None, options, asked := wanted_by(options, detector), engine)
    row_ids = open_ids(options, data)
    split = split_rows(data, by, plausible_key(by, data, engine), engine) if by else as_one(data)
    gatherer = Gatherer([gate] * len(split.names), [Groups()], split, asked.keep, profiles=False)
    verdict = Verdict(gatherer, data, engine).run()
    rows, invalid = verdict.whole.rows, verdict.whole.invalid
    if invalid:
        warn(f"{data.name}: left out {counted(invalid, 'row')} with NaN or infinity.")
    whole = verdict.findings[Groups.name][-1].finding
    if not whole.tested:
        warn(f"{data.name}: not searched. It takes {FEWEST_ROWS} rows to tell a class from chance.")
    scale = whole.search.scale if whole.search else 1.0
    if scale != 1:
        warn(f"{data.name}: {rescaled_sentence(scale)} They were scaled back for the search.")
    harm = "Nothing in them is new."
    detector.provenance.warn_of_training_rows(data.name, verdict.matches, harm)
    groups = verdict.groups(most_members=None)
    if row_ids:
        groups = with_ids(groups, [], row_ids, rows)[0]
    types = {name: kind for name, kind in data.stored_types.items() if name in asked.keep}
    batches = {batch.file: batch.rows for batch in verdict.batches}
    facts = detector.for_scoring(), types, batches, data.shards[0].features.left_out
    return Discovery(rows, groups, whole.tested, *facts, scale)
