"""The values recorded from ten other libraries, and the page that maps them to ours."""

import re

import numpy as np
import origins  # noqa: F401 (it adds to PEERS)
import pytest
from peers import MOMENTUM, arguments, build
from support import FIXTURES, ROOT, SHARED, needs_shared, recorded

import schedgen

ORIGINS = recorded(SHARED / "reference" / "origins.jsonl")
PEERS = recorded(FIXTURES / "peers.jsonl")
LEFT_OUT = [c for c in PEERS if "noise_pct" in c["params"]]  # its numbers are torch's random ones
COVERED = [case for case in PEERS if case not in LEFT_OUT]


def replay(schedule, case):
    """The values at the case's steps, drawn with `next` and fed its metrics."""
    if "metrics" not in case:
        return np.array([next(schedule.seek(step)) for step in case["steps"]])
    metrics, values = case["metrics"], []
    same_update = case.get("metric_timing") == "same_update"
    for step in range(max(case["steps"]) + 1):
        seen = step if same_update else step - 1
        values.append(schedule.send(metrics[seen] if 0 <= seen < len(metrics) else None))
    return np.array(values)[case["steps"]]


def assert_matches(schedule, case, key="values"):
    want = np.array(case[key])
    if case["name"] == "slanted_triangular":  # thinc falls on past its horizon; we hold
        want = np.maximum(want, case["params"]["max_rate"] / case["params"]["ratio"])
    np.testing.assert_allclose(
        replay(schedule, case), want, case["rtol"], case["atol"], err_msg=case["id"]
    )


@pytest.mark.parametrize("case", ORIGINS + COVERED, ids=lambda case: case["id"])
def test_the_same_numbers(case):
    assert_matches(build(case["peer"], case["name"], case["params"]), case)
    if "momentum" in case:
        assert_matches(MOMENTUM[case["peer"], case["name"]](**case["params"]), case, "momentum")


def test_the_counts_that_the_docs_give():
    page = (ROOT / "docs" / "measurements.md").read_text()
    for text in (page, (ROOT / "README.md").read_text()):
        claims = re.findall(r"(\d+) of (\d+) recorded cases", text)
        assert claims == [(str(len(COVERED)), str(len(PEERS)))]
    assert all(case["id"] in page for case in LEFT_OUT)


@needs_shared("reference")
def test_the_count_of_other_cases_that_the_docs_give():
    assert f"All {len(ORIGINS)} cases" in (ROOT / "docs" / "measurements.md").read_text()


def documented():
    """The page's rows: (library, scheduler) -> (expression, condition)."""
    rows, library = {}, None
    for line in (ROOT / "docs" / "coming-from.md").read_text().splitlines():
        if line.startswith("## "):
            library = line[3:].lower()
        elif row := re.match(r"\| `(\w+)` \| (?:`(.*?)`|none) \| (?:`(.*?)`)?", line):
            rows[library, row[1]] = row[2], row[3]
    return rows


def test_the_page_has_a_row_for_each_scheduler():
    assert set(documented()) == {(case["peer"], case["name"]) for case in PEERS}
    assert len(documented()) == 66


@pytest.mark.parametrize("key", sorted({(c["peer"], c["name"]) for c in COVERED}), ids="-".join)
def test_each_row_of_the_page_gives_the_peers_numbers(key):
    expression, condition = documented()[key]
    cases = [case for case in COVERED if (case["peer"], case["name"]) == key]
    absent = dict.fromkeys(name for case in cases for name in case["params"])
    checked = 0
    for case in cases:
        names = {}
        exec("import numpy as np\nfrom itertools import accumulate, count", names)
        names |= vars(schedgen) | absent | arguments(case["peer"], case["params"])
        names["W"] = names.get("num_warmup_steps", names.get("warmup_t"))
        names["T"] = names.get("num_training_steps")
        names["t"] = last = max(case["steps"])
        names |= {"t": case["params"]["t"]} if "t" in case["params"] else {}
        if condition and condition.startswith("step <= "):
            last, condition_met = eval(condition[8:], names), True
        else:
            condition_met = eval(condition or "True", names)
        if condition_met:
            kept = [i for i, step in enumerate(case["steps"]) if step <= last]
            part = {name: [case[name][i] for i in kept] for name in ("steps", "values")}
            assert_matches(eval(expression, names), case | part)
            checked += 1
    assert checked


MORE = recorded(FIXTURES / "more_peers.jsonl")


@pytest.mark.parametrize("case", MORE, ids=lambda case: case["name"])
def test_each_row_with_a_full_name_gives_the_recorded_numbers(case):
    page = (ROOT / "docs" / "coming-from.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+\.\w+)` \| `(.*?)` \|", page, re.MULTILINE))
    assert set(rows) == {each["name"] for each in MORE}
    schedule = eval(rows[case["name"]], {"np": np, **vars(schedgen), **case["params"]})
    first = int(f"`{rows[case['name']]}` | `step > 0`" in page)
    wanted = case["values"]
    np.testing.assert_allclose(schedule.values(len(wanted))[first:], wanted[first:], 1e-9, 1e-15)


def from_the_page(name):
    names = {}
    for code in re.findall(
        r"```python\n(from.*?)```", (ROOT / "docs" / "coming-from.md").read_text(), re.S
    ):
        exec(code, names)
    return names[name]


def test_the_schedules_of_nanogpt_and_nanochat():
    t = np.arange(121)
    decay = 0.1 + 0.9 * (1 + np.cos(np.pi * np.minimum((t - 10) / 90, 1))) / 2
    wanted = np.where(t < 10, (t + 1) / 11, decay)
    np.testing.assert_allclose(from_the_page("nanogpt")(1, 0.1, 10, 100).values(121), wanted)
    for rise in (0, 10):
        wanted = np.minimum((t + 1) / max(rise, 1), 0.1 + 0.9 * np.minimum((120 - t) / 24, 1))
        np.testing.assert_allclose(
            from_the_page("nanochat")(rise, 24, 120, 0.1).values(121), wanted
        )


@pytest.mark.parametrize(("stable", "power"), [("constant", 0), ("rsqrt", 0.5), ("power", 2)])
@pytest.mark.parametrize(
    ("decay", "shape"),
    [
        ("1-sqrt", "sqrt"),
        ("linear", "linear"),
        ("cosine", "cosine"),
        ("power", lambda p: p**2),
        ("exp", lambda p: (1 - 0.1**p) / 0.9),
    ],
)
def test_every_option_of_timms_wsd(stable, power, decay, shape):
    torch = pytest.importorskip("torch", reason="needs the extra `torch`")
    from optimizers import group, timm

    options = {"stable_fn": stable, "stable_power": 2, "decay_fn": decay, "decay_power": 2}
    theirs = timm().scheduler.WSDLRScheduler(
        torch.optim.SGD([group()], 1.0), 50, 20, 0.1, warmup_t=5, **options
    )
    ours = from_the_page("timm_wsd")(1.0, 0.1, 5, 50, 20, power, 5, shape)
    np.testing.assert_allclose(ours.values(60), [theirs._get_lr(t)[0] for t in range(60)])
