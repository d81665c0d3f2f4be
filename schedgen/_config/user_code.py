"""Importing the file of `--code`."""

from __future__ import annotations

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from ..errors import ScheduleError, describe_error
from .files import PathLike

_imported: set[tuple[Path, bytes]] = set()


def import_code(path: PathLike | None) -> None:
    """Run a Python file for the functions that it registers, once in a process.

    As under `python -m spacy`, it can import from the working folder.
    """
    if path is None:
        return
    spec = spec_from_file_location("python_code", path)  # the name that spaCy gives it
    if spec is None or spec.loader is None or not Path(path).is_file():
        raise ScheduleError(f"--code {path}: is not a Python file.")
    try:
        if (identity := (Path(path).resolve(), Path(path).read_bytes())) in _imported:
            return
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        module = module_from_spec(spec)
        sys.modules[spec.name] = module
        spec.loader.exec_module(module)
    except Exception as error:
        raise ScheduleError(f"--code {path}: failed with {describe_error(error)}") from error
    _imported.add(identity)
