"""Discover: the candidate new classes in a batch."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError, counted, listed, warn
from mahalcli.inputs.dataset import Chunk, Data, PathLike
from mahalcli.inputs.labels import Label
from mahalcli.inputs.source import Request
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.detector import Detector
from mahalcli.operations.batch import (
    Names,
    open_batch,
    open_ids,
    score_chunk,
    scoring_pass,
    side_request,
    with_side,
)
from mahalcli.operations.gate.base import Rules
from mahalcli.operations.gate.new_groups import (
    FEWEST_ROWS,
    Group,
    Members,
    NewGroups,
    Search,
    with_ids,
)
from mahalcli.storage.new_classes import save_new_classes


@dataclass(frozen=True, eq=False)
class Discovery:
    rows: int
    groups: list[Group]  # the strongest first
    searched: bool  # false where the rows were too few
    detector: Detector = field(repr=False)
    stored_types: dict[str, Any] = field(repr=False)  # of the kept columns

    def to_dict(self) -> dict[str, Any]:
        """What `mahal discover --format json` prints."""
        groups = [group.to_dict() for group in self.groups]
        return {"rows": self.rows, "searched": self.searched, "groups": groups}

    def labels(self, names: Mapping[int, Label] | None = None) -> dict[int, str]:
        """For the groups in `names`, or else one that the model lacks for each significant one."""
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
        chosen = self.labels(names)
        groups = [group for group in self.groups if group.group in chosen]
        labels = np.array([chosen[group.group] for group in groups for _ in group.rows], str)
        # Numbers stay numbers, or they would turn all of a model's classes into text.
        are_numbers = all(re.fullmatch("-?[1-9][0-9]{0,17}|0", name) for name in chosen.values())
        if are_numbers and self.detector.classes.dtype.kind in "iu":
            labels = labels.astype(np.int64)
        features = [g.members.features for g in groups] or [np.empty((0, self.detector.dim))]
        save_new_classes(os.fspath(path), np.concatenate(features), labels)


def discover(
    detector: Detector,
    features: Data,
    *,
    ids: Data | None = None,
    ids_key: str | None = None,
    keep: Names = (),
    features_key: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    engine: Engine | None = None,
) -> Discovery:
    """Groups of rows that one more class would explain, as `mahal discover` lists them."""
    detector.require_baseline("discover")
    engine, rules = engine or Threads(), Rules(detector.for_scoring(), DEFAULT_ALPHA)
    request = side_request(Request(features_key, None, delimiter, header), keep, ids, ids_key)
    data = engine.prepare(open_batch(detector, features, request, single_pass=False))
    row_ids, plan = open_ids(ids, ids_key, data), scoring_pass(detector, "Scoring")
    seen, rows = NewGroups(), 0
    for part, chunk_rows in engine.map(partial(_sample, rules, data.rows), data, plan):
        seen.merge(part)
        rows += chunk_rows
    if rows > seen.rows:
        warn(f"{data.name}: left out {counted(rows - seen.rows, 'row')} with NaN or infinity.")
    groups: list[Group] = []
    if searched := seen.rows >= FEWEST_ROWS:
        search, groups = seen.search(rules)
        sightings = detector.provenance.sightings(seen.sample.columns()[1])
        detector.provenance.warn_of_training_rows(data.name, sightings, "Nothing in them is new.")
        if groups and seen.rows > len(seen.sample.columns()[0]):
            work = partial(_members, rules, search)
            members = engine.map(work, data, plan._replace(description="Finding members"))
            groups = search.groups(Members.join(list(members)))
    else:
        warn(f"{data.name}: not searched. It takes {FEWEST_ROWS} rows to tell a class from chance.")
    if row_ids:
        groups = with_ids(groups, [], row_ids, rows)[0]
    return Discovery(rows, groups, searched, rules.detector, data.stored_types)


def _sample(rules: Rules, total: int | None, chunk: Chunk) -> tuple[NewGroups, int]:
    scores = with_side(score_chunk(rules.detector, chunk, rules.alpha), chunk)
    seen, valid = NewGroups(total), ~scores.invalid
    seen.add(rules, chunk.features[valid], scores.select(valid))
    return seen, len(scores)


def _members(rules: Rules, search: Search, chunk: Chunk) -> Members:
    scores = with_side(score_chunk(rules.detector, chunk, rules.alpha), chunk)
    return search.members(chunk.features, scores, scores.p_value)
