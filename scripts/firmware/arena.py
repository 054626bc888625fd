"""Everything around dmrac: a simulator, a Vicon stream of its true pose, a pilot, and a cable that can fail.

One thread serves the sockets. A flight is ordinary sequential code on the main thread.
"""

import json
import math
import os
import random
import select
import signal
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mav
from simulators import PILOT_PORT, Parameters, Simulator, Truth, Vector

# Vicon's usual port is among those that the kernel hands out to other sockets, so the stream has a lower one.
HOST, DMRAC_PORT, VICON_PORT = "127.0.0.1", 14600, 14601
LINK, FEED = f"mavlink://{HOST}:{DMRAC_PORT}", f"vicon://{HOST}:{VICON_PORT}/quad"
# The computer has stalled if the simulator falls this many seconds behind while armed, beyond the share by which dmrac
# lets a clock run slow. dmrac hands back at 0.1 s.
STALL, DRIFT = 0.06, 0.02
# The noise of the motion capture, in metres and radians.
NOISE = 0.0001
# The time constant, in seconds, with which an error within the position's rounding is corrected.
CORRECTION = 2.0
# Below this height, in metres, the vehicle is on the ground.
GROUND = 0.03


class Failed(Exception):
    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


@dataclass(frozen=True)
class Sample:
    """The true state in dmrac's frames, with the tilt in degrees."""

    t: float
    position: Vector
    velocity: Vector
    tilt: float
    in_our_mode: bool

    @property
    def speed(self) -> float:
        return math.hypot(*self.velocity)


class Peer:
    """A UDP port that answers whoever last sent to it."""

    def __init__(self, stack: ExitStack, port: int, address: tuple[str, int] | None = None) -> None:
        self.socket, self.address = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)), address
        self.socket.bind((HOST, port))

    def fileno(self) -> int:
        return self.socket.fileno()

    def write(self, data: bytes) -> None:
        if self.address and data:
            self.socket.sendto(data, self.address)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """The MAVLink frames of one datagram, each with its message's id."""
        data, self.address = self.socket.recvfrom(65536)
        while len(data) >= 8 and data[0] in (0xFD, 0xFE):
            length, kind = (12, int.from_bytes(data[7:10], "little")) if data[0] == 0xFD else (8, data[5])
            yield kind, data[: length + data[1]]
            data = data[length + data[1] :]


