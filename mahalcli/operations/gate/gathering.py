"""Giving a chunk to every test, and merging what they gathered."""

from typing import NamedTuple

from mahalcli.inputs.dataset import Chunk
from mahalcli.model.provenance import Sightings
from mahalcli.operations.batch import score_chunk, with_side
from mahalcli.operations.gate.base import GateTest, Rules
from mahalcli.operations.gate.changed_columns import ChangedColumns
from mahalcli.operations.gate.class_mix import ClassMix
from mahalcli.operations.gate.duplicates import Duplicates
from mahalcli.operations.gate.encoder_faults import EncoderFaults
from mahalcli.operations.gate.new_groups import NewGroups
from mahalcli.operations.gate.result import FileCount, Overview
from mahalcli.operations.gate.row_counts import EnoughRows, FlaggedShare, ValidRows, most_flagged

Kinds = list[type[GateTest]]

TESTS: Kinds = [EnoughRows, ValidRows, FlaggedShare, EncoderFaults]
TESTS += [NewGroups, ChangedColumns, ClassMix, Duplicates]
TEST_NAMES = tuple(test.name for test in TESTS)


class Seen:
    """All that is gathered from a chunk, a file, an argument or the whole batch."""

    def __init__(self, kinds: Kinds, total: int | None = None) -> None:
        self.tests = {kind.name: kind(total) for kind in kinds}
        self.rows, self.invalid, self.share = 0, 0, FlaggedShare()

    def merge(self, other: "Seen") -> None:
        self.rows, self.invalid = self.rows + other.rows, self.invalid + other.invalid
        self.share.merge(other.share)
        for name, test in self.tests.items():
            test.merge(other.tests[name])

    @property
    def distinct_rows(self) -> float:
        """0 where they are not counted."""
        test = self.tests.get(Duplicates.name)
        return test.distinct.estimate if isinstance(test, Duplicates) else 0

    def count(self, name: str, rules: Rules) -> FileCount:
        return FileCount(name, self.rows, self.share.flagged, most_flagged(rules, self.share.rows))


class Look(NamedTuple):
    shard: int
    seen: Seen
    overview: Overview
    sightings: Sightings


def look(rules: Rules, kinds: Kinds, totals: list[int | None], chunk: Chunk) -> Look:
    """`totals` holds the rows of each shard's argument."""
    scores = with_side(score_chunk(rules.detector, chunk, rules.alpha), chunk)
    everything = valid = chunk.features, scores
    if (invalid := scores.invalid).any():
        valid = chunk.features[~invalid], scores.select(~invalid)
    counting = valid if rules.max_invalid else everything
    seen, overview = Seen(kinds, totals[chunk.shard]), Overview(totals[chunk.shard])
    seen.rows, seen.invalid = len(scores), int(invalid.sum())
    seen.share.add(rules, *counting)
    for test in seen.tests.values():
        rows = everything if isinstance(test, ValidRows) else valid if test.is_strict else counting
        test.add(rules, *rows)
    overview.add(*counting, with_rows=NewGroups in kinds)
    return Look(chunk.shard, seen, overview, rules.detector.provenance.sightings(chunk.features))
