"""What spaCy accepts under `[training]`, worked out without importing spaCy or thinc.

The tables restate their signatures. Whether a value passes, and what it is converted to, is
asked of the installed confection, because its versions differ in that.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import entry_points
from types import GeneratorType
from typing import Any, NamedTuple

import catalogue

from ..._config.reading import entry, is_block, walk
from ...errors import ScheduleError, brief, suggest
from .config import (
    CALLBACK_SECTION,
    COMPONENTS,
    DROPOUT,
    LOGGER,
    OPTIMIZER_KEYS,
    TRAINING_KEYS,
    find_logger,
)
from .config import callbacks as callback_blocks


class Objection(NamedTuple):
    """`kind` is "rejected", "unportable" (other versions reject it) or "unchecked"."""

    section: str
    message: str
    kind: str = "rejected"


class _Type(NamedTuple):
    annotation: Any
    works: Callable[[Any], bool]  # on the value as it arrives
    wanted: str


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def _is_series(value: Any) -> bool:
    listed = isinstance(value, list) and bool(value) and all(map(_is_number, value))
    return listed or isinstance(value, (int, float, GeneratorType))


_SERIES = _Type(
    float | list[float], _is_series, "a number such as 0.001, a list of numbers or a schedule"
)
_SIZE = _Type(
    Sequence[int] | int,  # but a list runs out, and the batcher crashes
    lambda value: isinstance(value, (int, GeneratorType)),
    "a whole number or a schedule. For a list of sizes use schedgen.from_values.v1",
)
_COUNT = _Type(
    int,
    lambda value: isinstance(value, GeneratorType) or (isinstance(value, int) and value > 0),
    "a whole number above 0",
)
_NUMBER = _Type(float, _is_number, "a number such as 0.2")
_FLAG = _Type(bool, lambda value: True, "true or false")
_FUNCTION = _Type(Any, lambda value: value is None, "null, or a registered function")

_SGD = dict.fromkeys(("learn_rate", "L2", "grad_clip"), _SERIES) | dict.fromkeys(
    ("L2_is_weight_decay", "use_averages"), _FLAG
)
_ADAM = _SGD | dict.fromkeys(OPTIMIZER_KEYS, _SERIES)
_BY_SEQUENCE = {"size": _SIZE, "get_length": _FUNCTION}

SIGNATURES: dict[str, dict[str, tuple[dict[str, _Type], tuple[str, ...]]]] = {
    "optimizer": {
        "Adam.v1": (_ADAM, ()),
        "RAdam.v1": (_ADAM, ()),
        "SGD.v1": (_SGD, ("learn_rate",)),
    },
    "batcher": {
        "spacy.batch_by_sequence.v1": (_BY_SEQUENCE, ("size",)),
        "spacy.batch_by_words.v1": (
            _BY_SEQUENCE | {"tolerance": _NUMBER, "discard_oversize": _FLAG},
            (),  # spaCy's default config has them all
        ),
        "spacy.batch_by_padded.v1": (
            _BY_SEQUENCE | {"buffer": _COUNT, "discard_oversize": _FLAG},
            ("size", "buffer", "discard_oversize"),
        ),
    },
}
"""For each of spaCy's functions, its arguments and those that a config must give."""

_SCHEDULES = catalogue.Registry(("thinc", "schedules"), entry_points=True)
UNUSED = {("compounding.v1", "t"): 0.0, ("slanted_triangular.v1", "decay"): 1.0}
"""Arguments that thinc never reads, and their defaults."""


OwnHooks = Mapping[str, Callable[..., Any]]
"""Our own logger and callbacks, by their registry names."""


def objections(config: Mapping[str, Any], hooks: OwnHooks) -> Iterator[Objection]:
    """What spaCy would reject or crash on. `config` comes from `load_filled`."""
    training = config.get("training")
    if not isinstance(training, Mapping):
        return
    yield from _plain_settings(training)
    for key, functions in SIGNATURES.items():
        if key in training:
            yield from _function(f"training.{key}", training[key], f"@{key}s", functions)
    yield from _hooks(config, hooks)


def converts_text() -> bool:
    """confection 0.1 turns text into the number that a function asks for. Later ones do not."""
    return _arrives("0.5", float) == [0.5]


