"""Flies `dmrac onboard` against an autopilot that shares no code with it: pymavlink around RotorPy, under Vicon.

The vehicle starts on the ground. A pilot arms it and selects the mode, and dmrac must take off, fly a figure 8 in wind
and land. The autopilot is as strict as the real ones are said to be. It runs in real time.
"""

import socket
import struct
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from daemons import DMRAC, daemon, free_port
from pymavlink.dialects.v20 import common as mav
from rotorpy.vehicles.hummingbird_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor
from scipy.spatial.transform import Rotation

DT = 0.01
# The controller is told 0.4.
HOVER_THROTTLE = 0.43
# The arena is east-north-up, and the body forward-left-up.
NED_FROM_ARENA = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
FLIP = Rotation.from_rotvec([np.pi, 0, 0])
Vector = np.typing.NDArray[np.float64]


class Autopilot:
    def __init__(self, px4: bool, port: int, guided_options: int = 8) -> None:
        self.px4, self.guided_options = px4, guided_options
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.connect(("127.0.0.1", port))
        self.socket.setblocking(False)
        self.link = mav.MAVLink(self, srcSystem=3, srcComponent=1)
        self.intervals: dict[int, float] = {mav.MAVLINK_MSG_ID_HEARTBEAT: 1.0}
        self.engaged = False
        self.setpoint: Any = None
        self.setpoints = self.poses = 0

    def write(self, frame: bytes) -> None:
        with suppress(ConnectionRefusedError):
            self.socket.send(frame)

    def listen(self) -> None:
        with suppress(BlockingIOError, ConnectionRefusedError):
            while True:
                for message in self.link.parse_buffer(self.socket.recv(2048)) or []:
                    self.take(message)

    def take(self, message: Any) -> None:
        kind = message.get_type()
        if kind == "COMMAND_LONG":
            assert message.command == mav.MAV_CMD_SET_MESSAGE_INTERVAL, "it must not arm or change the mode"
            assert not self.px4 or message.param1 != mav.MAVLINK_MSG_ID_HEARTBEAT, "PX4 refuses that"
            self.intervals[int(message.param1)] = message.param2 / 1e6
        elif kind == "PARAM_REQUEST_READ" and not self.px4:
            value = {"GUID_OPTIONS": self.guided_options, "ATC_ANGLE_BOOST": 1}[message.param_id]
            self.link.param_value_send(message.param_id.encode(), value, mav.MAV_PARAM_TYPE_INT32, 1, 0)
        elif kind == "SET_ATTITUDE_TARGET" and message.target_system == 3:
            assert self.px4 or self.engaged, "ArduCopter got a setpoint before the pilot's switch"
            assert message.type_mask == 128, "it handed back"
            self.setpoint, self.setpoints = message, self.setpoints + 1
        elif kind == "ODOMETRY" and (message.frame_id, message.child_frame_id) == (20, 12):
            assert message.estimator_type == mav.MAV_ESTIMATOR_TYPE_VISION, "EKF2 would not fuse it"
            self.poses += 1
        else:
            assert kind == "HEARTBEAT", f"unexpected {kind}"

    def due(self, message: int, tick: int) -> bool:
        return message in self.intervals and tick % max(1, round(self.intervals[message] / DT)) == 0

    def speak(self, tick: int, state: dict[str, Vector], rng: np.random.Generator) -> None:
        attitude = NED_FROM_ARENA * Rotation.from_quat(state["q"]) * FLIP
        q, rates = np.roll(attitude.as_quat(), 1), FLIP.apply(state["w"] + rng.normal(0, 0.01, 3))
        position, velocity = NED_FROM_ARENA.apply(state["x"]), NED_FROM_ARENA.apply(state["v"])
        milliseconds = 50_000 + 10 * tick
        if self.due(mav.MAVLINK_MSG_ID_HEARTBEAT, tick):
            kind, mode = (mav.MAV_AUTOPILOT_PX4, 6 << 16) if self.px4 else (mav.MAV_AUTOPILOT_ARDUPILOTMEGA, 4)
            self.link.heartbeat_send(2, kind, 1 + 128 * self.engaged, mode * self.engaged, mav.MAV_STATE_ACTIVE)
        if self.due(mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE, tick):
            self.link.extended_sys_state_send(0, 1 if state["x"][2] <= 0 else 2)
        if self.px4 and self.due(mav.MAVLINK_MSG_ID_ODOMETRY, tick):
            forward = attitude.inv().apply(velocity)
            self.link.odometry_send(1000 * milliseconds, 1, 12, *position, q, *forward, *rates, [0] * 21, [0] * 21)
        if not self.px4 and self.due(mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED, tick):
            self.link.local_position_ned_send(milliseconds, *position, *velocity)
        if not self.px4 and self.due(mav.MAVLINK_MSG_ID_ATTITUDE_QUATERNION, tick):
            self.link.attitude_quaternion_send(milliseconds, *q, *rates)

    def command(self, state: dict[str, Vector]) -> dict[str, Any]:
        if not (self.engaged and self.setpoint):
            return {"cmd_thrust": 0.0, "cmd_w": np.zeros(3)}
        rates = [self.setpoint.body_roll_rate, self.setpoint.body_pitch_rate, self.setpoint.body_yaw_rate]
        throttle = self.setpoint.thrust / (1 if self.px4 else Rotation.from_quat(state["q"]).as_matrix()[2, 2])
        return {"cmd_thrust": 0.5 * 9.81 * throttle / HOVER_THROTTLE, "cmd_w": FLIP.apply(rates)}


