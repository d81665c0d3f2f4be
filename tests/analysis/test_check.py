"""Each rule, with a config that breaks it and a near one that does not."""

import copy
import importlib.metadata
import itertools
import re
import sys
import time
import tracemalloc

import catalogue
import pytest
from support import CONFIGS, ROOT, SHARED, needs_shared

import schedgen as sg
from schedgen._config.sections import put
from schedgen._rules.problems import RULES
from schedgen.analysis import check

RATE, SIZE = "training.optimizer.learn_rate", "training.batcher.size"
FED = {"training.logger": {"@loggers": "schedgen.Logger.v1"}}
PLATEAU = "plateau(1e-3, mode='max', patience={})"
CALLBACK = "training.before_update"
THINC = dict(initial_rate=1e-3, warmup_steps=100, total_steps=1000)
THINC["@schedules"] = "warmup_linear.v1"
BY_EPOCHS = {"max_steps": 0, "max_epochs": 10}
TRANSFORMER = {
    "nlp.pipeline": ["transformer", "tagger"],
    "components.transformer.factory": "transformer",
    "components.tagger.factory": "tagger",
}
# The rule for what only the older stack, or only the newer one, trains with.
OLD = importlib.metadata.version("confection").startswith("0.")
OLDER_ONLY, NEWER_ONLY = ("unportable", "build") if OLD else ("build", "unportable")


@sg.register("tests.failing.v1")
def failing(after: int):
    yield from itertools.repeat(1e-3, after)
    raise OSError("no more")


@sg.register("tests.whole_run.v1")
def whole_run():
    return sg.cosine(1e-3, 0, "100%")


def config(rate="warmup_linear(1e-3, 100, 1000)", changes=(), **training):
    """A run of 1000 steps. A string with brackets in it is an expression."""
    built = {"training": {"max_steps": 1000, "patience": 0, **training}}
    put(built, "training.optimizer.@optimizers", "Adam.v1")
    for name, value in {RATE: rate, **dict(changes)}.items():
        expression = isinstance(value, str) and "(" in value
        put(built, name, sg.parse(value).to_config() if expression else copy.deepcopy(value))
    return built


def dropout(schedule, section=CALLBACK):
    return {f"{section}.@callbacks": "schedgen.dropout.v1", f"{section}.schedule": schedule}


def own(component, **settings):
    values = {f"{CALLBACK}.components.{component}.{key}": v for key, v in settings.items()}
    return {f"{CALLBACK}.@callbacks": "schedgen.components.v1", **values}


