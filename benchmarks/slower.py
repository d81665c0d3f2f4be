"""For `--code`: from SLOWER_AFTER seconds on, each of spaCy's updates takes three times as long."""

import os
import time

from spacy.language import Language

began, update = time.monotonic(), Language.update


def slowed(*args, **kwargs):
    start = time.monotonic()
    losses = update(*args, **kwargs)
    if start - began > float(os.environ["SLOWER_AFTER"]):
        time.sleep(2 * (time.monotonic() - start))
    return losses


Language.update = slowed
