"""Posteriors that are derived from another: negated, or relative to an average setting."""

import torch
from torch import Tensor

from torchkb.models.data.rows import row_keys, sample_rows
from torchkb.models.posterior.process import PosteriorProcess, Reader
from torchkb.models.prior.terms import JITTER

_MAX_AVERAGED_SETTINGS = 64  # a sample of those that were played


class RelativeProcess:
    """`whole`, less its average over `r x d` `settings` with `r` `weights`.

    Duels cannot identify the latent's level, and centring removes it.
    """

    def __init__(self, whole: PosteriorProcess, settings: Tensor, weights: Tensor) -> None:
        self.whole, self.settings, self.weights = whole, settings, weights / weights.sum()
        self.link, self.rate = whole.link, whole.rate
        self.trials, self.train_X = whole.trials, whole.train_X
        self._read = whole.beside(settings)
        m, _, covariance = self._read(settings)
        self._mean, self._variance = m @ self.weights, self.weights @ covariance @ self.weights

    @classmethod
    def to_played(cls, whole: PosteriorProcess, trials: Tensor) -> "RelativeProcess":
        """`whole`, less its average over the n points of `train_X`, weighted by their `trials`."""
        index = sample_rows(row_keys(whole.train_X), trials, _MAX_AVERAGED_SETTINGS)
        return cls(whole, whole.train_X[index], trials[index])

    def marginals(self, X: Tensor) -> tuple[Tensor, Tensor]:
        return self._relative(*self._read(X))[:2]

    def joint(self, X: Tensor) -> tuple[Tensor, Tensor]:
        m, covariance = self.whole.joint(X)
        shared = self._read(X)[2] @ self.weights
        shared = shared.unsqueeze(-1) + shared.unsqueeze(-2)
        return m - self._mean, covariance - shared + self._variance

    def beside(self, points: Tensor) -> Reader:
        read = self.whole.beside(torch.cat([self.settings, points]))
        theirs = self._read(points)[2] @ self.weights - self._variance

        def relative(X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            m, v, covariance = read(X)
            with_settings, with_points = covariance.tensor_split([len(self.settings)], -1)
            m, v, shared = self._relative(m, v, with_settings)
            return m, v, with_points - shared.unsqueeze(-1) - theirs

        return relative

    def _relative(self, m: Tensor, v: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The marginals, and each point's covariance with the average."""
        shared = covariance @ self.weights
        return m - self._mean, (v - 2 * shared + self._variance).clamp(min=JITTER), shared


class NegatedProcess:
    """The posterior of minus the latent of `process`, for seeking the lowest success rate."""

    def __init__(self, process: PosteriorProcess) -> None:
        self._process = process
        self.link, self.rate = process.link.mirrored(), process.rate.flipped()
        self.trials, self.train_X = process.trials, process.train_X

    def marginals(self, X: Tensor) -> tuple[Tensor, Tensor]:
        m, v = self._process.marginals(X)
        return -m, v

    def joint(self, X: Tensor) -> tuple[Tensor, Tensor]:
        m, covariance = self._process.joint(X)
        return -m, covariance

    def beside(self, points: Tensor) -> Reader:
        read = self._process.beside(points)

        def negated(X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            m, v, covariance = read(X)
            return -m, v, covariance

        return negated