def _arrives(value: Any, annotation: Any) -> list[Any]:
    """What an argument of this type receives, in a list. Empty if confection rejects the value."""
    import confection

    def function(value: Any) -> Any:
        arrived.append(value)

    def schedule() -> Any:
        yield 1

    class Registry(confection.registry):
        probes = {"function": function, "schedule": schedule}  # noqa: RUF012

    arrived: list[Any] = []
    function.__annotations__, schedule.__annotations__ = {"value": annotation}, {}
    given = {"@probes": "schedule"} if is_block(value) else value
    try:
        Registry.resolve({"block": {"@probes": "function", "value": given}})
    except Exception:
        return []
    return arrived


def _plain_settings(training: Mapping[str, Any]) -> Iterator[Objection]:
    for key in (key for key in training if key not in TRAINING_KEYS):
        problem = f"spaCy has no setting {key!r}.{suggest(key, TRAINING_KEYS)}"
        if converts_text():
            yield Objection(f"training.{key}", problem)
        else:
            ignored = f"{problem} This version ignores it, and older ones reject it."
            yield Objection(f"training.{key}", ignored, "unportable")
    dropout = training.get("dropout", 0.1)
    if isinstance(dropout, (Mapping, list)):
        yield Objection(
            "training.dropout",
            f'current spaCy takes only a number here. Put @callbacks = "{DROPOUT}" under '
            f"[{CALLBACK_SECTION}], and this schedule under [{CALLBACK_SECTION}.schedule].",
            "unportable" if is_block(dropout) and converts_text() else "rejected",
        )
    elif type(dropout) is not float:
        yield Objection(
            "training.dropout",
            f"spaCy rejects {brief(dropout)}. Write digits on both sides of a point, with no "
            "comment after them, such as 0.0 or 0.1.",
        )
    parts = training.get("accumulate_gradient", 1)
    if type(parts) is not int or parts == 0:
        yield Objection("training.accumulate_gradient", f"must be 1 or more, not {brief(parts)}.")


def _function(
    section: str, block: Any, marker: str, functions: Mapping[str, Any]
) -> Iterator[Objection]:
    if problem := _marker_problem(block, marker):
        yield Objection(section, problem)
        return
    name = block.get(marker)
    if name not in functions:
        if not _is_registered(block):
            yield _unregistered(section, block, functions)
        return
    types, required = functions[name]
    yield from _misnamed(section, name, block, types, required)
    for key in (key for key in block if key in types):
        yield from _argument(f"{section}.{key}", block[key], types[key])


def _argument(section: str, value: Any, type_: _Type) -> Iterator[Objection]:
    if isinstance(value, Mapping):
        if problem := _marker_problem(value, "@schedules"):
            yield Objection(section, problem)
        elif not is_block(value) and not _is_registered(value):
            yield _unregistered(section, value, ())
        if problem or not is_block(value) or type_ in (_SERIES, _SIZE):
            return
    elif type(value) in (int, float) and type_ is _SERIES:
        return
    arrived = _arrives(value, type_.annotation)
    if not arrived or not type_.works(arrived[0]):
        given = "a schedule" if is_block(value) else brief(value)
        how = f"{given} arrives as text" if isinstance(value, str) else f"spaCy fails on {given}"
        yield Objection(section, f"{how}. Write {type_.wanted}.")
    elif isinstance(value, str):
        problem = f"{brief(value)} arrives as text, which other versions of spaCy do not convert."
        yield Objection(section, f"{problem} Write {type_.wanted}.", "unportable")


def foreign_arguments(section: str, block: Any) -> Iterator[Objection]:
    """What is not a number, such as `.001`, where another package's schedule asks for one."""
    for place, values in walk(block, section) if isinstance(block, Mapping) else ():
        name, inner = values.get("@schedules"), f"[{place}] " * (place != section)
        if not isinstance(name, str) or name.startswith("schedgen.") or name not in _SCHEDULES:
            continue
        for key, p in inspect.signature(_SCHEDULES.get(name)).parameters.items():
            value = values.get(key) if p.annotation in (int, float, "int", "float") else None
            if is_block(value) and not _arrives(value, float):
                yield Objection(section, f"{inner}{name} takes a number as {key}, not a schedule.")
            elif isinstance(value, str) and (name, key) not in UNUSED:
                yield Objection(
                    section,
                    f"{inner}{key}={brief(value)} arrives as text, which {name} cannot use with "
                    "confection 1 or later. Write a number as JSON does, such as 0.001.",
                    "unportable" if converts_text() else "rejected",
                )


