"""`Keeper`: writes a run's models, state and history into its folder."""

from __future__ import annotations

import contextlib
import warnings
from pathlib import Path

from ...._core.state import State
from ...._run.history import History
from ...._run.history_files import HISTORY, read_history, replace_rows
from ...._run.rows import Row, bare_row
from ...._run.seed_folders import STATE
from ..callbacks import Info
from ..layers import nodes
from . import snapshot
from .copying import copy_files
from .kinds import Resumed
from .opening import Start
from .options import Options, Pipeline
from .saving import BEFORE, BEST, LAST, RAW, TEXTS, OutputFolder
from .texts import TextRecord


class Keeper:
    """Holds the run's history and its record of texts, and writes them with each save."""

    def __init__(self, start: Start, folder: OutputFolder) -> None:
        loop = start.loop
        step = loop.progress.step
        self._start = start
        self._loop = loop
        self._folder = folder
        self._best = start.best
        self.saved_at: int | None = None  # the step of the state in the folder
        earlier = start.options.begins_from
        if isinstance(start.kind, Resumed):
            self.saved_at = step
            earlier = str(folder.path)
        self.texts = TextRecord(earlier)
        self.texts.note(loop.batches.examples)
        rows = {at: bare_row(at, score) for score, at in loop.progress.results}
        if start.saved is not None:
            rows |= {row["step"]: row for row in read_history(start.saved.path.parent)}
        self.rows = [rows[at] for at in sorted(rows) if at <= step]
        self.history = History(folder, loop.live.rates_at)
        self.history.keep(self.rows)
        self._summed_since = step  # the step after which the loop began to add up its losses
        if loop.progress.losses:
            self._summed_since = max((at for _, at in loop.progress.regular_results), default=-1)

    def add_row(self, info: Info, seconds: float, rates: Row) -> None:
        scores = {key: value for key, value in info["other_scores"].items() if key != "speed"}
        step = info["step"]
        row = self.history.row(
            step,
            seconds,
            self._loop.live.changes,
            rates,
            mode="max",
            epoch=info["epoch"],
            score=info["score"],
            losses=info["losses"],
            scores=scores,
            values=info["scheduled"],
            summed_over=max(step - self._summed_since, 1),
        )
        self.rows.append(row)
        if step not in self._loop.progress.extra:
            self._summed_since = step

    def save(self, control: State, *, ended: bool, is_best: bool, begins_cooldown: bool) -> None:
        with self._folder.saving(self._write_history) as draft:
            self._save_model(draft)
            best = draft / LAST if is_best else self._best
            if best and best.is_dir():
                copy_files(best, draft / BEST)
            if begins_cooldown:
                self._save_before_cooldown(draft, control)
            self._save_state(draft, self._start.options, control=control, ended=ended)
        self.saved_at = self._loop.progress.step
        self._best = None

    def _write_history(self) -> None:
        """What is derived is made again, if it has been emptied."""
        if self.history.has_shrunk:
            self.history.keep(self.rows)
        self.history.write()
        with contextlib.suppress(OSError):
            if not (self._folder.path / TEXTS).stat().st_size:
                (self._folder.path / TEXTS).unlink()
        self.texts.save(self._folder.path)

    def _save_model(self, draft: Path) -> None:
        from spacy.training.loop import create_before_to_disk_callback

        nlp = self._loop.nlp
        callback = self._loop.training["before_to_disk"]
        layers = [len(nodes(pipe)) for _, pipe in nlp.pipeline]
        if callback and self._start.options.pipeline is Pipeline.LOADED:
            nlp.to_disk(draft / RAW)
        with self._loop.averages.in_place():
            create_before_to_disk_callback(callback)(nlp).to_disk(draft / LAST)
        if layers != [len(nodes(pipe)) for _, pipe in nlp.pipeline]:
            warnings.warn(
                "training.before_to_disk has changed the pipeline that is being trained, so this "
                "run cannot be resumed. Make it work on a copy, as in copy.deepcopy(nlp).",
                stacklevel=2,
            )

    def _save_state(self, folder: Path, options: Options, **entries: object) -> None:
        entries |= {"config": self._start.config, "identity": self._start.digests}
        snapshot.write(folder / STATE, self._loop, options=vars(options), **entries)

    def _save_before_cooldown(self, draft: Path, control: State) -> None:
        """The same run, as if nothing had told it to end."""
        for name in (BEST, LAST, RAW):
            model = draft / name if (draft / name).exists() else self._folder.path / name
            if model.exists():
                copy_files(model, draft / BEFORE / name)
        replace_rows(draft / BEFORE / HISTORY, [_open_ended(row) for row in self.rows])
        states = self._loop.live.state_dict()["schedules"]
        self._save_state(
            draft / BEFORE,
            self._start.options.without_clock(control["estimate"], self._start.config),
            control=control | {"within": None, "estimate": None, "limits": None},
            schedules={section: _open_ended(state) for section, state in states.items()},
            ended=False,
        )


def _open_ended(entry: State) -> State:
    """A history's row or a schedule's state, without the changes that move the run's end."""
    kept = [change for change in entry["changes"] if change["kind"] not in ("finish", "fit")]
    return entry | {"changes": kept}
