"""Taking turns between threads, where a lock would cost as much as the work that it guards.

    has_turn, owner.is_free = owner.is_free, False
    if has_turn:
        try:
            ...
        finally:
            owner.is_free = True
    else:
        wait("owner")  # and try again

Python switches threads and takes interrupts only at calls and jumps. None comes before `try`.
"""

from __future__ import annotations

import sys
import time

from ..errors import ScheduleError
from .stack import callers


def wait(name: str) -> None:
    """Let the thread that has the turn go on. `name` is the caller's variable for the owner."""
    caller = sys._getframe(1)
    owner = caller.f_locals[name]
    for _, frame in callers():
        is_outer = frame is not caller and frame.f_code is caller.f_code
        if is_outer and frame.f_locals[name] is owner:
            raise ScheduleError(
                "the code inside a schedule asks it for a value that this code has yet to give."
            )
    time.sleep(1e-5)
