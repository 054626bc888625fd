"""Flies the RotorPy example of docs/simulator.md."""

import subprocess
import sys

from daemons import ROOT, hummingbird

with hummingbird() as onboard:
    example = [sys.executable, str(ROOT / "examples" / "rotorpy_flight.py"), onboard.port]
    line = subprocess.run(example, check=True, stdout=subprocess.PIPE, text=True).stdout
print(line, end="")
if not float(line.split()[-2]) < 1.0:
    sys.exit("the example's error is not under 1 cm")