STALL = "cooldown_on_plateau(1e-3, mode='max', patience=3)"
SLANTED = {"@schedules": "slanted_triangular.v1", "max_rate": 1e-3, "num_steps": 1001}
CASES = [
    (config(1e-3, max_steps=150, eval_frequency=200), "untrained", "Set eval_frequency = 150"),
    (config(1e-3, patience=3, eval_frequency=200), "untrained", "Set patience = 600"),
    (config(1e-3, patience=-1), "untrained", "set it to 0"),
    (config(SLANTED | {"decay": 0.5}), "no-effect", "never reads decay = 0.5"),
    (
        config(5e-5, TRANSFORMER | {"training.optimizer.use_averages": True}),
        "no-effect",
        "leaves 'transformer' out",
    ),
    (config({"@schedules": "schedgen.cosin.v1"}), "build", "Did you mean 'schedgen.cosine.v1'"),
    (config({"@schedules": "schedgen.constant.v1", "value": "0,1"}), "build", "has a comma"),
    (config({"@schedules": "decaying.v1", "base_rate": 1.0}), "build", "decay"),
    (config(".001"), OLDER_ONLY, "arrives as text"),
    (config(max_steps="1000 # all"), "build", "max_steps='1000 # all'"),
    (
        config(changes={"training.dropout": "linear(0.2, 0.1, 9)"}),
        OLDER_ONLY,
        "schedgen.dropout.v1",
    ),
    (config(changes=FED | {"training.logger.metrics": "x"}), "build", "Did you mean 'metric'"),
    (
        config(changes={"training.logger": {"@loggers": "schedgen.Logger.v1", "metric": 3}}),
        "build",
        "metric=3",
    ),
    (
        config(changes={"training.before_update.@callbacks": "schedgen.dropout.v1"}),
        "build",
        "schedule",
    ),
    (config("tests.failing.v1(700)"), "failure", "step 700 fails with OSError: no more"),
    (config("slanted_triangular.v1(1e-3, 800)"), "negative-rate", "at step 823"),
    (config(-0.1), "negative-rate", "-0.1"),
    (config([1e-3, -1e-3]), "negative-rate", "at step 1"),
    (
        config(changes={"training.optimizer.beta2": "linear(0.9, 1.1, 1000)"}),
        "out-of-range",
        "step 500",
    ),
    (config(changes={"training.optimizer.beta1": "warmup(0.9, 10)"}), "out-of-range", "Adam"),
    (config(changes=dropout("linear(0.5, -0.5, 100)")), "out-of-range", "step 51"),
    (config(changes=dropout(1.0)), "out-of-range", "[0, 1)"),
    (config(changes={SIZE: "linear(100, 0, 100)"}), "batch-size", "draw 100"),
    (
        config(changes={"pretraining.optimizer.learn_rate": PLATEAU.format(2)}),
        "plateau-unfed unknown-length",
        "no score",
    ),
    (
        config(f"constant_then.v1(1e-3, 5, {PLATEAU.format(2)})", FED),
        "plateau-hidden",
        "constant_then.v1",
    ),
    (config("warmup_linear.v1(1e-3, 10, 500)"), "zero-rate", "from step 500, for 501 of 1,001"),
    (config("one_cycle(1e-3, 500)"), "zero-rate", "all but zero"),
    (config("exponential(1e-3, 0.5)"), "zero-rate", "all but zero"),
    (config(max_steps=0), "zero-rate unknown-length", "nothing ends this run"),
    (config(0.0), "zero-rate", "nothing is learnt"),
    (config("cosine(1e-3, 0, 2000)"), "unfinished-decay", "50% of its peak"),
    (config("warmup_linear.v1(1e-3, 10, 1000000)"), "unfinished-decay", "step 1,000,000"),
    (config("slanted_triangular.v1(1e-3, 3000)"), "unfinished-decay", "stops at step 1,000"),
    (config("warmup_linear.v1(1e-3, 600, 1000)"), "long-warmup", "600 of the run's 1,001"),
    (config("step_decay(1e-3, [300, 600, 1001])"), "unreached-phase", "step 1,001"),
    (config("constant_then.v1(1e-3, 2000, decaying.v1(1e-3, 0.1))"), "unreached-phase", "2,001"),
    (config(PLATEAU.format(8), FED, patience=1600), "plateau-late", "1,600 steps"),
    (config("plateau(1e-3, mode='min', patience=1)", FED), "plateau-mode", "max"),
    (config("exponential(1e-3, 1.001)"), "unbounded", "keeps rising"),
    (config("cyclic(1e-4, 1e-3, 50, decay=1.1)"), "unbounded", "keeps rising"),
    (config("exponential(1e-3, 10)"), "failure unbounded", "not finite"),
    (config(max_steps=0, max_epochs=3), "unknown-length", "--steps-per-epoch"),
    (config(patience=400), "stopped-decay", "patience = 400"),
    (config("warmup_linear.v1(1e-3, 9, 1000)", patience=400), "early-stopping", "two evaluations"),
    (
        config("chain(1e-3, cosine(5e-4, 0, 600), milestones=[400])"),
        "jump",
        "0.001 to 0.0005 at step 400",
    ),
    (config("constant_then.v1(1e-4, 400, constant.v1(1e-3))"), "jump", "at step 400"),
    (config(changes={SIZE: "compounding.v1(1, 50, 1.001)"}), "small-batches", "counts words"),
    (config(changes={"training.max-steps": 5}), NEWER_ONLY, "Did you mean 'max_steps'"),
    (config(changes={"training.optimizer.@optimizers": "lab.Lion.v2"}), "coverage", "--code"),
    (config(dropout=0), "build", "0.0"),
    (config(changes={SIZE: [4, 8]}), "build", "from_values"),
    (config({"@schedule": "decaying.v1"}), "build", "Did you mean '@schedules'"),
    (config(changes={"training.optimizer.learning_rate": 0.1}), "build", "mean 'learn_rate'"),
    (config({**THINC, "initial_rate": ".001"}), OLDER_ONLY, "arrives as text"),
    (config("cosine(1e-3, 1e-5, 10)", **BY_EPOCHS), "short-decay unknown-length", "10 epochs"),
    (config("cosine(1e-3, 0, 10)", **BY_EPOCHS), "zero-rate unknown-length", "from step 10,"),
    (
        config({**THINC, "total_steps": 10}, **BY_EPOCHS),
        "jump zero-rate unknown-length",
        "step 100,",
    ),
    (
        config({**THINC, "total_steps": 0}, **BY_EPOCHS),
        "jump zero-rate unknown-length",
        "step 100,",
    ),
    (config(THINC, max_steps=0, patience=1600), "zero-rate unknown-length", "patience = 1600"),
    (config("wsd(1e-3, 10, 100, 1000)", patience=800), "early-stopping", "890 steps at the peak"),
    (config(1e-3, TRANSFORMER), "transformer-rate", "0.001 with no warmup"),
    (config("warmup_linear(5e-3, 100, 1000)", TRANSFORMER), "transformer-rate", "0.005"),
    (config(changes=TRANSFORMER | own("trf", scale=0.1)), "component", "'trf' is not in the"),
    (config(changes=TRANSFORMER | own("tagger", layer_decay=0.8)), "component", "is not one"),
    (config(changes=own("tagger", scale=2), frozen_components=["tagger"]), "component", "frozen"),
    (config(changes=own("tagger", scael=2)), "build", "Did you mean 'scale'"),
    (config(changes=own("tagger", scale=-1)), "negative-rate", "at step 1"),
    (config(changes=own("tagger", dropout=[0.5, 1])), "out-of-range", "at step 1"),
    (config(changes=own("tagger", frozen_steps=2000)), "unreached-phase", "step 2,000"),
    (config("cosine(1e-3, 0, 500)", own("tagger", scale=2)), "zero-rate", "from step 500"),
    (
        config(1e-3, own("tagger", frozen_steps=200, scale="linear(1, 0, 300)")),
        "zero-rate",
        "step 500,",
    ),
    (config(1e-5, TRANSFORMER | own("transformer", scale=100)), "transformer-rate", "0.001"),
    (
        config(changes=own("tagger", L2=0.1) | dropout([0.5, 1], f"{CALLBACK}.before_update")),
        "out-of-range",
        "at step 1",
    ),
    (config("cosine(1e-3, 0, 10**10)", max_steps=10**11), "coverage zero-rate", "(90%)"),
    (
        config("warmup_linear.v1(1e-3, 9, 20000)", max_steps=10**11),
        "coverage zero-rate",
        "covers the first",
    ),
]


