"""Our trainer for spaCy: runs that can be stopped, steered, continued and compared."""

from . import snapshot
from .comparing import Difference, compare
from .intervals import FEWEST_SEEDS, interval
from .processes import Child
from .runner import Outcome
from .saving import BEFORE, BEST, STATE, seed_runs
from .starting import finish, train

__all__ = [
    "BEFORE",
    "BEST",
    "FEWEST_SEEDS",
    "STATE",
    "Child",
    "Difference",
    "Outcome",
    "compare",
    "finish",
    "interval",
    "seed_runs",
    "snapshot",
    "train",
]
