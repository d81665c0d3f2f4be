"""A run in any framework: its limits and its clock, its folder and requests, and its history."""

from .control import Clock, Controller, Limits, clock_time, describe, read_control
from .folder import RunFolder
from .history import HISTORY, History, Row, bare_row, read_history

__all__ = [
    "HISTORY",
    "Clock",
    "Controller",
    "History",
    "Limits",
    "Row",
    "RunFolder",
    "bare_row",
    "clock_time",
    "describe",
    "read_control",
    "read_history",
]
