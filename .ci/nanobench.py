"""Train on real Crazyflie flights, and score the model on other ones.

.ci/nanobench.py FOLDER [--leave-one-out]

FOLDER has the subfolders train/ and validate/. With --leave-one-out, each training flight is scored by a model from the
rest, and validate/ is not used. Choose settings that way, so that the validation flights stay a fair test.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

from daemons import run

# The model's error may be at most this fraction of the uncalibrated linear fit's.
TARGET = 0.8
# The fraction of the labels that the model's 90% band must hold: over all flights, and on each validation flight.
MIN_COVERAGE, MAX_COVERAGE = 0.85, 0.95


def scores(training: list[Path], others: list[Path]) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        run("train", *training, "--columns", "nanobench", "--out", "model", folder=folder)
        print(f"trained on {len(training)} flights in {time.monotonic() - start:.1f} s")
        return run("evaluate", "model", *others, "--columns", "nanobench", folder=folder)


train, validate = (sorted(Path(sys.argv[1], part).resolve().glob("*.csv")) for part in ("train", "validate"))
if "--leave-one-out" in sys.argv:
    flights = [scores([other for other in train if other != one], [one])[0] for one in train]
else:
    flights = scores(train, validate)
print(*flights, sep="\n")
model, calibrated = (geometric_mean(one[key] / one["linear"] for one in flights) for key in ("model", "calibrated"))
coverage = fmean([one["coverage"] for one in flights], [one["samples"] for one in flights])
print(f"of the linear fit's error, the calibrated fit has {calibrated:.2f} and the model {model:.2f}")
print(f"the model has {model / calibrated:.2f} of the calibrated fit's error, and its 90% band holds {coverage:.0%}")
checked = [coverage] if "--leave-one-out" in sys.argv else [one["coverage"] for one in flights]
assert model <= TARGET and all(MIN_COVERAGE <= fraction <= MAX_COVERAGE for fraction in checked)
