"""The Matérn-5/2 kernel, fused into one product and a few passes in place."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_LOG_2 = math.log(2)
#: `matern_against` gives the correlation divided by this, which saves it a pass.
UNIT = _LOG_2**2 / 3


def matern_against(
    Z: Tensor, inverse_lengthscale: Tensor, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """The function from `batch x n x d` points to their correlation with `Z`, over `UNIT`."""
    # Centring keeps |x|² − 2x·z + |z|² from cancelling.
    origin, stretch = Z[..., :1, :].detach(), 5**0.5 / _LOG_2 * inverse_lengthscale
    z = (Z - origin) * stretch
    norms = z.square().sum(-1, keepdim=True)
    right = torch.cat([-2 * z, torch.ones_like(norms), norms], -1).mT.to(dtype)

    def block(X: Tensor) -> Tensor:
        x = (X - origin) * stretch
        norms = x.square().sum(-1, keepdim=True)
        squares = torch.cat([x, norms, torch.ones_like(norms)], -1).to(dtype) @ right
        return _Matern.apply(squares) if squares.requires_grad else _matern(squares)[0]

    return block


def matern_features(
    inverse_lengthscale: Tensor, count: int, degrees: int = 5
) -> Callable[[Tensor], Tensor]:
    """`count` random Fourier features, from torch's generator.

    The spectrum is Student's t, whose `degrees` of freedom are twice the Matérn's smoothness.
    """
    like = inverse_lengthscale.new_empty(inverse_lengthscale.shape[-1] + degrees, count // 2)
    normal, chi = torch.randn_like(like).tensor_split([-degrees])
    frequencies = inverse_lengthscale.mT * normal * chi.square().mean(0).rsqrt()

    def features(X: Tensor) -> Tensor:
        angles = X @ frequencies
        return torch.cat([angles.cos(), angles.sin()], -1) * (2 / count) ** 0.5

    return features


def _matern(squares: Tensor, keep_distance: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """(1 + s + s²/3) e^-s over log² 2 / 3, from t² with t = s / log 2. Also t if kept, and e^-s.

    It overwrites `squares`. On a CPU, rsqrt and exp2 take about half the time of sqrt and exp.
    """
    t = squares.clamp_(min=torch.finfo(squares.dtype).tiny).rsqrt().mul_(squares)
    squares.add_(t, alpha=3 / _LOG_2).add_(3 / _LOG_2**2)
    decay = (t.neg() if keep_distance else t.neg_()).exp2_()
    return squares.mul_(decay), t, decay


class _Matern(torch.autograd.Function):
    """The slope in t² is finite at t = 0, where the chain rule through the root is not."""

    @staticmethod
    def forward(ctx: Any, squares: Tensor) -> Tensor:
        shape, t, decay = _matern(squares.clone(), keep_distance=True)
        ctx.save_for_backward(t.mul_(-_LOG_2 / 2).sub_(0.5).mul_(decay))
        return shape

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * ctx.saved_tensors[0]
