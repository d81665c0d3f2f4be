"""Paths and small helpers that several test modules share."""

import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
FIXTURES = ROOT / "tests" / "fixtures"
PROGRAMS = ROOT / "tests" / "helpers" / "programs"
CONFIGS = sorted((ROOT / "configs").glob("*.cfg"))


def needs_shared(name):
    reason = f"needs ../shared/{name}, outside data that is not part of the project"
    return pytest.mark.skipif(not (SHARED / name).exists(), reason=reason)


def recorded(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def take(iterator, n):
    return list(islice(iterator, n))


def python(*args, check=True, **options):
    """Run this interpreter, and return the finished process."""
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def resolve(block):
    """A block, as thinc resolves it."""
    from thinc.api import registry

    return registry.resolve({"block": block})["block"]
