"""The training step in eager PyTorch.

Each operation has a fixed cost, so all parameters share one flat tensor, Adam is called in its functional form, and
autograd sees only the network. The gradients through the draw and of the divergence are in closed form, as dmrac's are.
"""

from collections.abc import Callable, Iterator

import torch
from timing import Entry
from torch.optim.adam import adam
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

ADAM = dict(lr=RATE, beta1=BETA1, beta2=BETA2, eps=EPSILON, weight_decay=0.0, amsgrad=False, maximize=False)


def trainer(problem: Problem, fused: bool) -> Callable[[], float]:
    x, y = torch.from_numpy(problem.x), torch.from_numpy(problem.y)
    first = [torch.from_numpy(part) for layer in problem.layers for part in layer]
    sizes = [part.numel() for part in first]
    random, fixed = sum(sizes[:-2]), sum(sizes[-2:])

    values = torch.cat([torch.full((random,), INITIAL_ROOT), *(part.flatten() for part in first)])
    gradient = torch.zeros_like(values)
    roots, means, output_layer = values.split([random, random, fixed])
    of_roots, of_means, _ = gradient.split([random, random, fixed])
    of_weights = gradient[random:]
    first_moment, second_moment, count = torch.zeros_like(values), torch.zeros_like(values), torch.tensor(0.0)

    noise, drawn, minus_one = torch.empty(random), torch.empty(random), torch.tensor(-1.0)
    parts = [*drawn.split(sizes[:-2]), *output_layer.split(sizes[-2:])]
    leaves = [part.view_as(like).detach().requires_grad_() for part, like in zip(parts, first, strict=True)]
    *hidden, (output_weight, output_bias) = zip(leaves[::2], leaves[1::2], strict=True)

    def train() -> float:
        for rows in torch.randint(BUFFER, (STEPS, problem.batch)):
            deviations = roots * roots
            torch.addcmul(means, deviations, noise.normal_(), out=drawn)
            features = x.index_select(0, rows)
            for weight, bias in hidden:
                features = torch.addmm(bias, features, weight).tanh_()
            outputs = torch.addmm(output_bias, features, output_weight)
            errors = outputs.detach() - y.index_select(0, rows)
            gradients = torch.autograd.grad(outputs, leaves, errors * (2 / problem.batch))
            torch.cat([part.flatten() for part in gradients], out=of_weights)
            torch.mul(of_means, noise, out=of_roots).add_(deviations, alpha=PENALTY / PRIOR**2).mul_(roots)
            of_roots.addcdiv_(minus_one, roots, value=PENALTY).mul_(2)
            of_means.add_(means, alpha=PENALTY / PRIOR**2)
            adam(
                [values],
                [gradient],
                [first_moment],
                [second_moment],
                [],
                [count],
                fused=fused,
                foreach=not fused,
                **ADAM,
            )
            roots.clamp_(min=MIN_ROOT)
        return float(errors.square().sum()) / problem.batch

    return train


def entries() -> Iterator[Entry]:
    torch.manual_seed(0)
    for problem in problems():
        yield problem.entry("PyTorch", "fused Adam", trainer(problem, fused=True))
        yield problem.entry("PyTorch", "foreach Adam", trainer(problem, fused=False))
