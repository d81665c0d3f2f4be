"""For spaCy: training, a logger and callbacks. Importing this does not import spaCy."""

from .callbacks import components, dropout
from .loggers import logger
from .training.comparing import Difference, compare
from .training.cooling import cooldown
from .training.resuming import resume
from .training.starting import train

__all__ = [
    "Difference",
    "compare",
    "components",
    "cooldown",
    "dropout",
    "logger",
    "resume",
    "train",
]
