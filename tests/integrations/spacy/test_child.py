"""Runs in processes of their own."""

import functools
import inspect
import os
import subprocess
import sys

import pytest
from support import ROOT

from schedgen._run.folder import RunFolder
from schedgen.integrations.spacy.training import processes
from schedgen.integrations.spacy.training.child import Child


@pytest.mark.slow
def test_nothing_waits_on_a_childs_standard_input():
    child = Child(functools.partial(os.read, 0, 1))
    try:
        assert any(child.has_ended(wait=1) for _ in range(60))
        assert child.result() == b""
    finally:
        child.close()


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs a named pipe in the file system")
def test_a_child_ends_with_its_parent(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    work = f"import time; held = open({str(pipe)!r}, 'w'); time.sleep(60); held.write('alive')"
    script = (
        f"import functools, time; from {Child.__module__} import Child; "
        f"Child(functools.partial(exec, {work + '; held.flush()'!r}, {{}})).has_ended(60); "
        f"open({str(pipe)!r}, 'w').write('it never began')"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as parent, pipe.open() as held:
        parent.kill()
        assert held.read() == ""


def test_a_status_that_cannot_be_read_does_not_end_the_seeds(tmp_path):
    RunFolder(tmp_path).create()
    (tmp_path / ".schedgen" / "status.json").write_text("{")
    with processes._display(1) as show:
        show(0, [tmp_path])
    assert processes._progress(tmp_path) == tmp_path.name


def test_a_child_runs_the_parents_copy_of_the_package(tmp_path, monkeypatch):
    (tmp_path / "schedgen").mkdir()
    (tmp_path / "schedgen" / "__init__.py").write_text("raise ImportError('another copy')")
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    child = Child(functools.partial(inspect.getfile, Child))
    assert child.has_ended(60)
    assert child.result() == inspect.getfile(Child)
