"""Thompson sampling by pathwise draws."""

from typing import Any

import torch
from botorch.exceptions import UnsupportedError
from torch import Tensor

from torchkb.acquisition.base import RateAcquisition, Scorer
from torchkb.models import BernoulliGP
from torchkb.models.posterior.paths import RatePaths
from torchkb.models.posterior.process import SparseProcess
from torchkb.numerics.modes import PrivateGenerator, outside_inference


class ThompsonSampling(RateAcquisition):
    """Draws of the success rate from the posterior: `b x q x d` points to `b` rates.

    Each place in a batch, counted after the pending points, has its own draw, and the value is
    their mean. A draw is a differentiable function whose cost is linear in the candidates, so it
    serves boxes and large finite sets alike. Make a new instance for new draws.

    Args:
        model: A `BernoulliGP` whose kernel is a sum of constant, RBF and Matérn kernels.
        X_pending: `p x d` points whose results have not come.
        seed: Fixes the draws. The default takes one number from torch's generator.
        maximize: If false, seek the lowest rate; the value is then 1 − rate.
    """

    model: BernoulliGP

    def __init__(
        self,
        model: BernoulliGP,
        X_pending: Any = None,
        *,
        seed: int | None = None,
        maximize: bool = True,
    ) -> None:
        if not isinstance(model, BernoulliGP):
            raise UnsupportedError(
                f"ThompsonSampling needs a BernoulliGP, not a {type(model).__name__}. "
                "For other models, use BoTorch's MaxPosteriorSampling."
            )
        super().__init__(model, X_pending)
        self.seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        self.maximize = maximize
        self._drawn: tuple[SparseProcess | None, dict[int, RatePaths]] = (None, {})

    def scorer(self) -> Scorer:
        process, sign = self.model.process(), 1 if self.maximize else -1
        first = 0 if self.X_pending is None else self.X_pending.shape[-2]
        if self._drawn[0] is not process:
            self._drawn = process, {}
        paths, link = self._drawn[1], process.link if self.maximize else process.link.mirrored()

        def score(X: Tensor) -> Tensor:
            draws = []
            for place, points in enumerate(X.split(1, -2), first):
                if place not in paths:
                    paths[place] = self._draw(process, place)
                draws.append(sign * paths[place].latent(points))
            g = torch.cat(draws, -1)
            return link.log_rate(g).logsumexp(-1) - link.log_miss(g).logsumexp(-1)

        return score

    @outside_inference()
    def _draw(self, process: SparseProcess, place: int) -> RatePaths:
        with PrivateGenerator(hash((self.seed, place)) % 2**63):
            return RatePaths(process, torch.Size())

    def value(self, score: Tensor) -> Tensor:
        return self.wanted_rate(self.maximize).log_at(score.unsqueeze(-1)).exp().squeeze(-1)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_drawn": (None, {})}