def _marker_problem(block: Any, expected: str) -> str | None:
    """What is wrong with the line that names a block's function."""
    markers = [key for key in block if str(key)[:1] == "@"] if isinstance(block, Mapping) else []
    if len(markers) != 1 or not isinstance(block[markers[0]], str):
        return f'must be a block with one line {expected} = "...".'
    if markers[0] not in (expected, "@misc") and not _is_registered(block):
        return f"{markers[0]} has no {brief(block[markers[0]])}. Write {expected} in its place."
    return None


def _is_registered(block: Mapping[str, Any]) -> bool:
    """Whether the function is known. A plugin is not loaded, as it would import spaCy."""
    marker = next(key for key in block if str(key).startswith("@"))
    return any(
        (package, marker[1:], block[marker]) in catalogue.REGISTRY
        or block[marker] in entry_points(group=f"{package}_{marker[1:]}").names
        for package in ("spacy", "thinc")
    )


def _unregistered(section: str, block: Mapping[str, Any], known: Iterable[str]) -> Objection:
    """It may be in the user's own code, so it counts as a mistake only if it looks like one."""
    name = next(value for key, value in block.items() if str(key).startswith("@"))
    near = suggest(name, known)
    return Objection(
        section,
        f"{brief(name)} is not registered here.{near} Your own must be imported first (--code).",
        "rejected" if near or name.startswith("schedgen.") else "unchecked",
    )


def _misnamed(
    section: str, name: str, block: Mapping[str, Any], known: Any, required: Sequence[str]
) -> Iterator[Objection]:
    for key in block:
        if not key.startswith("@") and key not in known:
            offer = suggest(key, known) or f" It takes {', '.join(known)}."
            yield Objection(section, f"{name} has no argument {key!r}.{offer}")
    for key in required:
        if key not in block:
            yield Objection(section, f"{name} needs the argument {key!r}.")


def _hooks(config: Mapping[str, Any], hooks: OwnHooks) -> Iterator[Objection]:
    """The logger, and the chain of callbacks."""
    places = {"training.logger": "@loggers", CALLBACK_SECTION: "@callbacks"}
    places |= {(find_logger(config) or ("training.logger",))[0]: "@loggers"}
    for section, block in callback_blocks(config):
        if block.get("@callbacks") in (DROPOUT, COMPONENTS) or "before_update" in block:
            places[f"{section}.before_update"] = "@callbacks"
    for section, marker in places.items():
        block = entry(config, section)
        if block is None or (section == "training.logger" and "@" not in str(block)):
            continue  # spaCy fills in its own logger
        if problem := _marker_problem(block, marker):
            yield Objection(section, problem)
        elif (name := block.get(marker, "")) in hooks and (name == LOGGER) == (marker[1] == "l"):
            yield from _hook(section, name, block, hooks[name])
        elif (marker == "@callbacks" or name.startswith("schedgen.")) and not _is_registered(block):
            yield _unregistered(section, block, hooks)


def _hook(
    section: str, name: str, block: Mapping[str, Any], hook: Callable[..., Any]
) -> Iterator[Objection]:
    parameters = inspect.signature(hook).parameters
    required = [key for key, p in parameters.items() if p.default is p.empty]
    if found := list(_misnamed(section, name, block, parameters, required)):
        yield from found
    elif name == COMPONENTS and not isinstance(block["components"], Mapping):
        yield Objection(section, "components must have a section for each component.")
    elif name == LOGGER:
        try:  # a nested logger is another package's, and is left unbuilt
            plain = {k: v for k, v in block.items() if k[0] != "@" and not isinstance(v, Mapping)}
            hook(**plain)
        except ScheduleError as error:
            yield Objection(section, str(error.located(section=None)))
