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
    BUFFER,
    EPSILON,
    FIRST_ROOT,
    LEAST_ROOT,
    MOMENTUM,
    PENALTY,
    PRIOR,
    RATE,
    SMOOTHING,
    STEPS,
    Problem,
    problems,
)

Tree = Any


def objective(values: Tree, noise: Tree, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The objective, and its squared error."""
    means, roots, (head_weight, head_bias) = values
    for weight, bias in jax.tree.map(lambda mean, root, noise: mean + root**2 * noise, means, roots, noise):
        x = jnp.tanh(x @ weight + bias)
    error = jnp.square(x @ head_weight + head_bias - y).sum() / len(y)
    divergence = jax.tree.map(lambda m, r: ((m**2 + r**4) / (2 * PRIOR**2) - 2 * jnp.log(r)).sum(), means, roots)
    return error + PENALTY * sum(jax.tree.leaves(divergence)), error


def adam(values: Tree, momentum: Tree, energy: Tree, count: jax.Array, gradient: Tree) -> Tree:
    count += 1
    rate = RATE * jnp.sqrt(1 - SMOOTHING**count) / (1 - MOMENTUM**count)
    momentum = jax.tree.map(lambda m, g: m + (1 - MOMENTUM) * (g - m), momentum, gradient)
    energy = jax.tree.map(lambda e, g: e + (1 - SMOOTHING) * (g * g - e), energy, gradient)
    means, roots, head = jax.tree.map(lambda v, m, e: v - rate * m / (jnp.sqrt(e) + EPSILON), values, momentum, energy)
    return (means, jax.tree.map(lambda root: jnp.maximum(root, LEAST_ROOT), roots), head), momentum, energy, count


def trainer(problem: Problem, ahead: bool) -> Callable[[], float]:
    """With `ahead`, the noise of all of a call's steps is drawn at once, inside the call."""
    x, y = jnp.asarray(problem.x), jnp.asarray(problem.y)
    *means, head = jax.tree.map(jnp.asarray, problem.layers)
    parts, structure = jax.tree.flatten(means)
    ends = list(accumulate(part.size for part in parts))

    def draw(key: jax.Array, *steps: int) -> Tree:
        noise = jnp.split(jax.random.normal(key, (*steps, ends[-1])), ends[:-1], axis=-1)
        return structure.unflatten([flat.reshape(steps + part.shape) for flat, part in zip(noise, parts, strict=True)])

    def step(state: Tree, chance: Tree) -> tuple[Tree, jax.Array]:
        rows, noise = chance
        gradient, error = jax.grad(objective, has_aux=True)(state[0], noise if ahead else draw(noise), x[rows], y[rows])
        values, momentum, energy, count = state
        return adam(values, momentum, energy, count, gradient), error

    def steps(state: Tree, key: jax.Array) -> Tree:
        key, for_rows, for_noise = jax.random.split(key, 3)
        rows = jax.random.randint(for_rows, (STEPS, problem.batch), 0, BUFFER)
        noise = draw(for_noise, STEPS) if ahead else jax.random.split(for_noise, STEPS)
        state, errors = jax.lax.scan(step, state, (rows, noise))
        return state, key, errors[-1]

    compiled = jax.jit(steps, donate_argnums=0)
    values = (means, jax.tree.map(lambda mean: jnp.full_like(mean, FIRST_ROOT), means), head)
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
