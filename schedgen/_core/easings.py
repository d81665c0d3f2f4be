"""The table of easings behind every `shape=` argument, and the curves that follow one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..errors import describe_error
from . import arguments as check
from .curves import Array, Break, Curve, evaluate
from .numeric import power, sqrt

Shape = Literal["linear", "cosine", "geometric", "sqrt", "constant"] | Callable[[Array], Array]


@dataclass(frozen=True, eq=False, repr=False)
class Easing:
    """A way from `a` to `b` as `p` goes from 0 to 1."""

    share: Callable[[Any], Any]  # how far it has got at `p`
    mix: Callable[[Any, Any, Any], Any]  # the value, from `a`, `b` and that share
    from_start: bool = True  # it is `a` at p = 0; the user's function need not be

    def __call__(self, a: Any, b: Any, p: Array) -> Array:
        """The values, with the ends assigned and not computed."""
        values: Array = np.where(p < 1, self.mix(a, b, self.share(np.where(p < 1, p, 0.0))), b)
        return np.where(p > 0, values, a) if self.from_start else values

    def one(self, a: float, b: float, p: float, share: float | None = None) -> float:
        """The same for one `p`, whose `share` may be known already."""
        if p >= 1:
            return b
        if p <= 0 and self.from_start:
            return a
        value: float = self.mix(a, b, self.share(p) if share is None else share)
        return value

    def play(self, a: Iterator[float], b: Iterator[float], p: Array) -> Iterator[float]:
        """The same between values that are still to be drawn."""
        return map(self.one, a, b, p.tolist(), self.share(np.where(p < 1, p, 0.0)).tolist())


# -sin(pi * x) / 2 on |x| <= 1/2, to within 5e-17: the odd polynomial of degree 15 through its
# values at the 17 Chebyshev nodes, highest power first.
_SINE = (
    1.0542757967375784e-05,
    -0.00023297095295512916,
    0.003685173703969739,
    -0.04107293779239604,
    0.2996322642473309,
    -1.2750820199222543,
    2.583856390024692,
    -1.570796326794895,
)
_MIDDLE = _SINE[1:-1]


def _cosine(p: Any) -> Any:
    """(1 + cos(pi * p)) / 2.

    numpy takes a float64 cosine one value at a time. The polynomial is as exact, takes a third
    of the time, and gives the same bits on every machine.
    """
    x = p - 0.5
    square = x * x
    share = _SINE[0] * square
    for coefficient in _MIDDLE:
        share += coefficient
        share *= square
    share += _SINE[-1]
    share *= x
    share += 0.5
    return abs(share)  # rounding must not carry it past the end


def _from_start(a: Any, b: Any, share: Any) -> Any:
    return a + (b - a) * share


def from_end(a: Any, b: Any, share: Any) -> Any:
    """The `mix` for a share that is what is left of the way. It writes over an array of them."""
    share *= a - b
    share += b
    return share


def _geometric(a: Any, b: Any, p: Any) -> Any:
    if isinstance(p, float) and not a:  # Python would raise, where numpy gives this
        return a * power(b * math.copysign(math.inf, a), p)
    return a * power(b / a, p)


EASINGS = {
    "linear": Easing(lambda p: p, _from_start),
    "cosine": Easing(_cosine, from_end),
    "geometric": Easing(lambda p: p, _geometric),
    "sqrt": Easing(sqrt, _from_start),
    "constant": Easing(lambda p: p, lambda a, b, p: a + 0 * p),
}


def easing(shape: Any, *points: float, names: str = "start and end") -> Easing:
    """Check a `shape` argument against the values that it must pass through: `names`."""
    if callable(shape):
        return _custom(shape)
    name = check.choice("shape", shape, EASINGS)
    if name == "geometric" and not (all(v > 0 for v in points) or all(v < 0 for v in points)):
        raise check.refuse(
            "shape",
            shape,
            f"cannot pass through {', '.join(f'{v:g}' for v in points[:10])}: {names} must "
            "be nonzero and of one sign. Move them, or choose another shape.",
        )
    return EASINGS[name]


def _custom(function: Callable[[Array], Array]) -> Easing:
    wanted = "It must map a numpy array of fractions in [0, 1) to as many finite numbers."
    try:
        with np.errstate(all="ignore"):
            trial = np.asarray(function(np.array([0.0, 0.25, 0.5])), dtype=np.float64)
    except Exception as error:
        problem = f"failed with {describe_error(error)}. {wanted}"
        raise check.refuse("shape", function, problem) from error
    if trial.shape != (3,) or not np.isfinite(trial).all():
        raise check.refuse("shape", function, f"gave {trial.tolist()}. {wanted}")

    def share(p: Any) -> Any:
        if isinstance(p, float):
            return float(evaluate(share, np.array([p]))[0])
        return np.asarray(function(p), dtype=np.float64)

    return Easing(share, _from_start, from_start=False)


class Ramp(Curve):
    """An easing between two numbers."""

    length: float

    def __init__(self, start: float, end: float, steps: float, ease: Easing) -> None:
        super().__init__()
        self.start = start
        self.end = end
        self.length = steps
        self.ease = ease

    def __call__(self, t: Array, left: bool = False) -> Array:
        if t[0] >= self.length:
            return np.full(len(t), self.end)
        p = t / self.length
        ease = self.ease
        if t[0] <= 0 or t[-1] >= self.length:
            return ease(self.start, self.end, p)
        values: Array = ease.mix(self.start, self.end, ease.share(p))
        return values

    def one(self, t: float) -> float:
        return self.ease.one(self.start, self.end, t / self.length)

    def breaks(self) -> list[Break]:
        return [Break(self.length, "hold")]


class Blend(Curve):
    """An easing between two curves. Metrics are not passed to either."""

    length: float

    def __init__(self, start: Curve, end: Curve, steps: float, ease: Easing) -> None:
        super().__init__(start, end)
        self.length = steps
        self.ease = ease

    def __call__(self, t: Array, left: bool = False) -> Array:
        start, end = self.children
        return self.ease(start(t, left), end(t, left), t / self.length)

    def one(self, t: float) -> float:
        start, end = self.children
        return self.ease.one(start.one(t), end.one(t), t / self.length)

    def play_lazily(self, t: Array) -> Iterator[float]:
        start, end = self.children
        return self.ease.play(start.play(t), end.play(t), t / self.length)

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        return ()

    def breaks(self) -> list[Break]:
        return [Break(self.length, "hold")]