def vicon_frame(tick: int, state: dict[str, Vector], rng: np.random.Generator) -> bytes:
    """Two objects that change places, and ours is hidden for two frames in every second."""
    numbers = [*(1000 * state["x"] + rng.normal(0, 0.2, 3)), *Rotation.from_quat(state["q"]).as_euler("XYZ")]
    ours = struct.pack("<BH24s6d", 0, 72, b"quad", *([0.0] * 6 if tick % 100 < 2 else numbers))
    other = struct.pack("<BH24s6d", 0, 72, b"wand", 500, 500, 500, 0, 0, 0)
    return (struct.pack("<IB", 7000 + tick, 2) + (ours + other if tick % 3 else other + ours)).ljust(256, b"\0")


def at_rest(position: Vector, yaw: float) -> dict[str, Vector]:
    level = Rotation.from_rotvec([0, 0, yaw]).as_quat()
    return {"x": np.array([position[0], position[1], 0.0]), "v": np.zeros(3), "q": level, "w": np.zeros(3)}


def fly(px4: bool) -> None:
    vicon_port, rng = free_port(), np.random.default_rng(0)
    links = ("--link", "mavlink://127.0.0.1:0", "--link", f"vicon://127.0.0.1:{vicon_port}/quad")
    state = {**at_rest(np.array([0.3, -0.2]), 2.0), "wind": np.array([4.0, 1.0, 0.0]), "rotor_speeds": np.zeros(4)}
    plant = Multirotor({**quad_params, "tau_m": 0.02, "k_w": 20.0}, state, control_abstraction="cmd_ctbr")
    path, hardest = [], 0.0
    with daemon("onboard", "arena", *links) as onboard, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as vicon:
        autopilot, start = Autopilot(px4, int(onboard.port)), time.monotonic()
        in_transit = deque([autopilot.command(state)])
        for tick in range(2500):
            vicon.sendto(vicon_frame(tick, state, rng), ("127.0.0.1", vicon_port))
            autopilot.speak(tick, state, rng)
            time.sleep(max(0.002, start + (tick + 0.3) * DT - time.monotonic()))
            autopilot.listen()
            # PX4 refuses Offboard unless setpoints are streaming.
            autopilot.engaged |= tick >= 300 and (autopilot.setpoints > 50 or not px4)
            in_transit.append(autopilot.command(state))
            state = plant.step(state, in_transit.popleft(), DT)
            if state["x"][2] < 0:
                hardest = max(hardest, -state["v"][2])
                state |= at_rest(state["x"], Rotation.from_quat(state["q"]).as_euler("ZYX")[0])
            path.append(state["x"])
            time.sleep(max(0.0, start + (tick + 1) * DT - time.monotonic()))
    # One whole lap of the preset's figure 8, against the best choice of its centre and its start.
    lap, t = np.array(path[1100:1700]), np.arange(600) * DT
    angles = [2 * np.pi * (t + shift) / 6 for shift in np.arange(0, 6, 0.002)]
    eights = (np.column_stack([np.sin(angle), 0.5 * np.sin(2 * angle), 0 * angle]) for angle in angles)
    error = min(float(np.linalg.norm((lap - eight).std(axis=0))) for eight in eights)
    height = lap[:, 2].mean()
    print(f"{'PX4' if px4 else 'ArduCopter'}: {100 * error:.2f} cm at {height:.2f} m, touchdown at {hardest:.2f} m/s")
    assert error < 0.03 and abs(height - 1.0) < 0.05, "it did not fly the figure 8"
    assert path[-1][2] == 0 and hardest < 0.7 and autopilot.setpoint.thrust == 0, "it did not land softly"
    assert autopilot.poses > 500, "the poses were not forwarded"


def refuse_a_climb_rate() -> None:
    port = free_port()
    command = [str(DMRAC), "onboard", "arena", "--link", f"mavlink://127.0.0.1:{port}"]
    with subprocess.Popen([*command, "--link", "vicon://127.0.0.1:0/quad"], stderr=subprocess.PIPE) as onboard:
        autopilot = Autopilot(False, port, guided_options=4)
        for tick in range(1000):
            autopilot.speak(tick, at_rest(np.zeros(3), 0.0), np.random.default_rng(0))
            autopilot.listen()
            time.sleep(DT)
            if onboard.poll() is not None:
                break
        onboard.terminate()
        errors = onboard.communicate()[1].decode()
    assert onboard.returncode == 1 and "GUID_OPTIONS" in errors and autopilot.setpoints == 0, errors
    print("An ArduCopter that reads thrust as a climb rate is refused")


if __name__ == "__main__":
    for dialect in sys.argv[1:] or ("px4", "arducopter"):
        fly(dialect == "px4")
    refuse_a_climb_rate()
