"""What moves results without being a setting: noisy runs, shared shifts and drift.

A row is then a setting and two more columns: when it was run, and which run it was. Rows with the
same time are one batch. To the surface s(x), the latent adds

    an effect per run + a shift per batch + d(time) + m(x, time),

where the drift d and the movement m are Ornstein–Uhlenbeck in time, and m varies with x as s does.
The rate that is predicted and maximised is s + d + m at the latest time, without the first two.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.data import key_uniforms, row_keys
from torchkb.models.doubt import Uncertain
from torchkb.models.priors import Hyperpriors, Layout
from torchkb.models.surface import Surface
from torchkb.models.surface_kernel import SurfaceKernel
from torchkb.numerics.links import LINKS

KINDS = "runs", "batches", "drift"  # drift includes movement
NO_BATCH = 2**-10  # added to a time, which is otherwise whole, it belongs to no batch


class DisturbedSurface(NamedTuple):
    """The prior over rows. Each variance is `1 x 1`, and 0 if that part is absent."""

    surface: Surface
    points: Tensor
    batches: Tensor
    drift: Tensor
    movement: Tensor
    timescale: Tensor

    def mean(self, X: Tensor) -> Tensor:
        return self.surface.mean(X[..., :-2])

    def against(self, Z: Tensor) -> Callable[[Tensor], Tensor]:
        steady, keys = self.surface.against(Z[..., :-2]), row_keys(Z[..., :-2]).unsqueeze(-2)

        def block(X: Tensor) -> Tensor:
            smooth, times = steady(X[..., :-2]), X[..., -2:-1].detach()
            same = row_keys(X[..., :-2]).unsqueeze(-1) == keys
            smooth = smooth + self.points * same
            batch, near = time_correlations(times, Z[..., -2:-1].detach(), self.timescale)
            return self._with_time(smooth, batch, near)

        return block

    def variance(self, X: Tensor) -> Tensor:
        smooth = self.surface.variance(X[..., :-2]).unsqueeze(-1) + self.points
        return self._with_time(smooth, X[..., -2:-1] % 1 == 0, 1).squeeze(-1)

    def random_features(self, count: int) -> Callable[[Tensor], Tensor]:
        """As `Surface.random_features`. Random signs of a hash stand for independent effects."""
        steady, some = self.surface.random_features(count), count // 4
        width = steady(self.surface.pairs).shape[-1]
        frequencies = self.timescale.new_empty(width).cauchy_() / self.timescale
        phases = torch.rand_like(frequencies) * 2 * torch.pi
        salts = torch.randint(2**62, (some,), device=phases.device)

        def independent(rows: Tensor) -> Tensor:
            return (key_uniforms(row_keys(rows).unsqueeze(-1) ^ salts) - 0.5).sign() / some**0.5

        def features(X: Tensor) -> Tensor:
            smooth, times = steady(X[..., :-2]), X[..., -2:-1]
            waves = 2**0.5 * (times * frequencies + phases).cos()
            parts = (
                smooth,
                self.points.sqrt() * independent(X[..., :-2]),
                self.batches.sqrt() * independent(times) * (times % 1 == 0),
                self.drift.sqrt() * waves / width**0.5,
                self.movement.sqrt() * waves * self.surface.varying(smooth),
            )
            return torch.cat(parts, -1)

        return features

    def _with_time(self, smooth: Tensor, batch: Tensor, near: Tensor | int) -> Tensor:
        changing = self.drift + self.movement * (smooth - self.surface.constant)
        return smooth + self.batches * batch + changing * near


def time_correlations(times: Tensor, others: Tensor, timescale: Tensor) -> tuple[Tensor, Tensor]:
    """Whether `n x 1` and `m x 1` times share a batch, and drift's correlation: `n x m`."""
    gap = (times - others.mT).abs()
    return (gap == 0) & (times % 1 == 0), (-gap / timescale).exp()


class DisturbedKernel(SurfaceKernel):
    """The default prior over rows, with the named `kinds` of disturbance but for runs."""

    present: Tensor
    timescale: Tensor

    def __init__(
        self, X: Tensor, layout: Layout, priors: Hyperpriors, kinds: frozenset[str]
    ) -> None:
        super().__init__(X[..., :-2], LINKS["logit"], layout, priors)
        self.variances = Uncertain([priors.point_effect, *[priors.disturbance] * 3], X, first=2)
        present = layout.finite, "batches" in kinds, "drift" in kinds, "drift" in kinds
        self.register_buffer("present", X.new_tensor(present))
        self.register_buffer("timescale", timescale_of(X[..., -2]))

    def surface(self, members_of: torch.Size | None = None) -> DisturbedSurface:  # type: ignore[override]
        variances = (self.variances.moments(members_of)[0] * self.present).unsqueeze(-2)
        points, batches, drift, movement = variances.split(1, -1)
        steady = super().surface(members_of)
        return DisturbedSurface(steady, points, batches, drift, movement, self.timescale.clone())


def timescale_of(times: Tensor) -> Tensor:
    """Drift is what is slow beside the whole study."""
    return times.max() - times.min() + 1
