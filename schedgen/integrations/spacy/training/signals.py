"""Noting a signal, so that a run can save before it stops."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Note the first Ctrl-C, Ctrl-Break or SIGTERM in a list. A second has its usual effect."""
    caught: list[int] = []
    usual: dict[int, Any] = {}

    def put_back() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        caught.append(number)
        put_back()

    if threading.current_thread() is threading.main_thread():
        for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
            if number := getattr(signal, name, None):  # only Windows has the last
                usual[number] = signal.signal(number, note)
    try:
        yield caught
    finally:
        put_back()