@pytest.mark.parametrize(
    ("config", "rules", "words"), CASES, ids=[f"{c[1]}: {c[2]}" for c in CASES]
)
def test_a_fault_is_found_with_its_numbers(config, rules, words):
    findings = check(config)
    assert [finding.rule for finding in findings] == rules.split()
    assert any(words in finding.message for finding in findings), findings
    assert not check(config, ignore=rules.split())


def test_every_rule_is_tried_here_and_documented():
    assert {rule for case in CASES for rule in case[1].split()} == set(RULES) - {
        "unreadable",
        "encoding",
    }
    page = (ROOT / "docs" / "rules.md").read_text()
    assert all(f"| `{rule}` | {severity} |" in page for rule, severity in RULES.items())


@pytest.mark.parametrize(
    "config",
    [
        config(),
        config("warmup_linear(1e-3, 2, 10)", max_steps=10),
        config("polynomial(1e-3, 0, 1000, 4)"),
        config("cosine(1e-3, 0, 1050)"),
        config("inverse_sqrt(1e-3, 100)"),
        config("exponential(1e-3, 0.999)"),
        config("decaying.v1(1e-3, 0.01)"),
        config("cyclic_triangular.v1(1e-4, 1e-3, 100)"),
        config("cosine_restarts(1e-3, 300, growth=2)"),
        config("step_decay(1e-3, [300, 1000])"),
        config("wsd(1e-3, 10, 20, 1000, shape='sqrt')"),
        config("exponential(1e-4, 1.01, end=1e-3)"),
        config(patience=600),
        config({"@schedules": "tests.whole_run.v1"}),
        config(changes=own("tagger", frozen_steps="60%")),
        config(1e-3, own("tagger", frozen_steps=600, learn_rate="warmup_linear(1e-3, 40, 400)")),
        config(1e-2, TRANSFORMER | own("transformer", scale=0.02, layer_decay=0.8)),
        config(1e-3, TRANSFORMER, frozen_components=["transformer"]),
        config("warmup_linear(1e-3, 100, 1000)", TRANSFORMER),
        config(PLATEAU.format(7), FED, patience=1600),
        config(
            PLATEAU.format(1),
            {"training.logger": {"@loggers": "other.Chain.v1", "first": FED["training.logger"]}},
        ),
        config(
            changes=dropout([0.2, 0.1]) | {"components.x.model": {"@architectures": "absent.v1"}}
        ),
    ],
)
def test_a_sound_schedule_has_no_findings(config):
    assert [each for each in check(config) if "other.Chain.v1" not in each.message] == []


