"""Reading and writing the state of a run of our loop. docs/formats.md gives the format."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...._config.files import failing, read_json
from ...._config.reading import load, parse_text
from ...._config.sections import Section
from ...._core import state as states
from ...._core.state import State
from ...._run.control_state import read_control
from ....errors import ScheduleError, describe_error, locating
from .. import random_state
from . import tensors
from .batches import Place
from .loop import Loop, Progress
from .options import Options, read_options
from .preparing import plain_overrides
from .saving import LAST, RAW

if TYPE_CHECKING:
    from confection import Config

VERSION = 4

START_AGAIN = "Pass --force alone to start again."


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A state file's contents. All but `path` and `arrays` are the keys of its JSON."""

    path: Path
    arrays: tensors.Arrays
    config: str  # as given, with the overrides
    identity: State  # the digests of `Identity`
    options: Options
    progress: Progress
    place: Place
    random: State
    schedules: State
    control: State
    used: dict[str, float]
    next: dict[str, float]
    epochs: list[list[float]]
    counts: dict[str, int]
    radam: list[object] | None
    unseen: dict[str, list[int]]
    performance: State
    out_of_epochs: bool
    ended: bool | None  # `None` if its version did not store that

    @property
    def changes(self) -> list[State]:
        rates = (own for name, own in self.schedules.items() if name.endswith("learn_rate"))
        return max((own["changes"] for own in rates), key=len, default=[])

    @property
    def pipeline(self) -> Path:
        """The folder of the pipeline as it is trained."""
        raw = self.path.with_name(RAW)
        return raw if raw.is_dir() else self.path.with_name(LAST)


def read(path: Path, advice: str = START_AGAIN, *, weights: bool = True) -> Snapshot:
    """It holds only JSON and plain arrays, so no code can run from it."""
    with failing(path, "read"):
        opened = path.open("rb")
    try:
        with opened, np.load(opened, allow_pickle=False) as file, locating(file=path):
            state = json.loads(file["json"].tobytes())
            arrays = {name: file[name] for name in file if weights and name != "json"}
            states.fields(state, VERSION)
            return _from_json(_upgrade(state, path), path, arrays)
    except ScheduleError:
        raise
    except Exception as error:
        raise ScheduleError(f"is damaged ({describe_error(error)}). {advice}", file=path) from None


def _from_json(state: State, path: Path, arrays: tensors.Arrays) -> Snapshot:
    progress = Progress(**state["progress"])
    progress.results = [(float(score), int(step)) for score, step in progress.results]
    progress.losses = {
        name: np.float32(loss) if is_float32 else loss
        for name, (loss, is_float32) in progress.losses.items()
    }
    typed: State = {
        "options": read_options(state["options"]),
        "progress": progress,
        "place": Place(**state["place"]),
        "control": read_control(state["control"]),
    }
    fields = state | typed
    del fields["version"]
    return Snapshot(path, arrays, **fields)


def _upgrade(old: State, path: Path) -> State:
    """A state of any version as one of the newest, a version at a time."""
    state = old
    if old["version"] < 3:
        state = _as_version_3(state, path)
    if old["version"] < 4:
        state = _as_version_4(state)
    return state


def _as_version_3(old: State, path: Path) -> State:
    """Version 1 has no options, no clock and no changes.

    Version 2 gave a run with only a budget 10**12 steps, sourced the components of a trained
    pipeline, and kept the time of a killed run in a file.
    """
    lacking: State = {
        "options": {},
        "control": {"used": old["progress"]["seconds"]},
    }
    state = lacking | old
    state["schedules"] = {name: {"changes": []} | own for name, own in old["schedules"].items()}
    is_cooldown = state.pop("cooldown")
    options = dict(state["options"])
    options["origin"] = options.pop("cools", None)
    # In version 1, a cooldown's config said where it ends.
    options["is_cooldown"] = is_cooldown and old["version"] == 2
    options["added"] = {k: v for k, v in options.get("added", {}).items() if v != 10**12}
    options["is_warm"] = bool(options.get("source") or is_cooldown)
    if options["is_warm"]:
        del state["identity"]["pipeline"]
    if (clock := path.parent / ".schedgen" / "clock").is_file():
        state["control"]["used"] = max(state["control"]["used"], read_json(clock))
    return state | {"version": 3, "options": options}


def _as_version_4(old: State) -> State:
    """Version 3 has flags for how a run's pipeline is made, and for what ends it."""
    options = dict(old["options"])
    options["pipeline"] = "loaded" if options.pop("is_warm") else "initialized"
    stops_at_stall = options.pop("stops_at_stall", True) and options.get("auto")
    if options.pop("is_cooldown"):
        options["ending"] = "cooldown"
    else:
        options["ending"] = "stall" if stops_at_stall else "limits"
    lacking: State = {"unseen": {}, "ended": None, "out_of_epochs": False}
    return lacking | old | {"version": 4, "options": options}


def stored_config(saved: Snapshot, overrides: Section | None = None) -> Config:
    """A run's config. Paths among the overrides are from here, and not from where it began."""
    given = saved.options.overrides_from_here(plain_overrides(overrides))
    config: Config = load(parse_text(saved.config), given, interpolate=False)
    return config


def state_digest(saved: Snapshot) -> str:
    """Of where a run stands. Its archive has a checksum for each array."""
    with failing(saved.path, "read"), zipfile.ZipFile(saved.path) as archive:
        arrays = [each.CRC for each in archive.infolist() if each.filename != "json.npy"]
    text = json.dumps([arrays, saved.progress.step, saved.progress.results, saved.changes])
    return hashlib.sha256(text.encode()).hexdigest()


def write(path: Path, loop: Loop, **entries: object) -> None:
    """`entries` are the fields of `Snapshot` that the loop does not hold."""
    nlp = loop.nlp
    optimizer = loop.optimizer
    progress = loop.progress
    # A loss that is summed as a float32 must go on as one.
    losses = {name: [float(v), type(v) is np.float32] for name, v in progress.losses.items()}
    state = {
        "version": VERSION,
        "progress": vars(progress) | {"losses": losses},
        "place": vars(loop.batches.place),
        "random": random_state.capture(),
        "schedules": loop.live.state_dict()["schedules"],
        "used": loop.used,
        "next": loop.live.columns(),
        "epochs": list(loop.length.counted.items()),
        "counts": tensors.dump_counts(nlp, optimizer),
        "radam": getattr(optimizer, "_radam_buffer", None),
        "performance": nlp.meta.get("performance", {}),
        "unseen": tensors.dump_unseen(nlp),
        "out_of_epochs": loop.out_of_epochs,
        **entries,
    }
    arrays = tensors.dump_weights(nlp, optimizer)
    arrays |= tensors.dump_loss_scales(nlp)
    text = json.dumps(state, default=lambda value: value.tolist())
    np.savez(path, json=np.frombuffer(text.encode(), np.uint8), **arrays)
