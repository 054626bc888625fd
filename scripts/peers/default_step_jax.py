"""The default training step in JAX, with the whole loop compiled by `jit` and `lax.scan`.

The variants differ in how they solve the ridge regression, when they draw the noise, and whether the parameters are one
flat array or one array for each layer. The gradients through the draw and of the divergence are in closed form, as
dmrac's are.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import default_step as work
import jax
import jax.numpy as jnp
from timing import Entry
from training import BETA1, BETA2, EPSILON, INITIAL_ROOT, MIN_ROOT, PRIOR, STEPS

Tree = Any
Solver = Callable[[jax.Array, jax.Array], jax.Array]
SOLVERS: dict[str, Solver] = {
    "Cholesky": lambda gram, moments: jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(gram), moments),
    "LU": jnp.linalg.solve,
}


def relevance(means: jax.Array, roots: jax.Array) -> jax.Array:
    """The precision of each first-layer weight's prior."""
    squares = (means**2 + roots**4).sum(axis=1, keepdims=True)
    precision = (means.shape[1] + work.PRIOR_EVIDENCE) / (squares + work.PRIOR_EVIDENCE * PRIOR**2)
    return jnp.broadcast_to(precision, means.shape)


def trainer(problem: work.Problem, solve: Solver, ahead: bool, flat: bool) -> Callable[[], float]:
    all_x, all_plain, all_labels = map(jnp.asarray, (problem.x, problem.plain, problem.labels))
    first, second = problem.layers

    def unflatten(values: jax.Array) -> list[jax.Array]:
        return [values[: first.size].reshape(first.shape), values[first.size :].reshape(second.shape)]

    def as_layers(values: Tree) -> list[jax.Array]:
        return unflatten(values) if flat else list(values)

    def from_layers(layers: list[jax.Array]) -> Tree:
        return jnp.concatenate([layer.ravel() for layer in layers]) if flat else layers

    def whitened_features(layers: list[jax.Array], x: jax.Array) -> jax.Array:
        for layer in layers:
            x = jnp.tanh(x @ layer[:-1] + layer[-1])
        return x[work.LAG :] - work.CORRELATION * x[: -work.LAG]

    def step(state: Tree, randomness: Tree) -> tuple[Tree, None]:
        values, first_moment, second_moment, count, mean_weights, variances = state
        (means, roots), (segment, noise) = values, randomness
        noise = noise if ahead else jax.random.normal(noise, (first.size + second.size,))
        noise = noise if flat else unflatten(noise)
        drawn = as_layers(jax.tree.map(lambda mean, root, noise: mean + root**2 * noise, means, roots, noise))
        features, backward = jax.vjp(lambda layers: whitened_features(layers, all_x[segment]), drawn)

        phi, labels = jnp.concatenate([all_plain[segment], features], axis=1), all_labels[segment]
        gram = phi.T @ phi + (work.RIDGE + work.MIN_RIDGE) * jnp.eye(work.TERMS)
        weights = solve(gram, phi.T @ labels + work.RIDGE * mean_weights)
        limits = work.HUBER_THRESHOLD * jnp.sqrt(variances)
        errors = jnp.clip(labels - phi @ weights, -limits, limits)
        of_drawn = from_layers(backward(errors @ (weights[work.PLAIN_TERMS :] / (-variances * work.ROWS)).T)[0])

        mean_weights += work.AVERAGING_GAIN * (weights - (1 + work.MEAN_DECAY) * mean_weights)
        measured = (errors**2).mean(axis=0).reshape(work.CHANNELS, -1).mean(axis=1) + work.MIN_VARIANCE
        variances += work.AVERAGING_GAIN * (jnp.repeat(measured, work.CHANNEL_OUTPUTS) - variances)

        weight = work.DIVERGENCE_WEIGHT
        precisions = [relevance(as_layers(means)[0], as_layers(roots)[0]), jnp.full(second.shape, PRIOR**-2)]
        pull = from_layers([weight * precision for precision in precisions])
        gradient = (
            jax.tree.map(lambda g, p, m: g + p * m, of_drawn, pull, means),
            jax.tree.map(lambda g, p, r, n: 2 * (r * (n * g + p * r * r) - weight / r), of_drawn, pull, roots, noise),
        )
        count += 1
        rate = work.RATE * jnp.sqrt(1 - BETA2**count) / (1 - BETA1**count)
        first_moment = jax.tree.map(lambda m, g: m + (1 - BETA1) * (g - m), first_moment, gradient)
        second_moment = jax.tree.map(lambda s, g: s + (1 - BETA2) * (g * g + EPSILON**2 - s), second_moment, gradient)
        means, roots = jax.tree.map(
            lambda v, m, s: v - rate * m * jax.lax.rsqrt(s), values, first_moment, second_moment
        )
        values = (means, jax.tree.map(lambda root: jnp.maximum(root, MIN_ROOT), roots))
        return (values, first_moment, second_moment, count, mean_weights, variances), None

    def steps(state: Tree, key: jax.Array) -> Tree:
        key, for_segments, for_noise = jax.random.split(key, 3)
        segments = jax.random.randint(for_segments, (STEPS,), 0, work.SEGMENTS)
        shape = (STEPS, first.size + second.size)
        noise = jax.random.normal(for_noise, shape) if ahead else jax.random.split(for_noise, STEPS)
        state, _ = jax.lax.scan(step, state, (segments, noise))
        return state, key, state[-1].mean()

    compiled = jax.jit(steps, donate_argnums=0)
    means = from_layers([jnp.asarray(first), jnp.asarray(second)])
    values = (means, jax.tree.map(lambda mean: jnp.full_like(mean, INITIAL_ROOT), means))
    moments = [jax.tree.map(jnp.zeros_like, values) for _ in range(2)]
    variances = jnp.full(work.OUTPUTS, work.INITIAL_VARIANCE, jnp.float32)
    state = (values, *moments, jnp.zeros(()), jnp.zeros((work.TERMS, work.OUTPUTS)), variances)
    key = jax.random.key(0, impl="threefry2x32")

    def train() -> float:
        nonlocal state, key
        state, key, variance = compiled(state, key)
        return float(variance)

    return train


def entries() -> Iterator[Entry]:
    jax.config.update("jax_threefry_partitionable", False)
    problem = work.problem()
    for (solver, solve), ahead, flat in product(SOLVERS.items(), [False, True], [False, True]):
        variant = f"{solver}, noise drawn {'ahead' if ahead else 'each step'}, {'flat' if flat else 'layers apart'}"
        yield problem.entry("JAX", variant, trainer(problem, solve, ahead, flat))
