"""How much better one setting's rate is than another's."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.data.rows import rounded
from torchkb.models.stated.mixture import Mixture
from torchkb.models.stated.prediction import mean_rate

_GRID = 32, 1024  # quantiles of the two latents' shared part, and of the part that sets them apart


class Improvement(NamedTuple):
    """A gain in the rate: its mean, a credible interval, and the chance that it is above 0."""

    mean: float
    lower: float
    upper: float
    probability: float


@torch.no_grad()
def difference(mixture: Mixture, new: Tensor, old: Tensor, coverage: float) -> Improvement:
    """The rate at `new` (`d`) less that at `old`."""
    if torch.equal(rounded(new), rounded(old)):
        return Improvement(0.0, 0.0, 0.0, 0.0)
    X = torch.stack([new, old])
    correlation = mixture.correlation(X)[0, 1].clamp(-1, 1)
    # The scores' sum and difference are independent, and the gain follows mostly the latter.
    shared, apart = (_normal_scores(count, X) for count in _GRID)
    shared, apart = shared * ((1 + correlation) / 2).sqrt(), apart * ((1 - correlation) / 2).sqrt()
    scores = torch.cartesian_prod(shared, apart) @ X.new_tensor([[1, 1], [1, -1]])
    latents = (marginals := mixture.at(X)).draws(scores)
    gains = -mixture.rate(latents).diff()
    lower, upper = gains.quantile(X.new_tensor([1 - coverage, 1 + coverage]) / 2).tolist()
    mean = -mean_rate(mixture.rate, marginals).diff()
    return Improvement(float(mean), lower, upper, float((latents.diff() < 0).double().mean()))


def _normal_scores(count: int, like: Tensor) -> Tensor:
    """The standard normal's quantiles, at even steps."""
    steps = torch.arange(count, dtype=like.dtype, device=like.device)
    return torch.special.ndtri((steps + 0.5) / count)
