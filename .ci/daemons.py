"""Starts the real daemons on free loopback ports."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DMRAC = ROOT / "target" / "release" / "dmrac"


@dataclass(frozen=True)
class Daemon:
    url: str
    pid: int

    @property
    def port(self) -> str:
        return self.url.rsplit(":", 1)[1]

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def daemon(*arguments: str) -> Iterator[Daemon]:
    command = [str(DMRAC), *arguments, "--json", "--until-stdin-closes"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"RUST_LOG": "error"}) as process:
        assert process.stdout is not None
        try:
            yield Daemon(json.loads(process.stdout.readline())["listening"], process.pid)
        finally:
            process.communicate()


@contextmanager
def hummingbird(law: str = "predictive") -> Iterator[Daemon]:
    """A fresh controller, with an empty training service."""
    with (
        tempfile.TemporaryDirectory() as data,
        daemon("offboard", "--listen", "127.0.0.1:0", "--data", data) as service,
        daemon("onboard", "hummingbird", "--law", law, "--link", "udp://127.0.0.1:0", "--offboard", service.url) as one,
    ):
        yield one
