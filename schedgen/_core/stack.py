"""The call stack, from which an integration learns what its framework does not tell it."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType


def callers() -> Iterator[tuple[str, FrameType]]:
    """From the inside out, each with the name of its module."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        yield frame.f_globals.get("__name__", ""), frame
