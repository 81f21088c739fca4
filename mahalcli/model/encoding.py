"""The part of a model that knows its input: the columns, and how a table becomes numbers."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from mahalcli.model.cell_rules import CellRules
from mahalcli.model.saved import Arrays, Saved
from mahalcli.model.table import TableModel
from mahalcli.schema import EncoderRecord, Schema


@dataclass(frozen=True, eq=False)
class Facts:
    """What held of every column in training, whether it is a feature or not."""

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


@dataclass(frozen=True, eq=False)
class Encoding:
    columns: tuple[str, ...] | None = None
    schema: Schema | None = None  # None for plain arrays
    encoder: EncoderRecord | None = None  # that made the training rows, if that is known
    table: TableModel | None = None  # with it, the Gaussians are of encoded rows
    facts: Facts | None = None
    cell_rules: CellRules = field(default_factory=CellRules)

    def to_arrays(self) -> Arrays:
        return {
            "columns": self.columns,
            "schema": self.schema and json.dumps(self.schema.to_dict()),
            "encoder": self.encoder and self.encoder.to_json(),
            "cell_rules": self.table and json.dumps(vars(self.cell_rules)),
            **(self.table.to_arrays() if self.table else {}),
            **(self.facts.to_arrays() if self.facts else {}),
        }

    @classmethod
    def from_arrays(cls, saved: Saved, is_table: bool) -> "Encoding":
        schema, encoder, rules = None, None, CellRules()
        if "schema" in saved:
            with saved.parsing("schema") as stored:
                schema = Schema.from_dict(stored)
        if "encoder" in saved:
            with saved.parsing("encoder") as stored:
                encoder = EncoderRecord(**stored)
        dim = saved.values["means"].shape[1]
        table = TableModel.from_arrays(saved, dim) if is_table else None
        names = saved.optional("columns", "U", (len(table.names) if table else dim,))
        facts = Facts.from_arrays(saved) if "facts" in saved else None
        if "cell_rules" in saved:
            with saved.parsing("cell_rules") as stored:
                rules = CellRules.from_json(stored)
        columns = None if names is None else tuple(names.tolist())
        return cls(columns, schema, encoder, table, facts, rules)
