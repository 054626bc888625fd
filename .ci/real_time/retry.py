"""Runs a command that must keep real time, and runs it again only if it failed while the computer stalled.

    python .ci/real_time/retry.py COMMAND...

A stall of 0.1 s rightly ends a flight, and says nothing about the code. One thread on each processor sleeps in short
steps and notes the longest that it overslept.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

# A state is stale after 0.1 s, and is up to 0.03 s old when all is well.
STALL = 0.06
STEP = 0.005
ATTEMPTS = 3


def watch(processor: int, done: threading.Event, longest: dict[int, float]) -> None:
    os.sched_setaffinity(0, {processor})
    last = time.monotonic()
    while not done.wait(STEP):
        now = time.monotonic()
        longest[processor], last = max(longest[processor], now - last - STEP), now


def run_watched(command: Sequence[str]) -> tuple[int, float]:
    """Returns the exit code, and the longest stall in seconds."""
    done, longest = threading.Event(), dict.fromkeys(os.sched_getaffinity(0), 0.0)
    threads = [threading.Thread(target=watch, args=(processor, done, longest)) for processor in longest]
    for thread in threads:
        thread.start()
    try:
        code = subprocess.run(command).returncode
    finally:
        done.set()
        for thread in threads:
            thread.join()
    return code, max(longest.values())


def main(command: Sequence[str]) -> int:
    for attempt in range(1, ATTEMPTS + 1):
        code, stall = run_watched(command)
        if code == 0 or stall < STALL:
            break
        print(f"Attempt {attempt} of {ATTEMPTS} failed while the computer stalled for {stall:.2f} s", flush=True)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
