"""`find_lr` for Transformers' `Trainer`, and the trainers that are built on it."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import torch
from accelerate.optimizer import AcceleratedOptimizer
from torch.optim import Optimizer
from transformers import (
    PreTrainedTokenizerBase,
    ProcessorMixin,
    Trainer,
    TrainerControl,
    TrainerState,
    trainer_utils,
)

from .._core import arguments as check
from ..errors import locating
from ..integrations.transformers.by_part import require_one_rate
from .finding import Found, Rates, find
from .measuring import END, START, STEPS, LossCurve, Sweep
from .restoring import Saved, restoring
from .updating import (
    ALONE,
    ModelTest,
    NewLayers,
    check_alone,
    check_built,
    check_processes,
    is_plain_sgd,
    refusal,
    report,
)

__all__ = ["Found", "find_lr"]


def find_lr(
    trainer: Trainer,
    *,
    new: str | Sequence[str] | None = None,
    steps: int = STEPS,
    start: float = START,
    end: float = END,
) -> Found:
    """Find the peak rate for a trainer's run by range tests, and print the line that uses it.

    The tests have its data, loss, optimizer, precision, accumulation and clipping. It calls no
    callback, and leaves the trainer, the model and the random state as they were, however it ends.

    Args:
        trainer: A `Trainer`, or any subclass.
        new: The modules that are not pretrained, by name or glob. They get a rate of their own.
        steps: The most updates of one test. With `new` there are two tests.
        start: The lowest rate to try.
        end: The highest.
    """
    sweep = Sweep.checked("find_lr", steps, start, end)
    _check_trainer(trainer)
    assert trainer.model is not None
    layers = NewLayers.read(trainer.model, new)
    with _borrowing(trainer):
        total_steps = _total_steps(trainer)
        fresh = _fresh_optimizer(trainer)
    with locating(function="find_lr"):
        require_one_rate(fresh)
    plain_sgd = is_plain_sgd(fresh)

    def test(rates: Callable[[float], Rates], title: str) -> LossCurve:
        with _borrowing(trainer) as saved, contextlib.closing(_batches(trainer)) as batches:
            trainer.state.max_steps = total_steps
            optimizer = _fresh_optimizer(trainer)
            model_test = ModelTest(optimizer, layers, rates, saved)
            model = _prepare(trainer, optimizer)
            return model_test.run(
                sweep, title, lambda: _backward(trainer, model, batches), lambda: _step(trainer)
            )

    found = find(test, layers.keys, total_steps, plain_sgd)
    parts = f", parts={found.parts!r}" if found.parts else ""
    return report(found, f'attach(trainer, warmup_linear({found.peak!r}, "10%", "100%"){parts})')


def _check_trainer(trainer: Any) -> None:
    if not isinstance(trainer, Trainer):
        raise check.refuse("find_lr: trainer", trainer, "is not a Trainer of Transformers.")
    check_alone()
    check_processes(trainer.accelerator.num_processes)
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or trainer.args.fsdp:
        raise refusal(f"cannot put back weights that DeepSpeed or FSDP holds. {ALONE}")
    if trainer.train_dataset is None:
        raise refusal("the trainer has no train_dataset.")
    assert trainer.model is not None
    check_built(trainer.model)


@contextlib.contextmanager
def _borrowing(trainer: Any) -> Iterator[Saved]:
    """Within it the trainer has no callbacks, and a state and a loss scale of its own."""
    accelerator = trainer.accelerator
    with restoring(
        trainer,
        trainer.args,
        trainer.callback_handler,
        trainer.data_collator,
        trainer.train_dataset,
        getattr(trainer.model, "config", None),
        getattr(trainer.model, "generation_config", None),
        accelerator,
        accelerator.gradient_state,
        device=accelerator.device.type,
    ) as saved:
        trainer.callback_handler.callbacks = []
        trainer.state = TrainerState()
        trainer.control = TrainerControl()
        accelerator.scaler = copy.deepcopy(accelerator.scaler)
        yield saved


def _total_steps(trainer: Any) -> int:
    args = trainer.args
    if args.max_steps > 0:
        return int(args.max_steps)
    loader = trainer.get_train_dataloader()
    if not trainer_utils.has_length(loader):
        raise refusal("the train_dataset has no length. Set max_steps, as training needs it too.")
    per_epoch = max(math.ceil(len(loader) / args.gradient_accumulation_steps), 1)
    return math.ceil(float(args.num_train_epochs) * per_epoch)


def _fresh_optimizer(trainer: Any) -> Optimizer:
    """The one that the trainer would build, or one like that which it has, with no state."""
    given = trainer.optimizer
    while isinstance(given, AcceleratedOptimizer):
        given = given.optimizer
    if given is None:
        trainer.create_optimizer()
    else:
        accepted = inspect.signature(type(given)).parameters
        options = {key: value for key, value in given.defaults.items() if key in accepted}
        trainer.optimizer = type(given)([dict(group) for group in given.param_groups], **options)
    fresh: Optimizer = trainer.optimizer
    return fresh


def _prepare(trainer: Any, optimizer: Optimizer) -> torch.nn.Module:
    """What `train` does before its first update. The model is not compiled for so few."""
    args = trainer.args
    accelerator = trainer.accelerator
    model = trainer.model
    _align_special_tokens(trainer)
    if getattr(args, "activation_checkpointing", False):
        options = dict(args.activation_checkpointing_kwargs or {})
        own = {key: options.pop(key) for key in ("every_n_layers", "offload") if key in options}
        enable = getattr(model, "activation_checkpointing_enable", None)
        if enable is None:
            enable = model.gradient_checkpointing_enable
        enable(options or None, **own)
    elif getattr(args, "gradient_checkpointing", False):  # its name in Transformers 4
        model.gradient_checkpointing_enable(args.gradient_checkpointing_kwargs)
    accelerator.prepare_model(model)  # which sets its precision, in place
    trainer.optimizer = accelerator.prepare_optimizer(optimizer)
    accelerator.sync_gradients = True
    backward = accelerator.backward

    def backward_if_possible(loss: torch.Tensor, **options: object) -> None:
        if loss.requires_grad:  # `ModelTest` says what is wrong if the first has no gradient
            backward(loss, **options)

    accelerator.backward = backward_if_possible
    wrapped: torch.nn.Module = torch.nn.DataParallel(model) if args.n_gpu > 1 else model
    trainer.model_wrapped = wrapped
    return wrapped


def _align_special_tokens(trainer: Any) -> None:
    """A decoder that classifies needs the padding token, which may be the tokenizer's alone."""
    has_tokens = isinstance(trainer.processing_class, PreTrainedTokenizerBase | ProcessorMixin)
    if not has_tokens or not hasattr(trainer.model, "config"):
        return
    if hasattr(trainer_utils, "align_special_tokens"):
        trainer_utils.align_special_tokens(trainer.model, trainer.processing_class)
    else:
        trainer._align_special_tokens()  # Transformers 4


