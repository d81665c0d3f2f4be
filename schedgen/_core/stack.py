"""The call stack, from which an integration learns what its framework does not tell it."""

import sys
from collections.abc import Iterator
from types import FrameType


def callers() -> Iterator[tuple[str, FrameType]]:
    """From the inside out, each with the name of its module."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame.f_globals.get("__name__", ""), frame
        frame = frame.f_back
