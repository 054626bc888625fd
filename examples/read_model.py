"""Evaluate a dmrac model with NumPy, and check the result against the test vector that is stored in the file.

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
        """The network's features. A file holds several networks, and this uses the first: the posterior's mean."""
        deep = [entry["deep"] for entry in self.spec["inputs"]]
        x = (inputs[deep] - self.tensors["input.centre"]) / self.tensors["input.scale"]
        for index in range(sum(name.startswith("layer.") for name in self.tensors)):
            layer = self.tensors[f"layer.{index}"][0]
            x = np.tanh(x @ layer[:-1] + layer[-1])
        return np.asarray(x - self.tensors["average"][0])

    def residual(self, inputs: Vector) -> Vector:
        """The predicted residual: the constant, linear and deep terms times the fleet's mean output-layer weights."""
        pairs = zip(self.spec["inputs"], inputs, strict=True)
        has_linear_terms = self.spec["labels"] == "measured"
        linear = [value / entry["scale"] for entry, value in pairs if entry["linear"] and has_linear_terms]
        return np.concatenate([[1.0], np.clip(linear, -10, 10), self.features(inputs)]) @ self.tensors["prior.mean"]


if __name__ == "__main__":
    model = Model(sys.argv[1])
    test_input = model.tensors["check.input"]
    np.testing.assert_allclose(model.features(test_input), model.tensors["check.features"], atol=1e-3)
    names = [entry["name"] for entry in model.spec["inputs"]]
    print("at", dict(zip(names, (round(float(value), 2) for value in test_input), strict=True)))
    print("the residual is", model.residual(test_input).round(3))
