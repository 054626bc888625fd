"""Rehearses a flight as docs/real-vehicle.md does, in real time: sim-bridge is the autopilot and the motion capture."""

import csv
import tempfile
from itertools import groupby
from pathlib import Path

from daemons import daemon, free_port, run

PHASES = ["standby", "grounded", "take_off", "mission", "landing", "grounded"]


def rehearse(firmware: str, feed: str) -> None:
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "flight.mcap"
        links = ("--link", "mavlink://127.0.0.1:0", "--link", f"{feed}://{address}/quad")
        keys = ("--set", "supervisor.mission_seconds=4", "--set", "supervisor.auto_start=true")
        with daemon("onboard", "arena", *links, "--log", str(log), *keys) as onboard:
            bridge = ["sim-bridge", "arena", "--link", onboard.url, "--autopilot", firmware, f"--{feed}", address]
            flown = run(*bridge, "--seconds", "20")[0]
        run("replay", log)
        run("export", log, "--out", log.with_suffix(".csv"))
        rows = csv.DictReader(log.with_suffix(".csv").read_text().splitlines())
        phases = [phase for phase, _ in groupby(row["phase"] for row in rows)]
    print(firmware, feed, phases)
    # PX4 disarms 2 s after the landing, which is standby again.
    assert phases in (PHASES, [*PHASES, "standby"]) and not flown["crashed"]


rehearse("px4", "vicon")
rehearse("arducopter", "vrpn")
