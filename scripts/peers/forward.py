"""One input vector through three tanh layers in float32, with NumPy, ONNX Runtime and PyTorch.

The input is already in place, and a timed call makes many passes, so no peer pays for a copy or for the clock.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from timing import Entry
from training import Floats, random_layers

WIDTHS = (12, 100, 200, 100)
MEASURE = "forward/" + "-".join(map(str, WIDTHS))
PASSES = 100
LAYERS = random_layers(WIDTHS)
X = np.sin(1.7 * np.arange(WIDTHS[0], dtype=np.float32))[None]


def entry(
    peer: str, variant: str, forward: Callable[[], Any], mode: Callable[[], AbstractContextManager[Any]] = nullcontext
) -> Entry:
    """Warms `forward` up, and checks it against the same network in float64."""

    def work() -> Any:
        with mode():
            for _ in range(PASSES):
                output = forward()
        return output

    expected = X.astype(np.float64)
    for weight, bias in LAYERS:
        expected = np.tanh(expected @ weight + bias)
    output = np.asarray(work()).ravel()
    np.testing.assert_allclose(output, expected[0].astype(np.float32), 0, 1e-5, err_msg=peer, strict=True)
    return Entry(MEASURE, peer, variant, work, PASSES)


def with_numpy() -> Iterator[Entry]:
    # Each input ends in a one, so the product adds the bias.
    inputs = [np.append(X, np.float32(1)), *(np.ones(width + 1, np.float32) for width in WIDTHS[1:])]
    for order in ["C", "F"]:
        weights = [np.asfortranarray(np.vstack(layer)) if order == "F" else np.vstack(layer) for layer in LAYERS]
        layers = [(inputs[at], weight, inputs[at + 1][:-1]) for at, weight in enumerate(weights)]

        def forward(layers: list[tuple[Floats, Floats, Floats]] = layers) -> Floats:
            for x, weight, out in layers:
                np.tanh(x.dot(weight, out), out)
            return out

        yield entry("NumPy", f"{order} order", forward)


def onnx_model() -> Any:
    nodes, constants = [], []
    for at, (weight, bias) in enumerate(LAYERS):
        constants += [numpy_helper.from_array(weight, f"w{at}"), numpy_helper.from_array(bias, f"b{at}")]
        nodes.append(helper.make_node("Gemm", [f"x{at}", f"w{at}", f"b{at}"], [f"z{at}"]))
        nodes.append(helper.make_node("Tanh", [f"z{at}"], [f"x{at + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{at}", TensorProto.FLOAT, [1, WIDTHS[at]]) for at in [0, len(LAYERS)])
    graph = helper.make_graph(nodes, "forward", [x], [y], constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def with_onnxruntime() -> Iterator[Entry]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_model().SerializeToString(), options, ["CPUExecutionProvider"])
    outputs, feed = [f"x{len(LAYERS)}"], {"x0": X}
    yield entry("ONNX Runtime", "run", lambda: session.run(outputs, feed))

    out = np.empty((1, WIDTHS[-1]), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x0", X)
    binding.bind_output(outputs[0], "cpu", 0, np.float32, out.shape, out.ctypes.data)

    def bound() -> Floats:
        session.run_with_iobinding(binding)
        return out

    yield entry("ONNX Runtime", "IO binding", bound)


def with_torch() -> Iterator[Entry]:
    x = torch.from_numpy(X)
    layers = [(torch.from_numpy(weight), torch.from_numpy(bias)) for weight, bias in LAYERS]

    def network(x: torch.Tensor) -> torch.Tensor:
        for weight, bias in layers:
            x = torch.addmm(bias, x, weight).tanh_()
        return x

    yield entry("PyTorch", "eager", lambda: network(x), torch.inference_mode)
    # Tracing a function freezes it: the weights become constants.
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(network, x)
    yield entry("PyTorch", "traced", lambda: traced(x), torch.inference_mode)


def entries() -> list[Entry]:
    return [*with_numpy(), *with_onnxruntime(), *with_torch()]
