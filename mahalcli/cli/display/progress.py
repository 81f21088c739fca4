"""Progress bars on standard error, for work that turns out to be long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mahalcli.engines.base import Progress

DELAY_SECONDS = 0.4  # quick work shows no bar, and does not pay for importing Rich


class _Bar:
    def __init__(self, description: str, rows: int) -> None:
        self._description, self._rows, self._done = description, rows, 0
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._thread.start()

    def advance(self, rows: int) -> None:
        self._done += rows

    def close(self) -> None:
        self._finished.set()
        self._thread.join()

    def _show(self) -> None:
        if self._finished.wait(DELAY_SECONDS):
            return
        from rich import progress

        from mahalcli.cli.display.terminal import make_console

        columns: list[Any] = ["{task.description}", progress.BarColumn(), "{task.fields[rows]}"]
        if self._rows:
            columns += [progress.TimeRemainingColumn(), "left"]
        bars = progress.Progress(
            *columns,
            console=make_console(2, stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        task = bars.add_task(self._description, total=None, completed=self._done, rows="")
        with bars:
            while True:
                # The total may be an estimate. Past it, there is no time left to tell.
                total = max(self._rows, self._done + 1) if self._rows else None
                rows = f"{self._done:,} rows" if self._done else ""
                bars.update(task, total=total, completed=self._done, rows=rows, refresh=True)
                if self._finished.wait(0.2):
                    return


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Shows a bar for each pass, and takes an abandoned one down before an error is printed."""
    open_bars: list[_Bar] = []

    @contextmanager
    def progress(description: str, rows: int) -> Iterator[Callable[[int], None]]:
        bar = _Bar(description, rows)
        open_bars[:] = [bar]
        try:
            yield bar.advance
        finally:
            bar.close()

    try:
        yield progress
    finally:
        for bar in open_bars:
            bar.close()
