"""See and check a schedule before paying for the run."""

from .checks import check
from .findings import Finding
from .pictures import plot

__all__ = ["Finding", "check", "plot"]
