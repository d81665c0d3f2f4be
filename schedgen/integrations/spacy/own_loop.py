"""`create_optimizer`: where a loop around `nlp.update` begins."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._core import arguments as check
from ..._core.run_lengths import GivenRun, RunLength, given_run, within
from ..._core.running import own_copies
from ...configs import Source, read_schedule
from ...errors import ScheduleError, need
from .length import SpacyRun

if TYPE_CHECKING:
    from spacy.language import Language
    from thinc.api import Optimizer


def create_optimizer(
    nlp: Language,
    learn_rate: Source | None = None,
    *,
    steps: float | None = None,
    steps_per_epoch: float | None = None,
) -> Optimizer:
    """A fresh optimizer of the config's kind, to pass to `nlp.update` as `sgd`.

    It advances its schedules once for each update, and applies the rates and the freezing of the
    config's `schedgen.components.v1`. The pipeline and its config are left as they are.

    Args:
        nlp: The pipeline to train.
        learn_rate: A schedule, an expression, a block or a number. By default, the config's.
        steps: The loop's number of updates, which percentages refer to. Without it, those in
            the config refer to the config's own run.
        steps_per_epoch: The updates in an epoch, for lengths such as "3 epochs".
    """
    need("spacy", "spacy")
    from spacy.language import Language
    from spacy.util import registry
    from thinc.api import Optimizer

    from .optimizer import Plan, Purpose, adopt  # it imports thinc

    if not isinstance(nlp, Language):
        raise check.refuse("create_optimizer: nlp", nlp, "is not a spaCy pipeline.")
    given = given_run("create_optimizer", steps, steps_per_epoch) or GivenRun()
    config = nlp.config.interpolate()
    run: RunLength = given
    if steps is None:
        run = SpacyRun(config, nlp if steps_per_epoch is None else None, given.steps_per_epoch)
    plan = Plan(Purpose(run, config, nlp))
    block = dict(config["training"]["optimizer"])
    rate = None
    if learn_rate is not None:
        rate = read_schedule("create_optimizer: learn_rate", learn_rate, given)
        rate = own_copies({"learn_rate": rate}, plan)["learn_rate"]
        block["learn_rate"] = float(next(rate))
        if block["learn_rate"] < 0:
            raise check.refuse("create_optimizer: learn_rate", learn_rate, "is below 0.")
    with within(run):
        optimizer = registry.resolve({"optimizer": block})["optimizer"]
    if not isinstance(optimizer, Optimizer):
        raise ScheduleError(
            f"the config's optimizer is a {type(optimizer).__name__}, and not thinc's Optimizer.",
            function="create_optimizer",
        )
    if rate is not None:
        optimizer.schedules["learn_rate"] = rate  # type: ignore[assignment]
    adopt(optimizer, plan).prepare()
    return optimizer
