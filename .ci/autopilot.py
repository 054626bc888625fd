"""Flies `dmrac onboard` against an autopilot that shares no code with it: pymavlink around RotorPy, under Vicon.

The vehicle starts on the ground. A pilot arms it and selects the mode, and dmrac must take off, fly a figure 8 in wind
and land. It runs in real time. The autopilot behaves as the real ones do: a PID rate loop on a filtered gyro, a
time-out for setpoints and a land detector; ArduCopter's slew limit and arming delay; and PX4's return to Offboard.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

import numpy as np
from daemons import DMRAC, Daemon, daemon, free_port
from pymavlink.dialects.v20 import ardupilotmega as mav
from rotorpy.vehicles.hummingbird_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor
from scipy.spatial.transform import Rotation

DT = 0.01
# The autopilot's parameter says 0.4.
HOVER_THROTTLE = 0.43
# The arena is east-north-up, and the body forward-left-up.
NED_FROM_ARENA = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
FLIP = Rotation.from_rotvec([np.pi, 0, 0])
PX4_PARAMETERS = {"COM_OF_LOSS_T": 0.5, "COM_OBL_RC_ACT": 0, "MPC_THR_HOVER": 0.4, "THR_MDL_FAC": 0.7}
ARDUCOPTER_PARAMETERS = {
    "GUID_OPTIONS": 8, "GUID_TIMEOUT": 0.5, "MOT_THST_HOVER": 0.4, "MOT_THST_EXPO": 0.65, "ATC_ANGLE_BOOST": 1,
    "ATC_ACCEL_R_MAX": 110_000.0, "ATC_ACCEL_P_MAX": 110_000.0, "ATC_ACCEL_Y_MAX": 27_000.0,
}  # fmt: skip
WEIGHT = 0.5 * 9.81
# The gain of RotorPy's proportional rate loop, 1/s.
RATE_GAIN = 20.0
Vector = np.typing.NDArray[np.float64]


class RateLoop:
    """Gives RotorPy's proportional loop the setpoint on which it acts as the firmware's PID loop would."""

    def __init__(self, px4: bool) -> None:
        self.slew = np.full(3, np.inf) if px4 else np.radians([1100, 1100, 270])
        self.cutoff, self.integral_gain, self.derivative_gain = (40, 1.33, 0.02) if px4 else (20, 1.0, 0.027)
        self.setpoint, self.gyro, self.integral = np.zeros(3), np.zeros(3), np.zeros(3)

    def step(self, wanted: Vector, rate: Vector, on_ground: bool) -> Vector:
        self.setpoint = self.setpoint + np.clip(wanted - self.setpoint, -self.slew * DT, self.slew * DT)
        change = (rate - self.gyro) * -np.expm1(-2 * np.pi * self.cutoff * DT)
        self.gyro = self.gyro + change
        error = self.setpoint - self.gyro
        self.integral = (self.integral + self.integral_gain * error * DT) * (not on_ground)
        return np.asarray(rate + error + self.integral - self.derivative_gain * change / DT * [1, 1, 0])


class Autopilot:
    def __init__(self, px4: bool, port: int, **changes: float) -> None:
        self.px4, self.parameters = px4, (PX4_PARAMETERS if px4 else ARDUCOPTER_PARAMETERS) | changes
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.connect(("127.0.0.1", port))
        self.socket.setblocking(False)
        self.link = mav.MAVLink(self, srcSystem=3, srcComponent=1)
        self.intervals: dict[int, float] = {mav.MAVLINK_MSG_ID_HEARTBEAT: 1.0}
        self.rate_loop, self.t, self.has_origin = RateLoop(px4), 0.0, px4
        # When the pilot armed it and chose our mode, and when the last setpoint came.
        self.engaged: float | None = None
        self.setpoint: Any = None
        self.setpoint_t = -np.inf
        self.setpoints = self.poses = self.failsafes = 0
        self.landed, self.evidence, self.in_our_mode = True, 0.0, False

    @property
    def streaming(self) -> bool:
        return bool(self.t - self.setpoint_t < self.parameters["COM_OF_LOSS_T" if self.px4 else "GUID_TIMEOUT"])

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
        elif kind == "PARAM_REQUEST_READ":
            if (value := self.parameters.get(message.param_id)) is not None:
                type_ = mav.MAV_PARAM_TYPE_INT32 if isinstance(value, int) else mav.MAV_PARAM_TYPE_REAL32
                bytewise = self.px4 and isinstance(value, int)
                value = struct.unpack("<f", struct.pack("<i", value))[0] if bytewise else value
                self.link.param_value_send(message.param_id.encode(), value, type_, 1, 0)
        elif kind in ("SET_ATTITUDE_TARGET", "SET_POSITION_TARGET_LOCAL_NED") and message.target_system == 3:
            assert self.px4 or self.engaged, "ArduCopter got a setpoint before the pilot's switch"
            self.setpoint, self.setpoint_t, self.setpoints = message, self.t, self.setpoints + 1
        elif kind == "SET_GPS_GLOBAL_ORIGIN":
            self.has_origin |= (message.latitude, message.longitude) != (0, 0)
        elif kind == "ODOMETRY":
            frames = (mav.MAV_FRAME_LOCAL_NED if self.px4 else mav.MAV_FRAME_LOCAL_FRD, mav.MAV_FRAME_BODY_FRD)
            assert (message.frame_id, message.child_frame_id) == frames, "the estimator would not align to it"
            assert message.estimator_type == mav.MAV_ESTIMATOR_TYPE_VISION, "EKF2 would not fuse it"
            self.poses += self.has_origin
        else:
            assert kind == "HEARTBEAT", f"unexpected {kind}"

    def due(self, message: int, tick: int) -> bool:
        return message in self.intervals and tick % max(1, round(self.intervals[message] / DT)) == 0

    def speak(self, tick: int, state: dict[str, Vector], rng: np.random.Generator) -> None:
        attitude = NED_FROM_ARENA * Rotation.from_quat(state["q"]) * FLIP
        q, rates = np.roll(attitude.as_quat(), 1), FLIP.apply(state["w"] + rng.normal(0, 0.01, 3))
        position, velocity = NED_FROM_ARENA.apply(state["x"]), NED_FROM_ARENA.apply(state["v"])
        self.t, milliseconds, located = tick * DT, 50_000 + 10 * tick, self.poses > 20
        if self.due(mav.MAVLINK_MSG_ID_HEARTBEAT, tick):
            kind, mode = (mav.MAV_AUTOPILOT_PX4, 6 << 16) if self.px4 else (mav.MAV_AUTOPILOT_ARDUPILOTMEGA, 4)
            status = mav.MAV_STATE_CRITICAL if self.engaged and not self.in_our_mode else mav.MAV_STATE_ACTIVE
            self.link.heartbeat_send(2, kind, 1 + 128 * bool(self.engaged), mode * self.in_our_mode, status)
        if self.due(mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE, tick):
            self.link.extended_sys_state_send(0, 1 if self.landed else 2)
        # The flags that the real ones send with a position, and without.
        flags = 831 if located else 167
        if self.px4 and self.due(mav.MAVLINK_MSG_ID_ESTIMATOR_STATUS, tick):
            self.link.estimator_status_send(1000 * milliseconds, flags, *[0.1] * 8)
        if not self.px4 and self.due(mav.MAVLINK_MSG_ID_EKF_STATUS_REPORT, tick):
            self.link.ekf_status_report_send(flags, *[0.1] * 5)
            # A message that is not in the common dialect, with a start marker in its payload.
            self.link.meminfo_send(0xFFFE, 0xFFFE)
        if self.px4 and self.due(mav.MAVLINK_MSG_ID_ODOMETRY, tick):
            forward = attitude.inv().apply(velocity)
            self.link.odometry_send(1000 * milliseconds, 1, 12, *position, q, *forward, *rates, [0] * 21, [0] * 21)
        if not self.px4 and located and self.due(mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED, tick):
            self.link.local_position_ned_send(milliseconds, *position, *velocity)
        if not self.px4 and self.due(mav.MAVLINK_MSG_ID_ATTITUDE_QUATERNION, tick):
            self.link.attitude_quaternion_send(milliseconds, *q, *rates)

    def wanted(self, state: dict[str, Vector]) -> tuple[float, Vector]:
        """The thrust and the body rate."""
        attitude, kind = Rotation.from_quat(state["q"]), self.setpoint and self.setpoint.get_type()
        if self.in_our_mode and self.streaming and kind == "SET_ATTITUDE_TARGET":
            rates = [self.setpoint.body_roll_rate, self.setpoint.body_pitch_rate, self.setpoint.body_yaw_rate]
            if not self.setpoint.type_mask & mav.ATTITUDE_TARGET_TYPEMASK_ATTITUDE_IGNORE:
                wanted = Rotation.from_quat(np.roll(self.setpoint.q, -1))
                rates = 4 * ((NED_FROM_ARENA * attitude * FLIP).inv() * wanted).as_rotvec()
            throttle = self.setpoint.thrust / (1 if self.px4 else attitude.as_matrix()[2, 2])
            return WEIGHT * throttle / HOVER_THROTTLE, FLIP.apply(rates)
        if self.landed:
            return 0.0, np.zeros(3)
        # It brakes by itself, unless it is an ArduCopter whose last setpoint was not a velocity.
        brakes = self.px4 or kind == "SET_POSITION_TARGET_LOCAL_NED"
        force = np.array([0, 0, 9.81]) - state["v"] * [2 * brakes, 2 * brakes, 4]
        x, y, _ = attitude.inv().apply(force / np.linalg.norm(force))
        return 0.5 * float(np.linalg.norm(force)), 4 * np.array([-y, x, 0])

    def command(self, state: dict[str, Vector]) -> dict[str, Any]:
        if not self.engaged:
            return {"cmd_thrust": 0.0, "cmd_w": np.zeros(3)}
        # PX4 is in Offboard whenever setpoints stream, until the pilot chooses another mode.
        was_ours, self.in_our_mode = self.in_our_mode, self.streaming or not self.px4
        self.failsafes += was_ours and not self.in_our_mode
        thrust, rates = self.wanted(state)
        if not self.landed:
            changing, needed = thrust < 0.3 * WEIGHT and float(np.linalg.norm(state["v"])) < 0.25, 1.0
        elif self.px4:
            changing, needed = thrust > 0.3 * WEIGHT, 0.0
        else:
            # ArduCopter keeps its motors off for 2 s after arming, and then spools up.
            changing, needed, thrust = thrust > 0 and self.t > self.engaged + 2, 0.5, 0.0
        self.evidence = (self.evidence + DT) * changing
        if self.evidence > needed:
            self.landed, self.evidence = not self.landed, 0.0
        return {"cmd_thrust": thrust, "cmd_w": self.rate_loop.step(rates, state["w"], bool(state["x"][2] <= 0))}


def vicon_frame(tick: int, state: dict[str, Vector], rng: np.random.Generator) -> bytes:
    """Two objects that change places, and ours is hidden for two frames in every second."""
    numbers = [*(1000 * state["x"] + rng.normal(0, 0.2, 3)), *Rotation.from_quat(state["q"]).as_euler("XYZ")]
    ours = struct.pack("<BH24s6d", 0, 72, b"quad", *([0.0] * 6 if tick % 100 < 2 else numbers))
    other = struct.pack("<BH24s6d", 0, 72, b"wand", 500, 500, 500, 0, 0, 0)
    return (struct.pack("<IB", 7000 + tick, 2) + (ours + other if tick % 3 else other + ours)).ljust(256, b"\0")


def at_rest(position: Vector, yaw: float) -> dict[str, Vector]:
    level = Rotation.from_rotvec([0, 0, yaw]).as_quat()
    return {"x": np.array([position[0], position[1], 0.0]), "v": np.zeros(3), "q": level, "w": np.zeros(3)}


# Each is called once a tick, with the seconds since the lift-off, and returns whether the poses are sent.
Script = Callable[[float, Daemon], bool]


def fly(px4: bool, seconds: float, script: Script) -> tuple[Autopilot, Vector, float]:
    """Flies until so many seconds after the lift-off. Returns the path from then on, and the speed of the touchdown."""
    vicon_port, rng = free_port(), np.random.default_rng(0)
    links = ("--link", "mavlink://127.0.0.1:0", "--link", f"vicon://127.0.0.1:{vicon_port}/quad")
    state = {**at_rest(np.array([0.3, -0.2]), 2.0), "wind": np.array([4.0, 1.0, 0.0]), "rotor_speeds": np.zeros(4)}
    plant = Multirotor({**quad_params, "tau_m": 0.02, "k_w": RATE_GAIN}, state, control_abstraction="cmd_ctbr")
    path: list[Vector] = []
    hardest = 0.0
    with (
        daemon("onboard", "arena", *links, "--set", "supervisor.auto_start=true") as onboard,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as vicon,
    ):
        autopilot, start = Autopilot(px4, int(onboard.port)), time.monotonic()
        in_transit = deque([autopilot.command(state)])
        for tick in takewhile(lambda _: len(path) < seconds / DT, count()):
            assert path or tick < 1200, "it did not take off"
            if script(len(path) * DT, onboard):
                vicon.sendto(vicon_frame(tick, state, rng), ("127.0.0.1", vicon_port))
            autopilot.speak(tick, state, rng)
            time.sleep(max(0.002, start + (tick + 0.3) * DT - time.monotonic()))
            autopilot.listen()
            # PX4 refuses Offboard unless setpoints are streaming.
            if not autopilot.engaged and tick >= 300 and (autopilot.streaming or not px4):
                autopilot.engaged = autopilot.t
            in_transit.append(autopilot.command(state))
            state = plant.step(state, in_transit.popleft(), DT)
            if state["x"][2] < 0:
                hardest = max(hardest, -state["v"][2])
                state |= at_rest(state["x"], Rotation.from_quat(state["q"]).as_euler("ZYX")[0])
            if path or state["x"][2] > 0.01:
                path.append(state["x"])
            time.sleep(max(0.0, start + (tick + 1) * DT - time.monotonic()))
    return autopilot, np.array(path), hardest


def fly_and_land_on_a_signal(px4: bool) -> None:
    def script(t: float, onboard: Daemon) -> bool:
        if round(t / DT) == 1350:
            os.kill(onboard.pid, signal.SIGTERM)
        return True

    autopilot, path, hardest = fly(px4, 21, script)
    # One whole lap of the preset's figure 8, against the best choice of its centre and its start.
    lap, t = path[750:1350], np.arange(600) * DT
    angles = [2 * np.pi * (t + shift) / 6 for shift in np.arange(0, 6, 0.002)]
    eights = (np.column_stack([np.sin(angle), 0.5 * np.sin(2 * angle), 0 * angle]) for angle in angles)
    error = min(float(np.linalg.norm((lap - eight).std(axis=0))) for eight in eights)
    height = lap[:, 2].mean()
    print(f"{'PX4' if px4 else 'ArduCopter'}: {100 * error:.2f} cm at {height:.2f} m, touchdown at {hardest:.2f} m/s")
    assert error < 0.03 and abs(height - 1.0) < 0.05, "it did not fly the figure 8"
    assert path[-1][2] == 0 and hardest < 0.7 and autopilot.setpoint.thrust == 0, "it did not land softly"
    assert autopilot.landed and not autopilot.streaming, "the daemon left before the landing was seen, or stayed"
    assert autopilot.poses > 500, "the poses were not forwarded"


def lose_the_poses_for_a_second(px4: bool) -> None:
    autopilot, path, _ = fly(px4, 10, lambda t, _: not 6 < t < 7)
    assert not autopilot.streaming and autopilot.failsafes == px4, "dmrac took the vehicle again"
    assert autopilot.setpoint.get_type() == "SET_POSITION_TARGET_LOCAL_NED", "it did not ask for a hold"
    assert np.ptp(path[600:, 2]) < 0.3, "it lost its height"
    print(f"{'PX4' if px4 else 'ArduCopter'}: lost poses are a hand-back, and that is final")


def refuse_unsafe_parameters() -> None:
    port = free_port()
    command = [str(DMRAC), "onboard", "arena", "--no-log", "--link", f"mavlink://127.0.0.1:{port}"]
    with subprocess.Popen([*command, "--link", "vicon://127.0.0.1:0/quad"], stderr=subprocess.PIPE) as onboard:
        autopilot = Autopilot(False, port, GUID_OPTIONS=4, GUID_TIMEOUT=3.0)
        for tick in range(400):
            autopilot.speak(tick, at_rest(np.zeros(3), 0.0), np.random.default_rng(0))
            autopilot.listen()
            time.sleep(DT)
        onboard.terminate()
        errors = onboard.communicate()[1].decode()
    assert "GUID_OPTIONS = 4" in errors and "GUID_TIMEOUT = 3" in errors and autopilot.setpoints == 0, errors
    print("An ArduCopter with unsafe parameters is refused")


if __name__ == "__main__":
    for dialect in sys.argv[1:] or ("px4", "arducopter"):
        fly_and_land_on_a_signal(dialect == "px4")
        lose_the_poses_for_a_second(dialect == "px4")
    refuse_unsafe_parameters()
