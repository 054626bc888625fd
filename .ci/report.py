"""Opens the demo's report in a browser that has no network, and checks that every chart is drawn."""

import os
import shutil
import subprocess
import sys
import tempfile

from daemons import DMRAC

CHARTS = 9

browser = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
with tempfile.TemporaryDirectory() as folder:
    subprocess.run([DMRAC, "demo", "--seconds", "10", "--speed", "3", "--out", folder], check=True)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1300,3200",
        "--virtual-time-budget=20000",
        f"--user-data-dir={folder}/profile",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, "--dump-dom", f"file://{folder}/report.html"]
    page = subprocess.run(command, check=True, capture_output=True, text=True, timeout=180).stdout
drawn = page.count('class="chart js-plotly-plot"')
print(f"{drawn} of {CHARTS} charts were drawn")
if drawn != CHARTS or page.count('class="js-line"') < 3 * CHARTS:
    sys.exit("the report is incomplete")
