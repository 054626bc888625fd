"""Headless Chromium, which can reach nothing but loopback."""

import os
import shutil
import subprocess
import sys
import tempfile


def rendered(url: str, height: int) -> str:
    """The page's HTML after its scripts have run."""
    browser = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
    with tempfile.TemporaryDirectory() as profile:
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--window-size=1300,{height}",
            "--virtual-time-budget=20000",
            f"--user-data-dir={profile}",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        command = [browser, *flags, "--dump-dom", url]
        return subprocess.run(command, check=True, capture_output=True, text=True, timeout=180).stdout
