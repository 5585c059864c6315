"""GP-UCB."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from torchkb.bandits.kernels import gram
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.bandits.regression import Regression
from torchkb.models.prior.user_kernel import KernelLike


@dataclass(frozen=True, kw_only=True)
class GPUCB(Scaled):
    """The index μ + √β s of Srinivas, Krause, Kakade and Seeger (2010, Theorem 1).

    The means are a draw of a zero-mean GP with covariance `kernel`, the noise variance is σ², and
    β = 2 log(K t² π² / 6δ) at decision t.
    """

    kernel: KernelLike
    delta: float = 0.1

    def indices(self, history: History) -> Iterator[Tensor]:
        matrix = gram(self.kernel, history.arms)
        while True:
            fit = Regression(matrix, history.pulls / history.sigma**2, history.averages)
            t = history.t // history.batch + 1
            beta = 2 * math.log(matrix.shape[-1] * (t * math.pi) ** 2 / (6 * self.delta))
            yield fit.mean + math.sqrt(self.scale * beta) * fit.deviation
