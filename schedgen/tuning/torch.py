"""`find_lr` for a plain training loop in torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .._core import arguments as check
from ..errors import brief
from ..integrations.torch import param_groups
from .finding import Found, Rates, find
from .measuring import END, START, STEPS, LossCurve, Sweep
from .restoring import Saved, restoring
from .updating import ModelTest, NewLayers, check_alone, check_built, is_plain_sgd, refusal, report

__all__ = ["Found", "find_lr"]


def find_lr(
    model: nn.Module,
    next_loss: Callable[[], Tensor],
    *,
    total_steps: int | None = None,
    new: str | Sequence[str] | None = None,
    optimizer: Callable[..., Optimizer] = torch.optim.AdamW,
    steps: int = STEPS,
    start: float = START,
    end: float = END,
) -> Found:
    """Find a model's peak rate by range tests, and print the lines that use it.

    The model and the random state are left as they were, however it ends.

    Args:
        model: It is tested in training mode. What is frozen stays so.
        next_loss: Draws a batch and returns the model's loss on it, with no backward pass.
        total_steps: The updates of the run that the peak is for.
        new: The modules that are not pretrained, by name or glob. They get a rate of their own.
        optimizer: Its class, or a function of the groups and `lr`, such as a `partial`.
        steps: The most updates of one test. With `new` there are two tests.
        start: The lowest rate to try.
        end: The highest.
    """
    sweep = Sweep.checked("find_lr", steps, start, end)
    if not isinstance(model, nn.Module):
        raise check.refuse("find_lr: model", model, "is not a torch module.")
    if not callable(next_loss):
        raise check.refuse("find_lr: next_loss", next_loss, "is not a function.")
    if not callable(optimizer):
        problem = "is not a class, such as torch.optim.AdamW. Each test builds its own."
        raise check.refuse("find_lr: optimizer", type(optimizer).__name__ + "(...)", problem)
    if total_steps is not None:
        total_steps = check.whole("find_lr: total_steps", total_steps, least=1)
    check_alone()
    check_built(model)
    layers = NewLayers.read(model, new)
    losses = _Losses(model, next_loss, most=sweep.steps * (2 if layers.keys else 1))

    def build() -> Optimizer:
        return optimizer(param_groups(model, {}, lr=sweep.start), lr=sweep.start)

    def test(rates: Callable[[float], Rates], title: str) -> LossCurve:
        with restoring(model) as saved:
            model.train()
            fresh = build()
            model_test = ModelTest(fresh, layers, rates, saved)
            return model_test.run(sweep, title, lambda: _backward(losses.draw(), saved), fresh.step)

    found = find(test, layers.keys, total_steps, is_plain_sgd(build()))
    name = _name_in_code(optimizer)
    return report(
        found,
        f"optimizer = {name}(param_groups(model, {found.parts!r}, lr={found.peak!r}))\n"
        f'schedule = warmup_linear({found.peak!r}, "10%", "100%")\n'
        f"scheduler = Scheduler(optimizer, schedule, steps={total_steps or 'steps'})",
    )


class _Losses:
    """The user's `next_loss`, with its mistakes reported.

    Args:
        model: What it gives the loss of.
        next_loss: The user's function.
        most: How many batches the tests may need.
    """

    def __init__(self, model: nn.Module, next_loss: Callable[[], Tensor], most: int) -> None:
        self._model = model
        self._next_loss = next_loss
        self._most = most
        self._drawn = 0

    def draw(self) -> Tensor:
        try:
            loss = self._next_loss()
        except StopIteration:
            raise refusal(
                f"the data ran out after {self._drawn} batches, and up to {self._most} are needed. "
                "Make next_loss start again at the end of the loader."
            ) from None
        if not self._drawn and any(each.grad is not None for each in self._model.parameters()):
            raise refusal(
                "next_loss calls backward() itself. It must only return the loss, as each test "
                "makes its own backward pass and update."
            )
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise refusal(
                f"next_loss returned {brief(loss)}. It must return a tensor of one number, with "
                "its gradient."
            )
        self._drawn += 1
        return loss


def _name_in_code(optimizer: Callable[..., Optimizer]) -> str:
    name: str = getattr(optimizer, "__name__", "make_optimizer")
    if getattr(torch.optim, name, None) is optimizer:
        return f"torch.optim.{name}"
    return name if name.isidentifier() else "make_optimizer"


def _backward(loss: Tensor, saved: Saved) -> float:
    for leaf in _leaves(loss):  # the loss may have weights of its own
        saved.gradient(leaf)
    if loss.requires_grad:
        torch.autograd.backward(loss)
    return loss.item()


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    """The parameters whose `grad` a backward pass from `loss` would write."""
    seen = set()
    waiting = [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting.extend(following for following, _ in node.next_functions)
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                yield leaf
