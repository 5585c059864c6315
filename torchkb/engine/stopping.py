"""How sure the model is that its leader is within epsilon of the best.

All of this is Bayesian: it is as good as the model's priors.
"""

import numpy as np
import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from torchkb.models.mixture import Mixture

_CHUNK = 4096
_DRAWS = 2048
_RIVALS = 1024  # in the joint draws
_NEGLIGIBLE = 1e-6  # a chance


@torch.no_grad()
def probability_best(
    mixture: Mixture,
    leader: Tensor,
    pool: Tensor,
    epsilon: float,
    random: np.random.Generator,
    most_rivals: int = _RIVALS,
) -> float:
    """The probability that no row of `pool` (`n x d`) beats `leader` (`d`) by over `epsilon`."""
    if not len(pool := pool[(pool != leader).any(-1)]):
        return 1.0
    link = mixture.fitted.link
    low = mixture.at(leader[None]).quantiles(leader.new_tensor([-3.0]))[0]
    bar = link.inverse((link(low) + epsilon).clamp(max=1))
    chances = torch.cat([mixture.at(chunk).above(bar) for chunk in pool.split(_CHUNK)])
    # Drawn in proportion to their chances, as the top ones may all be neighbours.
    keys = chances.log() + pool.new_tensor(random.gumbel(size=len(pool)))
    rivals = keys.topk(min(most_rivals, int((chances > _NEGLIGIBLE).sum()))).indices
    X = torch.cat([leader[None], pool[rivals]])
    noise = pool.new_tensor(random.standard_normal((_DRAWS, len(X))))
    scores = noise @ psd_safe_cholesky(mixture.correlation(X)).mT
    # One call of the link: two may round differently, and the leader would then beat itself.
    rates = mixture.rate(mixture.at(X).draws(scores))
    return float((rates.amax(-1) - rates[:, 0] <= epsilon).double().mean())
