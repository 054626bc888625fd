"""The training step in JAX, with the whole loop compiled by `jit` and `lax.scan`.

The generator is threefry2x32 in its non-partitionable form. On one x86 core, rbg, unsafe_rbg, threefry4x32 and the
Philox generators were no faster, and compiling them all would take minutes.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from timing import Entry
from training import (
    BETA1,
    BETA2,
    BUFFER,
    EPSILON,
    INITIAL_ROOT,
    MIN_ROOT,
    PENALTY,
    PRIOR,
    RATE,
    STEPS,
    Problem,
    problems,
)

Tree = Any


def objective(values: Tree, noise: Tree, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The objective, and its squared error."""
    means, roots, (output_weight, output_bias) = values
    for weight, bias in jax.tree.map(lambda mean, root, noise: mean + root**2 * noise, means, roots, noise):
        x = jnp.tanh(x @ weight + bias)
    error = jnp.square(x @ output_weight + output_bias - y).sum() / len(y)
    divergence = jax.tree.map(lambda m, r: ((m**2 + r**4) / (2 * PRIOR**2) - 2 * jnp.log(r)).sum(), means, roots)
    return error + PENALTY * sum(jax.tree.leaves(divergence)), error


def adam(values: Tree, first_moment: Tree, second_moment: Tree, count: jax.Array, gradient: Tree) -> Tree:
    count += 1
    rate = RATE * jnp.sqrt(1 - BETA2**count) / (1 - BETA1**count)
    first_moment = jax.tree.map(lambda m, g: m + (1 - BETA1) * (g - m), first_moment, gradient)
    second_moment = jax.tree.map(lambda e, g: e + (1 - BETA2) * (g * g - e), second_moment, gradient)
    means, roots, output_layer = jax.tree.map(
        lambda v, m, e: v - rate * m / (jnp.sqrt(e) + EPSILON), values, first_moment, second_moment
    )
    return (
        (means, jax.tree.map(lambda root: jnp.maximum(root, MIN_ROOT), roots), output_layer),
        first_moment,
        second_moment,
        count,
    )


def trainer(problem: Problem, ahead: bool) -> Callable[[], float]:
    """With `ahead`, the noise of all of a call's steps is drawn at once, inside the call."""
    x, y = jnp.asarray(problem.x), jnp.asarray(problem.y)
    *means, output_layer = jax.tree.map(jnp.asarray, problem.layers)
    parts, structure = jax.tree.flatten(means)
    ends = list(accumulate(part.size for part in parts))

    def draw(key: jax.Array, *steps: int) -> Tree:
        noise = jnp.split(jax.random.normal(key, (*steps, ends[-1])), ends[:-1], axis=-1)
        return structure.unflatten([flat.reshape(steps + part.shape) for flat, part in zip(noise, parts, strict=True)])

    def step(state: Tree, randomness: Tree) -> tuple[Tree, jax.Array]:
        rows, noise = randomness
        gradient, error = jax.grad(objective, has_aux=True)(state[0], noise if ahead else draw(noise), x[rows], y[rows])
        values, first_moment, second_moment, count = state
        return adam(values, first_moment, second_moment, count, gradient), error

    def steps(state: Tree, key: jax.Array) -> Tree:
        key, for_rows, for_noise = jax.random.split(key, 3)
        rows = jax.random.randint(for_rows, (STEPS, problem.batch), 0, BUFFER)
        noise = draw(for_noise, STEPS) if ahead else jax.random.split(for_noise, STEPS)
        state, errors = jax.lax.scan(step, state, (rows, noise))
        return state, key, errors[-1]

    compiled = jax.jit(steps, donate_argnums=0)
    values = (means, jax.tree.map(lambda mean: jnp.full_like(mean, INITIAL_ROOT), means), output_layer)
    state = (values, jax.tree.map(jnp.zeros_like, values), jax.tree.map(jnp.zeros_like, values), jnp.zeros(()))
    key = jax.random.key(0, impl="threefry2x32")

    def train() -> float:
        nonlocal state, key
        state, key, error = compiled(state, key)
        return float(error)

    return train


def entries() -> Iterator[Entry]:
    jax.config.update("jax_threefry_partitionable", False)
    for problem in problems():
        yield problem.entry("JAX", "noise drawn each step", trainer(problem, ahead=False))
        yield problem.entry("JAX", "noise drawn ahead", trainer(problem, ahead=True))
