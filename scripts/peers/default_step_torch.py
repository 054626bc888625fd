"""The default training step in eager PyTorch.

Each operation has a fixed cost, so all parameters share one flat tensor, Adam is called in its functional form, and
autograd sees only the network. The other gradients are in closed form, as dmrac's are.
"""

from collections.abc import Callable, Iterator

import default_step as work
import torch
from timing import Entry
from torch.optim.adam import adam
from training import INITIAL_ROOT, MIN_ROOT, PRIOR, STEPS
from training_torch import ADAM

Solver = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
SOLVERS: dict[str, Solver] = {
    "Cholesky": lambda gram, moments: torch.cholesky_solve(moments, torch.linalg.cholesky_ex(gram)[0]),
    "LU": lambda gram, moments: torch.linalg.solve_ex(gram, moments)[0],
}


def trainer(problem: work.Problem, solve: Solver) -> Callable[[], float]:
    segments = list(zip(*map(torch.from_numpy, (problem.x, problem.plain, problem.labels)), strict=True))
    first, second = map(torch.from_numpy, problem.layers)
    size = first.numel() + second.numel()

    values = torch.cat([first.flatten(), second.flatten(), torch.full((size,), INITIAL_ROOT)])
    gradient, first_moment, second_moment = (torch.zeros_like(values) for _ in range(3))
    (means, roots), (of_means, of_roots) = values.split(size), gradient.split(size)
    count, minus_one, settings = torch.tensor(0.0), torch.tensor(-1.0), ADAM | {"lr": work.RATE}

    noise, drawn, squares = (torch.empty(size) for _ in range(3))
    pull = torch.full((size,), work.DIVERGENCE_WEIGHT / PRIOR**2)
    first_squares, first_pull = (part[: first.numel()].view_as(first) for part in (squares, pull))
    drawn_layers = [drawn[: first.numel()].view_as(first), drawn[first.numel() :].view_as(second)]
    leaves = [part.detach().requires_grad_() for layer in drawn_layers for part in (layer[:-1], layer[-1])]
    layers = list(zip(leaves[::2], leaves[1::2], strict=True))

    ridge = (work.RIDGE + work.MIN_RIDGE) * torch.eye(work.TERMS)
    mean_weights = torch.zeros(work.TERMS, work.OUTPUTS)
    variances = torch.full((work.OUTPUTS,), work.INITIAL_VARIANCE)
    by_channel = variances.view(work.CHANNELS, -1)
    evidence = work.DIVERGENCE_WEIGHT * (first.shape[1] + work.PRIOR_EVIDENCE)

    def train() -> float:
        for segment in torch.randint(work.SEGMENTS, (STEPS,)).tolist():
            features, plain, labels = segments[segment]
            deviations = roots * roots
            torch.addcmul(means, deviations, noise.normal_(), out=drawn)
            for weight, bias in layers:
                features = torch.addmm(bias, features, weight).tanh_()

            outputs = features.detach()
            phi = torch.cat([plain, outputs[work.LAG :].sub(outputs[: -work.LAG], alpha=work.CORRELATION)], 1)
            moments = torch.addmm(mean_weights, phi.T, labels, beta=work.RIDGE)
            weights = solve(torch.addmm(ridge, phi.T, phi), moments)
            limits = variances.sqrt().mul_(work.HUBER_THRESHOLD)
            errors = torch.addmm(labels, phi, weights, alpha=-1).clamp_(-limits, limits)
            of_rows = errors @ (weights[work.PLAIN_TERMS :] / (variances * -work.ROWS)).T
            of_features = torch.nn.functional.pad(of_rows, (0, 0, work.LAG, 0))
            of_features[: -work.LAG].sub_(of_rows, alpha=work.CORRELATION)
            torch.cat([part.flatten() for part in torch.autograd.grad(features, leaves, of_features)], out=of_means)

            gain = work.AVERAGING_GAIN
            mean_weights.mul_(1 - gain * (1 + work.MEAN_DECAY)).add_(weights, alpha=gain)
            measured = errors.square_().mean(0).view_as(by_channel).mean(1, keepdim=True).add_(work.MIN_VARIANCE)
            by_channel.lerp_(measured, gain)

            torch.mul(means, means, out=squares).addcmul_(deviations, deviations)
            first_pull.copy_(evidence / first_squares.sum(1, keepdim=True).add_(work.PRIOR_EVIDENCE * PRIOR**2))
            torch.mul(of_means, noise, out=of_roots).addcmul_(pull, deviations).mul_(roots)
            of_roots.addcdiv_(minus_one, roots, value=work.DIVERGENCE_WEIGHT).mul_(2)
            of_means.addcmul_(pull, means)
            adam([values], [gradient], [first_moment], [second_moment], [], [count], fused=True, **settings)
            roots.clamp_(min=MIN_ROOT)
        return float(variances.mean())

    return train


def entries() -> Iterator[Entry]:
    torch.manual_seed(0)
    problem = work.problem()
    for solver, solve in SOLVERS.items():
        yield problem.entry("PyTorch", f"{solver}, fused Adam", trainer(problem, solve))
