"""The four kinds of run, and the choice among them. Nothing here reads or writes a file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...._core.arguments import from_text
from ...._core.shell import command_line
from ...._core.state import State
from ...._run.seed_folders import STATE
from ....errors import ScheduleError
from ..live import best_step
from .identity import Identity, differences, other_data, other_options, other_values
from .options import Ending
from .snapshot import Snapshot

STEPS = "training.max_steps"
EPOCHS = "training.max_epochs"
PATIENCE = "training.patience"
LIMITS = (STEPS, EPOCHS, PATIENCE)


@dataclass(frozen=True)
class New:
    """It starts from nothing."""


@dataclass(frozen=True)
class Warm:
    """It starts at step 0, from the weights of a trained pipeline."""


@dataclass(frozen=True)
class Branched:
    """It goes on from a checkpoint in another folder."""


@dataclass(frozen=True)
class Resumed:
    """It goes on from the state in its own folder.

    Args:
        changed: The words for each config value that differs from the saved run's, by its name.
        extended_by: The limits that now let it pass its saved ending.
    """

    changed: dict[str, str]
    extended_by: tuple[str, ...] = ()


Kind = New | Warm | Branched | Resumed


@dataclass(frozen=True)
class Request:
    """The run that the user asks for, and what they allow."""

    identity: Identity
    output: Path
    resume: bool
    force: bool


@dataclass(frozen=True)
class SavedRun:
    """A run in the output folder."""

    identity: Identity
    state: Snapshot
    has_models: bool


@dataclass(frozen=True)
class Unread:
    """Something else in the output folder that a new run would replace."""

    name: str


def choose(held: SavedRun | Unread | None, request: Request) -> Kind:
    """The kind of run that a request gives in a folder, or an error that names the choices."""
    if isinstance(held, SavedRun) and request.resume:
        if not request.force:
            return _resumed(held, request)
        if held.has_models and not differences(held.identity, request.identity, with_seed=True):
            return Resumed({})
    elif held is not None and not request.force:
        raise _would_replace(held.name if isinstance(held, Unread) else STATE, request.output)
    if request.identity.options["checkpoint"]:
        return Branched()
    return Warm() if request.identity.options["--from"] else New()


def _would_replace(name: str, output: Path) -> ScheduleError:
    if name == STATE:
        problem = "holds a saved run. Pass --resume to continue it, or --force to start again."
    else:
        problem = (
            f"holds {name}, but no state to continue from. Name another folder, or pass "
            "--force to replace it. To continue a checkpoint of spacy train, name it in place "
            "of the config, with --resume and a new folder as --output."
        )
    return ScheduleError(problem, file=output)


def _resumed(saved: SavedRun, request: Request) -> Resumed:
    old = saved.identity
    new = request.identity
    changed = other_values(old, new)
    _require_continuable(old, new, changed, request.output)
    raised = [name for name in LIMITS if name in changed and _is_raised(name, saved, new)]
    holding = _holding(saved.state, new, raised)
    if raised and not holding:
        return Resumed(changed, tuple(raised))
    has_a_budget = new.options["--budget"]  # then only the clock can tell whether it has ended
    if changed and saved.state.ended and (raised or not has_a_budget):
        raise has_finished(changed, request.output, holding)
    return Resumed(changed)


def _require_continuable(
    old: Identity, new: Identity, changed: dict[str, str], output: Path
) -> None:
    """Raise for the first difference that no run can go on with."""
    flags = [flag for flag in other_options(old, new) if flag != "--budget"]
    first = next(iter([*flags, *other_data(old, new)]), None)
    if first in ("--auto", "--from"):
        obstacle = f"no {first}"
    elif first in ("checkpoint", "--steps"):
        obstacle = "another checkpoint or --steps"
    elif first is not None:
        obstacle = f"another {first}"
    elif any(name.startswith("training.score_weights.") for name in changed):
        obstacle = "other score_weights"  # its best score would mean nothing
    else:
        return
    advice = "Change that back, name another folder, or add --force."
    if first in ("checkpoint", "--steps", "source model"):
        as_it_began = command_line(["schedgen", "train", output, "--resume"])
        advice = f"Name another folder, add --force, or go on as it began: {as_it_began}"
    raise ScheduleError(
        f"was saved with {obstacle}, so it cannot be continued. {advice}", file=output
    )


def has_finished(changed: dict[str, str], output: Path, holding: list[str]) -> ScheduleError:
    advice = f" To extend it, raise {' and '.join(holding)}." if holding else ""
    return ScheduleError(
        f"holds a run that has finished with other settings: {'; '.join(changed.values())}.{advice}"
        " To train with these from the start, name another folder, or add --force.",
        file=output,
    )


def _limit(identity: Identity, name: str) -> float:
    """0 stands for no limit."""
    value = identity.values[name]
    if isinstance(value, str):
        value = from_text(value)
    return max(value, 0) if isinstance(value, (int, float)) else 0


def _finishes(state: Snapshot) -> list[State]:
    return [change for change in state.changes if change["kind"] == "finish"]


def _ran_out_of_patience(state: Snapshot) -> bool:
    return any(change.get("by") == "patience" for change in _finishes(state))


def _is_raised(name: str, saved: SavedRun, new: Identity) -> bool:
    was = _limit(saved.identity, name)
    now = _limit(new, name)
    if name != PATIENCE:
        return was != now and (not was or not now or now > was)
    state = saved.state
    is_asked_to_end = state.options.ending is Ending.COOLDOWN or any(
        change.get("by") not in ("patience", "stall") for change in _finishes(state)
    )
    return was > 0 and (not now or now > was) and not is_asked_to_end


def _holding(state: Snapshot, new: Identity, raised: list[str]) -> list[str]:
    """The limits that would end the run no later than it was saved to end, in words."""
    step = state.progress.step
    ending = step
    if not state.ended and (finishes := _finishes(state)):
        ending = max(step, finishes[-1]["step"] + finishes[-1]["steps"])
    found = []
    if 0 < _limit(new, STEPS) <= ending:
        found.append(f"{STEPS} above {ending:,}")
    if state.out_of_epochs and 0 < _limit(new, EPOCHS) <= state.place.epoch + 1:
        found.append(f"{EPOCHS} above {state.place.epoch + 1:,}")
    if (patience := _limit(new, PATIENCE)) and (results := state.progress.regular_results):
        has_run_out = _ran_out_of_patience(state)
        waited = (ending if has_run_out else step) - best_step(results)
        if patience <= waited or (has_run_out and PATIENCE not in raised):
            found.append(f"{PATIENCE} above {max(waited, patience):,}")
    return found
