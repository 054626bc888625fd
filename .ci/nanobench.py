"""Trains on real Crazyflie flights, and scores the model on others.

.ci/nanobench.py FOLDER [--leave-one-out], where FOLDER has train/ and validate/
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from daemons import run

TARGET = 0.8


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
ratio = geometric_mean(flight["model"] / flight["linear"] for flight in flights)
print(f"the model has {ratio:.2f} of the linear fit's error")
assert ratio <= TARGET and all(0.85 <= flight["coverage"] <= 0.95 for flight in flights)
