"""Seeds: runs of one config, which are averaged only if they differ in nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.sections import entry, put
from ...._core.cursor import call_of
from ...._core.state import keeps_whole
from ...._run.seed_folders import STATE
from ....configs import build
from ....errors import ScheduleError
from . import snapshot
from .identity import Identity, differences, saved_identity
from .saving import BEST
from .snapshot import Snapshot

if TYPE_CHECKING:
    from confection import Config

_ADVICE = "Move it away, or train the seeds again with --force."


def seed_of(config: Config) -> int:
    values = config.interpolate()
    seed = entry(values, "training.seed", entry(values, "system.seed", 0))
    if type(seed) is not int:
        raise ScheduleError("--seeds counts up from seed, so set it to a number.", section="system")
    return seed


def with_seed(config: Config, seed: int) -> Config:
    """As with `--system.seed`, unless `[training]` has a seed of its own."""
    follows = entry(config, "training.seed", "") in ("", "${system.seed}")
    config = config.copy()
    put(config, "system.seed" if follows else "training.seed", seed)
    return config


def require_alike(runs: Sequence[Path]) -> None:
    """Raise unless these runs have all finished, and differ only in their seeds.

    A run whose state has been deleted can only be taken on trust.
    """
    states: dict[Path, Snapshot] = {}
    for run in runs:
        saved = snapshot.read(run / STATE, weights=False) if (run / STATE).exists() else None
        if not (saved.ended if saved else (run / BEST).exists()):
            where = f": it was stopped after step {saved.progress.step:,}" if saved else ""
            raise ScheduleError(
                f"has not finished{where}. Complete the seeds with --resume.", file=run
            )
        if saved:
            states[run] = saved
    if not states:
        return
    first, *others = states
    identity = saved_identity(states[first])
    told = _requests(states[first])
    for run in others:
        require_same(first, identity, run, saved_identity(states[run]))
        if _keeps_whole(states[run]) != _keeps_whole(states[first]):
            raise _other_curve(run if _keeps_whole(states[run]) else first)
        if (own := _requests(states[run])) != told:
            raise ScheduleError(
                f"{run.name} was {own or 'left alone'}, but {first.name} was "
                f"{told or 'left alone'}, so they are not seeds of one config. Move the odd one "
                "away, or train the seeds again with --force.",
                file=run.parent,
            )


def require_same(first: Path, identity: Identity, run: Path, own: Identity) -> None:
    if found := differences(identity, own, with_seed=False):
        raise ScheduleError(
            f"differs from {first.name} in more than its seed: {'; '.join(found)}. {_ADVICE}",
            file=run,
        )


def require_current_curve(run: Path) -> None:
    """Raise if a seed that is added beside this run would follow another curve."""
    if _keeps_whole(snapshot.read(run / STATE, weights=False)):
        raise _other_curve(run)


def _keeps_whole(saved: Snapshot) -> bool:
    config = snapshot.stored_config(saved).interpolate()
    for section, state in saved.schedules.items():
        block = entry(config, section)
        if "100%" in str(block):
            try:
                moves_rest = call_of(build(block, section)).moves_rest
            except ScheduleError:  # the user's own function, which has not been imported
                moves_rest = True
            if keeps_whole(state, moves_rest):
                return True
    return False


def _other_curve(run: Path) -> ScheduleError:
    return ScheduleError(
        'was begun by a release in which "100%" under a warmup or a chain was the whole run, so it '
        f"has another curve than a new seed. {_ADVICE}",
        file=run,
    )


def _requests(saved: Snapshot) -> str:
    """What a run was told to do while it trained."""
    words = []
    for change in saved.changes:
        if change.get("by") != "request":
            continue
        if change["kind"] == "scale":
            words.append(f"scaled by {change['factor']:g} at step {change['step']:,}")
        else:
            words.append(f"told to finish in {change['steps']:,} steps at step {change['step']:,}")
    if saved.control["within"] is not None:
        words.append(f"told to finish within a time, and did at step {saved.progress.step:,}")
    return " and ".join(words)
