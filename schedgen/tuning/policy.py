"""Every constant of tuning that was fitted to measurements or chosen by judgement, and why.

docs/measurements.md has the measurements. Scores are from 0 to 1.
"""

# The range test.
STEPS, START, END = 200, 1e-6, 100.0  # 25 updates a decade, from under Adam's rates to over SGD's
COARSE_STEPS = (
    80  # for a pretrained encoder in `tune`: it is slow, and short runs refine the result
)
WINDOW = 10  # updates whose median loss is steady enough to tell divergence from noise
BAD_LOSSES = 3  # so many in a row that are not finite are divergence; fewer are a bad batch
SMOOTHING = 0.4  # decades of rate: enough that seeds agree on the valley within a factor of 1.5
NEAR_BOTTOM = 0.03  # of the valley's depth. Its floor is flat, and the low end of it is safer

# From the valley to a peak.
SHORT_RUN = 200  # steps. The best peak of a longer run fell by about the square root of its length
PLAIN_SGD = 5.0  # it trains best well past its valley, where Adam does not
NEW_LAYERS = 0.1  # on a frozen encoder they tolerate a far higher rate than is good for them
OVER_MEAN_RATE = 2.0  # a linear warmup and decay then keep the config's own mean rate
UNDER_VALLEY = 20  # but a rate that is this many times under the valley is too low to keep
DEFAULT_RATE = 0.001  # spaCy's, for a config whose own cannot be read

# The schedule that is written.
WARMUP = 0.1  # of the run. Scores were flat from 3% to 25%
ENDLESS_WARMUP = 200  # steps, for a run with no end: spaCy's first evaluation after step 0
WSD_DECAY = "30%"
DECAY_EPOCHS = 6  # a decay over these came within half a point of early stopping on the parser
SHAPES = {"warmup_linear": 1.0, "warmup_cosine": 1.0, "wsd": 0.6}  # peaks with the same mean rate

# One step of the search, as a factor. Smaller steps changed the score by less than a seed does.
FACTORS = {"peak": 2.5, "scale": 2.5, "warmup": 2.5, "L2": 10.0, "batch": 2.0, "steps": 1.3}
DROPOUT_STEP = 0.15
# How far it may go: as a factor on the starting value, or between two values.
REACH = {"peak": 40, "scale": 16, "steps": 4}
BOUNDS = {"warmup": (0.02, 0.3), "dropout": (0.0, 0.5), "L2": (0.001, 1.0), "batch": (0.25, 4.0)}
SAME = 0.06  # values that are this close, after rounding to two digits, are one

# Short runs, which settle the rates.
SHORT_STEPS = 0.25  # of a full run's. They rank peaks as full runs do, but not dropout or L2
SHORT_PEAK = 1.4  # a short run does best at a higher peak, by about this factor
TRIALS = 7  # without a budget: enough to bracket the peak, and to try each shape

# Shares of a budget.
RANGE_TESTS = 0.25
BASELINE = 0.5
PATIENT_BASELINE = 1 / 3  # the end of a run with early stopping improves nothing
SHORT_RUNS = 0.3
REPEATS = 0.4
LONGEST_RUN = 0.45  # so that a trial fits after the baseline
SHORTENED_RUN = 0.2  # for each full run, if the config's own would be longer than the longest
ENOUGH_RUNS = 8  # a budget of so many full runs has room for a baseline, trials and repeats
LARGER_BUDGET = 1.5  # one that is this much larger runs again what the last had to cut short

# Time and work.
BATCH_POWER = 0.8  # an update on twice the words takes less than twice as long
TIME_MARGIN = 1.1  # on a trial's estimated time
DOUBLING = 0.002  # a config that trains in half the time wins if it scores at most this much lower
LESS_WORK = 0.8  # of the other's work, for a saving to count

# Telling a gain from noise.
SEEDS = 3  # more for each finalist
SEED_NOISE = 0.04  # of 1 - score: the deviation between seeds, from the tagger to a small NER
GAIN = 2.0  # standard errors that a gain must exceed
CLEAR_GAIN = 3.0  # and those over which the baseline need not be repeated


# `train --auto`.
AUTO_BATCH = 400  # words, in place of 1,000: larger batches cost more than they saved in steps
AUTO_EVALUATIONS = 100  # steps between two, so that a stall is seen soon
STALL_SHARE = 1 / 3  # of the steps made, which must show a gain. A quarter cost a tagger 0.8 points
STALL_STEPS = 400  # but at least so many. With 300, a dip ended a text classifier's run early
STALL_GAIN = SEED_NOISE / 4  # of 1 - score. A gain far under the noise is not waited for
AUTO_COOLDOWN = 0.2  # of the steps made, for an optimizer that keeps no averages
