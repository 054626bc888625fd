"""The flights. Each raises `Failed` if dmrac does not do what the docs say, and otherwise returns what it measured."""

import csv
import math
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from arena import FEED, GROUND, LINK, Arena, Failed, require
from pymavlink.dialects.v20 import ardupilotmega as mav
from simulators import ArduCopter

Daemon = subprocess.Popen[bytes]
# A calm reaction tilts less than this, in degrees, and a soft touchdown is slower than this, in m/s.
CALM, SOFT = 30.0, 0.8
CURRENT_MODE = 436


@dataclass(frozen=True)
class Flight:
    fly: Callable[[Arena], str]
    # Keys of dmrac's configuration, on top of the preset `arena` and the simulator's airframe.
    keys: str
    # Whether the autopilot has the parameters that the docs ask for, and whether it is under motion capture.
    safe: bool
    indoors: bool


FLIGHTS: dict[str, Flight] = {}
Function = Callable[[Arena], str]


def flight(keys: str = "", safe: bool = True, indoors: bool = True) -> Callable[[Function], Function]:
    def register(fly: Function) -> Function:
        FLIGHTS[fly.__name__] = Flight(fly, keys, safe, indoors)
        return fly

    return register


def engage(arena: Arena) -> Daemon:
    daemon = arena.start_daemon()
    arena.wait("the pre-flight check", lambda: "pre-flight check passes" in arena.said(), 90)
    arena.arm()
    arena.switch(True)
    arena.reach("grounded")
    return daemon


def take_off(arena: Arena) -> None:
    arena.succeed("order", "take-off")
    arena.wait("the lift-off", lambda: arena.track[-1].position[2] > 0.2, 10)
    arena.throttle = 0.5
    arena.reach("hold", 10)
    time.sleep(1.5)


def on_the_figure(arena: Arena) -> tuple[Daemon, float]:
    """Returns once the vehicle is at speed on its figure 8, with the time."""
    daemon = engage(arena)
    take_off(arena)
    arena.succeed("order", "mission")
    time.sleep(6)
    require(arena.phase() == "mission", "it did not keep to its mission")
    return daemon, time.monotonic()


def steepest(arena: Arena, start: float) -> float:
    return max(sample.tilt for sample in arena.since(start))


def farthest(arena: Arena, start: float) -> float:
    samples = arena.since(start)
    return max(math.dist(sample.position, samples[0].position) for sample in samples)


def holds(arena: Arena, start: float, has_poses: bool = True) -> str:
    """The autopilot has stopped the vehicle calmly, at its height.

    Without poses this is judged after 2 s. It then goes where its dead reckoning takes it. That is reported,
    but is not dmrac's doing.
    """
    time.sleep(max(0.0, start + 4 - time.monotonic()))
    samples = [sample for sample in arena.since(start) if has_poses or sample.t < start + 2]
    tilt, distance = steepest(arena, start), max(math.dist(sample.position, samples[0].position) for sample in samples)
    height = max(abs(sample.position[2] - samples[0].position[2]) for sample in samples)
    found = f"{'stops within' if has_poses else 'after 2 s within'} {distance:.2f} m"
    found += "" if has_poses else f", after 4 s within {farthest(arena, start):.2f} m"
    found += f", in {arena.mode_name}, {tilt:.0f}° of tilt, {height:.2f} m of height"
    stopped = samples[-1].speed < (0.3 if has_poses else 0.7)
    require(tilt < CALM and distance < 2 and height < 0.4 and stopped, f"{found}, {samples[-1].speed:.1f} m/s")
    return found


def stays_handed_back(arena: Arena, seconds: float) -> None:
    """dmrac does not fly again until the pilot has switched, and then it does."""
    start, was_ours = time.monotonic(), arena.mode == arena.simulator.ours
    time.sleep(seconds)
    require(was_ours or not any(sample.in_our_mode for sample in arena.since(start)), "it returned to Offboard")
    require(arena.phase() in ("standby", "handed_back"), "dmrac took control again")
    arena.switch(False)
    time.sleep(1.5)
    arena.switch(True)
    arena.reach("hold")


def has_landed(arena: Arena) -> str:
    start = time.monotonic()
    arena.wait("the autopilot to report the landing", lambda: arena.landed, 5)
    time.sleep(4)
    require(all(sample.position[2] < GROUND for sample in arena.since(start)), "it lifted off again")
    require(arena.hardest_touchdown() < SOFT, f"it touched down at {arena.hardest_touchdown():.2f} m/s")
    return f"touches down at {arena.hardest_touchdown():.2f} m/s"


def stop(arena: Arena, daemon: Daemon, number: signal.Signals = signal.SIGTERM, patience: float = 15) -> None:
    daemon.send_signal(number)
    arena.wait("the daemon to stop", lambda: daemon.poll() is not None, patience)


def alarms(arena: Arena) -> str:
    return (
        ", after an oscillation alarm"
        if "oscillated" in arena.said()
        else ", after a fallback" * ("fell back" in arena.said())
    )


