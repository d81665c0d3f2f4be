"""For spaCy: training, a logger and callbacks. Importing this does not import spaCy."""

from .callbacks import components, dropout
from .comparing import compare
from .cooling import cooldown
from .loggers import logger
from .resuming import resume
from .training import train

__all__ = ["compare", "components", "cooldown", "dropout", "logger", "resume", "train"]