def test_it_counts_as_spacy_does():
    rate = sg.warmup_linear(1e-3, 10, 20000).to_config()
    unfilled = {"training": {"patience": 0, "optimizer": {"learn_rate": rate}}}
    assert check(unfilled) == []
    assert [f.rule for f in check(unfilled, overrides={"training.max_steps": 5000})] == [
        "unfinished-decay"
    ]
    by_epochs = config(max_steps=0, max_epochs=10)
    assert [[f.rule for f in check(by_epochs, steps_per_epoch=n)] for n in (50, 100, 200)] == [
        ["unfinished-decay"],
        [],
        ["zero-rate"],
    ]


def test_a_config_for_a_loop_of_ones_own_is_not_held_to_spacys_rules():
    own = {"optimizer": {"learn_rate": sg.parse(PLATEAU.format(1)).to_config()}}
    assert [finding.rule for finding in check(own)] == ["unknown-length"]


@pytest.mark.parametrize(
    "others",
    [
        {"training": {"patience": 3}},
        {"training": {"patience": 3, "max_epochs": 10}},
        {"training": {"n_iter": 10, "dropout": 0, "logger": {"every": 5}}},
    ],
)
def test_spacys_defaults_are_not_applied_to_such_a_config(others):
    own = {"optimizer": {"learn_rate": sg.cosine(1e-3, 0, 1000).to_config()}, **others}
    (finding,) = check(own)
    assert finding.rule == "unknown-length" and "--count" not in finding.message
    assert check(own, steps=1000) == []


def test_a_base_config_may_refer_to_a_default(tmp_path):
    (tmp_path / "base.cfg").write_text(
        '[nlp]\nlang = "en"\n[training]\nseed = ${system.seed}\n[training.optimizer]\n'
        f'[{RATE}]\n@schedules = "schedgen.cosine.v1"\nstart = 1\nend = 0\n'
        "steps = ${training.max_steps}"
    )
    assert check(tmp_path / "base.cfg", trainer="schedgen") == []
    (finding,) = check(tmp_path / "base.cfg", steps=100, trainer="schedgen")
    assert "goes on to step 20,000" in finding.message


