"""What confection does not tell a registered function, read from the call stack."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FrameType


def frames() -> Iterator[tuple[str, FrameType]]:
    """The callers, from the inside out, each with the name of its module."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame is not None:
        yield frame.f_globals.get("__name__", ""), frame
        frame = frame.f_back


def resolving_section() -> str:
    """The section that confection is resolving, or "" if it is not, or its names have changed."""
    path: list[str] = []
    for module, frame in frames():
        if module.partition(".")[0] == "confection":
            names, function = frame.f_locals, frame.f_code.co_name
            if "key_parent" in names:  # confection 0.1
                return str(names["key_parent"])
            if function == "resolve" and "self" in names and "kwargs" in names:
                path += [] if "args" in names else ["*"]
            elif function in ("resolve_promises", "_recursive_resolve", "<dictcomp>"):
                path += [str(names[key]) for key in ("key", "k") if key in names]
    return ".".join(reversed(path))
