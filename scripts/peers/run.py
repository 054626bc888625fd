"""Time peer libraries beside `dmrac bench`, on the same work and the same core.

The two sides take turns for a few rounds, and each keeps its best median. A peer is timed in several variants and
keeps its fastest. Compilation is not timed. Needs Linux and the packages in requirements.txt.
"""

import argparse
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
# For each variant in each round.
SECONDS = 0.3
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


def load_peers() -> list[Entry]:
    """Pins this process first, because the libraries size their thread pools as they are imported."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(ONE_THREAD)
    import forward
    import simulation
    import training_jax
    import training_torch

    return [entry for module in [training_torch, training_jax, forward, simulation] for entry in module.entries()]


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
    parser.add_argument("--json", action="store_true", help="print one JSON object a measure")
    arguments = parser.parse_args()
    dmrac = arguments.dmrac.resolve()
    if not (dmrac.is_file() and os.access(dmrac, os.X_OK)):
        sys.exit(f"{dmrac} is not an executable: run `cargo build --release`, or give --dmrac")
    try:
        entries = load_peers()
    except ModuleNotFoundError as error:
        sys.exit(f"{error}: install the packages in {Path(__file__).with_name('requirements.txt')}")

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
