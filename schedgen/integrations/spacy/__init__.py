"""For spaCy: training, a logger and callbacks. Importing this does not import spaCy."""

from .callbacks import components, dropout
from .loggers import logger
from .training import Difference, Outcome, compare, finish, train

__all__ = ["Difference", "Outcome", "compare", "components", "dropout", "finish", "logger", "train"]
