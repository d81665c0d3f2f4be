"""From a name that the user gives to the folder of a model or a checkpoint."""

from __future__ import annotations

from pathlib import Path

from ...._config.files import PathLike
from ...._run.seed_folders import STATE, seed_runs
from ....errors import ScheduleError
from .saving import BEST, LAST


def find_checkpoint(path: Path) -> Path:
    """The folder with a state or, failing that, the model."""
    path = path.absolute()
    if path.name == LAST and path.with_name(STATE).exists():
        return path.parent
    for folder in (path, path / LAST):
        if (folder / STATE).is_file() or (folder / "meta.json").is_file():
            return folder
    if (path / ".schedgen").is_dir():
        raise ScheduleError(
            "has no spaCy model. To branch a torch run, load its checkpoint in your own script, "
            "and call the scheduler's finish().",
            file=path,
        )
    raise ScheduleError("is not a run. Name an output folder, or a model in one.", file=path)


def find_pipeline(name: PathLike) -> Path:
    """The folder of a model, of a run's best model, or of an installed pipeline."""
    path = Path(name).absolute()
    packaged = []
    if not path.exists():
        from spacy.util import get_package_path, is_package

        if is_package(str(name)):
            packaged = list(get_package_path(str(name)).iterdir())
    for folder in (path, path / BEST, path / LAST, *packaged):
        if (folder / "config.cfg").is_file() and (folder / "meta.json").is_file():
            return folder
    if runs := seed_runs(name):
        raise ScheduleError(f"holds several runs. Name one, such as {runs[0]}.", file=name)
    raise ScheduleError("is not a run, a model's folder or an installed pipeline.", file=name)
