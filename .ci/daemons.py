"""Runs the real binary, and starts its daemons on free loopback ports."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DMRAC = ROOT / "target" / "release" / "dmrac"


def run(*arguments: str | Path, folder: str | Path | None = None) -> list[Any]:
    """The JSON lines of a command that must succeed."""
    done = subprocess.run([DMRAC, *arguments, "--json"], cwd=folder, check=True, stdout=subprocess.PIPE)
    return [json.loads(line) for line in done.stdout.splitlines()]


def free_port(kind: socket.SocketKind = socket.SOCK_DGRAM) -> int:
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(what: str, done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not done():
        assert time.monotonic() < deadline, f"it never came to pass that {what}"
        time.sleep(0.05)


@dataclass(frozen=True)
class Daemon:
    url: str
    dashboard: str | None
    pid: int

    @property
    def port(self) -> str:
        return self.url.rsplit(":", 1)[1]

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def daemon(*arguments: str | Path) -> Iterator[Daemon]:
    """It starts in an empty folder, so it has no model and leaves no log."""
    command, pipe = [DMRAC, *arguments, "--json", "--until-stdin-closes"], subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, env={"RUST_LOG": "error"}) as process,
    ):
        assert process.stdout is not None
        try:
            ready = json.loads(process.stdout.readline())
            yield Daemon(ready["listening"], ready.get("dashboard"), process.pid)
        finally:
            process.communicate()


@contextmanager
def hummingbird(law: str = "predictive", *flags: str) -> Iterator[Daemon]:
    """A fresh controller, with an empty training service."""
    with (
        daemon("offboard", "--listen", "127.0.0.1:0") as service,
        daemon(
            "onboard", "hummingbird", "--law", law, "--link", "udp://127.0.0.1:0", "--offboard", service.url, *flags
        ) as one,
    ):
        yield one
