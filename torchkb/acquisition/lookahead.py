"""The posterior as it will be once trials that are under way have reported.

A trial's outcome is unknown, but the information that it brings is nearly known: trials × E[I].
Adding that as a site shrinks covariances and leaves means alone, so a point's own pending trials
add exactly to its effective trials.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.data.rows import merge, row_keys, sample_rows, take_rows
from torchkb.models.posterior.process import PosteriorProcess
from torchkb.models.prior.terms import JITTER
from torchkb.numerics.broadcasting import broadcast_shapes
from torchkb.numerics.linalg import gain, identity_like, over_lower, weighted_gram

MAX_POINTS = 4096
FLOOR = 1e-12  # below any true variance; differences may round under it
_MAX_UNMERGED = 16  # so few pending points are not worth merging
_EXACT = 512  # distinct pending points; beyond, so many of them serve as inducing points


class Forecast(NamedTuple):
    """For each of `b x q` points, given the pending points and those before it in its batch."""

    m: Tensor
    v: Tensor
    logit: Tensor  # of the mean rate
    log_information: Tensor
    before: Tensor  # `q`: the trials of the earlier points in the batch
    reference_covariance: Tensor | None = None  # `b x q x r`
    reference_variance: Tensor | None = None  # `b x q x r`

    def of_copies(self, index: Tensor, count: int, trials: float) -> "Forecast":
        """The forecast of `count` successive runs at one point, with the shape `count x 1`.

        This forecast must be of `n x 1` points, and `index` (`1`) selects one of them.
        """
        m, v, logit, log_information = (part[index].expand(count, 1) for part in self[:4])
        earlier = trials * torch.arange(count, dtype=v.dtype, device=v.device).unsqueeze(-1)
        share = (1 + earlier * log_information.exp() * v).reciprocal()
        cross, left = self[-2:]
        if cross is not None and left is not None:
            left = (left - cross[index].square() * ((1 - share) / v).unsqueeze(-1)).clamp(min=FLOOR)
            cross = cross[index] * share.unsqueeze(-1)
        return Forecast(m, share * v, logit, log_information, self.before + earlier, cross, left)


class Lookahead:
    """Factorises the pending points once, then forecasts any number of candidates."""

    def __init__(
        self,
        process: PosteriorProcess,
        trials: float,
        pending: tuple[Tensor, Tensor] | None,
        reference: Tensor | None = None,
    ) -> None:
        self.process, self.trials, self.reference = process, trials, reference
        self._gain: Tensor | None = None
        beside = [] if reference is None else [reference]
        if pending is not None:
            points, self._gain = _factorised(process, *pending)
            beside.insert(0, points)
        batch = broadcast_shapes(*(part.shape[:-2] for part in beside))
        parts = [part.double().expand(*batch, -1, -1) for part in beside]
        self._read = process.beside(torch.cat(parts, -2)) if parts else None
        if reference is not None and self._read is not None:
            self.reference_m, self.reference_v, shared = self._read(reference)
            self._reference_left = self.reference_v
            if self._gain is not None:
                self._reference_factor = shared[..., : self._gain.shape[-2]] @ self._gain
                self._reference_left = self.reference_v - self._reference_factor.square().sum(-1)

    def __call__(self, X: Tensor) -> Forecast:
        _check_count("points in a batch", X)
        forecast, covariance = self.apart(X)
        if X.shape[-2] == 1:
            return forecast
        G = gain(covariance, self.trials * forecast.log_information.exp())
        earlier = (covariance @ G).tril(-1)  # row j: what each point before j explains of it
        v, (cross, left) = forecast.v - earlier.square().sum(-1), forecast[-2:]
        if cross is not None and left is not None:
            explained = G.mT @ cross
            cross = cross - earlier @ explained
            left = (left - (explained.square().cumsum(-2) - explained.square())).clamp(min=FLOOR)
        before = self.trials * torch.arange(X.shape[-2], dtype=v.dtype, device=v.device)
        m, _, logit, log_information = forecast[:4]
        return Forecast(m, v.clamp(min=FLOOR), logit, log_information, before, cross, left)

    def apart(self, X: Tensor) -> tuple[Forecast, Tensor]:
        """The forecast given the pending points alone, and its covariance `b x q x q`."""
        read = None if self._read is None else self._read(X)
        if X.shape[-2] > 1:
            m, covariance = self.process.joint(X)
        else:
            m, v = self.process.marginals(X) if read is None else read[:2]
            covariance = v.unsqueeze(-1)
        logit, log_information = self.process.link.moments(m, covariance.diagonal(0, -2, -1))
        cross = left = None
        if read is not None and self.reference is not None:
            cross = read[2][..., -self.reference.shape[-2] :]
            left = self._reference_left.unsqueeze(-2).clamp(min=FLOOR)
        if read is not None and self._gain is not None:
            factor = read[2][..., : self._gain.shape[-2]] @ self._gain
            covariance = covariance - factor @ factor.mT
            cross = None if cross is None else cross - factor @ self._reference_factor.mT
        v = covariance.diagonal(0, -2, -1).clamp(min=FLOOR)
        return Forecast(m, v, logit, log_information, v.new_zeros(1), cross, left), covariance


def _factorised(process: PosteriorProcess, points: Tensor, trials: Tensor) -> tuple[Tensor, Tensor]:
    """Points P and a matrix G, such that the pending trials remove |Cov(x, P) G|² of a variance."""
    _check_count("pending points", points)
    if points.shape[-2] > _MAX_UNMERGED:
        points, trials = merge(points, trials.expand(points.shape[:-1]))
    if points.shape[-2] <= _EXACT:
        m, covariance = process.joint(points)
        log_information = process.link.moments(m, covariance.diagonal(0, -2, -1))[1]
        return points, gain(covariance, trials * log_information.exp())

    # At each point, the variance that the chosen points leave unexplained counts as noise (FITC).
    chosen = take_rows(points, sample_rows(row_keys(points), trials, _EXACT))
    covariance, (m, v, cross) = process.joint(chosen)[1], process.beside(chosen)(points)
    identity = identity_like(covariance)
    root = torch.linalg.cholesky_ex(covariance + JITTER * identity).L
    A, precision = over_lower(cross, root), trials * process.link.moments(m, v)[1].exp()
    information = weighted_gram(A, precision / (1 + precision * (v - A.square().sum(-1)).relu()))
    values, vectors = torch.linalg.eigh(information)
    removed = vectors * (values.relu() / (1 + values)).sqrt().unsqueeze(-2)
    return chosen, torch.linalg.solve_triangular(root.mT, removed, upper=True)


def _check_count(what: str, X: Tensor) -> None:
    if X.shape[-2] > MAX_POINTS:
        raise ValueError(f"There are {X.shape[-2]} {what}, and the limit is {MAX_POINTS}.")
