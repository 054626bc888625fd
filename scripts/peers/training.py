"""The training step of the thesis's laws, as a problem for the peers: Bayes by Backprop on minibatches, in float32.

A step picks a random minibatch, draws every weight and bias of the tanh layers as mean + root² * noise, takes the
gradient of the squared error plus the divergence from a Gaussian prior, and applies Adam to the means and roots.

The peers have less to do. Their output layer is trained by Adam, whereas dmrac solves it by ridge regression inside the
step. They also skip dmrac's learned prior on the first layer and its check for gradients that are not finite.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from timing import Entry

Floats = NDArray[np.float32]

# The widths are the inputs, the tanh layers and the outputs. The second number is the batch.
SHAPES = [((12, 100, 200, 100, 3), 50), ((6, 20, 20, 3), 50), ((16, 64, 64, 16), 256)]
BUFFER = 2000
PRIOR = 0.35
# The divergence's weight beside the mean squared error, for labels with a noise variance of 0.001.
PENALTY = 2e-3 / BUFFER
INITIAL_ROOT, MIN_ROOT = 0.1, 0.01
RATE, BETA1, BETA2, EPSILON = 0.003, 0.9, 0.995, 1e-8
# The steps in one timed call, and the calls within which a peer must show that it learns.
STEPS = 100
CHECK_CALLS = 10


@dataclass(frozen=True)
class Problem:
    measure: str
    batch: int
    x: Floats
    y: Floats
    # The initial weights and biases: a pair for each tanh layer, and then one for the output layer.
    layers: list[tuple[Floats, Floats]]

    def entry(self, peer: str, variant: str, train: Callable[[], float]) -> Entry:
        """`train` takes STEPS steps and gives the last batch's squared error. This compiles it and checks it."""
        untrained = float(np.square(self.y).sum(axis=1).mean())
        error = [train() for _ in range(CHECK_CALLS)][-1]
        if not error < 0.5 * untrained:
            raise RuntimeError(f"{peer} ({variant}) does not learn {self.measure}: {untrained:.3g} to {error:.3g}")
        return Entry(self.measure, peer, variant, train, STEPS)


def random_layers(widths: tuple[int, ...]) -> list[tuple[Floats, Floats]]:
    random = np.random.default_rng(0)
    values = [random.normal(0, n**-0.5, (n + 1, m)).astype(np.float32) for n, m in pairwise(widths)]
    return [(layer[:-1].copy(), layer[-1].copy()) for layer in values]


def problem(widths: tuple[int, ...], batch: int) -> Problem:
    x = np.random.default_rng(1).uniform(-1.5, 1.5, (BUFFER, widths[0])).astype(np.float32)
    y = (np.sin(2 * x) + 0.5 * x * np.roll(x, 1, axis=1))[:, : widths[-1]].astype(np.float32, order="C")
    return Problem(f"train/{'-'.join(map(str, widths))}/batch-{batch}/bayesian", batch, x, y, random_layers(widths))


def problems() -> list[Problem]:
    return [problem(widths, batch) for widths, batch in SHAPES]
