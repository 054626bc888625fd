"""Starts the simulator build of ArduCopter or PX4, and says how to talk to it."""

import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pymavlink.dialects.v20 import ardupilotmega as mav

Vector = tuple[float, float, float]
Parameters = dict[str, float]
# Both simulators send to these ports: one for the pilot, and one for a computer on board.
PILOT_PORT, ONBOARD_PORT = 14550, 14540
LATITUDE, LONGITUDE = 51.4779, 0.1
# Metres for each unit of 1e-7 degrees.
NORTH_STEP = 0.011132
EAST_STEP = NORTH_STEP * math.cos(math.radians(LATITUDE))


@dataclass(frozen=True)
class Truth:
    """The true state as a simulator reports it, north-east-down. The position is rounded to about a centimetre."""

    position: Vector
    velocity: Vector
    attitude: tuple[float, float, float, float]


class Simulator(ABC):
    name: ClassVar[str]
    # The keys of dmrac's [multirotor] that describe the simulator's stock quadrotor.
    airframe: ClassVar[str]
    # The parameters that docs/autopilots.md says to set: always, and under motion capture.
    safe: ClassVar[Parameters]
    indoors: ClassVar[Parameters]
    # The message with the true state, the rate to ask for in Hz, and the largest rounding error of its position, m.
    truth_id: ClassVar[int]
    truth_rate: ClassVar[float]
    rounding: ClassVar[Vector]
    # The numbers of the mode that follows dmrac and of the pilot's, and each mode's name.
    ours: ClassVar[int]
    pilots: ClassVar[int]
    modes: ClassVar[dict[int, str]]

    def __init__(self, binary: Path, instance: int) -> None:
        """PX4's instances share a lock file whatever their networks, so each needs its own number, 0 to 9."""
        self.binary, self.instance = binary, instance
        self.system, self.onboard_port = instance + 1, ONBOARD_PORT + instance

    @abstractmethod
    def command(self, folder: Path, parameters: Parameters) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment that start it in an empty folder."""

    @abstractmethod
    def truth(self, message: Any) -> Truth: ...

    @abstractmethod
    def mode(self, heartbeat: Any) -> int: ...

    @abstractmethod
    def hold_sticks(self, link: Any, throttle: float) -> None:
        """Centres the sticks, but for the throttle, which is from 0 to 1."""


class ArduCopter(Simulator):
    name = "ArduCopter"
    airframe = "mass = 3.0, max_thrust = 75.0, delay = 0.015, motor_lag = 0.01, rate_lag = 0.02"
    safe = {"GUID_OPTIONS": 8, "GUID_TIMEOUT": 0.5}
    indoors = {
        "VISO_TYPE": 1,
        **{f"EK3_SRC1_{part}": 6 for part in ("POSXY", "VELXY", "POSZ", "VELZ", "YAW")},
        **{name: 0 for name in ("GPS1_TYPE", "COMPASS_USE", "COMPASS_USE2", "COMPASS_USE3")},
    }
    truth_id, truth_rate, rounding = mav.MAVLINK_MSG_ID_SIM_STATE, 100.0, (2 * NORTH_STEP, 2 * EAST_STEP, 0.01)
    ours, pilots = 4, 5
    modes = {0: "STABILIZE", 2: "ALT_HOLD", 4: "GUIDED", 5: "LOITER", 6: "RTL", 9: "LAND"}
    # What makes a blank ArduCopter a calibrated quadrotor.
    calibrated: ClassVar[Parameters] = {
        "FRAME_CLASS": 1,
        "FRAME_TYPE": 0,
        "MOT_THST_HOVER": 0.39,
        **{f"RC{channel}_{end}": pulse for channel in range(1, 5) for end, pulse in (("MIN", 1000), ("MAX", 2000))},
        **{f"INS_ACC{unit}OFFS_{axis}": 0.001 for unit in ("", "2") for axis in "XYZ"},
        **{f"INS_ACC{unit}SCAL_{axis}": 1.001 for unit in ("", "2") for axis in "XYZ"},
        **{
            f"COMPASS_OFS{unit}_{axis}": offset
            for unit in ("", "2", "3")
            for axis, offset in zip("XYZ", (5, 13, -18), strict=True)
        },
    }

    def command(self, folder: Path, parameters: Parameters) -> tuple[list[str], dict[str, str]]:
        # The simulator's own log would only cost processor time.
        values = self.calibrated | {"LOG_BACKEND_TYPE": 0, "SERIAL1_BAUD": 921} | parameters
        (folder / "defaults.parm").write_text("".join(f"{name} {value}\n" for name, value in values.items()))
        ports = [
            f"--serial{index}=udpclient:127.0.0.1:{port}" for index, port in enumerate((PILOT_PORT, self.onboard_port))
        ]
        home = f"--home={LATITUDE},{LONGITUDE},0,0"
        return [
            str(self.binary),
            "--model=quad",
            "--defaults=defaults.parm",
            f"--sysid={self.system}",
            home,
            *ports,
        ], dict(os.environ)

    def truth(self, message: Any) -> Truth:
        position = (message.lat_int * NORTH_STEP, message.lon_int * EAST_STEP, -message.alt)
        return Truth(position, (message.vn, message.ve, message.vd), (message.q1, message.q2, message.q3, message.q4))

    def mode(self, heartbeat: Any) -> int:
        return int(heartbeat.custom_mode)

    def hold_sticks(self, link: Any, throttle: float) -> None:
        link.rc_channels_override_send(self.system, 1, 1500, 1500, round(1000 + 1000 * throttle), 1500, 0, 0, 0, 0)


class Px4(Simulator):
    name = "PX4"
    airframe = "mass = 1.0, max_thrust = 19.6, delay = 0.015, motor_lag = 0.05, rate_lag = 0.06"
    safe = {"COM_OF_LOSS_T": 0.5}
    indoors = {"EKF2_EV_CTRL": 15, "EKF2_HGT_REF": 3, "EKF2_GPS_CTRL": 0, "EKF2_MAG_TYPE": 5}
    truth_id, truth_rate, rounding = mav.MAVLINK_MSG_ID_HIL_STATE_QUATERNION, 125.0, (NORTH_STEP, EAST_STEP, 0.002)
    ours, pilots = 6, 3
    modes = {1: "Manual", 2: "Altitude", 3: "Position", 4: "Auto", 6: "Offboard", 7: "Stabilized"}

    def command(self, folder: Path, parameters: Parameters) -> tuple[list[str], dict[str, str]]:
        values = {"SIH_LOC_LAT0": LATITUDE, "SIH_LOC_LON0": LONGITUDE, "SIH_LOC_H0": 10.0} | parameters
        environment = {"PX4_SIMULATOR": "sihsim", "PX4_SIM_MODEL": "sihsim_quadx"}
        environment |= {f"PX4_PARAM_{name}": str(value) for name, value in values.items()}
        # The build's start-up scripts are in etc/, beside bin/.
        scripts = str(self.binary.parent.parent / "etc")
        return [str(self.binary), "-d", "-i", str(self.instance), "-w", str(folder), scripts], os.environ | environment

    def truth(self, message: Any) -> Truth:
        position = (message.lat * NORTH_STEP, message.lon * EAST_STEP, -message.alt / 1000)
        # The velocity is cut to whole centimetres a second, towards zero.
        vx, vy, vz = ((v + math.copysign(0.5, v) * (v != 0)) / 100 for v in (message.vx, message.vy, message.vz))
        return Truth(position, (vx, vy, vz), tuple(message.attitude_quaternion))

    def mode(self, heartbeat: Any) -> int:
        return int(heartbeat.custom_mode >> 16 & 0xFF)

    def hold_sticks(self, link: Any, throttle: float) -> None:
        link.manual_control_send(self.system, 0, 0, round(1000 * throttle), 0, 0)


def simulator(binary: Path, instance: int) -> Simulator:
    kinds: dict[str, type[ArduCopter | Px4]] = {"arducopter": ArduCopter, "px4": Px4}
    if binary.name not in kinds or not os.access(binary, os.X_OK):
        raise ValueError(f"{binary} is not a program named arducopter or px4")
    return kinds[binary.name](binary.resolve(), instance)
