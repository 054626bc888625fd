#!/usr/bin/env python3
"""Tune every law on the controller presets, by one recipe, and write the gains into the presets.

    scripts/tune_presets.py target/release/dmrac [PRESET ...] [--laws A,B]

Each law starts from its defaults and gets two searches, on five seeds that no comparison uses. The first is long, and
is made cheap by switching training off. The second is short and has training on. Rebuild afterwards, because the
presets are built into the binary.
"""

import argparse
import json
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

PRESETS = Path(__file__).parent.parent / "presets" / "controller"
MARKER = "\n# Gains from scripts/tune_presets.py. They suit this vehicle only: delete them if you change it.\n"
WIDE = ("--seeds", "1000..1002", "--budget", "500", "--set", "controller.adaptation.freeze=training")
FINE = ("--seeds", "1002..1005", "--budget", "60", "--spread", "0.12")

# This law derives its gains from the vehicle, and the presets show that it needs no others.
UNTUNED = "predictive"

Gains = dict[str, float]


@dataclass(frozen=True)
class Recipe:
    scenarios: tuple[str, ...]
    seconds: int


RECIPES = {
    "wing-rock": Recipe(("wing-rock",), 45),
    "hummingbird-torque": Recipe(("fan-medium", "cloth", "broken-rotor"), 25),
    "hummingbird": Recipe(("gusts", "fan", "payload"), 25),
}


def run(dmrac: str, *arguments: str) -> list[str]:
    return subprocess.run(
        [dmrac, *arguments, "--json"], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()


def inline(gains: Gains) -> str:
    return "{ " + ", ".join(f"{name} = {value!r}" for name, value in gains.items()) + " }"


def search(dmrac: str, recipe: Recipe, law: str, start: Gains, flags: tuple[str, ...]) -> Gains:
    options = ("--law", law, "--seconds", str(recipe.seconds), "--set", f"controller.gains.{law}={inline(start)}")
    gains: Gains = json.loads(run(dmrac, "tune", *recipe.scenarios, *options, *flags)[0])["gains"]
    return gains


def tune(dmrac: str, preset: str, law: str) -> Gains:
    # `--set` merges tables, so the gains are first replaced by a value of another type to empty them.
    lines = map(json.loads, run(dmrac, "laws", preset, "--law", law, "--set", "gains=[]", "--set", "gains={}"))
    defaults: Gains = {line["gain"]: line["value"] for line in lines}
    gains = search(dmrac, RECIPES[preset], law, defaults, WIDE)
    # Without training, the gains of the deep features had no effect, so the search moved them at random.
    gains |= {name: value for name, value in defaults.items() if "feature_" in name}
    gains = search(dmrac, RECIPES[preset], law, gains, FINE)
    # The controller treats any share above 1 as 1.
    return {name: min(value, 1.0) if name == "look_ahead" else value for name, value in gains.items()}


def store(preset: str, law: str, gains: Gains) -> None:
    path = PRESETS / f"{preset}.toml"
    text = path.read_text()
    table: dict[str, Gains] = tomllib.loads(text).get("gains", {}) | {law: gains}
    lines = "".join(f"{name} = {inline(table[name])}\n" for name in sorted(table))
    path.write_text(f"{text.split(MARKER)[0]}{MARKER}[gains]\n{lines}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dmrac")
    parser.add_argument("presets", nargs="*", default=list(RECIPES))
    parser.add_argument("--laws")
    args = parser.parse_args()
    laws = args.laws.split(",") if args.laws else [json.loads(line)["law"] for line in run(args.dmrac, "laws")]
    for preset in args.presets:
        for law in laws:
            if law != UNTUNED:
                store(preset, law, tune(args.dmrac, preset, law))


if __name__ == "__main__":
    main()