def test_a_plateau_and_a_stall_need_no_logger():
    assert check(config(PLATEAU.format(2))) == check(config(STALL, patience=400)) == []


def test_a_plateau_inside_a_registered_generator_in_python():
    hidden = sg.get("constant_then.v1")(1e-3, 5, sg.plateau(1e-3, mode="max", patience=2))
    assert [finding.rule for finding in check(hidden, steps=100)] == ["plateau-hidden"]


def test_the_words_are_true():
    (zero,) = check(sg.warmup_linear(1e-3, 10, 100), steps=1000)
    assert "900 of 1,000" in zero.message and "at step 999" in zero.message
    for finding in [zero, *check(sg.cosine(1, 0, 9)), *check(sg.cosine(1, 0, 99), steps=9)]:
        assert not re.search(r"max_steps|training|100%|patience", finding.message)
    *_, note = check(config("slanted_triangular.v1(1e-3, 800)", **BY_EPOCHS))
    assert "reaches 0 at step 823" in note.message


def test_an_epoch_of_unknown_length_is_said_and_never_guessed():
    rate = {"@schedules": "schedgen.warmup_cosine.v1", "peak": 0.005, "total_steps": "100%"}
    for warmup in ("1 epoch", "6 epochs", 6000, 10**7):
        (note,) = check(config({**rate, "warmup_steps": warmup}, **BY_EPOCHS))
        assert note.rule == "unknown-length" and "assumed" not in note.message
    slow = config({**rate, "warmup_steps": "6 epochs"}, **BY_EPOCHS)
    (finding,) = check(slow, steps_per_epoch=50)
    assert "300 of the run's 500 steps" in finding.message
    negative = check(config({**rate, "warmup_steps": "1 epoch", "peak": -0.005}, **BY_EPOCHS))
    assert negative[0].message.startswith("the value reaches -0.005")
    (error,) = check(config({**rate, "warmup_steps": 5}, max_steps=0, patience=1600))
    assert error.rule == "build" and "Only patience ends it" in error.message