class Arena:
    def __init__(
        self, stack: ExitStack, simulator: Simulator, parameters: Parameters, dmrac: Path, folder: Path
    ) -> None:
        self.stack, self.simulator, self.dmrac, self.folder = stack, simulator, dmrac, folder
        self.pilot, self.onboard = Peer(stack, PILOT_PORT), Peer(stack, simulator.onboard_port)
        self.cable, self.vicon = Peer(stack, 0, (HOST, DMRAC_PORT)), Peer(stack, 0, (HOST, VICON_PORT))
        self.link = mav.MAVLink(self.pilot, srcSystem=255, srcComponent=190)
        # Flights change these: what the motion capture and the cable do, and where the throttle stick is.
        self.sends_poses, self.object_yaw, self.cable_is_cut, self.throttle = True, 0.0, False, 0.0
        self.start_x = 0.0
        self.lost_messages: set[int] = set()
        # What the simulator reports.
        self.armed, self.landed, self.mode, self.milliseconds = False, True, -1, 0
        self.track: list[Sample] = []
        self.position = [0.0, 0.0, 0.0]
        self.first: Truth | None = None
        self.last: tuple[int, Truth] | None = None
        self.behind, self.stalled, self.daemons, self.closing = 0.0, False, 0, False
        self.texts = stack.enter_context((folder / "autopilot.txt").open("w", buffering=1))
        self.table = stack.enter_context((folder / "truth.csv").open("w"))
        print("t,x,y,z,vx,vy,vz,tilt,mode", file=self.table)

        (folder / "simulator").mkdir()
        command, environment = simulator.command(folder / "simulator", parameters)
        self.spawn(command, "simulator/output.txt", folder / "simulator", environment)
        thread = threading.Thread(target=self.serve)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, self, "closing", True)
        self.wait("the simulator's true state", lambda: len(self.track) > 100, 60)

    def spawn(
        self, command: list[str], output: str, folder: Path, environment: dict[str, str]
    ) -> "subprocess.Popen[bytes]":
        file = self.stack.enter_context((self.folder / output).open("w"))
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0
        )

        def end() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

        self.stack.callback(end)
        return process

    # The sockets' thread.

    def serve(self) -> None:
        next_sticks = next_requests = 0.0
        wanted = {0, mav.MAVLINK_MSG_ID_STATUSTEXT, mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE, self.simulator.truth_id}
        while not self.closing:
            for peer in select.select([self.pilot, self.onboard, self.cable], [], [], 0.02)[0]:
                frames = list(peer.frames())
                if peer is self.pilot:
                    for kind, frame in frames:
                        if kind == mav.MAVLINK_MSG_ID_ATTITUDE:
                            # The true state has no stamp, so it gets that of this message, which is sent with it.
                            self.milliseconds = int.from_bytes(frame[10 if frame[0] == 0xFD else 6 :][:4], "little")
                        elif kind in wanted:
                            self.hear(self.link.decode(bytearray(frame)))
                elif not self.cable_is_cut:
                    other, lost = (self.cable, self.lost_messages) if peer is self.onboard else (self.onboard, set())
                    other.write(b"".join(frame for kind, frame in frames if kind not in lost))
            if time.monotonic() > next_sticks:
                next_sticks = time.monotonic() + 0.05
                self.simulator.hold_sticks(self.link, self.throttle)
            if time.monotonic() > next_requests:
                next_requests = time.monotonic() + 1
                self.link.heartbeat_send(mav.MAV_TYPE_GCS, mav.MAV_AUTOPILOT_INVALID, 0, 0, 0)
                if len(self.track) < 100:
                    self.ask_for_streams()

    def ask_for_streams(self) -> None:
        rates = dict.fromkeys((mav.MAVLINK_MSG_ID_ATTITUDE, self.simulator.truth_id), self.simulator.truth_rate)
        for kind, rate in (rates | {mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE: 10, 0: 10}).items():
            self.tell(mav.MAV_CMD_SET_MESSAGE_INTERVAL, kind, 1e6 / rate)

    def hear(self, message: Any) -> None:
        kind = message.get_type()
        if kind == "HEARTBEAT" and message.get_srcComponent() == 1:
            self.armed, self.mode = bool(message.base_mode & 128), self.simulator.mode(message)
        elif kind == "EXTENDED_SYS_STATE":
            self.landed = message.landed_state == mav.MAV_LANDED_STATE_ON_GROUND
        elif kind == "STATUSTEXT":
            print(f"{self.milliseconds / 1000:.2f} {message.text}", file=self.texts)
        elif message.get_msgId() == self.simulator.truth_id:
            self.capture(self.simulator.truth(message))

    def capture(self, truth: Truth) -> None:
        """Sends the pose as a Vicon frame. The reported position is coarse, so it only corrects the velocity's sum."""
        if not self.milliseconds or (self.last and self.milliseconds <= self.last[0]):
            return
        first = self.first = self.first or truth
        then, last = self.last or (self.milliseconds, truth)
        self.last = (self.milliseconds, truth)
        dt = (self.milliseconds - then) / 1000
        for axis, band in enumerate(self.simulator.rounding):
            self.position[axis] += (truth.velocity[axis] + last.velocity[axis]) * dt / 2
            error = truth.position[axis] - first.position[axis] - self.position[axis]
            self.position[axis] += error * dt / CORRECTION + 0.1 * math.copysign(max(0.0, abs(error) - band), error)
        # Half a turn about x takes north-east-down to the arena's frame.
        (w, x, y, z), (north, east, down), (vx, vy, vz) = truth.attitude, self.position, truth.velocity
        y, z, position = -y, -z, (north, -east, -down)
        up = (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))
        yaw = math.atan2(2 * (w * z - x * y), 1 - 2 * (y * y + z * z)) + self.object_yaw
        angles = (math.atan2(-up[1], up[2]), math.asin(max(-1.0, min(1.0, up[0]))), yaw)
        if self.sends_poses:
            numbers = [1000 * random.gauss(p, NOISE) for p in (north + self.start_x, *position[1:])] + [
                random.gauss(a, NOISE) for a in angles
            ]
            self.vicon.write(struct.pack("<IBBH24s6d", self.milliseconds, 1, 0, 72, b"quad", *numbers))
        now, tilt = time.monotonic(), math.degrees(math.acos(max(-1.0, min(1.0, up[2]))))
        waited = now - self.track[-1].t if self.track else 0.0
        self.behind = max(0.0, self.behind + (1 - DRIFT) * waited - dt) * self.armed
        self.stalled |= self.behind > STALL
        numbers = [self.milliseconds / 1000, *position, vx, -vy, -vz, tilt]
        print(*(f"{number:.3f}" for number in numbers), self.mode_name, sep=",", file=self.table)
        self.track.append(Sample(now, position, (vx, -vy, -vz), tilt, self.mode == self.simulator.ours))

    # The pilot.

    def tell(self, command: int, *values: float) -> None:
        self.link.command_long_send(self.simulator.system, 1, command, 0, *values, *[0] * (7 - len(values)))

    def insist(self, what: str, done: Callable[[], object], patience: float, command: int, *values: float) -> None:
        deadline = time.monotonic() + patience
        while not done():
            require(time.monotonic() < deadline, f"the autopilot refused {what}")
            self.tell(command, *values)
            with suppress(Failed):
                self.wait(what, done, 1.2)

    def switch(self, to_ours: bool, patience: float = 5) -> None:
        mode = self.simulator.ours if to_ours else self.simulator.pilots
        self.tell(mav.MAV_CMD_DO_SET_MODE, 1, mode)
        self.insist(self.simulator.modes[mode], lambda: self.mode == mode, patience, mav.MAV_CMD_DO_SET_MODE, 1, mode)

    def arm(self) -> None:
        self.throttle = 0.0
        self.switch(False, 60)
        self.insist("to arm", lambda: self.armed, 60, mav.MAV_CMD_COMPONENT_ARM_DISARM, 1)

    def set_parameter(self, name: str, value: float) -> None:
        self.link.param_set_send(self.simulator.system, 1, name.encode(), value, mav.MAV_PARAM_TYPE_REAL32)

    @property
    def mode_name(self) -> str:
        return self.simulator.modes.get(self.mode, f"mode {self.mode}")

    # The operator.

    @property
    def environment(self) -> dict[str, str]:
        return {"XDG_RUNTIME_DIR": str(self.folder), "NO_COLOR": "1", "RUST_LOG": "info"}

    def run(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        command = [str(self.dmrac), *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=90
        )
        with (self.folder / "commands.txt").open("a") as record:
            record.write("" if "status" in arguments else f"$ dmrac {' '.join(arguments)}\n{done.stdout}{done.stderr}")
        return done

    def succeed(self, *arguments: str) -> str:
        done = self.run(*arguments)
        require(done.returncode == 0, f"dmrac {' '.join(arguments)}: {done.stderr.strip()}")
        return done.stdout

    def start_daemon(self) -> "subprocess.Popen[bytes]":
        self.daemons += 1
        command = [str(self.dmrac), "onboard", "quad.toml", "--log", f"flight-{self.daemons}.mcap"]
        return self.spawn(command, f"daemon-{self.daemons}.txt", self.folder, self.environment)

    def said(self) -> str:
        return (self.folder / f"daemon-{self.daemons}.txt").read_text()

    def phase(self) -> str:
        return str(json.loads(self.succeed("order", "status", "--json"))["phase"])

    def wait(self, what: str, done: Callable[[], object], patience: float) -> None:
        deadline = time.monotonic() + patience
        while not done():
            require(time.monotonic() < deadline, f"waited in vain for {what}")
            time.sleep(0.05)

    def reach(self, phase: str, patience: float = 3) -> None:
        self.wait(f"the phase {phase}", lambda: self.phase() == phase, patience)

    # What happened.

    def since(self, start: float) -> list[Sample]:
        return [sample for sample in self.track if sample.t >= start]

    def hardest_touchdown(self) -> float:
        pairs = zip(self.track, self.track[1:], strict=False)
        return max((a.speed for a, b in pairs if a.position[2] >= GROUND > b.position[2]), default=0.0)
