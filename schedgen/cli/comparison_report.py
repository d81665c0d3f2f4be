"""What `compare` prints."""

from __future__ import annotations

from .._run.clock import clock_time
from ..integrations import spacy
from ..integrations.spacy.training.comparing import FEWEST_SEEDS
from .terminal import print_table, say


def print_overlap(found: spacy.Difference) -> None:
    if found.known_left_out:
        say(f"{found.known_left_out:,} documents were left out, as a run was trained on them.")
    if found.unchecked:
        say("Not checked: whether these were trained on the test data, which would lift a score.")
        for reason in found.unchecked:
            say(f"  {reason}")


def print_differences(found: list[spacy.Difference]) -> None:
    first = found[0]
    rows = []
    has_seeds = max(first.seeds, first.baseline_seeds) > 1
    counts = f", with {first.seeds} and {first.baseline_seeds} seeds" if has_seeds else ""
    say((first.pipeline, "bold"), f" against {first.baseline}{counts}")
    for each in found:
        values = f"{each.baseline_value:.4f}", f"{each.value:.4f}", f"{each.difference:+.4f}"
        if each.low is None:
            rows.append((each.score, *values, each.verdict.removesuffix(" to tell"), "can't tell"))
        else:
            verdict = each.verdict.replace("no clear difference", "not clear")
            rows.append((each.score, *values, f"{each.low:+.4f} to {each.high:+.4f}", verdict))
    judged = "config" if has_seeds else "this model"
    header = "score", "base", "this", "change", "95% interval", judged
    print_table(header, rows, right=header[1:-1], wrap=0)
    if first.seconds and first.baseline_seconds:
        took = clock_time(first.seconds)
        say(f"A run took {took}, against {clock_time(first.baseline_seconds)}.")
    if has_seeds and min(first.seeds, first.baseline_seeds) < FEWEST_SEEDS:
        say(f"Each config needs at least {FEWEST_SEEDS} runs: train with --seeds 5 --resume.")
    elif not has_seeds:
        say(
            "This compares these two models. Another seed can move a score as much, so to compare "
            "their configs, train each with --seeds 5."
        )
