"""Leaving requests in a run's folder, and listing or withdrawing them."""

from __future__ import annotations

from pathlib import Path

from .._core.state import State
from .._run.folder import RunFolder
from .._run.seed_folders import STATE, seed_runs
from ..analysis.summaries import run_summary
from ..errors import ScheduleError
from .terminal import print_table, say, say_command


def post(parent: Path, request: State) -> None:
    runs = seed_runs(parent)
    for run in runs or [parent]:
        status = run_summary(run)["status"]
        name = run.name if runs else "The run"
        if status == "finished" and request["kind"] == "finish":
            say(f"{name} has finished already.")
            if (run / STATE).exists() and not runs:
                say("To cool it down in a new folder:")
                say_command("schedgen", "finish", run, "-o", f"{run}-cooled")
            continue
        if not any(run.iterdir()):
            say(f"{name} has not begun, so it gets no request.")
            continue
        RunFolder(run).post(request)
        if status == "going":
            say(f"{name} is running, and will take the request in a moment.")
        elif status == "finished":
            say(f"{name} has finished. The request waits, in case you extend it.")
        else:
            say(f"{name} is not running. The request waits until you resume it.")


def print_requests(run: Path, withdraw: str | None) -> None:
    rows = []
    for each in seed_runs(run) or [run]:
        folder = RunFolder(each)
        taken = _taken(each)
        for name, request in folder.requests().items():
            state = "taken" if name in taken else "waiting"
            if withdraw in (name, "all"):
                folder.withdraw_request(name)
                state = "withdrawn, but it has been taken" if name in taken else "withdrawn"
            words = [f"{key} {value}" for key, value in request.items() if key != "kind"]
            rows.append((name, f"{request['kind']}, {words[0]}", state))
    if withdraw not in (None, "all", *(name for name, *_ in rows)):
        raise ScheduleError(f"has no request {withdraw!r}.", file=run)
    if rows:
        print_table(("name", "request", "state"), rows)
    else:
        say("There are no requests.")


def _taken(run: Path) -> list[str]:
    """The requests that a run has taken. One that has stopped goes on from its saved state."""
    is_running = run_summary(run)["status"] == "going"
    taken: list[str] = RunFolder(run).read_status().get("taken", [])
    if (run / STATE).exists() and not is_running:
        from ..integrations.spacy.training import snapshot  # a torch run has no use for it

        taken = snapshot.read(run / STATE, weights=False).control["taken"]
    return taken
