"""Plot and check schedules before training."""

from .checks import check
from .findings import Finding
from .pictures import plot

__all__ = ["Finding", "check", "plot"]
