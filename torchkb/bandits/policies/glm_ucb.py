"""GLM-UCB for generalised linear bandits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.kernels import rows
from torchkb.bandits.linear import apply, design, whiten
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.numerics.links import mean_function

_STEPS = 30
_LENGTHS = 8
_TOLERANCE = 1e-3  # the misfit is in units of one trial's standard deviation


@dataclass(frozen=True, kw_only=True)
class GLMUCB(Scaled):
    """The index μ(θ̂ᵀa) + ρ(t) √(aᵀV⁻¹a) of Filippi, Cappé, Garivier and Szepesvári (2010).

    The means are μ(θᵀa), with μ the "logit", "probit" or "identity" `link`, features in [−1, 1]
    and θ in [−bound, bound]^d. It opens with the basis vectors where they are arms, and otherwise
    with d spanning arms. θ̂ minimises ‖Σ a (μ(θᵀa) − y)‖ in the V⁻¹ norm over the box, and

        ρ(t) = (2Lσ / c) √((3 + 2 log(1 + 2d / λ)) · 2d · log t · log(dT²)),

    where c ≤ μ′ ≤ L, and λ is V's least eigenvalue after the opening.
    """

    link: str = "logit"
    bound: float = 1.0

    def indices(self, history: History) -> Iterator[Tensor]:
        arms, d = history.arms.expand(*history.pulls.shape, -1), history.arms.shape[-1]
        if arms.abs().max() > 1:
            raise ValueError("GLMUCB needs features in [-1, 1]")
        reach = self.bound * arms.abs().sum(-1).amax(-1, keepdim=True)
        link = mean_function(self.link)
        steepest, flattest = link.slope(torch.zeros_like(reach)), link.slope(reach)
        yield from _opening(arms)
        least = torch.linalg.eigvalsh(design(arms, history.pulls))[:, :1]
        level = (3 + 2 * torch.log1p(2 * d / least)) * 2 * d * math.log(d * history.horizon**2)
        factor = 2 * history.sigma * steepest / flattest * (self.scale * level).sqrt()
        theta = arms.new_zeros(len(arms), d)
        while True:
            whitened = whiten(design(arms, history.pulls), arms)
            theta = self._estimate(theta, whitened, history)
            mean = link(apply(arms, theta))
            yield mean + factor * math.sqrt(history.level()) * whitened.norm(dim=-2)

    def _estimate(self, theta: Tensor, whitened: Tensor, history: History) -> Tensor:
        """Projected Gauss–Newton steps from `theta`, each with its best step length."""
        arms, pulls, link = history.arms, history.pulls, mean_function(self.link)
        eps = torch.finfo(theta.dtype).eps
        lengths = 0.25 ** torch.arange(_LENGTHS, device=theta.device).to(theta)[:, None, None]

        def score(theta: Tensor) -> tuple[Tensor, Tensor]:
            z = apply(arms, theta)
            return apply(whitened, pulls * link(z) - history.rewards), link.slope(z)

        for _ in range(_STEPS):
            residual, slope = score(theta)
            jacobian = (whitened * (pulls * slope).unsqueeze(-2)) @ arms
            gradient = apply(jacobian.mT, residual)
            held = (theta.abs() >= self.bound) & (gradient * theta < 0)
            free = jacobian * ~held.unsqueeze(-2)
            hessian = free.mT @ free + torch.diag_embed(held.to(theta) + eps**2)
            step = torch.linalg.solve(hessian, gradient * ~held)
            tried = (theta - lengths * step).clamp(-self.bound, self.bound)
            misfit, best = score(tried)[0].norm(dim=-1, keepdim=True).min(0, keepdim=True)
            gain = residual.norm(dim=-1, keepdim=True) - misfit[0]
            theta = torch.where(gain > 0, tried.take_along_dim(best, 0)[0], theta)
            if gain.max() < _TOLERANCE:
                break
        return theta


def _opening(arms: Tensor) -> Iterator[Tensor]:
    """Scores that pick d spanning arms: basis vectors first, then the farthest from the span."""
    basis = (arms.count_nonzero(-1) == 1) & (arms.sum(-1) == 1)
    tolerance = torch.finfo(arms.dtype).eps ** 0.5
    for _ in range(arms.shape[-1]):
        length = arms.norm(dim=-1)
        if (length.amax(-1) < tolerance).any():
            raise ValueError("GLMUCB needs arms whose features span the whole space")
        arm = length.masked_fill(basis & (length > tolerance), torch.inf).argmax(-1, keepdim=True)
        yield torch.zeros_like(length).scatter(-1, arm, 1.0)
        direction = torch.nn.functional.normalize(rows(arms, arm), dim=-1)
        arms = arms - (arms @ direction.mT) * direction
