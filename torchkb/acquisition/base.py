"""What our acquisition functions share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from torchkb.models import BernoulliGP
from torchkb.models.data.arguments import as_points
from torchkb.models.likelihoods.rate import Rate
from torchkb.models.posterior.process import PosteriorProcess, SparseProcess
from torchkb.models.stock import process_source
from torchkb.numerics.checks import positive, require
from torchkb.numerics.memory import rows_per_chunk
from torchkb.tables import as_real

Scorer = Callable[[Tensor], Tensor]


class RateAcquisition(AcquisitionFunction):
    """An acquisition function on a classifier's latent posterior.

    Its value is an increasing function of a float64 score, which keeps its resolution where the
    value saturates. `select` works on the score.
    """

    #: Of a climb in a box, by default.
    steps = 12
    _has_light_rule = False
    _work = 64  # about the numbers held to score one point, apart from its kernel row
    X_pending: Tensor | None  # type: ignore[assignment]

    def __init__(
        self, model: Any, X_pending: Any = None, trials: Any = 1, pending_trials: Any = None
    ) -> None:
        super().__init__(model)
        self.process: Callable[[], PosteriorProcess] = process_source(model)
        self.trials = positive("trials", trials)
        self.set_X_pending(X_pending)
        self.pending_trials = None
        if pending_trials is not None:
            count = 0 if self.X_pending is None else self.X_pending.shape[-2]
            self.pending_trials = _each_ones_trials(pending_trials, count)

    def set_X_pending(self, X_pending: Any = None) -> None:
        """Points beyond those that `pending_trials` covers count for `trials` each."""
        self.X_pending = None if X_pending is None else as_points("X_pending", X_pending).detach()

    @t_batch_mode_transform()  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        """Values (`b`) of `b x q x d` candidates."""
        X = as_points("X", X, self.process().train_X)
        score, step = self.scorer(), self.chunk_size(X.shape[-2])
        # A batched model's dimensions come last, so only one before them can be split.
        chunks = X.split(step) if X.dim() > self.process().train_X.dim() else [X]
        return self.value(torch.cat([score(chunk) for chunk in chunks])).to(X.dtype)

    def compile(self, **options: Any) -> None:
        """From now on, fuse a `BernoulliGP`'s kernel with `torch.compile(**options)`.

        Compiling takes up to a minute, once a process, so it pays only for very many candidates.
        """
        self.process = partial(_compiled, self.process, options)

    @abstractmethod
    def scorer(self) -> Scorer:
        """The function from `b x q x d` to `b` scores. Calling it never waits on the device."""

    def ceiling(self) -> Scorer | None:
        """A cheaper function that is never below the score of single points, if there is one."""
        return None

    @property
    def is_light(self) -> bool:
        """Whether the score is in float64, and costs little more at 200 points than at one."""
        return self._has_light_rule and isinstance(self.model, BernoulliGP)

    def chunk_size(self, q: int) -> int:
        """How many batches of q points to score at once."""
        like = self.process().train_X
        pending = 0 if self.X_pending is None else self.X_pending.shape[-2]
        width = like.shape[:-2].numel() * q * (self._work + q + pending)
        return max(1, 8 * rows_per_chunk(1, like) // width)

    def value(self, score: Tensor) -> Tensor:
        """What `forward` returns for this score."""
        return score

    def wanted_rate(self, maximize: bool) -> Rate:
        """The success rate, or if not `maximize` the failure rate."""
        rate = self.process().rate
        return rate if maximize else rate.flipped()

    def _reference(self, X_reference: Any) -> Tensor:
        points = as_points("X_reference", X_reference, self.process().train_X).detach()
        if points.shape[-2] == 0:
            raise ValueError("X_reference must hold at least one point.")
        self._work = 32 * points.shape[-2]
        return points

    def _pending(self, process: PosteriorProcess) -> tuple[Tensor, Tensor] | None:
        """The pending points and their trials, if there are any."""
        if self.X_pending is None or self.X_pending.shape[-2] == 0:
            return None
        points = as_points("X_pending", self.X_pending, process.train_X)
        trials = points.new_full(points.shape[-2:-1], self.trials, dtype=torch.float64)
        if self.pending_trials is not None:
            trials[: len(self.pending_trials)] = self.pending_trials[: len(trials)]
        return points, trials


def _compiled(source: Callable[[], PosteriorProcess], options: dict[str, Any]) -> PosteriorProcess:
    if isinstance(process := source(), SparseProcess):
        return replace(process, block=torch.compile(process.block, **options))
    return process


def _each_ones_trials(values: Any, count: int) -> Tensor:
    """`count` positive numbers, from that many or from one."""
    values = as_real("pending_trials", values).double().squeeze()
    if values.dim() and values.shape != (count,):
        raise ValueError(
            f"pending_trials must be one number, or one for each of {count} points, but has shape "
            f"{tuple(values.shape)}."
        )
    require("pending_trials", values, (values > 0) & values.isfinite(), "be positive")
    return values.expand(count)
