"""Evaluates a dmrac model with NumPy, and checks it against the answer that the file carries.

pip install numpy safetensors
python read_model.py MODEL
"""

import json
import sys

import numpy as np
from safetensors import safe_open

Vector = np.typing.NDArray[np.float64]


class Model:
    def __init__(self, path: str) -> None:
        with safe_open(path, framework="numpy") as file:
            self.spec = json.loads(file.metadata()["dmrac"])["spec"]
            self.tensors: dict[str, Vector] = {name: file.get_tensor(name) for name in list(file.keys())}

    def features(self, inputs: Vector) -> Vector:
        """Of the posterior's mean weights, which are network 0."""
        deep = [one["deep"] for one in self.spec["inputs"]]
        x = (inputs[deep] - self.tensors["input.centre"]) / self.tensors["input.scale"]
        for index in range(sum(name.startswith("layer.") for name in self.tensors)):
            layer = self.tensors[f"layer.{index}"][0]
            x = np.tanh(x @ layer[:-1] + layer[-1])
        return np.asarray(x - self.tensors["average"][0])

    def residual(self, inputs: Vector) -> Vector:
        """As the fleet's mean head predicts it."""
        pairs = zip(self.spec["inputs"], inputs, strict=True)
        linear = [value / one["scale"] for one, value in pairs if one["linear"] and self.spec["labels"] == "measured"]
        return np.concatenate([[1.0], np.clip(linear, -10, 10), self.features(inputs)]) @ self.tensors["prior.mean"]


if __name__ == "__main__":
    model = Model(sys.argv[1])
    known = model.tensors["check.input"]
    np.testing.assert_allclose(model.features(known), model.tensors["check.features"], atol=1e-3)
    print("at", {one["name"]: round(float(value), 2) for one, value in zip(model.spec["inputs"], known, strict=True)})
    print("the residual is", model.residual(known).round(3))