def test_without_spacy_the_schedules_are_checked_and_the_rest_is_said(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    found = check(config("linear(0.001, -0.001, 1000)", dropout=0))
    assert {"coverage", "negative-rate"} <= {each.rule for each in found}
    assert "spaCy is not installed" in found[0].message


def test_an_expression_is_checked_as_show_takes_it():
    found = check("wsd(1e-3, 100, '20%', 1000)", steps=500)
    assert [each.rule for each in found] == ["unreached-phase", "unfinished-decay"]


def test_a_block_that_is_referred_to_is_judged_once_where_it_is_used():
    shared = config("linear(1e-3, -1e-3, 1000)")
    shared["schedules"] = {"lr": shared["training"]["optimizer"]["learn_rate"]}
    assert [finding.section for finding in check(shared)] == [RATE]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_our_configs_are_clean(path):
    assert check(path) == []


@needs_shared("spacy-configs")
@pytest.mark.parametrize(
    ("name", "warnings"),
    [
        ("explosion__projects", {"zero-rate": "180,001 of 200,001 steps (90%)"}),
        (
            "explosion__spacy-curated-transformers",
            {"unfinished-decay": "1.013e-05 (20% of its peak)"},
        ),
        ("aphp__eds-pseudo", {}),
        ("allenai__scispacy", {}),
        ("explosion__healthsea", {}),
        ("diyclassics__la_core_web_trf", {}),
    ],
)
def test_real_configs(name, warnings):
    found = {
        f.rule: f.message
        for f in check(SHARED / "spacy-configs" / f"{name}.cfg")
        if f.severity != "note"
    }
    assert set(found) == set(warnings)
    assert all(words in found[rule] for rule, words in warnings.items())


@needs_shared("spacy-configs")
def test_early_stopping_is_noted_only_where_it_is_likely():
    paths = set((SHARED / "spacy-configs").glob("*.cfg"))
    paths -= {SHARED / "spacy-configs" / "explosion__spacy-transformers.cfg"}  # it does not parse
    others = set(RULES) - {"early-stopping"}
    assert [path.stem for path in paths if check(path, ignore=others)] == ["explosion__projects"]


@pytest.mark.parametrize("limits", [BY_EPOCHS, {"max_steps": 90}])
@pytest.mark.parametrize(
    "rate",
    [
        "step_decay(1e-3, [20, '1 epoch', 40])",
        "piecewise([0, '1 epoch', 13, '2 epochs', 16], [1, 1, 1, 1, 1])",
        "wsd(1e-3, '2 epochs', '3 epochs', '100%')",
    ],
)
def test_an_epoch_that_is_not_known_refuses_no_sound_config(rate, limits):
    assert not [f for f in check(config(rate, **limits)) if f.severity == "error"]


@sg.register("tests.slow.v1")
def slow(quick: int):
    yield from itertools.repeat(1e-3, quick)
    while True:
        time.sleep(0.01)
        yield 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quick", "words"), [(0, "covers the first"), (1001, "could not look past")]
)
def test_it_says_what_it_did_not_read_of_a_slow_generator(quick, words):
    (note,) = check(config(f"tests.slow.v1({quick})"))
    assert note.rule == "coverage" and words in note.message and "too slow" in note.message


def test_a_long_run_is_sampled_in_little_memory():
    steps = 2 * 10**7 - 1
    rate = f"cosine(1e-3, 0, {steps}) - piecewise([12345677, 12345678, 12345679], [0, 1, 0])"
    tracemalloc.start()
    found = check(config(rate, max_steps=steps))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    messages = {finding.rule: finding.message for finding in found}
    assert peak < 6e7 and "at step 12,345,678" in messages["negative-rate"]
    assert "of 20,000,000 steps" in messages["coverage"]


def test_a_cooldown_on_a_plateau_needs_no_length_and_our_trainer_lets_it_end():
    assert not check(config(STALL, FED, max_steps=0))
    assert not check(config(STALL, max_steps=0, patience=600), trainer="schedgen")


def test_noise_greedy_and_a_power_are_judged_like_the_rest():
    rate = "noise(greedy(linear(1e-6, 0, {}) ** 0.5, mode='max', patience=1), 0.1)"
    assert not check(config(rate.format(1000), FED))
    assert [finding.rule for finding in check(config(rate.format(300), FED))] == ["zero-rate"]


def test_distillation_is_judged_by_its_own_limits():
    for steps, found in [(2000, []), (500, ["zero-rate"])]:
        rate = {"distillation.optimizer.learn_rate": f"linear(1e-3, 0, {steps})"}
        changes = {"distillation.max_steps": 2000, "nlp.pipeline": [], **rate}
        assert [finding.rule for finding in check(config(1e-3, changes, max_steps=20000))] == found


LISTENER = {"@architectures": "spacy-transformers.TransformerListener.v1", "grad_factor": 0}
CURATED = {"initialize.components.transformer.encoder_loader": {"@model_loaders": "x"}}


@pytest.mark.parametrize(
    ("changes", "is_at_risk"),
    [
        ({"components.tagger.model.tok2vec": LISTENER}, False),
        ({"components.tagger.model.tok2vec": LISTENER | {"grad_factor": 1}}, True),
        (
            CURATED
            | {"components.transformer": {"factory": "curated_transformer", "frozen": True}},
            False,
        ),
        (CURATED | {"components.transformer": {"factory": "curated_transformer"}}, True),
    ],
)
def test_an_encoder_that_is_not_trained_is_at_no_risk(changes, is_at_risk):
    found = check(config(1e-3, TRANSFORMER | changes))
    assert [finding.rule for finding in found] == ["transformer-rate"] * is_at_risk


