"""Each release's fixtures hold the format versions that it wrote. `test_releases.py` opens them."""

import contextlib
import json
import pickle
import sqlite3
import zipfile

import numpy as np
import pytest
from support import FIXTURES

RELEASES = ["d90f17d", "e938f2e", "36a7fe7", "1a069a9"]


class Stored:
    """Takes the place of schedgen's classes and functions in a pickle, so nothing is upgraded."""

    def __init__(self, *arguments):
        self.state = arguments[-1]  # as for `schedule.restore`

    def __setstate__(self, state):
        self.state = state


class AsStored(pickle.Unpickler):
    def find_class(self, module, name):
        return Stored if module.startswith("schedgen.") else super().find_class(module, name)


def in_json(path):
    return json.loads(path.read_text())


def in_pickle(path):
    with path.open("rb") as file:
        return {"version": 1} | AsStored(file).load().state  # the first had no number


def in_scheduler_pickle(path):
    pytest.importorskip("torch", reason="needs the extra torch")
    return in_pickle(path)


def in_torch_file(path):
    torch = pytest.importorskip("torch", reason="needs the extra torch")
    return torch.load(path, weights_only=True)["scheduler"]


def in_keras_model(path):
    optimizer = in_json(path)["compile_config"]["optimizer"]
    return optimizer["config"]["learning_rate"]["config"]


def in_archive(path):
    with np.load(path) as arrays:
        return json.loads(arrays["json"].tobytes())


def in_history(path):
    return json.loads(path.read_text().splitlines()[0])


def in_study(path):
    query = "select value_json from study_user_attributes where key = 'identity'"
    with contextlib.closing(sqlite3.connect(path)) as database:
        return json.loads(database.execute(query).fetchone()[0])


# For each format: its reader, its file, and the version that each of RELEASES wrote, if any.
# 36a7fe7 wrote the older version of a state wherever that could hold it.
FORMATS = {
    "schedule_state": (in_json, "schedules/plateau.json", [1, 1, 1, 3]),
    "steered_schedule_state": (in_json, "schedules/finish.json", [None, None, 2, 3]),
    "schedule_pickle": (in_pickle, "schedules/plateau.pickle", [1, 1, 1, 3]),
    "optimizer_state": (in_json, "optimizers/plain.json", [1, 1, 1, 1]),
    "binding_state": (in_json, "bindings/plain.json", [None, 1, 1, 1]),
    "binding_pickle": (in_pickle, "bindings/plain.pickle", [None, 1, 1, 2]),
    "scheduler_state": (in_torch_file, "schedulers/plateau.pt", [1, 2, 2, 4]),
    "steered_scheduler_state": (in_torch_file, "schedulers/finish.pt", [None, None, 3, 4]),
    "scheduler_pickle": (in_scheduler_pickle, "schedulers/plateau.pickle", [1, 2, 3, 4]),
    "keras_config": (in_keras_model, "keras_models/cosine.keras:config.json", [None, 1, 1, 1]),
    "spacy_checkpoint": (in_json, "checkpoints/stopped.zip:*/*/schedgen.json", [1, 1, 1, None]),
    "run_state": (in_archive, "runs/stopped.zip:run/schedgen-state.npz", [None, 1, 2, 3]),
    "history": (in_history, "runs/stopped.zip:run/history.jsonl", [None, None, 1, 2]),
    "status": (in_json, "runs/stopped.zip:run/.schedgen/status.json", [None, None, None, 1]),
    "request": (in_json, "runs/requests.zip:run/.schedgen/requests/*", [None, None, 1, 1]),
    "study": (in_study, "studies/counted.zip:tuned.cfg.db", [1, 1, 3, 4]),
    "study_with_a_budget": (in_study, "studies/timed.zip:tuned.cfg.db", [None, 2, 3, 4]),
}


@pytest.mark.parametrize(
    ("release", "read", "place", "version"),
    [
        pytest.param(release, read, place, version, id=f"{release}-{name}")
        for name, (read, place, versions) in FORMATS.items()
        for release, version in zip(RELEASES, versions, strict=True)
        if version
    ],
)
def test_a_fixture_has_the_version_of_its_release(tmp_path, release, read, place, version):
    name, _, inside = place.partition(":")
    path = FIXTURES / release / name
    cases = in_json(FIXTURES / release / "expected.json")
    assert path.stem in cases[path.parent.name], "`test_releases.py` opens only those listed"
    if inside:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(tmp_path)
    paths = tmp_path.glob(inside) if inside else [path]
    assert {read(each)["version"] for each in paths} == {version}


def test_fixtures_are_named_for_the_release_that_wrote_them():
    folders = {path.name for path in FIXTURES.iterdir() if path.is_dir()}
    assert folders - {"__pycache__"} == set(RELEASES)
