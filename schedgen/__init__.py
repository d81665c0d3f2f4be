"""Learning-rate and other schedules: infinite generators that compose, and resolve from configs."""

from . import _wiring as _wiring
from .arithmetic import add, clip, divide, multiply, power, rounded
from .binding import bind
from .combinators import chain, cooldown, resumed, skip, stretch, warmup
from .configs import from_config
from .cycles import cycle
from .errors import ScheduleError
from .expressions import parse
from .plateaus import adaptive, cooldown_on_plateau, greedy, plateau
from .randomness import noise
from .recipes import (
    cosine_restarts,
    cyclic,
    inverse_sqrt,
    one_cycle,
    warmup_cosine,
    warmup_linear,
    wsd,
)
from .registration import Steps, get, names, register
from .schedule import Schedule, as_schedule
from .shapes import (
    constant,
    cosine,
    exponential,
    from_function,
    from_values,
    inverse_time,
    linear,
    piecewise,
    polynomial,
    ramp,
    step_decay,
)

__version__ = "0.3.0"

__all__ = [
    "Schedule",
    "ScheduleError",
    "Steps",
    "adaptive",
    "add",
    "as_schedule",
    "bind",
    "chain",
    "clip",
    "constant",
    "cooldown",
    "cooldown_on_plateau",
    "cosine",
    "cosine_restarts",
    "cycle",
    "cyclic",
    "divide",
    "exponential",
    "from_config",
    "from_function",
    "from_values",
    "get",
    "greedy",
    "inverse_sqrt",
    "inverse_time",
    "linear",
    "multiply",
    "names",
    "noise",
    "one_cycle",
    "parse",
    "piecewise",
    "plateau",
    "polynomial",
    "power",
    "ramp",
    "register",
    "resumed",
    "rounded",
    "skip",
    "step_decay",
    "stretch",
    "warmup",
    "warmup_cosine",
    "warmup_linear",
    "wsd",
]