STAIRS = "step_decay(1e-3, [200, 400])"


@pytest.mark.parametrize("steps", [None, 1000])
@pytest.mark.parametrize(
    ("rate", "words"),
    [
        ("cycle(step_decay(1, [2, 4]))", "milestone at its step 4, as its cycle begins again"),
        ("chain(step_decay(1, [2, 4]), 0.1)", "milestone at its step 4, as the phase after it"),
        (f"cycle({STAIRS}, 300, growth=2)", "step 400, as its cycle begins again after 300 steps"),
        (f"chain(1e-3, {STAIRS}, 1e-4, milestones=[100, 450])", "step 400, as the phase after"),
        (f"cooldown({STAIRS}, 700, 1000)", "step 400, as the phase after it begins after 300"),
        (f"warmup(2 * clip(cycle({STAIRS}), high=1), 10)", "milestone at its step 400"),
        (f"cycle(stretch({STAIRS}, 2), 500)", "milestone at its step 800"),
        (f"cycle(skip({STAIRS}, 100), 300)", "milestone at its step 300"),
        ("cycle(warmup(cosine(1e-3, 0, 50), 100), 100)", "phase at its step 100"),
        ("chain(warmup(decaying.v1(1e-3, 1), 100), 1e-3, milestones=[100])", "phase at its step"),
        ("cycle(piecewise([0, 50], [2e-3, 1e-3], shape='constant'))", "milestone at its step 50"),
    ],
)
def test_a_milestone_or_phase_that_a_combinator_cuts_off(rate, words, steps):
    (finding,) = (each for each in check(rate, steps=steps) if each.rule == "unreached-phase")
    assert words in finding.message


@pytest.mark.parametrize(
    "rate",
    [
        f"cycle({STAIRS}, 401)",
        f"chain({STAIRS}, 1e-5, durations=[401])",
        f"cooldown({STAIRS}, 600, 1000)",  # it starts from the value after the last cut
        "chain(warmup(1e-3, 100), cosine(9e-4, 0, 900))",
        "cycle(warmup(1e-3, 100))",
        "cycle(warmup_cosine(1e-3, 10, 100))",
        "cycle(piecewise([0, 20, 50], [0, 1e-3, 1e-4]))",
        "cycle(cosine(1e-3, 0, 500), 100)",
        "cycle(one_cycle(1e-3, 100))",
        "cooldown(cosine_restarts(1e-3, 100), 200, 1000)",
        "wsd(1e-3, 100, 900, 1000)",
        "wsd(1e-3, 0, 1000, 1000)",
        f"warmup({STAIRS}, 300, overlap=True)",
    ],
)
def test_a_schedule_that_is_played_to_its_last_turn_is_not_cut_off(rate):
    assert "unreached-phase" not in [each.rule for each in check(rate, steps=1001)]


def test_a_cut_off_is_found_in_any_section_and_its_advice_keeps_the_schedule():
    cycled = "cycle(step_decay(0.2, [200, 400]))"
    for changes in ({RATE: cycled}, dropout(cycled)):
        (finding,) = check(config(changes=changes))
        assert finding.message.endswith("give the cycle a longer period.")


@pytest.mark.parametrize(
    "size",
    [
        "linear(100, 1000, 900)",
        "rounded(linear(100, 1000, 900), multiple=8)",
        "compounding.v1(100, 1000, 1.002)",
        "warmup(1000, 900, start=100)",
        "chain(100, 400, milestones=[800])",
    ],
)
def test_a_rising_batch_size_is_no_warmup(size):
    assert check(size, steps=1000) == check(config(changes={SIZE: size})) == []


