"""Opens the demo's report and one on logs in a browser that has no network, and checks that every chart is drawn."""

import tempfile

from browser import rendered
from daemons import run

HOSTILE = "<img src=x onerror=document.body.remove()><b>bold.mcap"


def check(path: str, charts: int) -> str:
    page = rendered(f"file://{path}", 5200)
    drawn = page.count(' js-plotly-plot"')
    print(f"{drawn} of {charts} charts were drawn")
    assert drawn == charts and page.count('class="js-line"') >= 3 * charts, "the report is incomplete"
    return page


with tempfile.TemporaryDirectory() as folder:
    run("demo", "--seconds", "10", "--speed", "3", "--out", folder)
    check(f"{folder}/report.html", 9)
    for scenario, log in (("fan", "fan.mcap"), ("gusts", HOSTILE)):
        run("sim", scenario, "--log", log, folder=folder)
    run("report", "fan.mcap", HOSTILE, "--out", "logs.html", folder=folder)
    assert "&lt;b&gt;bold</text>" in check(f"{folder}/logs.html", 20), "a flight's name did not stay text"
