"""Runs two services behind Debian's nginx with the shipped configuration, and moves a fleet as docs/fleet.md says."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from daemons import ROOT, daemon, free_port, run, wait_until

FLEETS = {"indoor": 0, "Outdoor": 1}


@contextmanager
def services_behind_nginx(folder: Path, port: int, outdoor: str) -> Iterator[list[str]]:
    with ExitStack() as stack:
        start = ("offboard", "--listen", "127.0.0.1:0", "--data")
        services = [stack.enter_context(daemon(*start, folder / str(index))) for index in range(2)]
        text = (ROOT / "deploy" / "kubernetes" / "nginx.conf").read_text()
        changes = {
            "offboard-0:14500": f"127.0.0.1:{services[0].port}",
            "offboard-1:14500": f"127.0.0.1:{services[1].port}",
            "listen 14500": f"listen 127.0.0.1:{port}",
            "internal second": f"internal {outdoor}",
            "worker_rlimit_nofile 32768;": "",
            "worker_connections 16384": "worker_connections 256",
            "/tmp/": f"{folder}/",
        }
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, new)
        (folder / "nginx.conf").write_text(text)
        settings = "daemon off; load_module /usr/lib/nginx/modules/ngx_stream_module.so;"
        command = ["/usr/sbin/nginx", "-e", "stderr", "-c", str(folder / "nginx.conf"), "-g", settings]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_until("nginx had started", (folder / "nginx.pid").exists)
        yield [service.url for service in services]


def status(folder: Path, url: str, *fleet: str) -> dict[str, Any]:
    fleets = run("fleet", "status", *fleet, "--offboard", url, "--credentials", folder / "me.credentials.toml")
    return {one["fleet"]: one for one in fleets}


with tempfile.TemporaryDirectory() as name, ExitStack() as vehicles:
    folder, port = Path(name), free_port(socket.SOCK_STREAM)
    proxy = f"https://127.0.0.1:{port}"
    run("fleet", "enrol", "--operator", "me", "--data", "0", folder=folder)
    shutil.copytree(folder / "0", folder / "1")
    links = []
    for fleet, index in FLEETS.items():
        run("fleet", "enrol", "--vehicle", fleet, "--fleet", fleet, "--data", str(index), folder=folder)
        access = ("--offboard", proxy, "--credentials", folder / f"{fleet}.credentials.toml")
        links.append(
            vehicles.enter_context(daemon("onboard", "hummingbird", "--link", "udp://127.0.0.1:0", *access)).url
        )

    with services_behind_nginx(folder, port, "second") as urls:
        for link in links:
            run("sim-bridge", "fan", "--seconds", "30", "--speed", "10", "--link", link)
        assert [list(status(folder, url)) for url in urls] == [["indoor"], ["Outdoor"]]
        before = status(folder, proxy, "Outdoor")["Outdoor"]
        assert before["model_version"] > 0 and before["vehicles"][0]["model_version"] > 0

    shutil.move(folder / "1" / "fleets" / "Outdoor", folder / "0" / "fleets")
    with services_behind_nginx(folder, port, "first") as urls:
        wait_until("the vehicle had followed its fleet", lambda: status(folder, urls[0])["Outdoor"]["vehicles"])
        after = status(folder, proxy, "Outdoor")["Outdoor"]
        assert after["model_version"] >= before["model_version"] and after["buffered"] >= 0.9 * before["buffered"]
print("nginx routed two fleets, and one was moved")
