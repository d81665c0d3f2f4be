"""One range test of a torch model: what a plain loop and a trainer have in common."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from torch import nn
from torch.optim import Optimizer

from .._core import arguments as check
from ..errors import ScheduleError, locating
from ..integrations.torch.modules import named_parameters, select
from .finding import Found, Rates
from .measuring import LossCurve, Sweep
from .restoring import Saved

ALONE = "Run it alone, and pass the numbers that it prints to the real run."


@dataclass(frozen=True)
class NewLayers:
    """The keys that the user gave as `new`, and the `id` of each parameter that they cover."""

    keys: list[str]
    ids: set[int]

    @classmethod
    def read(cls, model: nn.Module, new: str | Sequence[str] | None) -> NewLayers:
        keys = _as_keys(new)
        trained = {id(p) for p in model.parameters() if p.requires_grad}
        if not trained:
            raise refusal("the model has no parameter that requires a gradient.")
        covered: dict[str, set[int]] = {}
        for key in keys:
            with locating(function="find_lr"):
                ids = trained & {id(p) for p in select(model, key).values()}
            if not ids:
                raise refusal(f"new={key!r} has only frozen weights. Name layers that are trained.")
            for other, theirs in covered.items():
                if ids & theirs:  # in `parts`, their factors would multiply
                    raise refusal(f"new has {other!r} and {key!r}, which overlap. Leave one out.")
            covered[key] = ids
        every = set().union(*covered.values())
        if every == trained:
            raise refusal(f"new={new!r} covers all that is trained. For one rate, leave it out.")
        for key in covered:
            _check_untied(model, key)
        return cls(list(covered), every)


def _as_keys(new: str | Sequence[str] | None) -> list[str]:
    """Each one once."""
    if new is None:
        return []
    if isinstance(new, str):
        return [new]
    if not isinstance(new, list | tuple) or not all(isinstance(key, str) for key in new):
        raise check.refuse("find_lr: new", new, "is not a module's name, or a list of names.")
    return list(dict.fromkeys(new))


def _check_untied(model: nn.Module, key: str) -> None:
    own = select(model, key)
    names = {id(parameter): name for name, parameter in own.items() if parameter.requires_grad}
    for name, parameter in named_parameters(model).items():
        if name not in own and id(parameter) in names:
            raise refusal(
                f"new={key!r} cannot have a rate of its own: {names[id(parameter)]!r} and {name!r} "
                "are one tied weight. Leave it out of new, or untie them."
            )


def refusal(problem: str) -> ScheduleError:
    return ScheduleError(problem, function="find_lr")


def check_alone() -> None:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        check_processes(distributed.get_world_size())


def check_processes(count: int) -> None:
    if count > 1:
        raise refusal(f"runs in one process, and there are {count}. {ALONE}")


def check_built(model: nn.Module) -> None:
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise refusal("the model has lazy layers with no weights yet. Run one batch through it.")


def is_plain_sgd(optimizer: Optimizer) -> bool:
    has_momentum = any(group.get("momentum") for group in optimizer.param_groups)
    return isinstance(optimizer, torch.optim.SGD) and not has_momentum


def report(found: Found, lines: str) -> Found:
    print(found.summary(lines))
    return found


class ModelTest:
    """One range test with a fresh optimizer, whose groups it splits into the new and the rest.

    Args:
        optimizer: Has made no update.
        new: The layers that are not pretrained.
        rates: Their rate and the others', for each rate of the sweep.
        saved: Is given the weights that will change.
    """

    def __init__(
        self, optimizer: Optimizer, new: NewLayers, rates: Callable[[float], Rates], saved: Saved
    ) -> None:
        self._new = new
        self._rates = rates
        self._is_rest_frozen = rates(1.0).rest is None
        groups: list[tuple[dict[str, Any], bool]] = []
        for group in optimizer.param_groups:
            for is_new in (True, False):
                params = [p for p in group["params"] if (id(p) in new.ids) == is_new]
                for parameter in params:
                    saved.gradient(parameter)
                    if self._is_rest_frozen and not is_new:
                        parameter.requires_grad_(False)
                if params:
                    groups.append((group | {"params": params}, is_new))
        self._optimizer = optimizer
        optimizer.param_groups[:] = [group for group, _ in groups]
        self._are_new = [is_new for _, is_new in groups]
        self._parameters = [p for group, _ in groups for p in group["params"] if p.requires_grad]
        saved.weights(self._parameters)

    def run(
        self, sweep: Sweep, title: str, backward: Callable[[], float], step: Callable[[], object]
    ) -> LossCurve:
        """`backward` makes the gradients of one update and returns its loss. `step` uses them."""
        updates = 0

        def update(rate: float) -> float:
            nonlocal updates
            rates = self._rates(rate)
            for group, is_new in zip(self._optimizer.param_groups, self._are_new, strict=True):
                group["lr"] = rates.new if is_new else rates.rest or 0.0
            torch.clear_autocast_cache()  # an outer `autocast` keeps casts of the old weights
            loss = backward()
            if not updates:
                self._check_first(loss)
            if math.isfinite(loss):  # one bad batch must not ruin the rest of the curve
                step()
            self._optimizer.zero_grad()
            updates += 1
            advance()
            return loss

        with _progress(f"Testing {title}", sweep.steps) as advance:
            return sweep.measure(update)

    def _check_first(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise refusal(f"the first loss is {loss}, before any update. Check the data and loss.")
        if all(parameter.grad is None for parameter in self._parameters):
            whose = f"new={self._new.keys!r}" if self._is_rest_frozen else "the model"
            raise refusal(
                f"the first loss has no gradient for {whose}. It must be computed from those "
                "weights, with no `detach` or `no_grad`."
            )


@contextlib.contextmanager
def _progress(title: str, steps: int) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=steps)
    with bar if console.is_terminal or console.is_jupyter else contextlib.nullcontext():
        yield lambda: bar.advance(task)
