"""`check` agrees with real spaCy on mutated configs: it has an error where spaCy cannot train.

A fixed sample of the mutations is run. Set SCHEDGEN_MUTATIONS=100000 to run them all.
"""

import io
import os
import random
import re
import warnings

import pytest
from pipelines import ENCODER, write_corpus
from support import ROOT, SHARED, needs_shared

from schedgen._config.reading import load
from schedgen._config.sections import walk
from schedgen._config.writing import format_block
from schedgen._rules.problems import RULES
from schedgen.analysis import check
from schedgen.errors import ScheduleError
from schedgen.integrations.spacy import config as config_defaults
from schedgen.integrations.spacy import config as layout

spacy = pytest.importorskip("spacy")

SAMPLE = int(os.environ.get("SCHEDGEN_MUTATIONS", 0))  # beside one of each kind
BLOCKS = ("optimizer", "batcher", "before_update", "dropout")
VALUES = [
    *("0", "-1", "2", "0.0", "0.5", "1e1", ".5", "1_0", "0,5", "5 # note", '"5"', "five", "true"),
    *(
        "False",
        "null",
        "[]",
        "[4, 8]",
        "[0.5, .1]",
        '"50%"',
        '"1 epoch"',
        "{}",
        "${training.max_steps}",
    ),
    '{"@schedules": "constant.v1", "rate": 4.0}',
]
NAMES = ["Adam.v1", "RAdam.v1", "SGD.v1", "spacy.batch_by_sequence.v1", "spacy.batch_by_padded.v1"]
NAMES += ["spacy.batch_by_words.v1", "compounding.v1", "schedgen.linear.v1", "schedgen.dropout.v1"]

# spaCy makes updates with some of these values, but they are senseless, so they stay errors.
OUT_OF_RANGE = {"negative-rate", "out-of-range", "batch-size"}

# The one known disagreement: confection 0.1 turns this into 1.0, and `check` has an error.
KNOWN = "stop = 32 -> stop = true"

WRITTEN = """
[training.optimizer]
@optimizers = "SGD.v1"
learn_rate = [0.1, 0.2]

[training.batcher]
@batchers = "spacy.batch_by_sequence.v1"
size = 2

[training.before_update]
@callbacks = "schedgen.components.v1"

[training.before_update.components]

[training.before_update.components.tagger]
scale = 0.5
frozen_steps = 2
dropout = 0.2

[training.before_update.before_update]
@callbacks = "schedgen.dropout.v1"
schedule = 0.3
"""


def blocks_of(path):
    """The blocks under test as text, to follow the other lines of `[training]`."""
    training = load(path)["training"]
    text = format_block("training", {key: training[key] for key in BLOCKS if training.get(key)})
    text = text.replace("warmup_steps = 250", "warmup_steps = 2")  # so that the decay is reached
    return text.removeprefix("[training]") + "\n"


def mutations(text):
    """Each config that differs in one line, by the line as it has become, and its kind."""
    lines = text.splitlines()
    for i, line in enumerate(lines):
        key, _, value = line.partition(" = ")
        if line.startswith("["):
            changed = [line.replace("]", "s]"), f"{line}\nextra = 1"]
        elif key.startswith("@"):
            changed = ["", f"{key[:-1]} = {value}", f"@misc = {value}", f"{key} = 1"]
            changed += [line.replace(".v1", ".v7"), line.lower(), f"{line} # note"]
            changed += [f'{key} = "{name}"' for name in NAMES]
        else:
            changed = ["", f"{key}s = {value}", *(f"{key} = {v}" for v in VALUES)] if key else []
        for number, new in enumerate(changed):
            text = "\n".join([*lines[:i], new, *lines[i + 1 :], ""])
            yield f"{line} -> {new}", (text, (line[0] if line[0] in "[@" else "", number))


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """A tiny tagger's config, up to the blocks under test."""
    folder = tmp_path_factory.mktemp("agreement")
    write_corpus(folder / "train.spacy", sentences=12)
    model = {"@architectures": "spacy.Tagger.v2", "tok2vec": ENCODER}
    sections = {
        "paths": dict.fromkeys(("train", "dev"), str(folder / "train.spacy")),
        "nlp": {"lang": "xx", "pipeline": ["tagger"]},
        "components": {"tagger": {"factory": "tagger", "model": model}},
        # `max_epochs` ends a run whose batcher gives nothing.
        "training": {"seed": 0, "gpu_allocator": None, "max_steps": 6, "max_epochs": 20},
    }
    return folder / "config.cfg", "\n\n".join(format_block(*item) for item in sections.items())


