"""Each rule, with a config that breaks it and a near one that does not."""

import copy
import itertools

import pytest
from support import CONFIGS, ROOT, SHARED, needs_shared

import schedgen as sg
from schedgen._core.config_text import put
from schedgen.analysis import check
from schedgen.analysis.findings import RULES

RATE, SIZE = "training.optimizer.learn_rate", "training.batcher.size"
FED = {"training.logger": {"@loggers": "schedgen.Logger.v1"}}
PLATEAU = "plateau(1e-3, mode='max', patience={})"


@sg.register("tests.failing.v1")
def failing(after: int):
    yield from itertools.repeat(1e-3, after)
    raise OSError("no more")


def config(rate="warmup_linear(1e-3, 100, 1000)", changes=(), **training):
    """A run of 1000 steps. A string with brackets in it is an expression."""
    built = {"training": {"max_steps": 1000, "patience": 0, **training}}
    put(built, "training.optimizer.@optimizers", "Adam.v1")
    for name, value in {RATE: rate, **dict(changes)}.items():
        expression = isinstance(value, str) and "(" in value
        put(built, name, sg.parse(value).to_config() if expression else copy.deepcopy(value))
    return built


def dropout(schedule):
    return {
        "training.before_update.@callbacks": "schedgen.dropout.v1",
        "training.before_update.schedule": schedule,
    }


CASES = [
    (config({"@schedules": "schedgen.cosin.v1"}), "build", "Did you mean 'schedgen.cosine.v1'"),
    (config({"@schedules": "schedgen.constant.v1", "value": "0,1"}), "build", "has a comma"),
    (config({"@schedules": "decaying.v1", "base_rate": 1.0}), "build", "decay"),
    (config(".001"), "build", "arrives as text"),
    (config(max_steps="1000 # all"), "build", "max_steps='1000 # all'"),
    (config(changes={"training.dropout": "linear(0.2, 0.1, 9)"}), "build", "schedgen.dropout.v1"),
    (config(changes=FED | {"training.logger.metrics": "x"}), "build", "Did you mean 'metric'"),
    (
        config(changes={"training.logger": {"@loggers": "schedgen.Logger.v1", "metric": 3}}),
        "build",
        "metric=3",
    ),
    (
        config(changes={"training.before_update.@callbacks": "schedgen.dropout.v1"}),
        "build",
        "needs the argument",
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
        config(changes={"pretraining.optimizer.learn_rate": "warmup(1e-3, 5)"}),
        "pretraining",
        "stays at 0",
    ),
    (config(PLATEAU.format(2)), "plateau-unfed", "schedgen.Logger.v1"),
    (
        config(f"constant_then.v1(1e-3, 5, {PLATEAU.format(2)})", FED),
        "plateau-hidden",
        "constant_then.v1",
    ),
    (config("warmup_linear.v1(1e-3, 10, 500)"), "zero-rate", "from step 500, for 500 of 1,001"),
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
    (config(patience=400), "early-stopping", "patience = 400"),
    (
        config("chain(1e-3, cosine(5e-4, 0, 600), milestones=[400])"),
        "jump",
        "0.001 to 0.0005 at step 400",
    ),
    (config("constant_then.v1(1e-4, 400, constant.v1(1e-3))"), "jump", "at step 400"),
    (config(changes={SIZE: "compounding.v1(1, 50, 1.001)"}), "small-batches", "counts words"),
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
    assert {rule for case in CASES for rule in case[1].split()} == set(RULES) - {"unreadable"}
    page = (ROOT / "docs" / "command.md").read_text()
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
    assert check(config) == []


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
        ("explosion__projects", {"zero-rate": "180,000 of 200,001 steps (90%)"}),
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
