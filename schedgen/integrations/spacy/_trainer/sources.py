"""Starting a run from a trained pipeline's components."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...._config.files import PathLike, read_json
from ...._config.sections import RATE_SECTION, entry
from ...._core.calls import fitted
from ...._core.lengths import RunLength
from ....configs import build
from ....errors import ScheduleError, brief
from .._config.defaults import load_filled
from .folder import BEST, LAST
from .identity import differences

WARMUP_STEPS = 100
"""Adam's moments start afresh, and its first steps at the full rate would shake every weight."""


def find_pipeline(name: PathLike) -> Path:
    """The folder of a model, of a run's best model, or of an installed pipeline."""
    from spacy.util import get_package_path, is_package

    path = Path(name).absolute()
    packaged = get_package_path(str(name)).iterdir() if is_package(str(name)) else ()
    for folder in (path, path / BEST, path / LAST, *packaged):
        if (folder / "config.cfg").is_file() and (folder / "meta.json").is_file():
            return folder
    raise ScheduleError("is not a run, a model's folder or an installed pipeline.", file=name)


def sourcing(config: Mapping[str, Any], model: Path) -> dict[str, Any]:
    """The values, by dotted name, that make a config take all it can from `model`."""
    names = [
        n for n in config["nlp"]["pipeline"] if n in load_filled(model / "config.cfg")["components"]
    ]
    if not names:
        raise ScheduleError(f"has none of the components {config['nlp']['pipeline']}.", file=model)
    own = entry(config, "initialize.components", {})
    base = {
        "@callbacks": "spacy.copy_from_base_model.v1",
        "tokenizer": str(model),
        "vocab": str(model),
    }
    has_vectors = entry(read_json(model / "meta.json"), "vectors.vectors")
    return {
        "components": {
            **config.get("components", {}),
            **{n: {"source": str(model)} for n in names},
        },
        "initialize.components": {name: own[name] for name in own if name not in names},
        "initialize.before_init": base,
        "initialize.after_init": None,
        "initialize.init_tok2vec": None,
        "initialize.lookups": None,
        "initialize.vectors": str(model) if has_vectors else None,
    }


def compare_components(config: Any, model: Path) -> None:
    """Refuse a config that gives a component another architecture than the trained one has."""
    trained, wanted = load_filled(model / "config.cfg")["components"], load_filled(config)
    for name, block in wanted.get("components", {}).items():
        changed = (
            differences(trained[name], block) if name in trained and "source" not in block else {}
        )
        for key, (old, new) in changed.items():
            problem = f"{key} is {brief(new)} here, but {brief(old)} in {model}"
            if new is not None and key.split(".")[0] in ("model", "factory"):
                raise ScheduleError(
                    f"{problem}, so its weights do not fit. Change it back, or leave out --from.",
                    section=f"components.{name}",
                )
            if new is not None:
                warnings.warn(f"[components.{name}] {problem}, whose value is kept.", stacklevel=2)


def warming_up(config: Any, added: Mapping[str, Any]) -> dict[str, Any]:
    """A rate with a warmup, unless the config or `added` has one."""
    written = added.get(RATE_SECTION, entry(config, RATE_SECTION))
    rate = added.get(RATE_SECTION, entry(load_filled(config), RATE_SECTION))
    if rate is None:
        return {}
    first = fitted(build(rate, RATE_SECTION), RunLength(10**4, 10**3)).values(WARMUP_STEPS)
    if first[0] < first.max() / 2:
        return {}
    block = {"@schedules": "schedgen.warmup.v1", "steps": WARMUP_STEPS, "overlap": True}
    return {RATE_SECTION: block | {"schedule": rate if written is None else written}}
