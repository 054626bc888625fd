"""Rehearses a flight as docs/real-vehicle.md does, in real time: sim-bridge is the autopilot and the motion capture."""

import json
import subprocess
import tempfile
from itertools import groupby
from pathlib import Path

from autopilot import free_port
from daemons import DMRAC, daemon

PHASES = ["standby", "grounded", "take_off", "mission", "landing", "grounded"]


def rehearse(firmware: str, feed: str) -> None:
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "flight.jsonl"
        links = ("--link", "mavlink://127.0.0.1:0", "--link", f"{feed}://{address}/quad")
        with daemon("onboard", "arena", *links, "--log", str(log), "--set", "supervisor.mission_seconds=4") as onboard:
            bridge = ["sim-bridge", "arena", "--link", onboard.url, "--autopilot", firmware, f"--{feed}", address]
            flown = subprocess.run([DMRAC, *bridge, "--seconds", "15", "--json"], check=True, stdout=subprocess.PIPE)
        phases = [phase for phase, _ in groupby(json.loads(line)["phase"] for line in log.read_text().splitlines())]
    print(firmware, feed, phases)
    assert phases == PHASES and not json.loads(flown.stdout)["crashed"]


rehearse("px4", "vicon")
rehearse("arducopter", "vrpn")
