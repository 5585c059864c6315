"""The default prior as a GPyTorch kernel and mean, which hold its hyperparameters."""

from typing import Any

import torch
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from torch import Tensor

from torchkb.models.doubt import Uncertain
from torchkb.models.priors import Hyperpriors, Layout
from torchkb.models.surface import WAVES, Surface
from torchkb.numerics.links import Link

_SHARED_DOME, _OWN_DOME = 0.7, 0.7
_LEVEL_GAP = 0.35  # a level counts as this share of a number's range
ROUGHNESS = 0  # its place among the hyperparameters
_SCALARS = 6  # hyperparameters before the relevances


class SurfaceKernel(Kernel):
    """The default prior as a GPyTorch kernel, for points like `X` (`batch x n x d`)."""

    ordered: Tensor
    domes: Tensor
    centre: Tensor
    inputs: Tensor
    irregularity: Tensor
    focus: Tensor

    def __init__(self, X: Tensor, link: Link, layout: Layout, priors: Hyperpriors) -> None:
        with torch.device(X.device):
            super().__init__(batch_shape=X.shape[:-2])
        ordered, unit = X.new_tensor(layout.ordered, dtype=torch.bool), link.unit_variance
        self.register_buffer("ordered", ordered)
        self.register_buffer("domes", X.new_tensor(layout.domes))
        self.register_buffer("centre", ordered * X.new_tensor(layout.start or 0.5))
        self.register_buffer("inputs", X.new_tensor(layout.inputs))
        self.register_buffer("irregularity", X.new_tensor(priors.irregularity))
        self.register_buffer("focus", X.new_tensor(priors.focus))
        scalars = (
            priors.roughness.times(unit),
            priors.amplitude.times(unit**0.5),
            priors.pairs,
            priors.tilt,
            priors.lengthscale,
            priors.constant.times(unit),
        )
        self.sizes = Uncertain([*scalars, *[priors.relevance] * X.shape[-1]], X)

    def surface(self, members_of: torch.Size | None = None) -> Surface:
        """The prior, averaged over the doubt in its hyperparameters; see `Uncertain.moments`."""
        means, squares = (moment.unsqueeze(-2) for moment in self.sizes.moments(members_of))
        roughness, amplitude, _, _, _, constant = means[..., :_SCALARS].split(1, -1)
        _, amplitude_2, pairs_2, tilt_2, length_2, _ = squares[..., :_SCALARS].split(1, -1)
        norm, inputs = squares[..., _SCALARS:].mean(-1, keepdim=True), self.inputs.double()
        # Each input's share of the whole: w / √d, and its mean square.
        share = means[..., _SCALARS:] * (norm * inputs).rsqrt()
        share_2 = squares[..., _SCALARS:] / (norm * inputs)
        numbers = slice(None) if self.ordered.all() else self.ordered.nonzero().squeeze(-1)
        a, a_2 = (amplitude * share)[..., numbers], (amplitude_2 * share_2)[..., numbers]
        domes, own = self.domes.double()[numbers], self.irregularity.double().square() * a_2

        # Distances and slopes see a level as a short step.
        weight = share_2 * torch.where(self.ordered, 1, share.new_tensor(_LEVEL_GAP**2))
        variances = (
            amplitude_2 * tilt_2 * weight,
            _OWN_DOME**2 * own + domes.square() * (a_2 - a.square()).clamp(min=0),
            *(size**2 * own for size in WAVES.values()),
            torch.full_like(constant, _SHARED_DOME**2),
            constant,
        )
        return Surface(
            self.centre.double().clone(),
            numbers,
            domes * a,
            (self.focus.double() / inputs * domes.abs()).unsqueeze(0),
            torch.cat(variances, -1),
            2 * amplitude * pairs_2.sqrt() * weight,
            weight.sqrt() / length_2.sqrt(),
            roughness,
            constant,
        )

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        surface = self.surface()
        if diag and x1.shape == x2.shape and torch.equal(x1, x2):
            return surface.variance(x1.double()).to(x1.dtype)
        block = surface.against(x2.double())(x1.double()).to(x1.dtype)
        return block.diagonal(dim1=-2, dim2=-1) if diag else block

    @property
    def lengthscale(self) -> Tensor:
        """The Matérn's, `batch x 1 x d`."""
        return self.surface().inverse_lengthscale.reciprocal().to(self.centre.dtype)

    def state_of_matern(
        self, constant: Tensor, variance: Tensor, lengthscale: Tensor, prefix: str
    ) -> dict[str, Tensor]:
        """`state_dict` entries that make this a constant plus a Matérn (`batch x 1`, or `x d`)."""
        one, relevance = torch.ones_like(constant), lengthscale.reciprocal()
        overall = (relevance.square().mean(-1, keepdim=True) * self.inputs.to(one)).rsqrt()
        scalars = variance, 1e-12 * one, one, one, overall, constant
        values = torch.cat([*scalars, relevance * overall], -1)
        own = {name: buffer.clone() for name, buffer in self.named_buffers(recurse=False)}
        own["ordered"].fill_(True)
        own["focus"].zero_()
        return {prefix + k: v for k, v in own.items()} | self.sizes.state_at(
            values, prefix + "sizes."
        )


class DomeMean(Mean):
    """The default prior's mean, for GPyTorch. It shares the kernel's hyperparameters."""

    def __init__(self, kernel: SurfaceKernel) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel.surface().mean(x.double()).to(x.dtype)
