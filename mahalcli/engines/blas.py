"""Limiting BLAS's threads, which is a setting of the whole process, only while work needs it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_limiter: Any = None


class BlasLimit:
    """Calls may overlap in any order: the first sets the limit, and the last one lifts it."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._controller = ThreadpoolController()  # finding the libraries takes a millisecond

    @contextmanager
    def held(self) -> Iterator[None]:
        global _users, _limiter
        with _lock:
            if not _users:
                _limiter = self._controller.limit(limits=self._threads, user_api="blas")
                self._let_go()
            _users += 1
        try:
            yield
        finally:
            with _lock:
                _users -= 1
                if not _users:
                    _limiter.restore_original_limits()
                    self._let_go()

    def _let_go(self) -> None:
        """From 3.8, threadpoolctl heeds only the thread that set a limit, until it ends a block."""
        with self._controller.limit(limits=None):
            pass
