"""RotorPy's Hummingbird on a figure of eight in a wind, under its SE3Control at 100 Hz.

A step is the trajectory, the controller and the dynamics, with RotorPy's default integrator. There are no sensors,
estimator or log.
"""

import numpy as np
from rotorpy.controllers.quadrotor_control import SE3Control
from rotorpy.trajectories.lissajous_traj import TwoDLissajous
from rotorpy.vehicles.hummingbird_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor
from timing import Entry

DT = 0.01
STEPS = 20
CHECK_SECONDS = 5.0
# In metres. The controller has no integral action, so the wind holds it off the path.
MAX_ERROR = 0.5


class Flight:
    def __init__(self) -> None:
        self.t = 0.0
        self.path = TwoDLissajous(A=1.0, B=0.5, a=1.0, b=2.0, height=2.0)
        start = self.path.update(0.0)
        self.state = {
            "x": start["x"],
            "v": start["x_dot"],
            "q": np.array([0.0, 0.0, 0.0, 1.0]),
            "w": np.zeros(3),
            "wind": np.array([4.0, 2.0, 0.0]),
            "rotor_speeds": np.full(4, 470.0),
        }
        self.controller = SE3Control(quad_params)
        self.plant = Multirotor(quad_params, self.state)

    def fly(self) -> None:
        for _ in range(STEPS):
            command = self.controller.update(self.t, self.state, self.path.update(self.t))
            self.state = self.plant.step(self.state, command, DT)
            self.t += DT


def entries() -> list[Entry]:
    flight = Flight()
    while flight.t < CHECK_SECONDS:
        flight.fly()
        error = np.linalg.norm(flight.state["x"] - flight.path.update(flight.t)["x"])
        if not error < MAX_ERROR:
            raise RuntimeError(f"RotorPy is {error:.2f} m off its path after {flight.t:.1f} s")
    return [Entry("sim/quadrotor/step", "RotorPy", "SE3Control, RK45", flight.fly, STEPS)]
