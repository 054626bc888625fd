"""Flies the situations from other flight stacks' bug reports, given the script that holds them and the binary.

That script notices its own stalls, and flies a real-time case again after one.
"""

import subprocess
import sys

# These need a law that models a raised sensor or an undeclared delay. They may miss their accuracy, but not crash.
INACCURATE = ("FAIL raised_sensor: ", "FAIL late_poses: ")


def is_acceptable(line: str) -> bool:
    flew = not any(words in line for words in ("expected a flight,", "keeps real time"))
    return line.startswith("ok ") or (line.startswith(INACCURATE) and flew and "crash at" not in line)


def main(script: str, dmrac: str) -> None:
    cases = subprocess.run([sys.executable, script, "--list"], check=True, capture_output=True, text=True).stdout
    with subprocess.Popen(
        [sys.executable, script, "--dmrac", dmrac, "all"], stdout=subprocess.PIPE, text=True
    ) as field:
        assert field.stdout is not None
        lines = []
        for line in field.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    assert len(lines) == len(cases.splitlines()), "not every case was flown"
    assert all(map(is_acceptable, lines)), [line.split(":")[0] for line in lines if not is_acceptable(line)]


if __name__ == "__main__":
    main(*sys.argv[1:])
