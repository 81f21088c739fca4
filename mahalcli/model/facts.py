"""What held of every column in training, whether it is a feature or not. No text is in it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from mahalcli.model.saved import Arrays, Saved


@dataclass(frozen=True, eq=False)
class Facts:
    rows: int  # that they come from
    # Under each test's name, what it has learnt, in JSON's types.
    learnt: dict[str, Any] = field(default_factory=dict)
    # Under each metric's name and then each column's: its value, and its standard error.
    metrics: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    seen: dict[str, list[int]] = field(default_factory=dict)  # each column's lowest hashes
    holidays: list[str] = field(default_factory=list)  # as --holidays gave them
    segments: list[str] | None = None  # the keys that --segments named
    words: dict[str, list[str]] = field(default_factory=dict)  # for people, under each column

    def lines(self) -> list[str]:
        return [f"{column}: {', '.join(words)}" for column, words in self.words.items()]

    def to_arrays(self) -> Arrays:
        return {"facts": json.dumps(asdict(self))}

    @classmethod
    def from_arrays(cls, saved: Saved) -> "Facts":
        with saved.parsing("facts") as stored:
            return cls(**stored)
