"""The training step of dmrac's default law on a multirotor, as a problem for the peers. Everything is float32.

A step does what `dmrac bench --only train/default` does:

1. It picks one segment of flight, and draws every weight of the 9-32-16 tanh network as mean + root² * noise.
2. It computes the segment's features, and whitens them: each row is a sample less 0.9 times the one 0.1 s before.
3. It solves the segment's output-layer weights, 23 by 6, by ridge regression towards the mean of the segments' weights.
4. It updates that mean, and each channel's noise variance.
5. It takes the gradient of Huber's loss and of the divergence from the prior, in which each input of the first layer
   learns its own variance, and applies Adam to the means and the roots.

The peers have slightly less to do. Their samples have no held-out gaps, so they evaluate the network on 335 samples
where dmrac needs about 355, and they whiten by slicing. They do not check that the gradient is finite.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from timing import Entry
from training import CHECK_CALLS, STEPS, Floats, random_layers

MEASURE = "train/default"
WIDTHS = (9, 32, 16)
LINEAR_INPUTS = 6
CHANNELS, CHANNEL_OUTPUTS = 2, 3
OUTPUTS = CHANNELS * CHANNEL_OUTPUTS
PLAIN_TERMS = 1 + LINEAR_INPUTS
TERMS = PLAIN_TERMS + WIDTHS[-1]
# A segment is 20 s at 20 samples a second, less the sixth that is held out.
SEGMENTS, ROWS, LAG = 5, 333, 2

# The learner's default settings and constants.
CORRELATION = 0.9
RIDGE, MIN_RIDGE, MEAN_DECAY = 0.5, 0.003**2 * ROWS, 0.01
HUBER_THRESHOLD = 2.5
AVERAGING_GAIN = 0.05
INITIAL_VARIANCE, MIN_VARIANCE = 1e-3, 1e-6
DIVERGENCE_WEIGHT = 0.6 / 900
PRIOR_EVIDENCE = 0.05
RATE = 0.01


@dataclass(frozen=True)
class Problem:
    # The first axis of these three is the segment. The last two are already whitened, as dmrac's are between steps.
    x: Floats
    plain: Floats
    labels: Floats
    # The initial weights of each layer: a row for each input, and then the biases.
    layers: list[Floats]

    def entry(self, peer: str, variant: str, train: Callable[[], float]) -> Entry:
        """`train` takes STEPS steps, and returns the mean noise variance. This compiles and checks it."""
        linear = np.mean([np.linalg.lstsq(*segment)[1] for segment in zip(self.plain, self.labels, strict=True)]) / ROWS
        variance = [train() for _ in range(CHECK_CALLS)][-1]
        if not variance < 0.25 * linear:
            raise RuntimeError(f"{peer} ({variant}) leaves {variance:.3g} on {MEASURE}, and a linear fit {linear:.3g}")
        return Entry(MEASURE, peer, variant, train, STEPS)


def problem() -> Problem:
    """The synthetic flight of `dmrac bench`, with other phases."""
    sample = np.arange(SEGMENTS * (ROWS + LAG)).reshape(SEGMENTS, -1, 1)
    axis = np.arange(1, WIDTHS[0] + 1)
    x = np.sin(0.013 * sample * (axis + 3) + np.sin(axis))
    labels = (x * np.roll(x, -1, axis=2) + np.abs(np.roll(x, -2, axis=2)))[..., :OUTPUTS]
    plain = np.concatenate([np.ones_like(x[..., :1]), x[..., :LINEAR_INPUTS]], axis=2)
    plain, labels = ((part[:, LAG:] - CORRELATION * part[:, :-LAG]).astype(np.float32) for part in (plain, labels))
    return Problem(x.astype(np.float32), plain, labels, [np.vstack(layer) for layer in random_layers(WIDTHS)])