def spacy_fails(path):
    from spacy.training.initialize import init_nlp
    from spacy.training.loop import train

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nlp = init_nlp(spacy.util.load_config(path))
            train(nlp, stdout=io.StringIO(), stderr=io.StringIO())
    except Exception as error:
        return " ".join(repr(error).split())[-200:]
    return None if "performance" in nlp.meta else "no batches"


def disagreement(path):
    """What is wrong with `check`'s verdict, if anything, and whether spaCy failed."""
    failure = spacy_fails(path)
    try:
        found = check(path, ignore=[rule for rule in RULES if RULES[rule] == "warning"])
    except ScheduleError as error:
        return None if failure else str(error), failure
    errors = [finding for finding in found if finding.severity == "error"]
    errors = [finding for finding in errors if finding.rule != "untrained"]  # which spaCy runs
    if not failure:
        return [f.message for f in errors if f.rule not in OUT_OF_RANGE] or None, failure
    # Without the corpus or the user's code, these two can only be suspected.
    suspected = [f for f in found if f.rule == "small-batches" or "--code" in f.message]
    return None if errors or suspected else f"passes, but spaCy gives {failure}", failure


def agree(pipeline, bases, sample):
    path, head = pipeline
    cases = {}
    for base in bases:
        path.write_text(f"{head}\n{base}")
        assert disagreement(path) == (None, None)
        cases |= dict(mutations(base))
    shuffled = random.Random(0).sample(sorted(cases), len(cases))
    one_of_each = {cases[name][1]: name for name in shuffled}
    chosen = list(dict.fromkeys([*one_of_each.values(), *shuffled[:sample]]))
    wrong, failed = {}, 0
    for name in chosen:
        path.write_text(f"{head}\n{cases[name][0]}")
        verdict, failure = disagreement(path)
        failed += bool(failure)
        if verdict and name != KNOWN:
            wrong[name] = verdict
    print(f"spaCy failed on {failed} of {len(chosen)} mutations")
    assert not wrong, "\n".join(f"{name}: {verdict}" for name, verdict in wrong.items())
    assert 0 < failed < len(chosen)


@pytest.mark.slow
@pytest.mark.any_stack
def test_our_blocks(pipeline):
    agree(pipeline, [blocks_of(ROOT / "configs" / "spacy_tagger.cfg"), WRITTEN], SAMPLE)


@pytest.mark.slow
@needs_shared("spacy-configs")
def test_the_blocks_of_real_configs(pipeline):
    names = ("allenai__scispacy", "aphp__eds-pseudo", "explosion__healthsea")
    agree(pipeline, [blocks_of(SHARED / "spacy-configs" / f"{n}.cfg") for n in names], SAMPLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "blocks",
    [
        "dropout = 0",
        "[training.batcher]\nsize = [4, 8]",
        '[training.optimizer]\n[training.optimizer.learn_rate]\n@schedule = "constant.v1"',
        '[training.optimizer]\n[training.optimizer.learning_rate]\n@schedules = "constant.v1"\n'
        "rate = 0.1",
        '[training.optimizer]\n[training.optimizer.learn_rate]\n@schedules = "warmup_linear.v1"\n'
        "initial_rate = .001\nwarmup_steps = 2\ntotal_steps = 6",
        "[training.batcher]\n[training.batcher.size]\nstart = 20",
        "accumulate_gradient = 0",
        "[training.optimizer]\ngrad_clip = false",
        '[training.dropout]\n@schedules = "constant.v1"\nrate = 0.1',
        "[training.optimizer]\neps = 0",
        "max_step = 5",
    ],
    ids=lambda blocks: re.sub(r"\[.*\]\n", "", blocks),
)
@pytest.mark.any_stack
def test_common_slips(pipeline, blocks):
    path, head = pipeline
    path.write_text(f"{head}\n{blocks}\n")
    assert disagreement(path)[0] is None


def test_the_defaults_that_serve_without_spacy_are_spacys():
    defaults = spacy.util.load_config(spacy.language.DEFAULT_CONFIG_PATH, interpolate=True)
    assert set(config_defaults.TRAINING_KEYS) == set(defaults["training"])
    ours = config_defaults.load_filled({"training": {"batcher": {"size": {}}, **layout.DEFAULTS}})
    for (section, mine), theirs in ((item, dict(walk(defaults))) for item in walk(ours)):
        assert all(theirs[section][k] == v for k, v in mine.items() if not isinstance(v, dict))
