"""Fly RotorPy's Hummingbird round a circle, in a wind, with `dmrac onboard hummingbird` as its controller."""

import json
import socket
import sys

import numpy as np
from rotorpy.vehicles.hummingbird_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor

PORT = int(sys.argv[1]) if len(sys.argv) > 1 else 14600
DT = 0.01  # s, the time between states

link = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
link.connect(("127.0.0.1", PORT))
link.settimeout(2.0)

# RotorPy's state: position, velocity, attitude (x, y, z, w), body rate, wind velocity and rotor speeds.
state = {
    "x": np.array([1.0, 0.0, 2.0]),
    "v": np.array([0.0, 1.0, 0.0]),
    "q": np.array([0.0, 0.0, 0.0, 1.0]),
    "w": np.zeros(3),
    "wind": np.array([4.0, 2.0, 0.0]),
    "rotor_speeds": np.full(4, 470.0),
}
# Match the plant to the controller's preset: its motor_lag is RotorPy's tau_m, and its rate_lag is 1 / k_w.
plant = Multirotor({**quad_params, "tau_m": 0.02, "k_w": 20.0}, state, control_abstraction="cmd_ctbr")

errors = []
for tick in range(1500):
    t = tick * DT
    cos, sin = np.cos(t), np.sin(t)
    message = {
        "t": t,
        "position": state["x"].tolist(),
        "velocity": state["v"].tolist(),
        "attitude": dict(zip("xyzw", state["q"].tolist(), strict=True)),
        "body_rate": state["w"].tolist(),
        "reference": {"position": [cos, sin, 2.0], "velocity": [-sin, cos, 0.0], "acceleration": [-cos, -sin, 0.0]},
    }
    errors.append(np.linalg.norm(state["x"] - [cos, sin, 2.0]))
    # Send one state, and wait for the command that answers it.
    link.send(json.dumps(message).encode())
    command = json.loads(link.recv(65536))
    state = plant.step(state, {"cmd_thrust": command["thrust"], "cmd_w": np.array(command["body_rate"])}, DT)

print(f"RMS error over the last 10 s: {100 * np.sqrt(np.mean(np.square(errors[500:]))):.2f} cm")
