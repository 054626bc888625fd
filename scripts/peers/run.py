"""Time peer libraries beside `dmrac bench`, on the same work and the same core.

dmrac and the peers take turns for a few rounds, and the best median of each is reported. A peer is timed in several
variants, and its fastest counts. Compilation is not timed. Needs Linux and the packages in requirements.txt.
"""

import argparse
import importlib
import json
import math
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from timing import Entry

ROUNDS = 3
# How long each variant is timed in each round.
SECONDS = 0.3
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


# The modules that hold the peers, each with the beginning of the names of its measures.
MODULES = {
    "default_step_jax": "train/default",
    "default_step_torch": "train/default",
    "training_jax": "train/",
    "training_torch": "train/",
    "forward": "forward/",
    "simulation": "sim/",
}


def load_peers(only: str) -> list[Entry]:
    """Pins this process to one core first, because the libraries size their thread pools when they are imported."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(ONE_THREAD)
    names = [name for name, prefix in MODULES.items() if prefix.startswith(only) or only.startswith(prefix)]
    entries = [entry for name in names for entry in importlib.import_module(name).entries()]
    return [entry for entry in entries if entry.measure.startswith(only)]


def ours(dmrac: Path, measure: str) -> float:
    bench = subprocess.run([dmrac, "bench", "--json", "--only", measure], stdout=subprocess.PIPE, text=True)
    if bench.returncode != 0:
        sys.exit(f"{dmrac} bench failed with status {bench.returncode}")
    for line in map(json.loads, bench.stdout.splitlines()):
        if line["name"] == measure:
            return float(line["microseconds"])
    sys.exit(f"{dmrac} bench did not report {measure}")


def compare(dmrac: Path, measure: str, entries: list[Entry]) -> dict[str, Any]:
    own = math.inf
    best: dict[str, tuple[float, str]] = defaultdict(lambda: (math.inf, ""))
    for _ in range(ROUNDS):
        own = min(own, ours(dmrac, measure))
        for entry in entries:
            best[entry.peer] = min(best[entry.peer], (entry.microseconds(SECONDS), entry.variant))
    peers = [
        {"name": peer, "variant": variant, "microseconds": time, "ratio": time / own}
        for peer, (time, variant) in best.items()
    ]
    return {"name": measure, "microseconds": own, "peers": peers}


def print_row(measure: str, own: str, peer: str, time: str, ratio: str, variant: str) -> None:
    print(f"{measure:42} {own:>9}  {peer:12} {time:>9} {ratio:>9}  {variant}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[2] / "target/release/dmrac"
    parser.add_argument("--dmrac", type=Path, default=built, help="the binary to time (default: the release build)")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each measure")
    parser.add_argument("--only", default="", metavar="PREFIX", help="time only the measures that begin with this")
    arguments = parser.parse_args()
    dmrac = arguments.dmrac.resolve()
    if not (dmrac.is_file() and os.access(dmrac, os.X_OK)):
        sys.exit(f"{dmrac} is not an executable: run `cargo build --release`, or give --dmrac")
    try:
        entries = load_peers(arguments.only)
    except ModuleNotFoundError as error:
        sys.exit(f"{error}: install the packages in {Path(__file__).with_name('requirements.txt')}")
    if not entries:
        sys.exit(f"no measure begins with {arguments.only!r}; try train, train/default, forward or sim")

    if not arguments.json:
        print_row("microseconds", "ours", "peer", "theirs", "peer/ours", "fastest variant")
    for measure in dict.fromkeys(entry.measure for entry in entries):
        result = compare(dmrac, measure, [entry for entry in entries if entry.measure == measure])
        if arguments.json:
            print(json.dumps(result), flush=True)
            continue
        own = f"{result['microseconds']:.2f}"
        for peer in result["peers"]:
            print_row(
                measure, own, peer["name"], f"{peer['microseconds']:.2f}", f"{peer['ratio']:.2f}", peer["variant"]
            )
            measure = own = ""


if __name__ == "__main__":
    main()
