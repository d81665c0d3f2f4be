"""For spaCy: a logger, a dropout callback and resuming. Importing this does not import spaCy."""

from .callbacks import dropout
from .loggers import logger
from .resuming import resume

__all__ = ["dropout", "logger", "resume"]
