"""The runs of several seeds, each in a process of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ...._run.folder import RunFolder
from ....errors import ScheduleError, printable
from .child import Child
from .outcome import Outcome
from .signals import caught_signals

_ONE_THREAD = {
    f"{library}_THREADS": "1"
    for library in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
}


def run_all(calls: Mapping[Path, Callable[[], Outcome]], jobs: int) -> Outcome:
    """Train in each folder, `jobs` at a time. One that fails does not stop the others."""
    waiting = list(calls)
    running: dict[Path, Child[Outcome]] = {}
    outcomes: dict[Path, Outcome] = {}
    problems: dict[str, list[str]] = {}  # the folders that had each
    with _folders(list(calls)), caught_signals() as caught, _display(len(calls)) as show:
        try:
            while running or (waiting and not caught):
                while waiting and len(running) < jobs and not caught:
                    folder = waiting.pop(0)
                    running[folder] = Child(calls[folder], _ONE_THREAD)
                for folder, child in list(running.items()):
                    if caught:  # again and again, as it is not heard until training has begun
                        child.process.terminate()
                    if child.has_ended(wait=0.1):
                        try:
                            outcomes[folder] = child.result()
                            print(printable(_summary(outcomes[folder])), flush=True)
                        except ScheduleError as error:
                            problems.setdefault(str(error), []).append(folder.name)
                            print(f"{folder.name} failed.", flush=True)
                        running.pop(folder).close()
                show(len(calls) - len(waiting) - len(running), list(running))
        finally:
            for child in running.values():
                child.close()
    parent = next(iter(calls)).parent
    if problems and not caught:
        listed = " ".join(f"{', '.join(names)}: {problem}" for problem, names in problems.items())
        advice = " The other seeds have finished, and --resume completes the rest."
        raise ScheduleError(listed + advice if outcomes else listed, file=parent)
    runs = [outcomes[folder] for folder in calls if folder in outcomes]
    return _together(parent, runs, caught[0] if caught else None)


def _together(parent: Path, runs: list[Outcome], signal: int | None) -> Outcome:
    step = max((run.step for run in runs), default=-1)
    updates = sum(run.updates for run in runs)
    best = [run.best for run in runs if run.scores]
    return Outcome(parent, step, updates, best, signal, runs=runs)


def _summary(run: Outcome) -> str:
    if run.signal is not None:
        return f"{run.output.name} was stopped and saved after step {run.step:,}."
    return (
        f"{run.output.name} finished at step {run.step:,}, with a best score of {run.best[1]:.4f}."
    )


@contextlib.contextmanager
def _folders(folders: list[Path]) -> Iterator[None]:
    """An empty folder stands for a seed that is yet to run, if any run has been saved beside it."""
    made = [path for path in (*folders, folders[0].parent) if not path.exists()]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if not any(folders[0].parent.glob("seed-*/*")):
            for folder in made:
                with contextlib.suppress(OSError):
                    folder.rmdir()


def _progress(run: Path) -> str:
    """The status is only for onlookers. On Windows it cannot be read while it is replaced."""
    status = RunFolder(run).read_status()
    return f"{run.name} at step {status['step']:,}" if status else run.name


@contextlib.contextmanager
def _display(total: int) -> Iterator[Callable[[int, list[Path]], None]]:
    """One line, on a terminal, with the runs that have ended and the steps of the others."""
    from rich.console import Console
    from rich.text import Text

    def show(done: int, running: list[Path]) -> None:
        steps = map(_progress, running)
        status.update(Text("; ".join([f"{done} of {total} seeds done", *steps])))

    console = Console(stderr=True)
    status = console.status("starting")
    with status if console.is_terminal else contextlib.nullcontext():
        yield show