def _batches(trainer: Any) -> Generator[Any, None, None]:
    loader = trainer.get_train_dataloader()
    for epoch in itertools.count():
        if hasattr(loader, "set_epoch"):
            loader.set_epoch(epoch)
        is_empty = True
        try:
            for batch in loader:
                is_empty = False
                yield batch
        except ValueError:
            # Accelerate raises one for an empty stream, but so may a dataset or a collator.
            if not is_empty or _has_a_batch(loader):
                raise
        if is_empty:
            cause = "The dataset must be one that can be read again." if epoch else "It is empty."
            raise refusal(f"the data ran out: epoch {epoch + 1} has no batch. {cause}")


def _has_a_batch(loader: Any) -> bool:
    """Asked of torch's own loader, under Accelerate's."""
    nothing = object()
    return next(iter(getattr(loader, "base_dataloader", loader)), nothing) is not nothing


def _backward(trainer: Any, model: torch.nn.Module, batches: Iterator[Any]) -> float:
    count = trainer.args.gradient_accumulation_steps
    trainer.current_gradient_accumulation_steps = count
    samples, items = trainer.get_batch_samples(batches, count, trainer.args.device)
    return float(sum(trainer.training_step(model, inputs, items) for inputs in samples))


def _step(trainer: Any) -> None:
    if (most := trainer.args.max_grad_norm) is not None and most > 0:
        trainer.accelerator.clip_grad_norm_(trainer.model.parameters(), most)
    trainer.optimizer.step()
    trainer.state.global_step += 1
