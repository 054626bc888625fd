"""Flies the RotorPy course that docs/benchmarks.md describes, through the real daemons, and checks its rules.

.ci/course.py FOLDER [--laws A,B] [--seed N]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from daemons import hummingbird

CASES = ("payload", "breeze", "gusts", "fan")
# Centimetres. The default law has half the best yardstick's error, and each peer is as strong as its own yardstick.
TARGETS = {"predictive": 0.95, "indi": 1.15 * 2.80, "l1": 1.15 * 2.80, "neural-fly": 1.89}
# With the preset's limit on the RMS command change, these laws exceed the course's limit in the fan's jet.
SMOOTHER = dict.fromkeys(("indi", "l1"), ("--set", "multirotor.max_roughness=[3.7, 0.18]"))
MAX_ROUGHNESS = {"rate_roughness": 0.22, "thrust_roughness": 0.10}


def fly(folder: Path, law: str, case: str, *flags: str) -> dict[str, Any]:
    with hummingbird(law, *SMOOTHER.get(law, ())) as onboard:
        command = [sys.executable, "-B", str(folder / "course.py"), "--port", onboard.port, "--case", case, *flags]
        flight: dict[str, Any] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(law, *flags, json.dumps(flight), f"onboard {onboard.peak_megabytes():.1f} MB", flush=True)
    return flight


def breaches(folder: Path, law: str, seed: str) -> list[str]:
    flights = [fly(folder, law, case, "--seed", seed) for case in CASES]
    delayed = [fly(folder, law, case, "--seed", seed, "--delay-ticks", "4") for case in CASES if law == "predictive"]
    if any(flight["crashed"] for flight in flights + delayed):
        return [f"{law} crashed"]
    error = geometric_mean(flight["rms_cm"] for flight in flights)
    print(f"{law}: geometric mean {error:.2f} cm")
    found = [f"{law} is over {TARGETS[law]:.2f} cm"] if error > TARGETS.get(law, error) else []
    rough = (name for name, limit in MAX_ROUGHNESS.items() if any(flight[name] > limit for flight in flights))
    return found + [f"{law} is over the limit of {name}" for name in rough]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--laws", default=",".join(TARGETS))
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()
    found = [breach for law in args.laws.split(",") for breach in breaches(args.folder, law, args.seed)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