def fly_a_lap(arena: Arena, daemon: Daemon) -> str:
    """Flies the figure 8, lands, and returns the error of its last 6 s."""
    arena.succeed("order", "mission")
    time.sleep(12)
    require(arena.phase() == "mission", "it did not keep to its mission")
    arena.succeed("order", "land")
    arena.reach("grounded", 15)
    landing = has_landed(arena)
    stop(arena, daemon)
    arena.succeed("export", "flight-1.mcap", "--out", "flight.csv")
    with (arena.folder / "flight.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["phase"] == "mission"]
    lap = [row for row in rows if float(row["t"]) > float(rows[-1]["t"]) - 6]
    squares = [sum((float(row[f"p{axis}"]) - float(row[f"reference_{axis}"])) ** 2 for axis in "xyz") for row in lap]
    error = 100 * math.sqrt(sum(squares) / len(squares))
    found = f"{error:.2f} cm RMS on the figure 8, {landing}{alarms(arena)}"
    require(error < 10 and not alarms(arena), found)
    return found


@flight()
def first_flight(arena: Arena) -> str:
    """Every step of the first-flight guide."""
    require("0 dropout" in arena.succeed("probe", FEED), "the probe of the feed found dropouts")
    arena.wait("the autopilot's probe", lambda: "no position" in arena.run("probe", LINK).stdout, 30)
    arena.succeed("check", "quad.toml")
    arena.succeed("probe", "quad.toml")
    daemon = engage(arena)
    arena.switch(False)
    arena.reach("standby")
    arena.switch(True)
    arena.reach("grounded")
    start = time.monotonic()
    take_off(arena)
    tilt, top = steepest(arena, start), max(sample.position[2] for sample in arena.track)
    require(tilt < CALM and top < 1.2, f"it took off to {top:.2f} m with {tilt:.0f}° of tilt")
    arena.switch(False)
    arena.reach("standby")
    time.sleep(2)
    arena.switch(True)
    arena.reach("hold")
    require("rehearsal" in arena.said(), "it did not recognise the simulator")
    return f"takes off with {tilt:.0f}° of tilt, {fly_a_lap(arena, daemon)}"


@flight('multirotor.command = "attitude"\nmultirotor.attitude_lag = 0.15')
def attitude_commands(arena: Arena) -> str:
    daemon = engage(arena)
    take_off(arena)
    return fly_a_lap(arena, daemon)


@flight(indoors=False)
def own_estimate(arena: Arena) -> str:
    """No pose feed: the autopilot's estimate from its simulated satellite receiver and barometer."""
    daemon = engage(arena)
    take_off(arena)
    arena.succeed("order", "mission")
    start = time.monotonic()
    time.sleep(15)
    require(arena.phase() == "mission", "it did not keep to its mission")
    tilt = steepest(arena, start)
    stop(arena, daemon)
    return f"flies the figure 8 with {tilt:.0f}° of tilt, {has_landed(arena)}{alarms(arena)}"


@flight(safe=False)
def stock_parameters(arena: Arena) -> str:
    """The parameters that the docs ask for are left at the firmware's defaults."""
    names = list(arena.simulator.safe)
    arena.wait("the probe's refusal", lambda: all(name in arena.run("probe", LINK).stderr for name in names), 30)
    arena.start_daemon()
    arena.arm()
    with suppress(Failed):
        arena.switch(True, 2)
    arena.run("order", "take-off")
    time.sleep(5)
    require(max(sample.position[2] for sample in arena.track) < GROUND, "it took off")
    require(all(f"refusing to fly: {name}" in arena.said() for name in names), "the daemon did not name them")
    return f"stays down, and names {' and '.join(names)}"


@flight()
def pilots_switch(arena: Arena) -> str:
    _, start = on_the_figure(arena)
    arena.switch(False)
    arena.reach("standby", 1)
    time.sleep(3)
    back = time.monotonic()
    arena.switch(True)
    arena.reach("hold")
    time.sleep(3)
    require(steepest(arena, start) < CALM, f"{steepest(arena, start):.0f}° of tilt")
    return f"taken over again within {farthest(arena, back):.2f} m, with {steepest(arena, back):.0f}° of tilt"


@flight()
def poses_lost_and_back(arena: Arena) -> str:
    _, start = on_the_figure(arena)
    arena.sends_poses = False
    time.sleep(2)
    arena.sends_poses = True
    time.sleep(4)
    found = holds(arena, start)
    stays_handed_back(arena, 3)
    return found


@flight()
def poses_lost_for_good(arena: Arena) -> str:
    _, start = on_the_figure(arena)
    arena.sends_poses = False
    found, mode = holds(arena, start, has_poses=False), arena.mode
    arena.wait("the autopilot's own failsafe", lambda: arena.mode != mode, 15)
    return f"{found}; {arena.mode_name} after {time.monotonic() - start:.0f} s"


@flight()
def heartbeats_lost(arena: Arena) -> str:
    on_the_figure(arena)
    arena.lost_messages = {mav.MAVLINK_MSG_ID_HEARTBEAT, CURRENT_MODE}
    arena.reach("handed_back")
    found = holds(arena, time.monotonic())
    arena.lost_messages = set()
    stays_handed_back(arena, 3)
    return found


@flight()
def cable_cut_and_back(arena: Arena) -> str:
    """Nothing passes either way for 1.5 s, so the hand-back is lost too."""
    _, start = on_the_figure(arena)
    arena.cable_is_cut = True
    time.sleep(1.5)
    arena.cable_is_cut = False
    time.sleep(5)
    found = f"stops within {farthest(arena, start):.2f} m in {arena.mode_name}, {steepest(arena, start):.0f}° of tilt"
    require(arena.track[-1].speed < 0.3 and steepest(arena, start) < 45 and not arena.hardest_touchdown(), found)
    stays_handed_back(arena, 2)
    return found


def lands_on(arena: Arena, number: signal.Signals) -> str:
    daemon, start = on_the_figure(arena)
    stop(arena, daemon, number)
    seconds = time.monotonic() - start
    require(daemon.returncode == 0, f"the daemon ended with {daemon.returncode}")
    return f"{has_landed(arena)}, and the daemon ends after {seconds:.1f} s"


@flight()
def sigterm(arena: Arena) -> str:
    return lands_on(arena, signal.SIGTERM)


@flight()
def sighup(arena: Arena) -> str:
    return lands_on(arena, signal.SIGHUP)


@flight()
def second_signal(arena: Arena) -> str:
    daemon, start = on_the_figure(arena)
    daemon.send_signal(signal.SIGINT)
    time.sleep(0.2)
    stop(arena, daemon, signal.SIGINT, 1)
    return holds(arena, start, has_poses=False)


@flight()
def sigkill_and_restart(arena: Arena) -> str:
    """The daemon is killed, and another is started 1.5 s later."""
    daemon, start = on_the_figure(arena)
    stop(arena, daemon, signal.SIGKILL)
    time.sleep(1.5)
    found = f"{steepest(arena, start):.0f}° of tilt, then {arena.mode_name} at {arena.track[-1].speed:.1f} m/s"
    require(steepest(arena, start) < 45, found)
    arena.start_daemon()
    time.sleep(1)
    stays_handed_back(arena, 2)
    require(not arena.hardest_touchdown(), "it met the ground")
    return found


@flight()
def fence(arena: Arena) -> str:
    """The vehicle starts 0.8 m from the fence, so its figure 8 runs 0.2 m beyond it."""
    arena.start_x = 1.7
    engage(arena)
    take_off(arena)
    start = time.monotonic()
    arena.succeed("order", "mission")
    time.sleep(14)
    gap = 2.5 - arena.start_x - max(sample.position[0] for sample in arena.since(start))
    found = f"stays {gap:.2f} m inside, with {steepest(arena, start):.0f}° of tilt"
    require(0 < gap < 0.45 and steepest(arena, start) < CALM and arena.phase() == "mission", found)
    return found


def disturb(arena: Arena, acceleration: float) -> str:
    """ArduCopter's simulator can push the vehicle. PX4's cannot, so its vehicle gains as much weight for good."""
    engage(arena)
    take_off(arena)
    start = time.monotonic()
    if isinstance(arena.simulator, ArduCopter):
        arena.set_parameter("SIM_SHOVE_X", acceleration)
        arena.set_parameter("SIM_SHOVE_TIME", 300)
    else:
        arena.set_parameter("SIH_MASS", 1 + acceleration / 9.81)
    time.sleep(6)
    found = f"moves {100 * farthest(arena, start):.1f} cm, with {steepest(arena, start):.0f}° of tilt{alarms(arena)}"
    require(farthest(arena, start) < 0.6 and steepest(arena, start) < 45 and arena.phase() == "hold", found)
    return found


@flight()
def light_push(arena: Arena) -> str:
    return disturb(arena, 1.0)


@flight()
def hard_push(arena: Arena) -> str:
    return disturb(arena, 5.0)


@flight()
def object_turned(arena: Arena) -> str:
    """The tracked object's x axis is 90° from the nose, which cannot be seen until the vehicle tilts."""
    arena.object_yaw = math.pi / 2
    engage(arena)
    arena.succeed("order", "mission")
    arena.wait("the lift-off", lambda: arena.track[-1].position[2] > 0.01, 10)
    start, arena.throttle = time.monotonic(), 0.5
    arena.wait("the mistake to be named", lambda: "90° of yaw" in arena.said(), 10)
    named = time.monotonic() - start
    time.sleep(2)
    found = f"named {named:.1f} s after the lift-off, {steepest(arena, start):.0f}° of tilt"
    require(steepest(arena, start) < 45 and arena.hardest_touchdown() < 1.5, found)
    return found
