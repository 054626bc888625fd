"""Flies dmrac through the first-flight guide and each failsafe, against the simulator build of ArduCopter or PX4.

    python scripts/firmware/fly.py ardupilot/build/sitl/bin/arducopter
    python scripts/firmware/fly.py PX4-Autopilot/build/px4_sitl_default/bin/px4 sigterm fence

It needs Linux, pymavlink, `unshare` and `ip`. Each flight starts a fresh simulator in a network namespace that has only
loopback, and runs in real time. A flight that fails is flown again only if the computer stalled during it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from arena import FEED, LINK, Arena, Failed
from flights import FLIGHTS
from simulators import Simulator, simulator

ROOT = Path(__file__).resolve().parents[2]
# The exit code of a flight that failed on a computer that stalled, and how often it is then tried.
STALLED, ATTEMPTS = 75, 3


def configuration(firmware: Simulator, name: str) -> str:
    flight = FLIGHTS[name]
    keys = [f"multirotor.{key}" for key in firmware.airframe.split(", ")] + [f'onboard.link = "{LINK}"', flight.keys]
    if flight.indoors:
        keys += ['base = "arena"', f'onboard.pose = "{FEED}"', "supervisor.mission_seconds = 60"]
    else:
        keys += ["multirotor.max_tilt = 0.7", "multirotor.max_body_rate = 5.0", "multirotor.velocity_noise = 0.05"]
        keys += ['law = "predictive"', 'supervisor.fence = "none"', "supervisor.take_off_height = 3.0"]
        keys += ["trajectory.figure8 = { size = [1.0, 0.5, 0.0], period = 6.0 }"]
    return "\n".join(keys) + "\n"


def fly_here(firmware: Simulator, name: str, dmrac: Path, folder: Path) -> int:
    """Flies one flight in this process, which has a network of its own."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(10))
    flight, arena = FLIGHTS[name], None
    (folder / "quad.toml").write_text(configuration(firmware, name))
    parameters = (firmware.safe if flight.safe else {}) | (firmware.indoors if flight.indoors else {})
    try:
        with ExitStack() as stack:
            arena = Arena(stack, firmware, parameters, dmrac, folder)
            print(flight.fly(arena))
            return 0
    except Failed as failure:
        print(failure)
        return STALLED if arena and arena.stalled else 1


def fly_apart(options: argparse.Namespace, name: str, instance: int) -> bool:
    isolate = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    for _ in range(ATTEMPTS):
        folder = tempfile.mkdtemp(prefix=f"{options.binary.name}-{name}-", dir=options.out)
        command = [sys.executable, __file__, options.binary, name, "--dmrac", options.dmrac, "--here", folder]
        done = subprocess.run([*isolate, *command, f"--instance={instance}"], stdout=subprocess.PIPE, text=True)
        verdict = {0: "ok", STALLED: "stalled"}.get(done.returncode, "FAIL")
        print(f"{verdict} {name}: {done.stdout.strip()}" + f" ({folder})" * bool(done.returncode), flush=True)
        if done.returncode != STALLED:
            return done.returncode == 0
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="the simulator: arducopter, or px4 in its build folder")
    parser.add_argument("flights", nargs="*", metavar="FLIGHT", help=f"any of {', '.join(FLIGHTS)} [default: all]")
    parser.add_argument("--dmrac", type=Path, default=ROOT / "target" / "release" / "dmrac")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "target" / "firmware", help="the folder for each flight's logs"
    )
    parser.add_argument("--jobs", type=int, choices=range(1, 10), default=1, help="flights at a time")
    parser.add_argument("--instance", type=int, default=0, help=argparse.SUPPRESS)
    parser.add_argument("--here", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    try:
        firmware = simulator(options.binary, options.instance)
    except ValueError as error:
        parser.error(str(error))
    if unknown := set(options.flights) - set(FLIGHTS):
        parser.error(f"there is no flight {', '.join(unknown)}")
    if not os.access(options.dmrac, os.X_OK):
        parser.error(f"{options.dmrac} is not a program; run `cargo build --release`, or give --dmrac")
    if options.here:
        return fly_here(firmware, options.flights[0], options.dmrac.resolve(), options.here.resolve())
    options.out.mkdir(parents=True, exist_ok=True)
    waiting, passed = deque(options.flights or FLIGHTS), list[bool]()

    def work(instance: int) -> None:
        with suppress(IndexError):
            while True:
                passed.append(fly_apart(options, waiting.popleft(), instance))

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, range(1, options.jobs + 1)))
    print(f"{firmware.name}: {sum(passed)} of {len(passed)} flights passed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
