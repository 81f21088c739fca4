"""The queries by which `monitor` fetches only the rows that it needs from a database."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.gate.periods import hours_of
from mahalcli.inputs.options import By, ReadOptions, Wanted
from mahalcli.inputs.tables import times
from mahalcli.inputs.tables.arrival import follows, time_column
from mahalcli.inputs.tables.column_types import columns_of
from mahalcli.inputs.tables.database import fetch, fetch_rows, name_parts, quoted, rows_of
from mahalcli.inputs.tables.lookup import require_column
from mahalcli.inputs.tables.sampling import sample_of
from mahalcli.inputs.tables.structure import is_text, plain
from mahalcli.inputs.tables.table import STAGED_ROWS
from mahalcli.inputs.tables.values import seconds_of
from mahalcli.stats import calendar
from mahalcli.stats.calendar import DAY, Span
from mahalcli.stats.sampling import SAMPLED_ROWS


class LogQuery:
    """Queries a table or a statement, whose first rows show how its times are stored."""

    def __init__(self, name: str, how: ReadOptions, by: By | None) -> None:
        self._name, self._how, self._rows = name, how, rows_of(how.query or "")
        probe = fetch(name, f"SELECT * FROM {self._rows} LIMIT {SAMPLED_ROWS}")
        asked = Wanted(by=by and by._replace(holds_times=True))
        columns = columns_of(probe, sample_of([probe], False), how, asked)
        time = require_column(name, columns, by.column, "--by") if by and by.column else None
        if not (time := time or time_column(columns)) or time.kind != "time":
            raise (
                no_times(name, by and by.column)
                if probe.rows
                else NoTimes(f"{name}: has no rows.", "Check --query.")
            )
        self.time, self._column = time, quoted(time.key)
        # Such a key tells when a row came, even where its time is lost.
        keys = (c for c in columns if c.is_whole and c.is_identifier and c.is_unique)
        self._key = next((quoted(c.key) for c in keys if follows(c, time)), None)

    def _literal(self, seconds: float) -> str | None:
        """Spells a day as the column holds it. Returns None if SQL cannot order such texts."""
        day, form = calendar.moment(seconds // DAY * DAY), self.time.form
        if form == times.DIGITS:
            return f"'{day:%Y%m%d}'" if is_text(self.time.stored_type) else f"{day:%Y%m%d}"
        if is_text(self.time.stored_type) and not re.match(r"\d{4}-\d\d-\d\d", self.time.texts[0]):
            return None
        if form == times.JULIAN:
            return str(seconds // DAY + times.JULIAN_1970)
        if form in times.UNITS:
            return f"{seconds // DAY * DAY * times.UNITS[form]:.0f}"
        return f"'{day.date().isoformat()}'"

    def _within(self, span: Span) -> str:
        """A day more at each end allows for any zone."""
        first, last = self._literal(span[0] - DAY), self._literal(span[1] + 2 * DAY)
        return f"({self._column} >= {first} AND {self._column} < {last})" if first else "1 = 1"

    def hours(self, span: Span, only_latest: bool = False) -> Counter[int]:
        """The rows in each hour of a span."""
        query = f"SELECT {self._column} FROM {self._rows} WHERE {self._within(span)}"
        if only_latest and self._literal(span[0]):
            query += f" ORDER BY {self._column} DESC LIMIT {SAMPLED_ROWS}"
        batches = fetch(self._name, query).read(None, STAGED_ROWS)
        return sum((hours_of(seconds_of(plain(b[0]), self.time)[0]) for b in batches), Counter())

    def rows_in(self, span: Span, plausible: Span) -> tuple[str, int]:
        """The query, and the number of rows without a plausible time that it cannot place."""
        within, rows, key = self._within(span), self._rows, self._key
        is_lost = f"({self._column} IS NULL OR NOT {self._within(plausible)})"
        if key is None:
            lost = fetch_rows(self._name, f"SELECT count(*) FROM {rows} WHERE {is_lost}")[0][0]
            return f"SELECT * FROM {rows} WHERE {within}", lost if self._literal(0) else 0
        is_new = f"{key} > (SELECT min({key}) FROM {rows} WHERE {within})"
        return f"SELECT * FROM {rows} WHERE {within} OR ({is_lost} AND {is_new}) ORDER BY {key}", 0

    def orphans(self, column: str, target: str, span: Span) -> Iterator[tuple[Array, Any]]:
        """The times and keys of the rows whose key is not in `target`, a table's column."""
        *table, key = map(quoted, name_parts(target))
        own = f"SELECT {self._column} AS t, {quoted(column)} AS k FROM {self._rows}"
        query = (
            f"SELECT t, k FROM ({own} WHERE {self._within(span)}) r WHERE k IS NOT NULL "
            f"AND NOT EXISTS (SELECT 1 FROM {'.'.join(table)} o WHERE o.{key} = r.k)"
        )
        for batch in fetch(self._name, query).read(None, STAGED_ROWS):
            yield seconds_of(plain(batch[0]), self.time)[0], batch[1]


class NoTimes(MahalError):
    """A table is no log."""


def no_times(name: str, column: str | None) -> NoTimes:
    return NoTimes(
        f"{name}: has no {'times in ' + column if column else 'column of times'}.",
        "Name a column of times with --by, as in --by created:day.",
    )