def test_only_a_rate_has_a_warmup_to_shorten():
    rising = "linear(0.01, 0.5, 900)"
    assert check(config(changes=dropout(rising) | {"training.optimizer.L2": rising})) == []
    assert [each.rule for each in check(config(rising))] == ["long-warmup"]
    assert [each.rule for each in check(rising, steps=1000)] == ["long-warmup"]


def halving():
    factor = 1.0
    while True:
        yield factor
        factor /= 2


catalogue.Registry(("spacy", "misc")).register("tests.halving.v1", func=lambda: halving)


def adaptive(mode, schedule=1e-3):
    block = {"@schedules": "schedgen.adaptive.v1", "schedule": schedule, "mode": mode}
    return block | {"rule": {"@misc": "tests.halving.v1"}}


def test_an_adaptive_rule_has_a_mode_but_no_patience():
    assert check(config(adaptive("max"), patience=1)) == []
    (finding,) = check(config(adaptive("min"), patience=1))
    assert finding.rule == "plateau-mode" and "a rule for which higher is better" in finding.message
    on_a_loss = FED | {"training.logger.metric": "loss"}
    assert check(config(adaptive("min"), on_a_loss)) == []


def test_the_patience_that_is_advised_beside_an_adaptive_rule_is_the_plateaus():
    plateau = sg.parse(PLATEAU.format(8)).to_config()
    (finding,) = check(config(adaptive("max", plateau), patience=1600))
    assert finding.rule == "plateau-late" and "Set patience = 2000" in finding.message
    decay = sg.cosine(1e-3, 0, 1000).to_config()
    (finding,) = check(config(adaptive("max", decay), patience=400))
    assert finding.rule == "stopped-decay" and "Set patience = 0" in finding.message


def test_an_adaptive_rule_that_no_score_can_reach():
    hidden = sg.get("constant_then.v1")(1e-3, 5, sg.adaptive(1e-3, halving, mode="max"))
    assert [finding.rule for finding in check(hidden, steps=100)] == ["plateau-hidden"]
    pretraining = config(changes={"pretraining.optimizer.learn_rate": adaptive("max")})
    assert "plateau-unfed" in [finding.rule for finding in check(pretraining)]


@pytest.mark.parametrize("trainer", ["spacy", "schedgen"])
@pytest.mark.parametrize(
    "limits", [{}, {"max_steps": 0}, BY_EPOCHS, {"max_steps": 0, "max_epochs": -1}]
)
def test_patience_must_last_until_an_evaluation(trainer, limits):
    for patience, is_found in {0: False, 1: True, 199: True, 200: False}.items():
        given = config(1e-3, patience=patience, eval_frequency=200, **limits)
        assert ("untrained" in [each.rule for each in check(given, trainer=trainer)]) == is_found


def test_patience_that_outlasts_the_run_stops_nothing():
    given = config(1e-3, max_steps=100, patience=100, eval_frequency=200)
    assert check(given, trainer="schedgen") == []


@pytest.mark.any_stack
@pytest.mark.parametrize("text", ["1_000", "1000"])
@pytest.mark.parametrize("outer", [None, "schedgen.warmup.v1", "constant_then.v1"])
def test_a_number_as_text_is_an_error_just_where_spacy_crashes_on_it(text, outer):
    from spacy.util import registry

    block = THINC | {"total_steps": text}
    if outer:
        own = {"rate": 1e-3} if outer == "constant_then.v1" else {}
        block = {"@schedules": outer, "steps": 5, "schedule": block, **own}
    try:
        list(itertools.islice(registry.resolve({"rate": block})["rate"], 1000))
        wanted = []
    except (TypeError, sg.ScheduleError):
        wanted = [("build", f"{RATE}.schedule" if outer else RATE)]
    errors = [each for each in check(config(block)) if each.severity == "error"]
    assert [(each.rule, each.section) for each in errors] == wanted
    assert all(f"total_steps={text!r}" in each.message for each in errors)
    assert bool(errors) != OLD
